"""What stands between an ATen operator and the one TOSA operator that it is bound to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.generated.ops import OperatorName
from tosagen.lowering.call import Call
from tosagen.lowering.maths import Array, Maths, Operand, Scalar, Value
from tosagen.lowering.maths.elementwise import uniform
from tosagen.lowering.walk.context import Context
from tosagen.pytorch.aten.dtypes import TOSA_TYPES, promote, to_numpy
from tosagen.tosa.graph import NDArray


def prepare(
    walk: Context, call: Call, recipe: str, op: OperatorName, operands: list[Any], on_codes: bool
) -> list[Any]:
    """Follow a binding's recipe, which brings the operands to the types that PyTorch uses."""
    m, x, expected = walk.m, operands[0], call.expected
    result = expected.dtype if isinstance(expected, torch.Tensor) and not on_codes else None
    match recipe:
        case "comparison":
            return m.operands_of(op, operands, promote(operands))
        case "floating":
            return m.operands_of(op, operands, promote([*operands, 1.0]))
        case "logical":
            return m.operands_of(op, operands, torch.bool)
        case "select":
            return _branches(m, *operands)
        case "clamp":
            return _with_bounds(m, m.cast(x, result or x.dtype), *operands[1:])
        case "stored_table":
            name = call.origin.name
            return [x, _checked_table(x, walk.session.program.state_dict.get(name), name, result)]
    return _promoted(m, op, operands, call.named("alpha", 1))


def _promoted(
    m: Maths, op: OperatorName, operands: Sequence[Operand], alpha: Scalar
) -> list[Array]:
    """The operands in PyTorch's result type, with the second scaled by `alpha`."""
    operands, dtype = list(operands), promote(operands)
    # PyTorch keeps a number in fp32 beside a narrower float, where it might overflow or vanish.
    if dtype.is_floating_point and dtype.itemsize < 4:
        numbers = (number for number in operands if isinstance(number, int | float))
        dtype = dtype if alpha == 1 and all(_holds(dtype, n) for n in numbers) else torch.float32
    if alpha != 1:
        operands[1] = m.elementwise("MUL", [operands[1], alpha], dtype)
    return m.operands_of(op, operands, dtype)


def _holds(dtype: torch.dtype, number: float) -> bool:
    limits = torch.finfo(dtype)
    return not number or limits.tiny <= abs(number) <= limits.max


def _branches(m: Maths, condition: Array, chosen: Operand, other: Operand) -> list[Array]:
    if condition.dtype not in (torch.bool, torch.uint8):
        raise TosagenError(f"SELECT: the condition must be bool, got {condition.dtype}")
    dtype = promote([chosen, other])
    return [m.cast(condition, torch.bool), m.cast(chosen, dtype), m.cast(other, dtype)]


def _with_bounds(m: Maths, x: Array, *bounds: Scalar | None) -> list[Any]:
    if not x.dtype.is_floating_point:
        bounds = tuple(bound if bound is None else int(bound) for bound in bounds)
    has_nan = any(bound != bound for bound in bounds)
    return [x, *(m.bounds(x, *bounds) if isinstance(x, Value) and not has_nan else bounds)]


def _checked_table(x: Array, table: object, name: str, result: torch.dtype | None) -> NDArray:
    """The table that a program stores under `name`, if it suits its input and its result."""
    if not isinstance(table, torch.Tensor):
        raise TosagenError(f"TABLE: the program's state_dict has no table named {name!r}")
    if table.dtype != x.dtype or table.dtype not in TOSA_TYPES:
        raise TosagenError(
            f"TABLE: the table {name!r} is {table.dtype}, and must be the input's {x.dtype}"
        )
    given = torch.int32 if x.dtype == torch.int16 else x.dtype
    if result and not result.is_floating_point and result != given:
        raise TosagenError(f"TABLE: {x.dtype} gives {given}, and the node declares {result}")
    return to_numpy(table)


def by_other_means(
    m: Maths, op: OperatorName, operands: Sequence[Any], attributes: Mapping[str, object]
) -> Array | None:
    """Compute a bound operator that cannot serve as it is, or else give None.

    The target may lack the type, the operands may be constants, or TOSA may leave undefined what
    PyTorch defines.
    """
    if op == "SELECT":
        return _select(m, *operands)
    if op == "CLAMP":
        return _clamp(m, *operands)
    if op == "TABLE":
        return None
    if op.endswith("_SHIFT") and (safe := _guarded_shift(m, op, operands, attributes)) is not None:
        return safe
    return m.indirectly(op, operands, attributes)


def _select(m: Maths, condition: Array, x: Array, y: Array) -> Array | None:
    estimated = any(isinstance(branch, Value) and branch.refine for branch in (x, y))
    native = x.dtype.is_floating_point or m.spec.support_integer()
    computed = any(isinstance(operand, Value) for operand in (condition, x, y))
    plain = computed and native and not estimated and uniform(condition) is None
    if plain and m.supports("SELECT", output=m.storage(x.dtype)):
        return None
    return m.where(condition, x, y)


def _clamp(m: Maths, x: Array, low: Scalar | None, high: Scalar | None) -> Array | None:
    plain = isinstance(x, Value) and low == low and high == high
    return (
        None if plain and m.supports("CLAMP", input=m.storage(x.dtype)) else m.clamp(x, low, high)
    )


def _guarded_shift(
    m: Maths, op: OperatorName, operands: Sequence[Array], attributes: Mapping[str, object]
) -> Array | None:
    """TOSA leaves a count outside the type's width undefined; PyTorch shifts everything out."""
    x, count = operands
    width = 8 * x.dtype.itemsize
    stored = 64 if m.storage(x.dtype) == DType.INT64 else min(width, 32)
    left = op == "LOGICAL_LEFT_SHIFT"
    if left and not isinstance(count, Value) and ((count >= stored) & (count < width)).any():
        raise TosagenError(f"a left shift by {int(count.max())} does not fit in INT32")
    outside = (count < 0) | (count >= stored)
    if uniform(outside) is False:
        return None
    shifted = m.elementwise(op, [x, m.where(outside, stored - 1, count)], x.dtype, **attributes)
    fills_with_sign = op == "ARITHMETIC_RIGHT_SHIFT" and x.dtype.is_signed
    return shifted if fills_with_sign else m.where(outside, 0, shifted)
