"""Reading a call's constant operands, and the conditions that several families share."""

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from tosagen.generated.enums import DType
from tosagen.generated.ops import ArgumentName
from tosagen.tosa.dtypes import BLOCK_SCALED
from tosagen.tosa.graph import Shape, Tensor
from tosagen.tosa.operators.rules.base import OperatorUse
from tosagen.tosa.operators.rules.shape_values import shape_value


def numbers(value: Any) -> Sequence[Any] | None:
    """Flatten a constant operand. Gives None for one that is known only at run time."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, int | float):
        return (value,)
    if isinstance(value, Tensor):
        if value.data is None:
            return shape_value(value) if value.dtype == "SHAPE" else None
        value = value.data
    flat: list[Any] = np.asarray(value).ravel().tolist()
    return flat


def integers(call: OperatorUse, name: ArgumentName, length: int | None = None) -> Shape | None:
    """Read a list of whole numbers. Gives None for one that is known only at run time."""
    value = call.arguments[name]
    values = value if type(value) is tuple else numbers(value)
    found = len(values) if values is not None else value.shape[0] if value.shape else 1
    if length is not None and found != length:
        raise call.error(f"{name} has {found} values, and needs {length}")
    if values is None:
        return None
    try:
        return tuple(map(index, values))
    except TypeError:
        raise call.error(f"{name} must hold only whole numbers, not {list(values)}") from None


def at_least(
    call: OperatorUse, name: ArgumentName, length: int | None, lowest: int
) -> Shape | None:
    """Read a list of whole numbers, of which none is below `lowest`."""
    values = integers(call, name, length)
    if values and min(values) < lowest:
        raise call.error(f"{name} is {list(values)}, and no value may be below {lowest}")
    return values


def axis_of(call: OperatorUse, shape: Shape) -> int:
    axis: int = call.arguments["axis"]
    if not 0 <= axis < len(shape):
        raise call.error(f"axis is {axis}, and the input of shape {list(shape)} has no such axis")
    return axis


def check_zero_point(call: OperatorUse, name: ArgumentName, dtype: str) -> None:
    """Only 8-bit integers may have a zero point."""
    if dtype != "INT8":
        values = numbers(call.arguments.get(name, 0))
        if values is not None and any(values):
            raise call.error(f"{name} is {values[0]}, and must be 0 for {dtype} values")


def check_range(call: OperatorUse, name: ArgumentName, low: int, high: int) -> None:
    """Check a tensor operand's values, if it is a constant."""
    data = call.arguments[name].data
    if data is not None and data.size:
        for extreme in (int(data.min()), int(data.max())):
            if not low <= extreme <= high:
                raise call.error(f"{name} holds {extreme}, which is outside {low} to {high}")


def block_length(dtype: DType) -> int:
    """Count the values that share a scale, or give 0 for a plain type."""
    return BLOCK_SCALED[dtype].block if dtype in BLOCK_SCALED else 0


def check_blocks(call: OperatorUse, name: str, shape: Shape, block: int) -> None:
    """The last axis of block-scaled values holds whole blocks."""
    if block and (not shape or shape[-1] % block):
        raise call.error(
            f"{name} has shape {list(shape)}, and its last axis must be a multiple of the "
            f"block size {block}"
        )


def shape_of(call: OperatorUse, name: ArgumentName) -> Shape:
    """Give the shape of a tensor operand that may be of a block-scaled type."""
    tensor: Tensor = call.arguments[name]
    if tensor.dtype in BLOCK_SCALED:
        check_blocks(call, name, tensor.shape, block_length(tensor.dtype))
    return tensor.shape


def declared_shape(call: OperatorUse) -> Shape | None:
    output = call.outputs[0] if call.outputs else None
    return None if output is None else output.shape
