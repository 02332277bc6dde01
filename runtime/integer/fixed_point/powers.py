"""Reciprocals, inverse square roots and logarithms over int32's whole range.

Each takes its argument apart as a float would: a table covers the mantissa, and shifts the rest.
"""

from dataclasses import replace
from math import ceil, log

import torch

from tosagen.integer.fixed_point.arithmetic import combine
from tosagen.integer.fixed_point.fixed import Fixed, Function, power_above
from tosagen.integer.fixed_point.lookup import INT8_CODES, INT16_SAMPLES, interpolate, lookup
from tosagen.integer.fixed_point.rescale import rescale
from tosagen.maths import Array, Maths, Value
from tosagen.qdq.coding import WIDE, Coding

_TOP = 2**31


def headroom(m: Maths, x: Array) -> Array:
    """How many bits positive int32s can be shifted left."""
    return m.sub(m.elementwise("CLZ", [x]), 1)


def shift_left(m: Maths, x: Array | int, bits: Array) -> Value:
    return m.value(m.elementwise("LOGICAL_LEFT_SHIFT", [x, bits]))


def shift_right(m: Maths, x: Array, bits: Array | int) -> Value:
    return m.value(m.elementwise("ARITHMETIC_RIGHT_SHIFT", [x, bits], round=False))


def inverse_root(m: Maths, x: Fixed, degree: int, precise: bool, unit: float = 1.0) -> Fixed:
    """`x ** (-1 / degree)` for a degree of 1 or 2, and int32 codes of at least `x.low >= 1`.

    It is good to about 14 bits if `precise`, and otherwise to 8. Its scale is `unit` times a power
    of two, so that a product with it can reach a wanted scale by a shift alone.
    """
    # Such values are one to a row. Laid side by side, they fill an NPU's lanes.
    flat = m.reshape(x.data, (1, -1))
    shift, most = headroom(m, flat), (31 - x.low.bit_length()) // degree * degree
    if degree == 2:
        shift = m.elementwise("BITWISE_AND", [shift, -2])
    least = _TOP >> degree
    mantissa = shift_left(m, flat, shift)
    root = _of_mantissa(m, mantissa, least, lambda v: (v / least) ** (-1 / degree), precise)
    largest = (x.scale * least / 2**most) ** (-1 / degree)
    scale = unit * power_above(largest / WIDE / unit)
    root, rest = root.at(m, scale / largest), m.sub(most, shift)
    data = shift_right(m, root.data, shift_right(m, rest, 1) if degree == 2 else rest)
    return Fixed(m.value(m.reshape(data, x.shape)), scale, 0, 0, root.high)


def logarithm(m: Maths, x: Fixed) -> Fixed:
    """For int32 codes of at least `x.low >= 1`."""
    flat = m.reshape(x.data, (1, -1))
    shift, least = m.value(headroom(m, flat)), _TOP // 2
    fraction = _of_mantissa(m, shift_left(m, flat, shift), least, lambda v: (v / least).log(), True)
    whole = Fixed(shift, log(2), 0, 31 - x.high.bit_length(), 31 - x.low.bit_length())
    result = combine(m, "ADD", combine(m, "SUB", fraction, whole), log(x.scale * least))
    result = replace(result, high=min(result.high, ceil((log(x.bounds[1]) + 1) / result.scale)))
    return result.moved(m.reshape(result.data, x.shape))


def _of_mantissa(m: Maths, x: Value, least: int, function: Function, precise: bool) -> Fixed:
    """A function into [0, 1] of numbers from `least` up to 2**31."""
    middle, half = (least + _TOP) // 2, (_TOP - least) // 2
    offset = m.value(m.sub(x, middle))
    if precise:
        step, scale = half / 32767, 1 / 32000
        index = rescale(m, offset, 1 / step, torch.int16, peak=half)
        return interpolate(m, index, function(INT16_SAMPLES * step + middle).numpy() / scale, scale)
    step, coding = half / 127, Coding.covering(torch.int8, 0, 1)
    entries = coding.exact(function(INT8_CODES.double() * step + middle))
    index = rescale(m, offset, 1 / step, torch.int8, peak=half)
    return Fixed.of(lookup(m, index, entries.numpy()), coding)
