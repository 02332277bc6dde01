"""Operators that move values without changing them."""

from math import prod
from operator import mul

from tosagen.generated.ops import ArgumentName
from tosagen.tosa.graph import Shape
from tosagen.tosa.operators.rules.base import OperatorUse, rule
from tosagen.tosa.operators.rules.operands import (
    at_least,
    axis_of,
    block_length,
    check_blocks,
    declared_shape,
    integers,
    shape_of,
)


def reshaped(call: OperatorUse, shape: Shape, name: ArgumentName) -> Shape | None:
    """Read the new shape, which must hold as many values as `shape`."""
    result = at_least(call, name, None, 1)
    if result is None:
        result = declared_shape(call)
    if result is not None and prod(result) != prod(shape):
        raise call.error(
            f"the shape {list(shape)} holds {prod(shape)} values, and {list(result)} holds "
            f"{prod(result)}"
        )
    return result


@rule("RESHAPE", reads="input1 shape")
def reshape(call: OperatorUse) -> list[Shape] | None:
    result = reshaped(call, shape_of(call, "input1"), "shape")
    if result is None:
        return None
    check_blocks(call, "the output", result, block_length(call.arguments["input1"].dtype))
    return [result]


@rule("CONCAT", reads="input1 axis")
def concatenate(call: OperatorUse) -> list[Shape]:
    tensors = call.arguments["input1"]
    if not tensors:
        raise call.error("it needs at least one input")
    first = tensors[0].shape
    if tensors[0].dtype == "SHAPE" and len(first) > 1:
        raise call.error(f"SHAPE values have rank 0 or 1, and an input has shape {list(first)}")
    # Where a version allows rank 0, each input counts as one value.
    axis, block = axis_of(call, first or (1,)), block_length(tensors[0].dtype)
    before, after = first[:axis], first[axis + 1 :]
    total = 0
    for tensor in tensors:
        shape = tensor.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise call.error(
                f"the shapes {list(first)} and {list(shape)} may differ only on axis {axis}"
            )
        check_blocks(call, "an input", shape, block)
        total += shape[axis] if shape else 1
    return [(*before, total, *after)]


@rule("PAD", reads="input1 padding")
def pad(call: OperatorUse) -> list[Shape] | None:
    shape = call.arguments["input1"].shape
    padding = at_least(call, "padding", 2 * len(shape), 0)
    if padding is None:
        return _dynamic(call, shape)
    return [tuple([size + padding[2 * i] + padding[2 * i + 1] for i, size in enumerate(shape)])]


@rule("REVERSE", reads="input1 axis")
def reverse(call: OperatorUse) -> list[Shape]:
    shape = shape_of(call, "input1")
    axis_of(call, shape)
    return [shape]


@rule("SLICE", reads="input1 start size")
def slice_tensor(call: OperatorUse) -> list[Shape] | None:
    shape = shape_of(call, "input1")
    start, size = at_least(call, "start", len(shape), 0), at_least(call, "size", len(shape), 1)
    if size is None:
        return _dynamic(call, shape)
    start = start or (0,) * len(shape)
    for first, count, limit in zip(start, size, shape, strict=True):
        if first + count > limit:
            raise call.error(
                f"start {list(start)} and size {list(size)} reach beyond the shape {list(shape)}"
            )
    if block := block_length(call.arguments["input1"].dtype):
        check_blocks(call, "the output", size, block)
        if start[-1] % block:
            raise call.error(f"start {list(start)} splits a block of {block} values")
    return [size]


@rule("TILE", reads="input1 multiples")
def tile(call: OperatorUse) -> list[Shape] | None:
    shape = shape_of(call, "input1")
    multiples = at_least(call, "multiples", len(shape), 1)
    if multiples is None:
        return _dynamic(call, shape)
    return [tuple(map(mul, shape, multiples))]


@rule("TRANSPOSE", reads="input1 perms")
def transpose(call: OperatorUse) -> list[Shape] | None:
    shape = shape_of(call, "input1")
    perms = integers(call, "perms", len(shape))
    if perms is None:
        return _dynamic(call, shape)
    if sorted(perms) != list(range(len(shape))):
        raise call.error(f"perms {list(perms)} must name each of the {len(shape)} axes once")
    if block_length(call.arguments["input1"].dtype) and perms[-1] != len(shape) - 1:
        raise call.error(f"perms {list(perms)} moves the last axis of block-scaled values")
    return [tuple([shape[axis] for axis in perms])]


def _dynamic(call: OperatorUse, shape: Shape) -> list[Shape] | None:
    """Without the operand's values, all that is known of the output is its rank."""
    result = declared_shape(call)
    if result is not None and len(result) != len(shape):
        raise call.error(f"the output has rank {len(result)}, and the input {len(shape)}")
    return None if result is None else [result]
