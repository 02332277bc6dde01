"""What passes from one stage of the quantiser to the next, and the techniques that they use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields

from torch.fx import GraphModule

from tosagen.errors import TosagenError
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.allocate.annotation import Annotation
from tosagen.quantization.observe.attention import Loss
from tosagen.quantization.rounding.bias_correction import BiasCorrection
from tosagen.quantization.settings import Settings
from tosagen.tosa.targets.specification import TosaSpecification


@dataclass(frozen=True)
class Techniques:
    """Each is used wherever the noise model says that it pays, unless it is turned off here."""

    centring: bool = True
    scaling: bool = True
    rotation: bool = True
    splitting: bool = True
    wide_tensors: bool = True
    wide_attention: bool = True
    clipping: bool = True
    headroom: bool = True
    compensation: bool = True
    bias_correction: bool = True

    @classmethod
    def without(cls, names: Iterable[str]) -> Techniques:
        known = [field.name for field in fields(cls)]
        given = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        for unknown in (each for each in given if each not in known):
            raise TosagenError(f"{unknown!r} is no technique; there are {', '.join(known)}")
        return cls(**{each: each not in given for each in known})


@dataclass(frozen=True)
class Options:
    """What holds for a whole program, with its branches and loops."""

    spec: TosaSpecification
    techniques: Techniques
    complain: Callable[[str], None]
    """It is told where the samples show too little."""


@dataclass(frozen=True)
class Plan:
    """Where a float module's tensors are quantised, and to what. Rounding carries it out."""

    model: GraphModule
    annotation: Annotation
    all_qparams: Mapping[str, QParams]
    correction: BiasCorrection
    settings: Settings
    second_bytes: frozenset[str]
    """The attention whose probabilities get a second byte, by the names of the nodes."""
    coarse: Mapping[str, Loss]
    """What one byte loses in all other int8 attention."""
