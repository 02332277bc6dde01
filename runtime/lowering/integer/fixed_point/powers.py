"""Reciprocals, inverse square roots and logarithms over int32's whole range.

Each takes its argument apart as a float would: a table or a polynomial covers the mantissa, and
shifts cover the rest.
"""

from math import ceil, log

import numpy as np
import torch

from tosagen.generated.enums import DType
from tosagen.lowering.integer.fixed_point.arithmetic import combine, multiply_codes
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Function, power_above
from tosagen.lowering.integer.fixed_point.lookup import (
    INT8_CODES,
    INT16_SAMPLES,
    interpolate,
    lookup,
)
from tosagen.lowering.integer.fixed_point.rescale import MAX_PRODUCT_SHIFT, rescale
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.pytorch.qdq.qparams import WIDE, QParams

_TOP = 2**31
_COEFFICIENT_BITS = 27
_MAX_ERROR = 2.0**-15
_GUARD_BITS = 5
"""A step of an inverse moves a product by at most this many bits below the product's own step."""


def headroom(m: Maths, x: Array) -> Array:
    """How many bits positive int32s can be shifted left."""
    return m.elementwise("CLZ", [x]) - 1


def shift_left(m: Maths, x: Array | int, bits: Array) -> Value:
    return m.value(m.elementwise("LOGICAL_LEFT_SHIFT", [x, bits]))


def shift_right(m: Maths, x: Array, bits: Array | int) -> Value:
    return m.value(m.elementwise("ARITHMETIC_RIGHT_SHIFT", [x, bits], round=False))


def _shift_rounding(m: Maths, x: Array, bits: Array | int) -> Array:
    return m.elementwise("ARITHMETIC_RIGHT_SHIFT", [x, bits], round=True)


def inverse_root(
    m: Maths,
    x: Fixed,
    degree: int,
    precise: bool,
    factor: Fixed | None = None,
    to: QParams | None = None,
) -> Fixed:
    """`x ** (-1 / degree)` for a degree of 1 or 2, and int32 codes of at least `x.low >= 1`.

    It is good to about 14 bits, or to 8 if it need not be `precise` and the target has no int16
    tables. Its product with `factor` reaches the scale of `to` by a shift alone, which is one that
    a MUL can make if that loses nothing.
    """
    # Such values are one to a row. Laid side by side, they fill an NPU's lanes.
    flat = m.reshape(x.data, (1, -1))
    # `exponent` is the headroom divided by the degree, rounded down.
    exponent = m.elementwise("CLZ", [flat]) - degree
    exponent = _shift_rounding(m, exponent, 1) if degree == 2 else exponent
    least, most = _TOP >> degree, (31 - x.low.bit_length()) // degree
    mantissa = shift_left(m, flat, exponent * 2 if degree == 2 else exponent)
    root = _of_mantissa(m, mantissa, least, lambda v: (v / least) ** (-1 / degree), precise)
    largest = (x.scale * least / 2 ** (most * degree)) ** (-1 / degree)
    unit = (to.scale if to else 1.0) / (factor.scale if factor else 1.0)
    is_spare = to and factor and factor.peak <= 2 ** (MAX_PRODUCT_SHIFT - _GUARD_BITS)
    scale = unit * power_above(max(largest / WIDE / unit, 2**-MAX_PRODUCT_SHIFT if is_spare else 0))
    root = root.at(m, scale / largest)
    data = _shift_rounding(m, root.data, most - exponent)
    return Fixed.within(m.value(m.reshape(data, x.shape)), scale, 0, 0, root.high)


def logarithm(m: Maths, x: Fixed) -> Fixed:
    """For int32 codes of at least `x.low >= 1`."""
    flat = m.reshape(x.data, (1, -1))
    shift, least = m.value(headroom(m, flat)), _TOP // 2
    fraction = _of_mantissa(m, shift_left(m, flat, shift), least, lambda v: (v / least).log(), True)
    whole = Fixed.within(shift, log(2), 0, 31 - x.high.bit_length(), 31 - x.low.bit_length())
    result = combine(m, "ADD", combine(m, "SUB", fraction, whole), log(x.scale * least))
    result = result.restated(high=min(result.high, ceil((log(x.bounds[1]) + 1) / result.scale)))
    return result.moved(m.reshape(result.data, x.shape))


def _of_mantissa(m: Maths, x: Value, least: int, function: Function, precise: bool) -> Fixed:
    """A function into [0, 1] of numbers from `least` up to 2**31."""
    middle, half = (least + _TOP) // 2, (_TOP - least) // 2
    offset = m.value(x - middle)
    if m.supports("TABLE", input1=DType.INT16):
        step, scale = half / 32767, 1 / 32000
        index = rescale(m, offset, 1 / step, torch.int16, peak=half)
        return interpolate(m, index, function(INT16_SAMPLES * step + middle).numpy() / scale, scale)
    if precise:
        return _polynomial(m, offset, half, lambda v: function(v + middle))
    step, qparams = half / 127, QParams.covering(torch.int8, 0, 1)
    entries = qparams.exact(function(INT8_CODES.double() * step + middle))
    index = rescale(m, offset, 1 / step, torch.int8, peak=half)
    return Fixed(lookup(m, index, entries.numpy()), qparams)


def _polynomial(m: Maths, x: Value, reach: int, function: Function) -> Fixed:
    """A smooth function into [0, 1] of numbers within `reach` of zero, by Horner's rule.

    This takes fewer operators than a table of 16 bits that is made from tables of 8.
    """
    places = np.cos(np.linspace(0, np.pi, 65)) * reach / 2**30
    wanted = function(torch.from_numpy(places * 2**30)).numpy()
    for degree in range(4, 12):
        coefficients = np.polyfit(places, wanted, degree)
        if np.abs(np.polyval(coefficients, places) - wanted).max() < _MAX_ERROR:
            break
    highest, *others = (round(each * 2**_COEFFICIENT_BITS) for each in coefficients.tolist())
    y: Array = m.constant(highest, torch.int32)
    for coefficient in others:
        y = multiply_codes(m, x, y, 30) + coefficient
    low, high = (round(end * 2**_COEFFICIENT_BITS) for end in (wanted.min(), wanted.max()))
    slack = round(2 * _MAX_ERROR * 2**_COEFFICIENT_BITS)
    return Fixed.within(m.value(y), 2.0**-_COEFFICIENT_BITS, 0, low - slack, high + slack)
