"""Elementwise operators: broadcasting, and conditions on their constant operands."""

from math import isnan

import numpy as np

from tosagen.tosa.dtypes import INTEGER_RANGES, bits_of
from tosagen.tosa.graph import Shape
from tosagen.tosa.operators.rules.base import OperatorUse, rule
from tosagen.tosa.operators.rules.operands import (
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


@rule("ABS", "BITWISE_NOT", "CEIL", "CLZ", "COS", "ERF", "EXP", "FLOOR", "LOG", "LOGICAL_NOT")
@rule("RECIPROCAL", "RSQRT", "SIGMOID", "SIN", "TANH", "CONST_SHAPE", "CUSTOM")
def unconditional(call: OperatorUse) -> None:
    """The argument table says all that there is to check."""


@rule("ADD", "SUB", "MAXIMUM", "MINIMUM", reads="input1 input2")
@rule("EQUAL", "GREATER", "GREATER_EQUAL", reads="input1 input2")
@rule("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", reads="input1 input2")
@rule("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR", reads="input1 input2")
def binary(call: OperatorUse) -> list[Shape]:
    first = call.arguments["input1"]
    shape = broadcast(call, first.shape, call.arguments["input2"].shape)
    if shape and first.dtype == "SHAPE":
        raise call.error(f"SHAPE operands must have rank 0, and have shape {list(shape)}")
    return [shape]


@rule("SELECT", reads="input1 input2 input3")
def select(call: OperatorUse) -> list[Shape]:
    return [broadcast(call, binary(call)[0], call.arguments["input3"].shape)]


@rule("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT", reads="input1 input2")
def logical_shift(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    bits = 32 if call.is_before(1, 0) else bits_of(call.arguments["input1"].dtype)
    check_range(call, "input2", 0, bits - 1)
    return shapes


@rule("ARITHMETIC_RIGHT_SHIFT", reads="input1 input2 round")
def arithmetic_shift(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    check_range(call, "input2", 0, bits_of(call.arguments["input1"].dtype) - 1)
    if call.arguments["round"] and not call.graph.spec.support_integer():
        raise call.error("round needs the integer profile")
    return shapes


@rule("INTDIV", reads="input1 input2")
def divide(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    dividend, divisor = call.arguments["input1"], call.arguments["input2"].data
    if divisor is not None and not divisor.all():
        raise call.error("the divisor input2 holds 0")
    if divisor is not None and dividend.data is not None and dividend.dtype in INTEGER_RANGES:
        least = INTEGER_RANGES[dividend.dtype][0]
        if ((dividend.data == least) & (divisor == -1)).any():
            raise call.error(f"{least} divided by -1 does not fit in {dividend.dtype}")
    return shapes


@rule("POW", reads="input1 input2")
def power(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    if call.is_before(1, 0):
        return shapes
    base, exponent = call.arguments["input1"].data, call.arguments["input2"].data
    for name, data in (("input1", base), ("input2", exponent)):
        if data is not None and not np.isfinite(data).all():
            raise call.error(f"{name} holds an infinity or a NaN, for which POW is undefined")
    if base is not None and (base < 0).any():
        raise call.error(f"the base input1 holds {base.min()}, and may not be negative")
    if base is not None and exponent is not None and ((base == 0) & (exponent <= 0)).any():
        raise call.error("a base of 0 needs an exponent above 0")
    return shapes


@rule("MUL", reads="input1 input2 shift")
def multiply(call: OperatorUse) -> list[Shape]:
    shapes = binary(call)
    first, second = call.arguments["input1"], call.arguments["input2"]
    if first.dtype == "SHAPE":  # The shift plays no part.
        return shapes
    (amount,) = integers(call, "shift", 1) or (0,)
    if amount and first.dtype != "INT32":
        raise call.error(f"shift is {amount}, and must be 0 for {first.dtype} values")
    if not 0 <= amount <= 63:
        raise call.error(f"shift is {amount}, which is outside 0 to 63")
    if amount and first.data is not None and second.data is not None:
        products = first.data.astype(np.int64) * second.data
        for product in (int(products.min()), int(products.max())):
            if not -(2**31) <= ((product >> (amount - 1)) + 1) >> 1 < 2**31:
                raise call.error(f"the product {product}, shifted by {amount}, is beyond INT32")
    return shapes


@rule("TABLE", reads="input1 table")
def look_up(call: OperatorUse) -> None:
    """An INT16 table is interpolated, and the step between neighbours must fit in INT16 too."""
    operand = call.arguments["input1"]
    table = numbers(call.arguments["table"]) if operand.dtype == "INT16" else None
    if table is None:
        return
    steps = np.diff(np.asarray(table, np.int64))
    if operand.data is not None:
        steps = steps[(operand.data.ravel().astype(np.int64) + 2**15) * len(steps) >> 16]
    for step in (steps.min(), steps.max()):
        if not -(2**15) <= step < 2**15:
            raise call.error(f"the table has a step of {step}, which does not fit in INT16")


@rule("NEGATE", reads="input1 input1_zp output_zp")
def negate(call: OperatorUse) -> list[Shape]:
    tensor = call.arguments["input1"]
    check_zero_point(call, "input1_zp", tensor.dtype)
    check_zero_point(call, "output_zp", tensor.dtype)
    return [tensor.shape]


@rule("CLAMP", reads="input min_val max_val")
def clamp(call: OperatorUse) -> list[Shape]:
    bounds = numbers(call.arguments["min_val"]), numbers(call.arguments["max_val"])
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
        check_blocks(call, "the output", shape, block_length(call.output_type))


@rule("IDENTITY", reads="input1")
def identity(call: OperatorUse) -> list[Shape]:
    return [shape_of(call, "input1")]
