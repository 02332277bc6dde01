"""The geometry of pooling in one to three dimensions, for floats and for integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any

import torch

from tosagen.generated.enums import DType
from tosagen.lowering.call import Call
from tosagen.lowering.floats.nn.layout import channels_first, channels_last, pad_axis, per_axis
from tosagen.lowering.floats.nn.windows import Window, fit
from tosagen.lowering.floats.tensor.gather import take
from tosagen.lowering.maths import Array, Maths
from tosagen.tosa.graph import Tensor

Ints = Sequence[int]
Axis = Window | list[range]
"""The windows along one axis: evenly spaced, or listed one by one."""

UNPOOLED = Window(kernel=1, stride=1, dilation=1, before=0, count=1)


def targets(*names: str) -> list[str]:
    """The names of some pools at every rank, which takes the place of `{}`."""
    return [name.format(rank) for name in names for rank in (1, 2, 3)]


def windows_of(call: Call, x: Array) -> Sequence[Axis]:
    """The windows of a pool over the last axes of `x`, from PyTorch's arguments."""
    rank = int(next(filter(str.isdigit, call.name)))
    if "adaptive" in call.name:
        return adaptive_windows(x, rank, call.named("output_size"))
    return sliding_windows(x.shape[-rank:], call.named)


def sliding_windows(sizes: Ints, named: Callable[[str], Any]) -> list[Window]:
    """The windows of a pool that is not adaptive. `named` gives its arguments."""
    kernel, stride, padding = map(named, ("kernel_size", "stride", "padding"))
    settings = (kernel, stride or kernel, named("dilation") or [1], padding)
    axes = zip(sizes, *(per_axis(values, len(sizes)) for values in settings), strict=True)
    return [
        Window.sliding(size, width, step, gap, (pad, pad), named("ceil_mode"))
        for size, width, step, gap, pad in axes
    ]


