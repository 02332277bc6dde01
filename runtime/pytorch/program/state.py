"""The buffers that a program changes, and how the file's variables hold them."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from tosagen.errors import TosagenError
from tosagen.pytorch.aten.dtypes import HALF_WORD, to_torch
from tosagen.pytorch.program.ports import Port, decode, encode
from tosagen.tosa.graph import NDArray


@dataclass(frozen=True)
class Buffer:
    """One tensor of a program's state."""

    port: Port
    """Its name in the model, its shape and its quantisation, even if variables hold it."""
    variables: tuple[str, ...] = ()
    """The variable that holds it, or two for its high and low halves. Empty if ports do."""

    @property
    def name(self) -> str:
        return self.port.name

    def codes_for(self, value: torch.Tensor) -> torch.Tensor:
        """Encode a new value, unless its quantisation would clip it by more than a step."""
        port = self.port
        codes = encode(port, value)
        if port.scale is not None and value.is_floating_point():
            held, wanted = decode(port, codes), value.detach()
            rounding = max(torch.finfo(value.dtype).eps, torch.finfo(torch.float32).eps)
            clipped = (held - wanted).abs() > port.scale + 4 * rounding * held.abs()
            if clipped.any():
                raise TosagenError(
                    f"the buffer {self.name!r} would clip {wanted[clipped][0]:.4g} to"
                    f" {held[clipped][0]:.4g}, so the state was not changed; lower both programs"
                    " from one quantised program, or calibrate on samples that reach such a state"
                )
        return codes

    def split(self, codes: torch.Tensor) -> dict[str, torch.Tensor]:
        """What each of its variables holds."""
        parts = (codes,) if len(self.variables) == 1 else (codes // HALF_WORD, codes % HALF_WORD)
        return dict(zip(self.variables, parts, strict=True))

    def join(self, variables: Mapping[str, NDArray]) -> torch.Tensor:
        """Undo `split`."""
        first, *low = (to_torch(variables[name]) for name in self.variables)
        codes = first.long() * HALF_WORD + low[0].long() if low else first
        return codes.to(self.port.dtype).reshape(self.port.shape)
