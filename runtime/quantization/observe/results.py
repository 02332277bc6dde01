"""The float results of the calibration samples, so that the judge need not compute them again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

_Results = Sequence[object]
_MAX_BYTES = 2**27
_ROUNDING = 1e-5
"""Two ways to compute the same in float32 differ by less than this share."""


class FloatResults:
    """By the index of the sample. `observed` are from before any channel was changed."""

    def __init__(self, observed: Iterable[tuple[int, _Results]]) -> None:
        self.known, self._room = dict(observed), _MAX_BYTES
        self.peaks: dict[int, float] = {}
        """The largest size among each sample's float outputs."""

    def add(self, index: int, results: _Results) -> None:
        """Keep the transformed module's results, provided that it repeats the observed ones."""
        tensors = _tensors(results)
        floats = (y for y in tensors if y.is_floating_point() and y.numel())
        self.peaks[index] = max((abs(float(e)) for y in floats for e in y.aminmax()), default=0.0)
        if index not in self.known:
            self._room -= sum(y.untyped_storage().nbytes() for y in tensors)
            if self._room > 0:
                self.known[index] = results
        elif not all(map(_agree, tensors, _tensors(self.known[index]))):
            self._room = 0


def _tensors(results: _Results) -> list[torch.Tensor]:
    return [y for y in results if isinstance(y, torch.Tensor)]


def _agree(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.equal(b) or (a.is_floating_point() and bool((a - b).norm() < _ROUNDING * b.norm()))
