"""Resizing in every mode.

PyTorch's sampling positions depend on its rounding and on special cases in its kernels, so they
are measured by resizing a probe. RESIZE is used where it samples the same positions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from math import gcd, prod

import torch

from tosagen.errors import UnsupportedError
from tosagen.lowering.call import Call
from tosagen.lowering.floats.nn.accumulation import accumulator_type
from tosagen.lowering.floats.nn.layout import along, channels_first, channels_last
from tosagen.lowering.floats.tensor.gather import take
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.lowering.registration import lowering

NEAREST = [f"{name}{n}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for n in "123"]
LINEAR = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"]
FILTERED = [
    "upsample_bicubic2d",
    *(f"_upsample_{kind}2d_aa" for kind in ("bilinear", "bicubic", "lanczos")),
]

# RESIZE's own limits.
_MAX_NUMERATOR = 2048
_MAX_REDUCTION = 16
_MAX_SIZE = 16383

_WEIGHT_BITS = 30
"""Integer weights and the codes that they multiply share this many bits."""
_FEW_TAPS = 8
"""Up to this many taps are added one by one, as an NPU must transpose to sum an inner axis."""

Finish = Callable[[Value, int], Array]
"""Takes an integer accumulator, and the factor by which it exceeds the interpolated codes."""


@dataclass(frozen=True)
class _Grid:
    """RESIZE along one axis: output `i` samples `(i * denominator + offset) / numerator`."""

    numerator: int = 1
    denominator: int = 1
    offset: int = 0
    border: int = 0


@lowering(*(f"aten.{n}.{form}" for n in NEAREST + LINEAR + FILTERED for form in ("default", "vec")))
def upsample(call: Call, x: Array) -> Array:
    return resize(call, x, None)


def resize(call: Call, x: Array, finish: Finish | None) -> Array:
    """Integers need `finish`, except in the nearest modes, which only move them."""
    m, nearest, rank = call.m, call.name in NEAREST, x.ndim - 2
    if not (nearest or x.dtype.is_floating_point or finish):
        raise UnsupportedError(f"only nearest modes resize {x.dtype}: convert it to a float type")
    image = channels_last(m, x if nearest else m.widen(x))
    if call.name in FILTERED:
        filters = [_band(matrix) for matrix in filter_matrices(call, x)]
        return channels_first(m, _filter(m, image, filters, finish))
    sizes, scales = _sizes_and_scales(call, x)
    corners = [] if nearest else [call.named("align_corners")]
    operator, precision = getattr(torch.ops.aten, call.name).default, _precision(x)
    ramps = torch.meshgrid(*(torch.arange(n, dtype=precision) for n in x.shape[2:]), indexing="ij")
    sampled = operator(torch.stack(ramps)[:, None], sizes, *corners, *scales)
    positions = [
        sampled[dim, 0].movedim(dim, 0).reshape(sizes[dim], -1)[:, 0] for dim in range(rank)
    ]
    return channels_first(m, _sample(m, image, positions, scales, nearest, finish))


def filter_matrices(call: Call, x: Array) -> list[torch.Tensor]:
    """For a filtered mode, each axis's weights as a matrix of outputs by inputs."""
    operator, corners = getattr(torch.ops.aten, call.name).default, call.named("align_corners")
    matrices = []
    for size, count, scale in zip(x.shape[2:], *_sizes_and_scales(call, x), strict=True):
        impulses = torch.eye(size, dtype=_precision(x))[:, None, None]
        matrices.append(operator(impulses, (1, count), corners, None, scale)[:, 0, 0].T)
    return matrices


