"""Refusing calibration data from which no usable ranges can come.

A real rare peak must be kept, and only its form tells it from a fault. So this refuses the faults
that have a known form. Any other outlying sample is kept, and the rest are judged without it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx import Graph

from tosagen.errors import TosagenError
from tosagen.pytorch.samples import Samples
from tosagen.quantization.prepare.masks import MaskAnalysis

_GAP = 16
"""A value that is this many times the others leaves them half of int8's bits, or fewer."""
_SENTINELS = {999, 9999, 99999, 999999, 32767, 32768, 65535}
"""The sizes of the numbers that commonly stand for a missing reading."""
_MAX_PIXEL = 255
_MIN_CONSTANT = 16
"""A smaller input that never changes may be a real setting."""


def checked_outliers(graph: Graph, samples: Samples, state: Collection[int]) -> frozenset[int]:
    """Raise an error for bad data, or give the few samples that are far larger than all the rest.

    `state` holds the indices of the inputs that are fed back. Those and masks are not data.
    """
    nodes, masks = graph.find_nodes(op="placeholder"), MaskAnalysis(graph)
    outliers: set[int] = set()
    for at, (name, ends) in _data(graph, samples, state).items():
        if _tensor(samples, 0, at).is_floating_point() and not masks.of(nodes[at]):
            _refuse_sentinels(samples, at, name, ends)
            outliers.update(_outliers(samples, at, name, np.abs(ends).max(1)))
    return frozenset(outliers)


def constant_data(graph: Graph, samples: Samples, state: Collection[int]) -> str | None:
    """Say so if the inputs hold one number throughout. Any goal is then met, which means nothing.

    Zeros beside real data may be a state or a mask. Ones may be a mask, and are no real data.
    """
    data = _data(graph, samples, state)
    advice = "every calibration sample, which says nothing of the model's ranges"
    zeros = [name for name, ends in data.values() if not ends.any()]
    if zeros and all(name in zeros or (ends == 1).all() for name, ends in data.values()):
        return f"{' and '.join(zeros)} {'are' if zeros[1:] else 'is'} all zeros in {advice}"
    if any(isinstance(x, torch.Tensor) and not x.is_floating_point() for x in samples[0]):
        return None
    if any(np.ptp(ends) for _, ends in data.values()):
        return None
    for at, (name, ends) in data.items():
        if _tensor(samples, 0, at).numel() >= _MIN_CONSTANT:
            return f"{name} is {ends.max():g} throughout {advice}"
    return None


def _data(
    graph: Graph, samples: Samples, state: Collection[int]
) -> dict[int, tuple[str, NDArray[np.float64]]]:
    """By its index, the name of each input that holds numbers, and its ends in each sample."""
    return {
        at: (node.name, np.array([_ends(sample[at]) for sample in samples]))
        for at, (node, x) in enumerate(
            zip(graph.find_nodes(op="placeholder"), samples[0], strict=True)
        )
        if isinstance(x, torch.Tensor) and x.dtype != torch.bool and not x.is_complex()
        if at not in state
    }


def _refuse_sentinels(samples: Samples, at: int, name: str, ends: NDArray[np.float64]) -> None:
    """A sentinel is one value far beyond all others: a usual one, or one too far for 16 bits."""
    value = float(ends.flat[np.abs(ends).argmax()])
    if not value.is_integer() and int(abs(value)) not in _SENTINELS:
        return  # A reading has a fraction, and a number that someone chose does not.
    holders = np.flatnonzero((ends == value).any(1)).tolist()
    others = float(np.abs(ends[ends != value]).max(initial=0))
    least_ratio = _GAP if int(abs(value)) in _SENTINELS else 2**16 / _GAP
    for index in holders:
        if abs(value) <= least_ratio * others:
            return
        x = _tensor(samples, index, at)
        others = max(others, *map(abs, _ends(x[x != value])))
    if 0 < least_ratio * others < abs(value):
        raise TosagenError(
            f"{samples.place(holders[0])} holds {value:g} in {name}, whose other values are within"
            f" {others:.3g} of zero. One scale cannot serve both. If it marks a missing value,"
            " replace it, here and on the device"
        )


def _outliers(samples: Samples, at: int, name: str, peaks: NDArray[np.float64]) -> Iterator[int]:
    """The samples above a gap in the peaks, if they are fewer than those below it."""
    order = np.array([index for index in peaks.argsort() if peaks[index]], int)
    gaps = np.flatnonzero(peaks[order[1:]] > _GAP * peaks[order[:-1]]) + 1
    for first in gaps[gaps > len(order) / 2][:1]:
        usual = peaks[order[first - 1]]
        for index in map(int, order[first:]):
            x = _tensor(samples, index, at)
            is_pixels = x.ndim > 2 and x.min() >= 0 and _MAX_PIXEL / 2 < peaks[index] <= _MAX_PIXEL
            if is_pixels and x.flatten(1).mean(1).max() > usual:
                raise TosagenError(
                    f"{samples.place(index)} reaches {peaks[index]:.4g} in {name}, and the usual"
                    f" samples at most {usual:.3g}. It looks like an image that was not scaled as"
                    " they were; scale it, or leave it out"
                )
            yield index


def _tensor(samples: Samples, index: int, at: int) -> torch.Tensor:
    x = samples[index][at]
    assert isinstance(x, torch.Tensor)
    return x


def _ends(x: object) -> tuple[float, float]:
    """The least and the greatest finite value."""
    assert isinstance(x, torch.Tensor)
    if not x.numel():
        return 0.0, 0.0
    low, high = x.nan_to_num(0.0, 0.0, 0.0).aminmax()
    return float(low), float(high)
