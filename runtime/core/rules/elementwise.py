"""Elementwise operators: broadcasting, and conditions on their constant operands."""

from math import isnan

import numpy as np

from tosagen.core.graph import Shape
from tosagen.core.rules.base import OperatorUse, rule
from tosagen.core.rules.operands import (
    block_length,
    check_blocks,
    check_range,
    check_zero_point,
    declared_shape,
    integers,
    numbers,
    shape_of,
)


def broadcast(call: OperatorUse, first: Shape, second: Shape) -> Shape:
    """TOSA broadcasts axes of length 1, and never adds axes."""
    if first == second:
        return first
    if len(first) != len(second):
        raise call.error(f"the shapes {list(first)} and {list(second)} must have the same rank")
    result = []
    for a, b in zip(first, second, strict=True):
        if a != b and a != 1 and b != 1:
            raise call.error(f"the shapes {list(first)} and {list(second)} do not broadcast")
        result.append(b if a == 1 else a)
    return tuple(result)


@rule("ADD", "SUB", "MAXIMUM", "MINIMUM", "EQUAL", "GREATER", "GREATER_EQUAL")
@rule("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR")
def binary(call: OperatorUse) -> list[Shape]:
    return [broadcast(call, call.arguments["input1"].shape, call.arguments["input2"].shape)]


@rule("SELECT")
def select(call: OperatorUse) -> list[Shape]:
    return [broadcast(call, binary(call)[0], call.arguments["input3"].shape)]


@rule("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")
def shift(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    bits = int(call.arguments["input1"].dtype.removeprefix("INT"))
    check_range(call, "input2", 0, bits - 1)
    if call.arguments.get("round") and not call.graph.spec.support_integer():
        raise call.error("round needs the integer profile")
    return shapes


@rule("INTDIV")
def divide(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    divisor = call.arguments["input2"].data
    if divisor is not None and not divisor.all():
        raise call.error("the divisor input2 holds 0")
    return shapes


@rule("POW")
def power(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    base, exponent = call.arguments["input1"].data, call.arguments["input2"].data
    for name, data in (("input1", base), ("input2", exponent)):
        if data is not None and not np.isfinite(data).all():
            raise call.error(f"{name} holds an infinity or a NaN, for which POW is undefined")
    if base is not None and (base < 0).any():
        raise call.error(f"the base input1 holds {base.min()}, and may not be negative")
    return shapes


@rule("MUL")
def multiply(call: OperatorUse) -> list[Shape]:
    if shifts := integers(call, "shift", 1):
        amount, dtype = shifts[0], call.arguments["input1"].dtype
        if amount and dtype != "INT32":
            raise call.error(f"shift is {amount}, and must be 0 for {dtype} values")
        if not 0 <= amount <= 63:
            raise call.error(f"shift is {amount}, which is outside 0 to 63")
    return binary(call)


@rule("NEGATE")
def negate(call: OperatorUse) -> list[Shape]:
    tensor = call.arguments["input1"]
    check_zero_point(call, "input1_zp", tensor.dtype)
    check_zero_point(call, "output_zp", tensor.dtype)
    return [tensor.shape]


@rule("CLAMP")
def clamp(call: OperatorUse) -> list[Shape]:
    bounds = [numbers(call.arguments[name]) for name in ("min_val", "max_val")]
    if any(bound is None or len(bound) != 1 for bound in bounds):
        raise call.error("min_val and max_val must each be one number")
    low, high = (bound[0] for bound in bounds if bound)
    if isnan(low) or isnan(high):
        raise call.error(f"the bounds are {low} and {high}, and neither may be NaN")
    if high < low:
        raise call.error(f"max_val {high} is below min_val {low}")
    return [call.arguments["input"].shape]


@rule("CONST")
def constant(call: OperatorUse) -> None:
    shape = declared_shape(call)
    if shape is not None:
        check_blocks(call, "the output", shape, block_length(call.types["out_t"]))


@rule("IDENTITY")
def identity(call: OperatorUse) -> list[Shape]:
    return [shape_of(call, "input1")]
