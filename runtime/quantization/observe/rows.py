"""Measuring the smallest row that a norm meets, so that the lowering keeps it precise."""

from __future__ import annotations

from math import inf, prod

import torch
from torch.fx import Node

from tosagen.pytorch.graphs.editing import arguments, name
from tosagen.quantization.observe.meters import Meters


class SmallestRow:
    """A row is the last `axes` axes, or else one of `groups` parts of an item."""

    def __init__(self, axes: int, groups: int | None, centres: bool, eps: float) -> None:
        self._axes, self._groups, self._centres, self._eps = axes, groups, centres, eps
        self._size = inf

    @classmethod
    def of(cls, norm: Node, meters: Meters) -> SmallestRow:
        given = arguments(norm)
        axes = len(given.get("normalized_shape", ()))
        groups, centres = given.get("num_groups", given.get("group")), name(norm) != "rms_norm"
        return meters.of(norm.all_input_nodes[:1], cls, axes, groups, centres, given["eps"] or 0)

    def observe(self, x: torch.Tensor) -> None:
        if not x.numel():
            return
        if self._axes:
            length = prod(x.shape[-self._axes :])
        else:
            length = prod(x.shape[1:]) // (self._groups or x.shape[1])
        rows = x.reshape(-1, length)
        squares = torch.linalg.vector_norm(rows, dim=1).square() / length
        if self._centres:
            squares = squares - rows.mean(1).square()
        self._size = min(self._size, (max(float(squares.min()), 0) + self._eps) ** 0.5)

    @property
    def size(self) -> float:
        return self._size if self._size < inf else 0.0
