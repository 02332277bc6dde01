"""Operators that take values and their per-block scales as separate tensors."""

from collections.abc import Sequence

from tosagen.generated.ops import ArgumentName
from tosagen.tosa.graph import Shape, Tensor
from tosagen.tosa.operators.rules.base import OperatorUse, rule
from tosagen.tosa.operators.rules.convolution import convolve
from tosagen.tosa.operators.rules.gather import gathered
from tosagen.tosa.operators.rules.layout import reshaped
from tosagen.tosa.operators.rules.matmul import check_batches
from tosagen.tosa.operators.rules.operands import at_least, check_blocks


def _block_size(call: OperatorUse) -> int:
    return int(call.arguments["block_size"].removeprefix("BLOCK_SIZE_"))


def _scale_shape(call: OperatorUse, name: str, shape: Shape) -> Shape:
    """Give the shape of the scales of values of this shape."""
    block = _block_size(call)
    if block == 1:
        raise call.error("block_size may be 1 only for values without scales")
    check_blocks(call, name, shape, block)
    return (*shape[:-1], shape[-1] // block)


def _check_scales(call: OperatorUse, name: str, values: Tensor, scales: Tensor) -> None:
    expected = _scale_shape(call, name, values.shape)
    if scales.shape != expected:
        raise call.error(
            f"the scales of {name} have shape {list(scales.shape)}, and need {list(expected)}"
        )


def _pair(call: OperatorUse, name: ArgumentName, scales: ArgumentName) -> Shape:
    values: Tensor = call.arguments[name]
    _check_scales(call, name, values, call.arguments[scales])
    return values.shape


def _listed(call: OperatorUse, name: ArgumentName) -> Shape:
    """Check a list that holds values and perhaps their scales, and give the values' shape."""
    tensors: Sequence[Tensor] = call.arguments[name]
    if len(tensors) not in (1, 2):
        raise call.error(f"{name} has {len(tensors)} tensors, and needs 1 or 2")
    if len(call.outputs) != len(tensors):
        raise call.error(f"output has {len(call.outputs)} tensors, and needs {len(tensors)}")
    if len(tensors) == 2:
        _check_scales(call, name, *tensors)
    elif _block_size(call) != 1:
        raise call.error(f"block_size is {_block_size(call)}, and must be 1 without scales")
    return tensors[0].shape


def _listed_output(call: OperatorUse, shape: Shape | None) -> list[Shape] | None:
    if shape is None:
        return None
    return [shape, _scale_shape(call, "output", shape)] if len(call.outputs) == 2 else [shape]


@rule("CAST_FROM_BLOCK_SCALED", reads="input_data input_scale block_size")
def cast_from(call: OperatorUse) -> list[Shape]:
    return [_pair(call, "input_data", "input_scale")]


@rule("CAST_TO_BLOCK_SCALED", reads="input_data block_size")
def cast_to(call: OperatorUse) -> list[Shape]:
    shape = call.arguments["input_data"].shape
    return [shape, _scale_shape(call, "input_data", shape)]


@rule(
    "CONV2D_BLOCK_SCALED",
    reads="input_data input_scale weight_data weight_scale bias pad stride dilation block_size",
)
def convolution(call: OperatorUse) -> list[Shape] | None:
    shape, weight = _pair(call, "input_data", "input_scale"), _pair(
        call, "weight_data", "weight_scale"
    )
    return convolve(call, shape, weight[1:3], weight[0])


@rule("MATMUL_T_BLOCK_SCALED", reads="A_data A_scale B_data B_scale block_size")
def matmul(call: OperatorUse) -> None:
    check_batches(call, _pair(call, "A_data", "A_scale")[0], _pair(call, "B_data", "B_scale")[0])


@rule("RESHAPE_BLOCK_SCALED", reads="input new_value_shape block_size")
def reshape(call: OperatorUse) -> list[Shape] | None:
    return _listed_output(call, reshaped(call, _listed(call, "input"), "new_value_shape"))


@rule("ROW_GATHER_BLOCK_SCALED", reads="values indices row_count block_size")
def row_gather(call: OperatorUse) -> list[Shape] | None:
    shape, row_count = _listed(call, "values"), at_least(call, "row_count", 1, 1)
    if len(shape) != 3:
        raise call.error(f"values has shape {list(shape)}, and needs rank 3")
    batch = call.arguments["indices"].shape[0]
    if batch != shape[0]:
        raise call.error(f"indices has a batch of {batch}, and needs {shape[0]}")
    return _listed_output(call, None if row_count is None else gathered(call, shape, row_count[0]))
