"""Layer, RMS, group, instance and batch norms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, log2, prod, sqrt

import torch

from tosagen.lowering.call import DECLINED, Call, Outcome
from tosagen.lowering.floats.nn.dropout import refuse_training
from tosagen.lowering.integer.fixed_point.arithmetic import combine, multiply, multiply_codes, total
from tosagen.lowering.integer.fixed_point.constants import materialize, reals_of
from tosagen.lowering.integer.fixed_point.fixed import Fixed, RealTensor, power_above
from tosagen.lowering.integer.fixed_point.powers import (
    headroom,
    inverse_root,
    shift_left,
    shift_right,
)
from tosagen.lowering.maths import Maths
from tosagen.lowering.registration import integer_lowering
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.pytorch.qdq.rows import is_centred

aten = torch.ops.aten
_MAX_INT16_LENGTH = 1024
"""Up to this length, one int32 sum of squares resolves every row that 8-bit codes can."""
_SUM_BITS = 30
_UNEVEN = 1.07
"""Halving deviations would round every other one up, and layers magnify a row's mean error."""


def normalize(call: Call, x: Fixed, length: int, eps: float, centre: bool) -> Fixed:
    """Bring each run of `length` elements to a mean square of 1."""
    m, shape, precise = call.m, x.shape, not x.fits_int16 or length > _MAX_INT16_LENGTH
    is_coarse, is_int8 = call.origin in call.analysis.among_8_bits, x.width == torch.int8
    x = x.compact(m)
    if shape[-1:] != (length,):
        x = x.moved(m.reshape(x.data, (-1, length)))
    reach = sqrt((x.peak * x.scale) ** 2 + eps)
    # Precise deviations get as many bits as let a row be shifted up until its squares fill the sum.
    unit = x.scale * power_above(reach / x.scale / 2 ** min(22, 29 - log2(length) / 2))
    spread = reach
    if centre:
        # No row's deviation is more than half the range, which spares bits for the flattest rows.
        spread = min(reach, sqrt(((x.high - x.low + 2) * x.scale / 2) ** 2 + eps))
        x = x.at(m, unit) if precise and x.width == torch.int32 else x
        mean = total(m, x, -1).times(1 / length)
        if not precise:  # Its steps divide those of `x`, so that a constant row gives zeros.
            mean = mean.recode(m, QParams.of(torch.int16, x.scale * power_above(x.peak / 32767)))
        x = combine(m, "SUB", x, replace(mean, fits_int16=not precise), unit)
        if not precise:
            step = x.scale * _UNEVEN * power_above(x.peak / 32767 / _UNEVEN)
            x = x.recode(m, QParams.of(torch.int16, step))
    if precise:
        deviations, squares = _precise_squares(m, x.at(m, unit), reach, eps)
    else:
        deviations = replace(x.narrowed(m), fits_int16=False)
        step = length * spread**2 / 2**_SUM_BITS
        terms = multiply(m, deviations, deviations).at(m, step)
        sums = m.sum(terms.data, -1, True) + max(round(eps * length / step), 1)
        squares = Fixed.within(m.value(sums), step, 0, 1, 2**31 - 1)
    fine_root = precise or not (is_coarse or is_int8)
    inverse = inverse_root(m, squares.times(1 / length), 2, fine_root, deviations, call.destination)
    y = multiply(m, deviations, inverse, reach=1.25 * sqrt(length))
    # Every row now has one size, so among 8-bit layers 16 bits are enough again.
    short = length <= _MAX_INT16_LENGTH and (is_coarse or not fine_root)
    return replace(y.moved(m.reshape(y.data, shape)), fits_int16=short)


