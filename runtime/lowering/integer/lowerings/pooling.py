"""Average pooling."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
import torch

from tosagen.lowering.call import Call
from tosagen.lowering.floats.nn import pool_windows
from tosagen.lowering.floats.nn.accumulation import Arithmetic
from tosagen.lowering.floats.nn.convolution import Geometry, convolve
from tosagen.lowering.floats.nn.layout import along
from tosagen.lowering.floats.nn.windows import Window
from tosagen.lowering.floats.tensor.gather import take
from tosagen.lowering.integer.fixed_point.arithmetic import multiply, total
from tosagen.lowering.integer.fixed_point.constants import constant, materialize
from tosagen.lowering.integer.fixed_point.fixed import Fixed, RealTensor
from tosagen.lowering.integer.lowerings.layers import Accumulator
from tosagen.lowering.maths import Maths
from tosagen.lowering.registration import integer_lowering
from tosagen.pytorch.qdq.qparams import QParams

_MAX_TAPS, _MAX_PLANE = 256, 4096
"""A larger window would make a needlessly large kernel of ones."""


@integer_lowering(
    *pool_windows.targets("avg_pool{}d", "adaptive_avg_pool{}d", "_adaptive_avg_pool{}d")
)
def average_pool(
    call: Call, x: RealTensor, count_include_pad: bool = False, divisor_override: int | None = None
) -> Fixed:
    x = materialize(call.m, x)
    windows = pool_windows.windows_of(call, x.data)
    return _average(call.m, x, windows, count_include_pad, divisor_override, call.destination)


def average_planes(m: Maths, x: Fixed, to: QParams | None) -> Fixed:
    return _average(m, x, pool_windows.adaptive_windows(x.data, 2, [1, 1]), False, None, to)


def _average(
    m: Maths,
    x: Fixed,
    axes: Sequence[pool_windows.Axis],
    count_padding: bool,
    divisor: int | None,
    to: QParams | None,
) -> Fixed:
    windows = [axis for axis in axes if isinstance(axis, Window)]
    native = (
        len(windows) == len(axes) <= 2
        and m.supports("AVG_POOL2D", input=m.storage(x.width))
        and (x.width == torch.int8 or not x.zero_point)
    )
    taps = prod(window.kernel for window in windows)
    if native and divisor is None and to is not None and to.scale >= x.scale and taps <= 2**15:
        # AVG_POOL2D rounds to its input's step, which loses nothing if the output's is no finer.
        data = pool_windows.average_pool(m, x.data, windows, count_padding, x.zero_point)
        low, high = min(x.low, x.zero_point), max(x.high, x.zero_point)
        return Fixed.within(m.value(data), x.scale, x.zero_point, low, high)
    divisors = torch.tensor(
        divisor or pool_windows.window_sizes(x.data, axes, count_padding).tolist()
    )
    uniform = divisors.numel() == 1 and divisors.min() > 0
    x = x.times(1 / float(divisors)) if uniform else x
    whole = [window.spans() for window in windows] == [[range(n)] for n in x.shape[-len(axes) :]]
    if native and taps <= (_MAX_PLANE if uniform and whole else _MAX_TAPS):
        sums = _sum_by_convolution(m, x, windows, to if uniform else None)
    else:
        sums = _sum_by_reduction(m, x, axes)
    if uniform:
        return sums
    factors = 1 / divisors.double()
    qparams = QParams.covering(torch.int32, 0, float(factors.abs().max()))
    return multiply(m, sums, constant(m, factors, qparams))


def _sum_by_convolution(m: Maths, x: Fixed, windows: Sequence[Window], to: QParams | None) -> Fixed:
    rank, sizes = len(windows), x.shape[-len(windows) :]
    padding = [(w.before, w.after(size)) for w, size in zip(windows, sizes, strict=True)]
    padded = m.pad(x.data, [(0, 0)] * (x.ndim - rank) + padding, x.zero_point)
    channels, kernel = x.shape[-rank - 1], [window.kernel for window in windows]
    ones = torch.ones((channels, 1, *kernel), dtype=torch.int8)
    sums = Accumulator(m, np.array([x.scale]), np.array([float(prod(kernel) * x.peak)]), to)
    strides, how = [window.stride for window in windows], Arithmetic(x.zero_point, 0, sums.finish)
    return sums.result(convolve(m, padded, ones, None, Geometry(strides, groups=channels), how))


def _sum_by_reduction(m: Maths, x: Fixed, axes: Sequence[pool_windows.Axis]) -> Fixed:
    x = x.centred(m, torch.int32)
    for dim, axis in enumerate(axes, x.ndim - len(axes)):
        spans = pool_windows.spans_within(axis, 0, x.shape[dim])
        places = pool_windows.taps(axis, x.shape[dim])
        data = take(m, x.data, dim, places)
        counted = torch.arange(places.shape[1]) < torch.tensor([[len(span)] for span in spans])
        if not counted.all():
            data = data * along(m, counted.int(), dim, data.ndim)
        x = total(
            m, Fixed.within(m.value(data), x.scale, 0, min(x.low, 0), max(x.high, 0)), dim + 1
        )
        x = x.moved(m.reshape(x.data, x.shape[: dim + 1] + x.shape[dim + 2 :]))
    return x
