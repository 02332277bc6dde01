"""The recipes that bindings name: what stands between an ATen operator and its TOSA operator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tosagen.aten.dtypes import TOSA_TYPES, promote
from tosagen.core.visitor import Binding
from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.maths import Array, Maths, Value


@dataclass(frozen=True, slots=True)
class BoundCall:
    """One call of a bound target."""

    op: str
    binding: Binding
    given: dict[str, Any]
    """The ATen arguments by name."""
    state_dict: dict[str, Any]

    @property
    def operands(self) -> list[Any]:
        """The arguments that the binding maps, in its order."""
        return [self.given[name] for name in self.binding.arguments.values()]


def elementwise(m: Maths, call: BoundCall) -> Array:
    """Compute in PyTorch's result type. `alpha` scales the second operand."""
    operands, dtype = call.operands, promote(call.operands)
    alpha = call.given.get("alpha", 1)
    # PyTorch keeps a number in fp32 beside a narrower float, where it might overflow or vanish.
    exact = all(_holds(dtype, n) for n in operands if isinstance(n, int | float)) and alpha == 1
    if dtype.is_floating_point and dtype.itemsize < 4 and not exact:
        dtype = torch.float32
    if alpha != 1:
        operands[1] = m.elementwise("MUL", [operands[1], alpha], dtype)
    return m.elementwise(call.op, operands, dtype, **call.binding.constants)


def floating(m: Maths, call: BoundCall) -> Array:
    """A function of floats, to which integers are promoted."""
    return m.elementwise(call.op, call.operands, promote([*call.operands, 1.0]))


def comparison(m: Maths, call: BoundCall) -> Array:
    return m.elementwise(call.op, call.operands)


def logical(m: Maths, call: BoundCall) -> Array:
    return m.elementwise(call.op, call.operands, torch.bool)


def select(m: Maths, call: BoundCall) -> Array:
    condition, chosen, other = call.operands
    if condition.dtype not in (torch.bool, torch.uint8):
        raise TosagenError(f"{call.op}: the condition must be bool, got {condition.dtype}")
    return m.where(condition, chosen, other)


def clamp(m: Maths, call: BoundCall) -> Array:
    mapped = zip(call.binding.arguments, call.operands, strict=True)
    arguments = {**call.binding.constants, **dict(mapped)}
    x, bounds = arguments["input"], [arguments["min_val"], arguments["max_val"]]
    x = m.cast(x, m.result.dtype)
    if not x.dtype.is_floating_point:
        bounds = [bound if bound is None else int(bound) for bound in bounds]
    return m.clamp(x, *bounds)


def shift(m: Maths, call: BoundCall) -> Array:
    """TOSA leaves a count outside the type's width undefined; PyTorch shifts everything out."""
    dtype = promote(call.operands)
    x, count = (m.cast(operand, dtype) for operand in call.operands)
    width = 8 * dtype.itemsize
    stored = 64 if m.storage(dtype) == DType.INT64 else min(width, 32)
    left = call.op == "LOGICAL_LEFT_SHIFT"
    if left and not isinstance(count, Value) and ((count >= stored) & (count < width)).any():
        raise TosagenError(f"a left shift by {int(count.max())} does not fit in INT32")
    outside = m.logical_or(m.lt(count, 0), m.ge(count, stored))
    safe = m.where(outside, stored - 1, count)
    shifted = m.elementwise(call.op, [x, safe], dtype, **call.binding.constants)
    fills_with_sign = call.op == "ARITHMETIC_RIGHT_SHIFT" and dtype.is_signed
    if fills_with_sign or not (isinstance(outside, Value) or outside.any()):
        return shifted
    return m.where(outside, 0, shifted)


def stored_table(m: Maths, call: BoundCall) -> Array:
    """Look the first argument up in the table that `state_dict` holds under the node's name."""
    name, x = m.node.name, m.value(next(iter(call.given.values())))
    table = call.state_dict.get(name)
    if not isinstance(table, torch.Tensor):
        raise TosagenError(f"{call.op}: the program's state_dict has no table named {name!r}")
    if table.dtype != x.dtype or table.dtype not in TOSA_TYPES:
        raise TosagenError(
            f"{call.op}: the table {name!r} is {table.dtype}, and must be the input's {x.dtype}"
        )
    looked_up = m.wrap(m.builder.table(x.tensor, table=m.tensor(table)))
    declared = getattr(m.result, "dtype", looked_up.dtype)
    if not declared.is_floating_point and declared != looked_up.dtype:
        raise TosagenError(
            f"{call.op}: {x.dtype} gives {looked_up.dtype}, and the node declares {declared}"
        )
    return m.reshape(looked_up, x.shape)


def _holds(dtype: torch.dtype, number: float) -> bool:
    if not dtype.is_floating_point or not number:
        return True
    limits = torch.finfo(dtype)
    return limits.tiny <= abs(number) <= limits.max


RECIPES: dict[str, Callable[[Maths, BoundCall], Array]] = {
    recipe.__name__: recipe
    for recipe in (elementwise, floating, comparison, logical, select, clamp, shift, stored_table)
}