def adaptive_windows(x: Array, rank: int, output_size: Ints) -> list[Axis]:
    axes: list[Axis] = []
    for size, count in zip(x.shape[-rank:], per_axis(output_size, rank), strict=True):
        spans = [range(at * size // count, -(-(at + 1) * size // count)) for at in range(count)]
        even = Window(len(spans[0]), max(spans[1 % count].start, 1), 1, 0, count)
        axes.append(even if even.spans() == spans else spans)
    return axes


def spans_within(axis: Axis, low: int, high: int) -> list[list[int]]:
    """For each window, the positions from `low` up to `high` that it covers."""
    spans = axis.spans() if isinstance(axis, Window) else axis
    return [[at for at in span if low <= at < high] for span in spans]


def taps(axis: Axis, size: int) -> torch.Tensor:
    """[windows, taps] positions in the input. A short window repeats its last.

    A dilated window can miss the input altogether, and then has the position `size`.
    """
    spans = [span or [size] for span in spans_within(axis, 0, size)]
    width = max(map(len, spans))
    return torch.tensor([span + span[-1:] * (width - len(span)) for span in spans])


def window_sizes(x: Array, axes: Sequence[Axis], count_include_pad: bool) -> torch.Tensor:
    """What `average_pool` divides each output by, over the spatial axes."""
    sizes = torch.ones((), dtype=torch.int64)
    for axis, size in zip(axes, x.shape[-len(axes) :], strict=True):
        margin = axis.before if count_include_pad and isinstance(axis, Window) else 0
        counts = [len(span) for span in spans_within(axis, -margin, size + margin)]
        sizes = sizes[..., None] * torch.tensor(counts if len(set(counts)) > 1 else counts[:1])
    return sizes


def max_pool(m: Maths, x: Array, axes: Sequence[Axis]) -> Array:
    """The maximum of each window over the last axes of NC... or C... `x`."""

    def emit(image: Tensor, **geometry: Any) -> Tensor:
        return m.builder.max_pool2d(image, **geometry)

    floats = x.dtype.is_floating_point
    native = floats or m.supports("MAX_POOL2D", input=m.storage(x.dtype))
    image = _to_image(m, x, len(axes))
    dense = []
    for dim, axis in enumerate(axes, 1):
        if native and isinstance(axis, Window) and axis.dilation == 1 and _within_level(m, axis):
            dense.append(axis)
        else:
            positions = taps(axis, image.shape[dim])
            if positions.max() == image.shape[dim]:
                image = pad_axis(m, image, dim, 0, 1, -inf if floats else torch.iinfo(x.dtype).min)
            windows = take(m, image, dim, positions)
            image = m.amax(m.widen(windows) if x.dtype.itemsize == 1 else windows, dim + 1, False)
            dense.append(replace(UNPOOLED, count=image.shape[dim]))
    return _from_image(m, _pool(m, image, dense, emit), x.ndim)


def average_pool(
    m: Maths,
    x: Array,
    axes: Sequence[Axis],
    count_include_pad: bool = False,
    zero_point: int = 0,
) -> Array:
    """The mean of each window over the last axes of NC... or C... `x`, in its zero point."""

    def emit(image: Tensor, **geometry: Any) -> Tensor:
        accumulator = DType.FP32 if x.dtype.is_floating_point else DType.INT32
        return m.builder.avg_pool2d(
            image, input_zp=zero_point, output_zp=zero_point, acc_type=accumulator, **geometry
        )

    image = _to_image(m, x, len(axes))
    # TOSA sums fp8 in fp16, which can overflow.
    if len(axes) > 2 or x.dtype.itemsize == 1 or not all(isinstance(a, Window) for a in axes):
        image = m.widen(image)
    even, margins = [], []
    for dim, axis in enumerate(axes, 1):
        if not isinstance(axis, Window):
            unpooled = [replace(UNPOOLED, count=size) for size in image.shape[1:-1]]
            means = []
            for span in axis:
                unpooled[dim - 1] = replace(UNPOOLED, kernel=len(span), before=-span.start)
                means.append(_pool(m, image, unpooled, emit))
            image = m.cat(means, dim)
            axis = replace(UNPOOLED, count=len(means))
        elif x.dtype.is_floating_point and not axis.before and not _within_level(m, axis):
            spans = spans_within(axis, 0, image.shape[dim])
            parts = [m.narrow(image, dim, span[0], len(span)) for span in spans]
            image = m.cat([m.mean(part, dim, True) for part in parts], dim)
            axis = replace(UNPOOLED, count=len(parts))
        # TOSA never counts its own padding, so what must count becomes part of the input.
        margin = axis.before if count_include_pad else 0
        margins.append((margin, min(margin, max(axis.after(image.shape[dim]), 0))))
        even.append(replace(axis, before=axis.before - margin))
    image = m.pad(image, [(0, 0), *margins, (0, 0)], zero_point)
    return _from_image(m, _pool(m, image, even, emit), x.ndim)


def _within_level(m: Maths, window: Window) -> bool:
    limits = m.spec.level
    return window.kernel <= limits["MAX_KERNEL"] and window.stride <= limits["MAX_STRIDE"]


def _to_image(m: Maths, x: Array, rank: int) -> Array:
    return channels_last(m, m.to_rank(x, rank + 2))


def _from_image(m: Maths, image: Array, rank: int) -> Array:
    y = channels_first(m, image)
    return m.reshape(y, y.shape[-rank:])


def _pool(m: Maths, x: Array, windows: Sequence[Window], emit: Callable[..., Tensor]) -> Array:
    """Pool channels-last `x` two axes at a time, starting with the last two."""
    x, pad = fit(m, x, windows, -inf)
    for end in range(len(windows), 0, -2):
        start = max(end - 2, 0)
        group, single = windows[start:end], end - start == 1
        if all(window.kernel == window.stride == 1 for window in group):
            continue
        before, sizes, after = (
            x.shape[: start + 1],
            x.shape[start + 1 : end + 1],
            x.shape[end + 1 :],
        )
        image = m.reshape(x, (prod(before), *[1] * single, *sizes, prod(after)))
        pooled = emit(
            m.tensor(image),
            kernel=[1] * single + [window.kernel for window in group],
            stride=[1] * single + [window.stride for window in group],
            pad=[0, 0] * single + pad[2 * start : 2 * end],
        )
        x = m.reshape(m.wrap(pooled, x.dtype), (*before, *(w.count for w in group), *after))
    return x
