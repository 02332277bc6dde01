"""Functions of a single quantised tensor: clamps, and everything that becomes a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tosagen.lowering.call import DECLINED, Call, Outcome
from tosagen.lowering.integer.fixed_point.arithmetic import combine
from tosagen.lowering.integer.fixed_point.constants import QuantizedConstant, reals_of
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Function, Quantized, Real, RealTensor
from tosagen.lowering.integer.fixed_point.tables import PendingTable
from tosagen.lowering.maths import Value
from tosagen.lowering.registration import integer_lowering
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.operands import Argument


def fuse_into_table(call: Call) -> Outcome:
    """Leave an operator pending if its operands are scalars, and functions of the same codes."""
    varying = _varying(call)
    if not varying or _is_better_apart(call, varying):
        return DECLINED
    return as_table(call, varying) or DECLINED


def as_function_of_codes(call: Call, result: Outcome) -> Outcome:
    """Note on a wide result of plain arithmetic if it depends on one tensor's codes alone.

    A table further on can then start from those. It could not take all the wide result's bits.
    """
    if not isinstance(result, Fixed) or result.width != torch.int32:
        return result
    varying = _varying(call)
    if not varying or not all(isinstance(x, Fixed) for x in varying):
        return result
    table, scale, zero_point = as_table(call, varying), result.scale, result.zero_point
    if table is None or table.source.width == torch.int32:
        return result
    return replace(result, lookup=(table.source, lambda c: table.function(c) / scale + zero_point))


def _varying(call: Call) -> list[Quantized]:
    """The computed operands of a pointwise operator, if they all have the shape of its result."""
    result = call.expected
    if not ops.is_pointwise(call.target) or not isinstance(result, torch.Tensor):
        return []
    varying = [x for x in call.args if isinstance(x, Quantized | Value) and reals_of(x) is None]
    fitting = [x for x in varying if isinstance(x, Quantized) and x.shape == result.shape]
    return fitting if result.is_floating_point() and len(fitting) == len(varying) else []


def as_table(call: Call, varying: Sequence[Quantized]) -> PendingTable | None:
    constants = (x for x in call.args if isinstance(x, QuantizedConstant | torch.Tensor))
    scalars = {id(x): as_scalar(x) for x in constants}
    if None in scalars.values():
        return None
    functions = {id(x): PendingTable.of(x, call.m) for x in varying}
    if call.name not in ops.CLAMPS or len(varying) > 1:
        functions = {key: table.narrow_sourced() for key, table in functions.items()}
    if len({f.source.data for f in functions.values()}) != 1:
        return None

    def function(codes: torch.Tensor) -> torch.Tensor:
        def argument(x: Argument) -> Argument:
            if id(x) in functions:
                return functions[id(x)].function(codes)
            return torch.tensor(scalars[id(x)]) if id(x) in scalars else x

        reals: torch.Tensor = call.evaluate(list(map(argument, call.args)))
        return reals

    first = next(iter(functions.values()))
    origin = first.origin if first.limits is None else call.origin  # The first to need a table.
    formula = None
    if all(table.formula and table.limits for table in functions.values()):
        known = scalars | {key: table.formula for key, table in functions.items()}
        formula = f"{call.target}{[known.get(id(x), x) for x in call.args]}"
    limits = _clamp_limits(call, first)
    return PendingTable(first.source, _remembering(function), origin, limits, formula)


def _remembering(function: Function) -> Function:
    """Each branch of a diamond asks for the same values, so nested ones would take for ever."""
    known = WeakIdKeyDictionary()  # A long recurrence has too many tables to keep their values.

    def remembered(codes: torch.Tensor) -> torch.Tensor:
        if codes not in known:
            known[codes] = function(codes)
        reals: torch.Tensor = known[codes]
        return reals

    return remembered


def as_scalar(operand: object) -> float | None:
    """The one number that a constant holds throughout, if it does."""
    if isinstance(operand, int | float):
        return float(operand)
    reals = reals_of(operand)
    if reals is None or (reals.numel() > 1 and any(reals.stride())):
        return None
    value = reals[(0,) * reals.ndim]
    return float(value.float() if isinstance(operand, QuantizedConstant) else value)


def _is_better_apart(call: Call, varying: Sequence[RealTensor]) -> bool:
    """Whether plain arithmetic is exact and no dearer than a table."""
    if call.name not in ("abs", "div", "mul", "neg", *ops.SUMS) or call.named("rounding_mode"):
        return False
    fixed = [x for x in varying if isinstance(x, Fixed)]
    if len(fixed) < len(varying):
        return False
    if call.name == "div" and any(x is call.args[1] for x in varying):
        return False
    if len(varying) > 1:
        ends = call.destination is not None and len({x.data for x in fixed}) == 1
        return ends or fixed[0].width != torch.int8
    factors = [as_scalar(x) for x in call.args[:2] if x is not varying[0]]
    scales = call.name in ("mul", "div") and all(f is not None and 0 < f < inf for f in factors)
    return (
        scales
        or fixed[0].width == torch.int32
        or (fixed[0].width == torch.int16 and fixed[0].lookup is None)
    )


def clamp_bounds(call: Call) -> list[Real | None]:
    if call.name in ("relu", "relu6"):
        return [0.0, 6.0 if call.name == "relu6" else None]
    return [call.named(end, call.named(f"{end}_val")) for end in ("min", "max")]


def _clamp_limits(call: Call, x: PendingTable) -> tuple[float, float] | None:
    if call.name not in ops.CLAMPS or x.limits is None or reals_of(call.args[0]) is not None:
        return None
    low, high = clamp_bounds(call)
    low, high = (-inf if low is None else as_scalar(low)), (
        inf if high is None else as_scalar(high)
    )
    if low is None or high is None or low != low or high != high:
        return None
    least, most = (min(max(limit, low), high) for limit in x.limits)
    return least, most


@integer_lowering(*ops.CLAMPS)
def clamp(call: Call, x: RealTensor) -> Argument:
    """Reached when a bound is a tensor. Scalar bounds stay pending, for a RESCALE to apply."""
    low, high = clamp_bounds(call)
    x = x if low is None else combine(call.m, "MAXIMUM", x, low)
    return x if high is None else combine(call.m, "MINIMUM", x, high)
