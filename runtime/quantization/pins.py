"""What preparing and transforming have settled about the nodes that they made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from tosagen.pytorch.qdq.qparams import QParams


@dataclass(frozen=True)
class Pin:
    """A node's result is quantised, with the same scale as the others in its group."""

    group: str
    dtype: torch.dtype | None = None
    """By default, the precision of the node's module."""
    fixed: QParams | None = None
    """By default, calibration chooses the scale."""


@dataclass(frozen=True)
class Pins:
    """Nodes go by their names, which a copy of the graph keeps."""

    results: Mapping[str, Pin] = field(default_factory=dict)
    exact_readers: frozenset[str] = frozenset()
    """Products that exist only to equalise or rotate a tensor, and so read it as it is."""

    def __or__(self, other: Pins) -> Pins:
        return Pins({**self.results, **other.results}, self.exact_readers | other.exact_readers)
