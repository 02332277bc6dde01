"""Sums, products and comparisons. Bounds choose each result's scale, so nothing overflows."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor, log2, prod
from typing import Any

import torch

from tosagen.generated.enums import DType
from tosagen.generated.ops import OperatorName
from tosagen.lowering.integer.fixed_point.constants import constant, extremes, materialize, reals_of
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Real, power_above
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.lowering.maths.reductions import Dims, axes
from tosagen.lowering.maths.value import broadcast_shape, collapse
from tosagen.pytorch.qdq.qparams import WIDE, QParams

_FINEST_SHIFT = 6
"""An operand of a sum keeps at least this many bits below its own step."""
_INT32_MAX = 2**31 - 1


def align(m: Maths, a: Real, b: Real, scale: float | None = None) -> tuple[Fixed, Fixed, bool]:
    """Give both in int32 at one scale with room for their sum, and whether the sum fits int16."""
    operands: list[Any] = [materialize(m, x) if (r := reals_of(x)) is None else r for x in (a, b)]
    held = [x for x in operands if isinstance(x, Fixed)]
    fits_int16 = all(x.fits_int16 for x in held)
    if len(held) == 2:
        operands = [x.compact(m) for x in held]
    elif fits_int16 and held[0].width != torch.int32:
        small = m.spec.tuning.small_constant
        large = [not isinstance(x, Fixed) and collapse(x).numel() > small for x in operands]
        operands = [
            materialize(m, x) if big else y
            for x, y, big in zip((a, b), operands, large, strict=True)
        ]
    # NPUs rescale two narrow operands as they read them, provided that both are of one type.
    held = [x for x in operands if isinstance(x, Fixed)]
    fuses = len(held) == 2 and all(x.width != torch.int32 for x in held)
    if fuses and held[0].width != held[1].width:
        operands = [x.narrowed(m) for x in held]
    scale = scale or (_fusing_scale(m, *operands) if fuses else None) or _common_scale(operands)
    qparams = QParams.of(torch.int32, scale)
    left, right = (
        x.at(m, scale, fuses) if isinstance(x, Fixed) else constant(m, collapse(x), qparams)
        for x in operands
    )
    return left, right, fits_int16


def _fusing_scale(m: Maths, x: Fixed, y: Fixed) -> float | None:
    """The scale at which an NPU does RESCALE, RESCALE, ADD and RESCALE as one operator."""
    tuning, (fine, coarse) = m.spec.tuning, sorted((x.scale, y.scale))
    # Operands of one scale take another path through the NPU, with multipliers of 16 bits.
    bits = (
        tuning.int8_sum_shift if x.width == torch.int8 and fine < coarse else tuning.int16_sum_shift
    )
    scale = coarse / 2**bits
    fits = (x.peak * x.scale + y.peak * y.scale) / scale <= 4 * WIDE
    return scale if fits and fine >= scale * 2**_FINEST_SHIFT else None


def _common_scale(operands: Sequence[Any]) -> float:
    bounds = [x.bounds if isinstance(x, Fixed) else extremes(x) for x in operands]
    reach = sum(max(-low, high, 0) for low, high in bounds)
    held = (x for x in operands if isinstance(x, Fixed))
    largest = max(held, key=lambda x: (x.width == torch.int32, x.peak * x.scale))
    steps = max(reach / largest.scale, largest.peak)
    if largest.width == torch.int32 and 2**21 <= steps <= 1.99 * WIDE:
        return largest.scale
    return largest.scale * power_above(steps / WIDE)


def combine(m: Maths, op: OperatorName, a: Real, b: Real, scale: float | None = None) -> Fixed:
    """ADD, SUB, MAXIMUM or MINIMUM of real operands, of which at least one is computed."""
    x, y, fits_int16 = align(m, a, b, scale)
    low, high = {
        "ADD": (x.low + y.low, x.high + y.high),
        "SUB": (x.low - y.high, x.high - y.low),
        "MAXIMUM": (max(x.low, y.low), max(x.high, y.high)),
        "MINIMUM": (min(x.low, y.low), min(x.high, y.high)),
    }[op]
    data = spread(m, m.elementwise(op, [x.data, y.data]), a, b)
    return Fixed.within(data, x.scale, 0, low, high, fits_int16)


def spread(m: Maths, result: Array, *operands: Any) -> Value:
    """Restore dimensions that only a collapsed constant had."""
    shape = broadcast_shape(*(tuple(getattr(x, "shape", ())) for x in operands))
    return m.value(result if result.shape == shape else m.expand(result, shape))


def scaled(m: Maths, x: Fixed, factor: float) -> Fixed:
    """`x * factor`, which for a positive factor takes no operator."""
    if factor > 0:
        return x.times(factor)
    if factor == 0:
        return constant(m, torch.zeros(()).expand(x.shape))
    x = x.centred(m, torch.int32)
    return Fixed.within(m.value(-x.data), -factor * x.scale, 0, -x.high, -x.low, x.fits_int16)


def multiply(m: Maths, a: Real, b: Real, reach: float | None = None) -> Fixed:
    """`a * b`. `reach` bounds the result, where the caller knows better than the operands."""
    varying, factors = [], []
    for operand in (a, b):
        reals = reals_of(operand)
        if reals is None:
            varying.append(materialize(m, operand).compact(m))
            factors.append(varying[-1])
        else:
            factors.append(
                constant(m, collapse(reals)) if reals is operand else materialize(m, operand)
            )
    x, y = factors
    fits_int16, widths = all(factor.fits_int16 for factor in varying), {x.width, y.width}
    if widths != {torch.int8}:
        x, y = x.centred(m), y.centred(m)
    if {x.width, y.width} != {torch.int16}:
        x, y = x.centred(m, torch.int32), y.centred(m, torch.int32)
    corners = [p * q for p in (x.low, x.high) for q in (y.low, y.high)]
    low, high = 0 if a is b else min(corners), max(corners)
    if reach is not None:
        limit = ceil(reach / (x.scale * y.scale))
        low, high = max(low, -limit), min(high, limit)
    shift = 0 if x.width == torch.int16 else max(ceil(log2(max(-low, high, 1) / WIDE)), 0)
    data = spread(m, multiply_codes(m, x.data, y.data, shift), a, b)
    return Fixed.within(
        data, x.scale * y.scale * 2**shift, 0, low >> shift, -(-high >> shift), fits_int16
    )


def multiply_codes(m: Maths, x: Array, y: Array, shift: int = 0) -> Value:
    """MUL into int32, with the 64-bit product rounded down by `shift` bits."""
    left, right = m.align([x, y])
    tensor = m.builder.mul(left.tensor, right.tensor, shift=shift, output=DType.INT32)
    return Value(m, tensor, torch.int32, broadcast_shape(tuple(x.shape), tuple(y.shape)))


def total(m: Maths, x: Fixed, dims: Dims) -> Fixed:
    """The sum over `dims`, which are kept."""
    reduced = axes(dims, x.ndim)
    count, x = prod(x.shape[dim] for dim in reduced), x.at(m, x.scale, fuses=True)
    if count * x.peak <= _INT32_MAX:
        data = sum_codes(m, x.data, reduced)
        return Fixed.within(data, x.scale, 0, count * x.low, count * x.high)
    # The high and low bits are summed apart, so that many small terms still add up.
    bits = min(ceil(log2(count * x.peak / 2**30)), x.peak.bit_length() - 1)
    if m.supports("BITWISE_AND") or x.peak > 2**30:
        upper = m.elementwise("ARITHMETIC_RIGHT_SHIFT", [x.data, bits], round=False)
        lower, half = m.elementwise("BITWISE_AND", [x.data, 2**bits - 1]), 0
    else:
        upper = m.elementwise("ARITHMETIC_RIGHT_SHIFT", [x.data, bits], round=True)
        lower, half = x.data - upper * 2**bits, 2**bits // 2
    parts = (
        Fixed.within(
            m.value(upper), x.scale * 2**bits, 0, x.low + half >> bits, x.high + half >> bits
        ),
        Fixed.within(m.value(lower), x.scale, 0, -half, 2**bits - 1 - half),
    )
    result = combine(m, "ADD", total(m, parts[0], reduced), total(m, parts[1], reduced))
    ratio = count * x.scale / result.scale
    return result.restated(low=floor(x.low * ratio) - 2, high=ceil(x.high * ratio) + 2)


def sum_codes(m: Maths, x: Array, dims: Sequence[int]) -> Value:
    """Sum int32 over sorted `dims`, keeping them. Neighbouring ones take a single operator."""
    if len(dims) < 2 or dims[-1] - dims[0] >= len(dims):
        return m.value(m.sum(x, dims, True))
    before, after = x.shape[: dims[0]], x.shape[dims[-1] + 1 :]
    summed = m.sum(m.reshape(x, (*before, -1, *after)), dims[0], True)
    return m.value(m.reshape(summed, (*before, *[1] * len(dims), *after)))


def maximum(m: Maths, x: Fixed, dim: int) -> Fixed:
    """The greatest along `dim`, which is kept, in the same quantisation."""
    tuning, top = m.spec.tuning, x
    # REDUCE_MAX is slow, so long rows are first folded in half, unless there are few elements.
    folds = prod(x.shape) > tuning.fast_reduce_max * tuning.output_lanes
    while folds and (size := top.shape[dim]) > tuning.fast_reduce_max:
        half = (size + 1) // 2
        halves = (top.moved(m.narrow(top.data, dim, at, half)) for at in (0, size - half))
        first, second = (part.at(m, x.scale, fuses=True) for part in halves)
        top = first.moved(m.maximum(first.data, second.data))
    qparams = QParams.of(x.width, x.scale, x.zero_point)
    if not m.supports("REDUCE_MAX", input=top.data.tensor.dtype):
        top = top.recode(m, qparams)
    return top.moved(m.amax(top.data, dim, True)).recode(m, qparams)
