"""Bounds on each channel of an integer tensor, which hold for every input of the graph."""

from __future__ import annotations

from typing import TypeGuard

import numpy as np

from tosagen.backend.passes.layers import Planar, centred_weights
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import INTEGER_RANGES
from tosagen.tosa.graph import NDArray, Operator, Tensor

Bounds = tuple[NDArray, NDArray]
"""The least and the greatest value for each index of the last axis."""

_KEEP_CHANNELS = ops.Clamp | ops.DepthwiseConv2d | ops.MaxPool2d | ops.Pad | ops.Reshape | ops.Slice


def has_integer_constants(operator: Operator) -> bool:
    """Tell whether the first input is computed in integers, and all the others are constants."""
    x, *parameters = operator.inputs
    computed = x.data is None and x.dtype in (DType.INT8, DType.INT16, DType.INT32, DType.INT48)
    return computed and all(tensor.data is not None for tensor in parameters)


def is_dense(operator: Operator) -> TypeGuard[ops.Conv2d]:
    return isinstance(operator, ops.Conv2d) and has_integer_constants(operator)


def is_channelwise(operator: Operator) -> bool:
    """Tell whether each channel of the result depends on the same channel of the operands alone."""
    if not operator.inputs or not operator.outputs or not operator.outputs[0].shape:
        return False
    x, y = operator.inputs[0], operator.outputs[0]
    if isinstance(operator, ops.Add):
        same = all(t.data is None and t.shape[-1] == y.shape[-1] for t in operator.inputs)
        return same and y.dtype == DType.INT32
    if x.shape[-1:] != y.shape[-1:] or not has_integer_constants(operator):
        return False
    match operator:
        case ops.Transpose():
            return operator.perms[-1] == x.rank - 1
        case ops.Rescale():
            unsigned = operator.input_unsigned or operator.output_unsigned
            return operator.rounding_mode == "SINGLE_ROUND" and not unsigned
        case ops.Table():
            return x.dtype == DType.INT8
        case ops.AvgPool2d():
            return operator.input_zp == operator.output_zp
    return isinstance(operator, _KEEP_CHANNELS)


class Ranges:
    def __init__(self, operators: list[Operator]) -> None:
        self._bounds: dict[Tensor, Bounds] = {}
        for operator in operators:
            if is_dense(operator) or is_channelwise(operator):
                output = operator.outputs[0]
                low, high = self._of_result(operator)
                limits = INTEGER_RANGES[output.dtype]
                self._bounds[output] = low.clip(*limits), high.clip(*limits)

    def of(self, tensor: Tensor) -> Bounds:
        if tensor in self._bounds:
            return self._bounds[tensor]
        low, high = (np.full(tensor.shape[-1], end) for end in INTEGER_RANGES[tensor.dtype])
        return low, high

    def read_by(self, operator: Planar) -> Bounds:
        """Bounds on a convolution's input less its zero point, with its padding."""
        zero = operator.input_zp
        low, high = (end - zero for end in self.of(operator.inputs[0]))
        padded = any(operator.pad)
        return (np.minimum(low, 0), np.maximum(high, 0)) if padded else (low, high)

    def _of_result(self, operator: Operator) -> Bounds:
        low, high = self.of(operator.inputs[0])
        match operator:
            case ops.Conv2d() | ops.DepthwiseConv2d():
                return self._of_sums(operator)
            case ops.Add():
                least, most = self.of(operator.input2)
                return low + least, high + most
            case ops.Clamp():
                floor, ceiling = int(operator.min_val), int(operator.max_val)
                return low.clip(floor, ceiling), high.clip(floor, ceiling)
            case ops.Pad():
                fill = int(operator.pad_const)
                return np.minimum(low, fill), np.maximum(high, fill)
            case ops.Rescale():
                return _rescaled(operator, low), _rescaled(operator, high)
            case ops.Table():
                table = np.array(operator.table)
                known, entries = low == high, table[low + 128]
                return np.where(known, entries, table.min()), np.where(known, entries, table.max())
        return low, high

    def _of_sums(self, operator: Planar) -> Bounds:
        (low, high), steps = self.read_by(operator), centred_weights(operator)
        taps = tuple(i for i, name in enumerate(operator.weight_axes) if name in ("KH", "KW", "M"))
        steps = np.ascontiguousarray(steps)  # NumPy sums whole rows many times faster.
        total, size = (each.sum(taps, dtype=np.int32) for each in (steps, np.abs(steps)))
        weighed = "oi,i->o" if isinstance(operator, ops.Conv2d) else "o,o->o"
        middle, spread = np.einsum(weighed, total, low + high), np.einsum(weighed, size, high - low)
        bias = np.asarray(operator.bias.data, np.int64)
        return (middle - spread) // 2 + bias, (middle + spread) // 2 + bias


def _rescaled(operator: ops.Rescale, values: NDArray) -> NDArray:
    halves = (values - operator.input_zp) * operator.multiplier >> np.subtract(operator.shift, 1)
    scaled: NDArray = (halves + 1 >> 1) + operator.output_zp
    return scaled
