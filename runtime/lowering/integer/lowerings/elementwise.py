"""Arithmetic and comparisons between quantised tensors."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, inf, log2

import torch

from tosagen.generated.ops import OperatorName
from tosagen.lowering.call import Call
from tosagen.lowering.integer.fixed_point.arithmetic import align, combine, multiply, scaled, spread
from tosagen.lowering.integer.fixed_point.constants import materialize, quantize, reals_of
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Real, RealTensor, power_above
from tosagen.lowering.integer.fixed_point.powers import headroom, inverse_root, shift_left
from tosagen.lowering.integer.lowerings.masks import sum_of_scores
from tosagen.lowering.integer.lowerings.pointwise import as_scalar
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.lowering.maths.value import collapse
from tosagen.lowering.registration import integer_lowering
from tosagen.pytorch.qdq.qparams import WIDE, QParams

aten = torch.ops.aten
_FAR_LARGER = 256


def times(m: Maths, x: Real, factor: float) -> Real:
    if factor == 1:
        return x
    reals = reals_of(x)
    if reals is not None:
        return (collapse(reals) * factor).expand(reals.shape)
    return scaled(m, materialize(m, x), factor)


@integer_lowering("add")
def add(call: Call, a: Real, b: Real, /, alpha: float = 1) -> Fixed:
    return _sum(call, "ADD", a, times(call.m, b, alpha))


@integer_lowering("sub", "rsub")
def subtract(call: Call, a: Real, b: Real, /, alpha: float = 1) -> Fixed:
    a, b = (b, a) if call.name == "rsub" else (a, b)
    if reals_of(b) is not None or alpha < 0:
        return _sum(call, "ADD", a, times(call.m, b, -alpha))
    return _sum(call, "SUB", a, times(call.m, b, alpha))


def _sum(call: Call, op: OperatorName, a: Real, b: Real) -> Fixed:
    m = call.m
    if call.softmax_ahead and as_scalar(a) is None and as_scalar(b) is None:
        return sum_of_scores(m, op, (a, b), call.softmax_ahead)
    if call.destination is not None:
        # An operand so large that the sum saturates can be smaller, and leave room for precision.
        a, b = (_saturate(m, x, call.destination.span + _reach(m, y)) for x, y in ((a, b), (b, a)))
    return combine(m, op, a, b)


def _reach(m: Maths, x: Real) -> float:
    """How far from zero an operand can be."""
    reals = reals_of(x)
    if reals is not None:
        return float(collapse(reals).abs().max())
    if isinstance(x, Value) and x.dtype.itemsize > 2:
        return inf
    fixed = materialize(m, x)
    return fixed.peak * fixed.scale


def _saturate(m: Maths, x: Real, reach: float) -> Real:
    """Limit a constant or a far larger operand to about `reach` either side of zero."""
    if isinstance(x, Value) and x.dtype.itemsize > 2 and reach < WIDE:
        whole = Fixed(m.value(m.cast(x, torch.int32)), QParams.of(torch.int32, 1.0))
        return whole.clamp(m, -ceil(reach), ceil(reach))
    if isinstance(x, Fixed) and x.peak * x.scale > _FAR_LARGER * reach:
        return x.saturated(m, reach)
    reals = reals_of(x)
    if reals is None or collapse(reals).abs().max() <= reach:
        return x
    return collapse(reals).clamp(-reach, reach).expand(reals.shape)


@integer_lowering("abs")
def magnitude(call: Call, x: Real) -> Fixed:
    x = materialize(call.m, x).centred(call.m, torch.int32)
    return Fixed.within(call.m.value(call.m.abs(x.data)), x.scale, 0, 0, x.peak, x.fits_int16)


@integer_lowering("neg")
def negate(call: Call, x: Real) -> Real:
    return times(call.m, x, -1)


@integer_lowering("mul")
def product(call: Call, a: Real, b: Real, /) -> Real:
    for x, other in ((a, b), (b, a)):
        factor = as_scalar(other)
        if factor is not None and abs(factor) < inf:
            result = materialize(call.m, times(call.m, x, factor))
            same = result.shape == call.result.shape
            return result if same else result.moved(spread(call.m, result.data, a, b))
        if isinstance(other, Value) and isinstance(x, Fixed) and call.destination is not None:
            return multiply(call.m, x, _saturate(call.m, other, call.destination.span / x.scale))
    return multiply(call.m, a, b)


@integer_lowering("div")
def divide(call: Call, a: Real, b: Real, /, rounding_mode: str | None = None) -> Real:
    m, divisor = call.m, reals_of(b)
    if rounding_mode is not None:
        return whole_division(call, a, b)
    if divisor is not None:
        return product(call, a, (1 / collapse(divisor)).expand(divisor.shape))
    y = materialize(m, b).centred(m, torch.int32)
    # A divisor of zero counts as one step, so that the quotient is large instead of undefined.
    size = m.value(m.maximum(m.abs(y.data) if y.low < 0 else y.data, 1))
    least = max(y.low, -y.high, 1)
    a = a if reals_of(a) is not None else materialize(m, a)
    worst = _reach(m, a) / (least * y.scale)
    reach = min(worst, 4 * call.destination.span) if call.destination else worst
    # An inverse has too few bits for divisors of very unlike sizes. Those give it their mantissas.
    is_far = call.destination and worst > call.destination.scale * WIDE / 4
    bits = headroom(m, size) if 0 < worst < inf and (is_far or y.peak > least * 2**16) else None
    if bits is None:
        divisors = Fixed.within(size, y.scale, 0, least, y.peak)
    else:
        divisors = Fixed.within(shift_left(m, size, bits), y.scale, 0, 2**30, 2**31 - 1)
    inverse = inverse_root(m, divisors, 1, precise=True)
    if y.low < 0:
        signed = m.where(y.data < 0, -inverse.data, inverse.data)
        inverse = replace(inverse, data=m.value(signed)).restated(low=-inverse.high)
    quotient = multiply(m, a, inverse)
    return quotient if bits is None else _shifted(m, quotient, bits, reach)


def _shifted(m: Maths, x: Fixed, bits: Array, reach: float) -> Fixed:
    """`x * 2**bits`, which may saturate beyond `reach`."""
    top = ceil(log2(max(x.peak, WIDE)))
    level = ceil(log2(reach / x.scale)) - top
    up, down = m.clamp(bits - level, 0, top), m.clamp(level - bits, 0, 31)
    limit = shift_left(m, 1, top - up)
    kept = m.minimum(m.maximum(x.data, -limit) if x.low < 0 else x.data, limit)
    data = m.elementwise("ARITHMETIC_RIGHT_SHIFT", [shift_left(m, kept, up), down], round=True)
    return Fixed.within(m.value(data), x.scale * 2.0**level, 0, -(2**top) * (x.low < 0), 2**top)


@integer_lowering("floor_divide", "remainder", "fmod")
def whole_division(call: Call, a: Real, b: Real, /) -> Fixed:
    """At one scale, the codes divide as the reals do. That scale holds the divisor exactly."""
    m = call.m
    a, b = (x if reals_of(x) is not None else materialize(m, x) for x in (a, b))
    step = next(x.scale for x in (b, a) if isinstance(x, Fixed))
    reach = max(_reach(m, a), _reach(m, b))
    x, y, _ = align(m, a, b, step * power_above(reach / step / WIDE) if reach < inf else None)
    is_zero = 1 - m.minimum(m.abs(y.data), 1) if y.low <= 0 <= y.high else None
    divisor = y.data if is_zero is None else y.data + is_zero
    data = spread(m, call.again([x.data, divisor, *call.args[2:]]), a, b)
    if call.name in ("remainder", "fmod"):
        return Fixed.within(data, x.scale, 0, -y.peak, y.peak)
    most = x.peak // max(y.low, -y.high, 1) + 1
    if is_zero is not None:  # PyTorch's quotient is then infinite, so ours is the largest.
        data = m.value(data + is_zero * (m.maximum(m.minimum(data, 1), -1) * most - data))
    return Fixed.within(data, 1.0, 0, -most, most)


@integer_lowering("maximum", "minimum")
def extreme(call: Call, a: Real, b: Real, /) -> Fixed:
    if call.destination is not None:
        # Quantising keeps order, so it can come first, whatever the two ranges are.
        a, b = (quantize(call.m, x, call.destination) for x in (a, b))
    return combine(call.m, "MAXIMUM" if call.name == "maximum" else "MINIMUM", a, b)


@integer_lowering("eq", "ne", "gt", "ge", "lt", "le")
def compare(call: Call, a: Real, b: Real, /) -> Array:
    m, name = call.m, call.name
    if reals_of(a) is not None:
        a, b, name = b, a, name.translate(str.maketrans("gl", "lg"))
    reals, x = reals_of(b), materialize(m, a)
    if reals is None or x.width == torch.int32:
        left, right, _ = align(m, x, _saturate(m, b, 2 * x.peak * x.scale))
        return spread(m, getattr(m, name)(left.data, right.data), a, b)
    # In half steps: even where a code gives exactly that float in PyTorch, and odd between two.
    floats = collapse(reals).float()
    nearest = QParams(torch.int32, x.scale, x.zero_point, x.low, x.high).encode(floats)
    halves = 2 * (nearest - x.zero_point) + (floats - x.decode(nearest)).sign().int()
    result = getattr(m, name)(x.at(m, x.scale / 2).data, halves)
    if floats.isnan().any():
        result = m.where(floats.isnan(), name == "ne", result)
    return spread(m, result, a, b)


@integer_lowering("prelu", "_prelu_kernel")
def prelu(call: Call, x: RealTensor, slopes: Real, /) -> Fixed:
    m = call.m
    if call.name == "prelu":
        shape = [-1, *[1] * (len(x.shape) - 2)] if len(x.shape) > 1 else []
        slopes = m.call(aten.reshape.default, slopes, shape)
    x = materialize(m, x)
    positive, negative = x.clamp(m, x.zero_point, x.high), x.clamp(m, x.low, x.zero_point)
    return combine(m, "ADD", positive, multiply(m, negative, slopes))