def _sizes_and_scales(call: Call, x: Array) -> tuple[list[int], list[float | None]]:
    scales = [call.named(each) for each in call.signature.names if each.startswith("scale")]
    if isinstance(scales[0], Sequence):
        scales = list(scales[0])
    scales = scales * ((x.ndim - 2) // len(scales))
    sizes = call.named("output_size") or [
        int(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True)
    ]
    return sizes, scales


def _precision(x: Array) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def _sample(
    m: Maths,
    x: Array,
    positions: Sequence[torch.Tensor],
    scales: Sequence[float | None],
    nearest: bool,
    finish: Finish | None,
) -> Array:
    """Sample channels-last `x` at the given positions along each spatial axis."""
    sizes, floats = x.shape[1:-1], x.dtype.is_floating_point
    if floats and not nearest:
        scales = [scale if scale and _is_ratio(scale) else None for scale in scales]
    found = [_find_grid(m, *axis, nearest) for axis in zip(sizes, positions, scales, strict=True)]
    grids = [grid for grid in found if grid]
    native = floats or m.supports("RESIZE", input=m.storage(x.dtype))
    if native and len(grids) == len(found) and (nearest or floats or len(grids) <= 2):
        return _resize(m, x, grids, nearest, finish)
    if nearest:
        for dim, indices in enumerate(positions, 1):
            x = take(m, x, dim, indices.long())
        return x
    filters = []
    for size, at in zip(sizes, positions, strict=True):
        low = at.floor().clamp(0, size - 1)
        indices = torch.stack([low, (low + 1).clamp(max=size - 1)], 1).long()
        filters.append((indices, torch.stack([1 - (at - low), at - low], 1)))
    return _filter(m, x, filters, finish)


def _is_ratio(scale: float) -> bool:
    """Whether RESIZE can hold a factor as exactly as float32 does."""
    ratio = Fraction(scale).limit_denominator(_MAX_NUMERATOR)
    return abs(ratio / scale - 1) <= torch.finfo(torch.float32).eps / 2


def _find_grid(
    m: Maths, size: int, positions: torch.Tensor, scale: float | None, nearest: bool
) -> _Grid | None:
    count = len(positions)
    if max(size, count) > _MAX_SIZE:
        return None
    slack = 0 if nearest else 4 * torch.finfo(torch.float32).eps * size
    for numerator, denominator, offset in _candidates(size, count, scale):
        border = (count - 1) * denominator + offset - (size - 1) * numerator
        if not (
            numerator <= _MAX_NUMERATOR
            and 0 < denominator < _MAX_REDUCTION * numerator
            and numerator // denominator <= m.spec.level.get("MAX_SCALE", _MAX_NUMERATOR)
            and -_MAX_REDUCTION * numerator <= border < numerator
        ):
            continue
        sampled = (torch.arange(count, dtype=torch.float64) * denominator + offset) / numerator
        sampled = (sampled + 0.5).floor() if nearest else sampled
        if (sampled.clamp(0, size - 1) - positions).abs().max() <= slack:
            return _Grid(numerator, denominator, offset, border)
    return None


def _candidates(size: int, count: int, scale: float | None) -> Iterator[tuple[int, int, int]]:
    """Numerators, denominators and offsets for the ways in which PyTorch lines up two axes."""
    ratios = [Fraction(count, size)]
    ratios += [Fraction(scale).limit_denominator(_MAX_NUMERATOR)] if scale else []
    centres = [(2 * n, 2 * d, d - n) for n, d in map(Fraction.as_integer_ratio, ratios)]
    edges = [(2 * n, 2 * d, -n) for n, d in map(Fraction.as_integer_ratio, ratios)]
    corners = [(count - 1, size - 1, 0)] if count > 1 else [(1, 1, 0)]
    for terms in centres + corners + edges:
        common = gcd(*terms)
        yield terms[0] // common, terms[1] // common, terms[2] // common


def _resize(
    m: Maths, x: Array, grids: Sequence[_Grid], nearest: bool, finish: Finish | None
) -> Array:
    """Apply RESIZE to two axes at a time, starting with the last two."""
    for end in range(len(grids), 0, -2):
        start = max(end - 2, 0)
        single = end - start == 1
        rows, columns = [_Grid()] * single + list(grids[start:end])
        if rows == columns == _Grid() and (nearest or not finish):
            continue
        before, sizes, after = (
            x.shape[: start + 1],
            x.shape[start + 1 : end + 1],
            x.shape[end + 1 :],
        )
        image = m.tensor(m.reshape(x, (prod(before), *[1] * single, *sizes, prod(after))))
        accumulates = finish is not None and not nearest
        tensor = m.builder.resize(
            image,
            scale=(rows.numerator, rows.denominator, columns.numerator, columns.denominator),
            offset=(rows.offset, columns.offset),
            border=(rows.border, columns.border),
            mode="NEAREST_NEIGHBOR" if nearest else "BILINEAR",
            output=accumulator_type(image.dtype) if accumulates else image.dtype,
        )
        x = m.wrap(tensor, None if accumulates else x.dtype)
        if finish and accumulates:
            x = finish(x, rows.numerator * columns.numerator)
        x = m.reshape(x, (*before, *tensor.shape[1 + single : 3], *after))
    return x


def _band(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The columns and values of each row's non-zero entries, as two [rows, taps] tables."""
    used = matrix != 0
    indices = used.sort(dim=1, descending=True, stable=True).indices[:, : int(used.sum(1).max())]
    return torch.where(used.gather(1, indices), indices, indices[:, :1]), matrix.gather(1, indices)


def _filter(
    m: Maths, x: Array, filters: Sequence[tuple[torch.Tensor, torch.Tensor]], finish: Finish | None
) -> Array:
    """Along each spatial axis, sum the given positions of `x` with the given weights."""
    unit = 2 ** ((_WEIGHT_BITS - 8 * x.dtype.itemsize) // len(filters)) if finish else 1
    x = m.cast(x, torch.int32) if finish else x
    for dim, (indices, weights) in enumerate(filters, 1):
        if finish:
            # Rounding the running total keeps each row's sum, and so the zero point, exact.
            totals = (weights.double().cumsum(1) * unit).round()
            weights = totals.diff(prepend=torch.zeros_like(totals[:, :1])).int()
        if finish and indices.shape[1] <= _FEW_TAPS:
            taps = zip(indices.T, weights.T, strict=True)
            x = reduce(m.add, [take(m, x, dim, at) * along(m, w, dim, x.ndim) for at, w in taps])
        else:
            factors = along(m, weights, dim, x.ndim + 1)
            x = m.sum(take(m, x, dim, indices) * m.cast(factors, x.dtype), dim + 1, False)
    return finish(m.value(x), unit ** len(filters)) if finish else x