def _precise_squares(m: Maths, x: Fixed, reach: float, eps: float) -> tuple[Fixed, Fixed]:
    """Give `x` with each row shifted up as far as it can be, and those rows' sums of squares."""
    length = x.shape[-1]
    shift = max(ceil(log2(length * (reach / x.scale) ** 2)) - _SUM_BITS, 0)
    floor = eps * length / x.scale**2
    estimate = m.sum(multiply_codes(m, x.data, x.data, shift), -1, True)
    ceiling = estimate + (round(floor / 2**shift) + length)
    room = shift_right(m, m.maximum(headroom(m, ceiling) - 1, 0), 1)
    data, root = shift_left(m, x.data, room), shift_left(m, round(sqrt(floor)), room)
    sums = m.sum(multiply_codes(m, data, data, shift), -1, True) + multiply_codes(
        m, root, root, shift
    )
    squares = Fixed.within(m.value(m.maximum(sums, 1)), x.scale**2 * 2**shift, 0, 1, 2**31 - 1)
    return Fixed.within(data, x.scale, 0, -(2**30), 2**30), squares


def _affine(
    m: Maths,
    x: Fixed,
    weight: RealTensor | None,
    bias: RealTensor | None,
    shape: Sequence[int] | None = None,
) -> Fixed:
    def shaped(parameter: RealTensor) -> RealTensor:
        return parameter if shape is None else m.call(aten.reshape.default, parameter, shape)

    if weight is not None and not _is_all(weight, 1):
        x = multiply(m, x, shaped(weight))
    return x if bias is None or _is_all(bias, 0) else combine(m, "ADD", x, shaped(bias))


def _is_all(parameter: RealTensor, neutral: float) -> bool:
    reals = reals_of(parameter)
    return reals is not None and bool((reals == neutral).all())


def _channels(x: RealTensor) -> list[int]:
    return [-1, *[1] * (len(x.shape) - 2)]


@integer_lowering("layer_norm", "native_layer_norm")
def layer_norm(
    call: Call,
    x: RealTensor,
    normalized_shape: list[int],
    weight: RealTensor | None,
    bias: RealTensor | None,
    eps: float,
) -> Fixed:
    centre = not is_centred(call.origin)
    y = normalize(call, materialize(call.m, x), prod(normalized_shape), eps, centre)
    return _affine(call.m, y, weight, bias)


@integer_lowering("rms_norm")
def rms_norm(
    call: Call, x: RealTensor, normalized_shape: list[int], weight: RealTensor, eps: float | None
) -> Fixed:
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    y = normalize(call, materialize(call.m, x), prod(normalized_shape), eps, centre=False)
    return _affine(call.m, y, weight, None)


@integer_lowering("group_norm", "native_group_norm", "instance_norm")
def group_norm(
    call: Call, x: RealTensor, weight: RealTensor | None, bias: RealTensor | None, eps: float
) -> Outcome:
    if not call.named("use_input_stats", True):
        return batch_norm(call, x, weight, bias, eps)
    m, groups = call.m, call.named("num_groups", call.named("group", x.shape[1]))
    y = normalize(call, materialize(m, x), prod(x.shape[1:]) // groups, eps, centre=True)
    return _affine(m, y, weight, bias, _channels(x))


@integer_lowering(*ops.BATCH_NORMS)
def batch_norm(
    call: Call, x: RealTensor, weight: RealTensor | None, bias: RealTensor | None, eps: float
) -> Outcome:
    if call.named("running_mean") is None:  # It uses the batch's statistics, even after eval().
        m, fixed = call.m, materialize(call.m, x)
        rows = fixed.moved(m.movedim(fixed.data, 1, 0))
        y = normalize(call, rows, prod(rows.shape[1:]), eps, centre=True)
        return _affine(m, y.moved(m.movedim(y.data, 0, 1)), weight, bias, _channels(x))
    refuse_training("batch norm", call.named("training"))
    mean, variance = (reals_of(call.named(f"running_{name}")) for name in ("mean", "var"))
    gain, offset = reals_of(1 if weight is None else weight), reals_of(0 if bias is None else bias)
    if mean is None or variance is None or gain is None or offset is None:
        return DECLINED
    gain = gain * (variance + eps).rsqrt()
    return _affine(call.m, materialize(call.m, x), gain, offset - mean * gain, _channels(x))
