"""A `.tosa` file together with what PyTorch needs to call it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import torch

from tosagen.aten.dtypes import to_numpy, to_torch
from tosagen.core.specification import TosaSpecification
from tosagen.errors import TosagenError
from tosagen.files import write_file
from tosagen.program.layer_error import LayerError
from tosagen.program.ports import Port, decode, encode
from tosagen.reference.model import ReferenceModel
from tosagen.wire.read import read


class Program:
    """What `lower` and `convert` return.

    `inputs` and `outputs` list every port of the file. The last `len(state)` of each are state:
    `run` starts them at the values in `state`, carries them from call to call, and hides them.
    """

    def __init__(
        self,
        flatbuffer: bytes,
        spec: TosaSpecification,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        *,
        state: Sequence[torch.Tensor] = (),
        compare_layers: Callable[[Sequence[torch.Tensor]], list[LayerError]] | None = None,
    ) -> None:
        self.flatbuffer = flatbuffer
        self.spec = spec
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self._compare_layers = compare_layers
        self.initial_state = tuple(value.detach().clone() for value in state)
        self._state = self.initial_state
        self._model: ReferenceModel | None = None

    def __repr__(self) -> str:
        return (
            f"<Program for {self.spec}: {len(self.inputs)} in, {len(self.outputs)} out, "
            f"{len(self.flatbuffer):,} bytes>"
        )

    @cached_property
    def operator_counts(self) -> Counter[str]:
        """How often each operator occurs, subgraphs included and constants aside."""
        graphs = read(self.flatbuffer, dynamic=True).walk()
        return Counter(operator.op for graph in graphs for operator in graph.operators)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. If that fails, what was at `path` is still there."""
        write_file(path, self.flatbuffer)

    def run(
        self, *tensors: torch.Tensor, on_layer: Callable[[LayerError], object] | None = None
    ) -> tuple[torch.Tensor, ...]:
        """Run on Arm's reference model, with PyTorch's values in and out.

        A quantised input takes floats, or its integer codes. 0.80 is converted to 1.0 to be run.
        `on_layer` (try `print`) is given the error against PyTorch after each layer.
        """
        visible = self.inputs[: len(self.inputs) - len(self._state)]
        if len(tensors) != len(visible):
            names = ", ".join(port.name for port in visible) or "none"
            count = f"{len(visible)} input{'' if len(visible) == 1 else 's'}"
            raise TosagenError(f"expected {count} ({names}), got {len(tensors)}")
        pairs = zip(self.inputs, tensors + self._state, strict=True)
        arrays = [to_numpy(encode(port, value)) for port, value in pairs]
        if on_layer:
            if self._compare_layers is None:
                raise TosagenError("only a program from `lower` can be compared with PyTorch")
            for error in self._compare_layers(tensors):
                on_layer(error)
        self._model = self._model or ReferenceModel(self.flatbuffer)
        results = zip(self.outputs, self._model.run(arrays), strict=True)
        values = tuple(decode(port, to_torch(array).reshape(port.shape)) for port, array in results)
        split = len(values) - len(self._state)
        self._state = values[split:]
        return values[:split]

    def reset(self) -> None:
        """Return the state and the variables to their initial values."""
        self._state = self.initial_state
        if self._model:
            self._model.reset()
