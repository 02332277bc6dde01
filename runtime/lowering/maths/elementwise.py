"""Elementwise arithmetic, comparison and selection."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import inf

import torch

from tosagen.generated.enums import DType
from tosagen.generated.ops import OperatorName
from tosagen.lowering.maths.movement import Movement
from tosagen.lowering.maths.value import (
    Array,
    Operand,
    Scalar,
    Value,
    broadcast_shape,
    collapse,
    shape_of,
)
from tosagen.pytorch.aten.dtypes import HALF_WORD, promote
from tosagen.tosa.dtypes import INTEGER_RANGES, is_float
from tosagen.tosa.graph import Tensor

_TORCH_NAMES = {
    "EQUAL": "eq",
    "NEGATE": "neg",
    "SELECT": "where",
    "LOGICAL_LEFT_SHIFT": "bitwise_left_shift",
    "ARITHMETIC_RIGHT_SHIFT": "bitwise_right_shift",
}
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL")
_STEP_FUNCTIONS = (*_COMPARISONS, "FLOOR", "CEIL")
_ON_BOOLS: dict[str, OperatorName] = {
    **dict.fromkeys(("ADD", "BITWISE_OR", "MAXIMUM"), "LOGICAL_OR"),
    **dict.fromkeys(("MUL", "BITWISE_AND", "MINIMUM"), "LOGICAL_AND"),
    "BITWISE_XOR": "LOGICAL_XOR",
    "BITWISE_NOT": "LOGICAL_NOT",
}


def _unary(op: OperatorName) -> Callable[[Elementwise, Operand], Array]:
    return lambda m, x: m.elementwise(op, [x])


def _binary(op: OperatorName) -> Callable[[Elementwise, Operand, Operand], Array]:
    return lambda m, x, y: m.elementwise(op, [x, y])


class Elementwise(Movement):
    add, sub, mul = _binary("ADD"), _binary("SUB"), _binary("MUL")
    maximum, minimum = _binary("MAXIMUM"), _binary("MINIMUM")
    eq, gt, ge = _binary("EQUAL"), _binary("GREATER"), _binary("GREATER_EQUAL")
    logical_and, logical_or = _binary("LOGICAL_AND"), _binary("LOGICAL_OR")
    logical_xor, logical_not = _binary("LOGICAL_XOR"), _unary("LOGICAL_NOT")
    abs, neg, floor, ceil = _unary("ABS"), _unary("NEGATE"), _unary("FLOOR"), _unary("CEIL")
    exp, log, erf, tanh = _unary("EXP"), _unary("LOG"), _unary("ERF"), _unary("TANH")
    reciprocal, rsqrt, sigmoid = _unary("RECIPROCAL"), _unary("RSQRT"), _unary("SIGMOID")

    def lt(self, x: Operand, y: Operand) -> Array:
        return self.gt(y, x)

    def le(self, x: Operand, y: Operand) -> Array:
        return self.ge(y, x)

    def ne(self, x: Operand, y: Operand) -> Array:
        return self.logical_not(self.eq(x, y))

    def div(self, x: Operand, y: Operand) -> Array:
        """True division. TOSA has only the reciprocal, so this can be off in the last place."""
        dtype = promote([x, y, 1.0])
        wide = dtype if dtype.itemsize >= 4 else torch.float32
        return self.cast(self.mul(self.cast(x, wide), self.reciprocal(self.cast(y, wide))), dtype)

    def elementwise(
        self,
        op: OperatorName,
        operands: Sequence[Operand],
        dtype: torch.dtype | None = None,
        **attributes: object,
    ) -> Array:
        """Apply a TOSA operator to operands brought to `dtype` (by default the promoted type)."""
        dtype = dtype or promote(operands)
        if op == "MUL" and any(_out_of_range(operand, dtype) for operand in operands):
            return self.cast(self.elementwise(op, operands, torch.float32), dtype)
        arrays = self.operands_of(op, operands, dtype)
        dtype = torch.bool if op in _COMPARISONS else dtype
        if (result := self.indirectly(op, arrays, attributes)) is not None:
            return self.cast(result, dtype)
        names = (parameter.neutral for parameter in self.graph.definition(op).inputs)
        tensors = dict(zip(names, (value.tensor for value in self.align(arrays)), strict=False))
        (tensor,) = self.graph.emit(op, tensors | attributes, [self.storage(dtype)])
        return self.broadcast(self.wrap(tensor, dtype), broadcast_shape(*map(shape_of, arrays)))

    def operands_of(
        self, op: OperatorName, operands: Sequence[Operand], dtype: torch.dtype
    ) -> list[Array]:
        """Bring an operator's operands to `dtype`, correctly rounded if it is a step function."""
        arrays = [self.cast(operand, dtype) for operand in operands]
        masks = op == "BITWISE_AND" and any(promote([x]) == torch.bool for x in operands)
        if masks and dtype != torch.bool and not self._is_direct(op, dtype):
            # Beside a bool only the lowest bit counts, and every target can combine bools.
            pairs = zip(operands, arrays, strict=True)
            bits = (x if promote([x]) == torch.bool else self._lowest_bit(y) for x, y in pairs)
            return [self.cast(bit, torch.bool) for bit in bits]
        return [self.exact(array) for array in arrays] if op in _STEP_FUNCTIONS else arrays

    def indirectly(
        self, op: OperatorName, arrays: Sequence[Array], attributes: Mapping[str, object]
    ) -> Array | None:
        """Compute `op` by other means where it cannot serve as it is. None if it can, or must."""
        dtype = arrays[0].dtype
        if dtype == torch.bool and op in _ON_BOOLS:
            return self.elementwise(_ON_BOOLS[op], arrays, dtype)
        if op in ("FLOOR", "CEIL") and not dtype.is_floating_point:
            return arrays[0]
        if not any(isinstance(array, Value) for array in arrays):
            return _fold(op, arrays)
        if op in ("LOGICAL_AND", "LOGICAL_OR"):
            for known, other in (arrays, arrays[::-1]):
                if (truth := uniform(known)) is not None:
                    decided = known if truth == (op == "LOGICAL_OR") else other
                    return self.expand(decided, broadcast_shape(*map(shape_of, arrays)))
        if self._is_direct(op, dtype) or (result := self._fallback(op, arrays, attributes)) is None:
            return None
        return self.cast(result, torch.bool if op in _COMPARISONS else dtype)

    def _is_direct(self, op: OperatorName, dtype: torch.dtype) -> bool:
        first, storage = self.graph.definition(op).inputs[0].neutral, self.storage(dtype)
        output = DType.BOOL if op in _COMPARISONS else storage
        return dtype != torch.uint8 and self.supports(op, **{first: storage}, output=output)

    def where(self, condition: Operand, x: Operand, y: Operand) -> Array:
        dtype = promote([x, y])
        arrays = [self.cast(condition, torch.bool), self.cast(x, dtype), self.cast(y, dtype)]
        if not any(isinstance(array, Value) for array in arrays):
            return _fold("SELECT", arrays)
        if (truth := uniform(arrays[0])) is not None:
            return self.expand(arrays[1 if truth else 2], broadcast_shape(*map(shape_of, arrays)))
        mask, *values = self.align(arrays)
        chosen = self.move_elements(
            "SELECT", values, lambda t, u: self.builder.select(mask.tensor, t, u)
        )
        return self.broadcast(chosen, broadcast_shape(*map(shape_of, arrays)))

    def clamp(self, x: Array, low: Scalar | None = None, high: Scalar | None = None) -> Array:
        """Limit `x`, in its own type. NaN stays NaN, and `high` wins if the bounds cross."""
        if low is None and high is None:
            return x
        if not isinstance(x, Value):
            return x.clamp(low, high)
        if low != low or high != high:
            return self.constant(torch.nan, x.dtype).expand(x.shape)
        (least, most), (lower, upper) = self.bounds(x), self.bounds(x, low, high)
        if self.supports("CLAMP", input=x.tensor.dtype):
            clamped = self.builder.clamp(x.tensor, min_val=lower, max_val=upper)
            return Value(self, clamped, x.dtype, x.shape)
        limited = x if lower == least else self.maximum(x, self.constant(lower, x.dtype))
        return limited if upper == most else self.minimum(limited, self.constant(upper, x.dtype))

    def bounds(
        self, x: Value, low: Scalar | None = None, high: Scalar | None = None
    ) -> tuple[float, float]:
        """Fit bounds to the type that holds `x`, whose limits replace a None."""
        least, most = INTEGER_RANGES.get(x.tensor.dtype, (-inf, inf))
        upper = most if high is None else max(min(high, most), least)
        return least if low is None else min(max(low, least), upper), upper

    def align(self, arrays: Sequence[Array]) -> list[Value]:
        """Give operands one rank. A constant stays collapsed where it was expanded."""
        rank = max(array.ndim for array in arrays)
        return [
            self.value(self.to_rank(a if isinstance(a, Value) else collapse(a), rank))
            for a in arrays
        ]

    def broadcast(self, result: Value, shape: tuple[int, ...]) -> Array:
        """Give a new result the dimensions that only a collapsed operand had."""
        if not shape:
            result.shape = shape
        return result if result.shape == shape else self.expand(result, shape)

    def _fallback(
        self, op: OperatorName, arrays: Sequence[Array], attributes: Mapping[str, object]
    ) -> Array | None:
        """Compute `op` exactly by other means, or give None to let its checks refuse it."""
        dtype = arrays[0].dtype
        storage = self.storage(dtype)
        if is_float(storage):
            widens = storage != DType.FP32 and self.supports(
                "CAST", input=storage, output=DType.FP32
            )
            return self.elementwise(op, arrays, torch.float32, **attributes) if widens else None
        if op in _ON_BOOLS.values():
            return None  # Where an NPU lacks it, it is rewritten after simplification.
        if dtype.itemsize < 4:
            return self.elementwise(op, arrays, torch.int32, **attributes)
        if storage != DType.INT32 or not self.supports("GREATER", input1=DType.FP32):
            return None
        if op in _COMPARISONS:
            left, right = self._ordered_like(*self.align(arrays))
            (tensor,) = self.graph.emit(op, {"input1": left, "input2": right})
            return self.broadcast(self.wrap(tensor), broadcast_shape(*map(shape_of, arrays)))
        x, y = arrays[0], arrays[-1]
        match op:
            case "MAXIMUM":
                return self.where(self.gt(x, y), x, y)
            case "MINIMUM":
                return self.where(self.gt(x, y), y, x)
            case "NEGATE":
                return self.sub(0, x)
            case "BITWISE_NOT":
                return self.sub(-1, x)
            case "ARITHMETIC_RIGHT_SHIFT":
                # The bits of a negative number are inverted round a logical shift.
                flip = self.where(self.gt(0, x), self.constant(-1, dtype), 0)
                sign = self.add(self.mul(flip, 2), 1)
                positive = self.mul(self.sub(x, flip), sign)
                shifted = self.elementwise("LOGICAL_RIGHT_SHIFT", [positive, y])
                return self.add(self.mul(shifted, sign), flip)
            case "ABS":
                return self.mul(x, self.where(self.gt(0, x), -1, 1))
        return None

    def _lowest_bit(self, x: Array) -> Array:
        return self.abs(self.sub(x, self.mul(self.elementwise("INTDIV", [x, 2]), 2)))

    def _ordered_like(self, x: Value, y: Value) -> tuple[Tensor, Tensor]:
        """Two fp32 tensors that compare as the int32 `x` and `y` do."""
        if self.is_small(x) or self.is_small(y):
            # Rounding keeps order, and cannot take a large number to a small one.
            return self.to_fp32_parts(x, False)[0], self.to_fp32_parts(y, False)[0]
        (x_high, x_low), (y_high, y_low) = self.to_fp32_parts(x, True), self.to_fp32_parts(y, True)
        high = self.builder.sub(x_high, y_high)
        return self.builder.mul(high, self.number(HALF_WORD, high)), self.builder.sub(y_low, x_low)


def uniform(condition: Array) -> bool | None:
    """The one value that a constant condition has everywhere, if it does."""
    if isinstance(condition, Value):
        return None
    condition = collapse(condition)
    return True if condition.all() else None if condition.any() else False


def _out_of_range(factor: Operand, dtype: torch.dtype) -> bool:
    """Whether a number that PyTorch would hold in float32 is lost in the narrower `dtype`."""
    if not isinstance(factor, int | float) or not dtype.is_floating_point or dtype.itemsize >= 4:
        return False
    limits = torch.finfo(dtype)
    return 0 < abs(factor) < limits.tiny or limits.max < abs(factor) < inf


def _fold(op: OperatorName, constants: Sequence[Array]) -> torch.Tensor:
    result: torch.Tensor
    if op == "INTDIV":
        result = torch.div(*constants, rounding_mode="trunc")  # type: ignore[arg-type]
    else:
        result = getattr(torch, _TORCH_NAMES.get(op, op.lower()))(*constants)
    return result
