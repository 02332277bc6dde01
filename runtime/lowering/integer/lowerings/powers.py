"""Squares, and filter banks over them, in all the bits that a root or a logarithm will need."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from math import ceil

import torch
from torch.fx import Node

from tosagen.generated.enums import DType
from tosagen.lowering.call import DECLINED, Call, Outcome
from tosagen.lowering.integer.fixed_point.arithmetic import combine, multiply
from tosagen.lowering.integer.fixed_point.constants import reals_of
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Quantized, power_above
from tosagen.lowering.integer.lowerings.pointwise import as_function_of_codes, as_table
from tosagen.lowering.maths import Maths
from tosagen.lowering.registration import INTEGER_LOWERINGS
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.qdq.powers import FILTERS, exponent_of, is_root
from tosagen.pytorch.qdq.qparams import LIMITS, QParams

_FULL = 2**31 - 2**17
"""The most that a power's codes reach. It leaves room for rounding to a digit of 16 bits."""


def lower_power(call: Call) -> Outcome:
    """Take the calls on the way to a root whose usual lowerings would keep 16 bits or fewer."""
    m, x = call.m, call.args[0]
    if not isinstance(x, Quantized) or reals_of(x) is not None:
        return DECLINED
    if exponent_of(call.origin) == 2:
        held = x.materialize(m)
        call = call.with_args([held if arg is x else arg for arg in call.args])
        return as_function_of_codes(call, multiply(m, held, held))
    if call.name in FILTERS:
        return _filtered(call, x.materialize(m))
    if not isinstance(x, Fixed) or x.width != torch.int32:
        return DECLINED
    if _is_tabled(call.origin):  # A table can apply an offset or a floor that is finer than a code.
        return as_table(call, [x]) or DECLINED
    if call.name in ops.CLAMPS | {"maximum"}:
        return as_function_of_codes(call, call.apply(INTEGER_LOWERINGS[call.name]))
    y = call.args[1] if call.name == "add" and call.named("alpha") == 1 else None
    if isinstance(y, Fixed) and x.low >= 0 and y.low >= 0 and not (x.zero_point or y.zero_point):
        return as_function_of_codes(call, _sum(m, x, y))
    return DECLINED


def _is_tabled(node: Node) -> bool:
    """Whether a node and all that follows it, up to a root, are functions of one operand."""
    if not ops.is_pointwise(node.target) or len(node.all_input_nodes) > 1:
        return False
    return is_root(node) or all(map(_is_tabled, node.users))


def _sum(m: Maths, x: Fixed, y: Fixed) -> Fixed:
    """Add two powers at the finest scale that int32 allows."""
    reach = x.bounds[1] + y.bounds[1]
    scale = max(x, y, key=lambda term: term.bounds[1]).scale
    scale *= power_above(max(reach / scale, 1) / _FULL)
    return combine(m, "ADD", x, y, scale).restated(low=0, high=ceil(reach / scale) + 1)


def _filtered(call: Call, x: Fixed) -> Outcome:
    """A layer is linear, so it can take a power a digit at a time."""
    m, weights = call.m, reals_of(call.args[1])
    if weights is None or x.width == torch.int8:
        return DECLINED
    width = torch.int16 if m.supports("CONV2D", input=DType.INT16) else torch.int8
    *upper, lowest = _digits(m, x.centred(m), width)
    terms = [call.again([digit, call.args[1], None, *call.args[3:]]) for digit in upper]
    terms.append(call.again([lowest, *call.args[1:]]))
    reach = sum(term.peak * term.scale for term in terms)
    add = partial(combine, m, "ADD", scale=reach / _FULL)
    y: Fixed = (
        reduce(add, reversed(terms)).restated(low=-_FULL - 4, high=_FULL + 4)
        if terms[1:]
        else terms[0]
    )
    bias = reals_of(call.named("bias"))
    if not x.is_positive or (weights < 0).any() or (bias is not None and (bias < 0).any()):
        return y
    # Only silence may give zero, whose logarithm is far below that of the smallest code.
    least = m.clamp(terms[-1].data, 0, 1)
    return y.moved(m.maximum(y.data, least)).restated(low=0)


def _digits(m: Maths, x: Fixed, width: torch.dtype) -> list[Fixed]:
    """Narrow tensors whose sum is exactly `x`, the largest first."""
    least, most = LIMITS[width]
    base = power_above(max(x.low / least, x.high / most, 1))
    digit = replace(x.recode(m, QParams.of(width, x.scale * base)), fits_int16=False)
    if base == 1:
        return [digit]
    rest, half = combine(m, "SUB", replace(x, fits_int16=False), digit, x.scale), int(base) // 2
    return [digit, *_digits(m, rest.restated(low=-half, high=half - 1), width)]
