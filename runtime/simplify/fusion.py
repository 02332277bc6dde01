"""Merge an operator into the one before it, when nothing else reads that one's result."""

from collections import Counter
from typing import Any

import numpy as np

from tosagen.core.graph import Array, Operator, Tensor, TosaGraph
from tosagen.generated.enums import DType
from tosagen.simplify.constants import ConstantPool
from tosagen.simplify.editing import count_uses, emit_for, known_values, replace_inputs
from tosagen.simplify.no_ops import clamp_bounds

_CONVOLUTIONS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
_FOLDED_TYPES = (DType.FP32, DType.FP16, DType.BF16)

_Fused = tuple[Operator, str, dict[str, Any]]
"""The operator whose source line is kept, and the name and arguments of the replacement."""


def fuse_neighbours(graph: TosaGraph, pool: ConstantPool) -> None:
    """Replace the second of each pair. The first is left dead."""
    uses = count_uses(graph)
    operators, graph.operators = graph.operators, []
    for operator in operators:
        fused = None
        if operator.op in ("ADD", "SUB", "MUL"):
            fused = _into_convolution(graph, operator, uses)
        elif operator.op in ("CLAMP", "TABLE"):
            earlier = operator.inputs[0].producer
            if earlier and uses[operator.inputs[0]] == 1:
                fused = _clamps(earlier, operator) or _tables(earlier, operator)
        if fused is None:
            graph.operators.append(operator)
        else:
            merged = emit_for(graph, *fused, operator.outputs)
            replace_inputs(merged, [pool.share(t) for t in merged.inputs])
            uses.update(t for t in merged.inputs if t not in uses)


def _clamps(first: Operator, second: Operator) -> _Fused | None:
    modes = {clamp.arguments.get("nan_mode", "PROPAGATE") for clamp in (first, second)}
    if first.op != "CLAMP" or second.op != "CLAMP" or len(modes) > 1:
        return None
    floor, ceiling = clamp_bounds(second)
    low, high = (min(max(bound, floor), ceiling) for bound in clamp_bounds(first))
    return second, "CLAMP", {**first.arguments, "min_val": low, "max_val": high}


def _tables(first: Operator, second: Operator) -> _Fused | None:
    if "TABLE" not in (first.op, second.op) or second.inputs[0].dtype != DType.INT8:
        return None
    inner, outer = _as_table(first), _as_table(second)
    if inner is None or outer is None:
        return None
    table = outer[inner.astype(np.intp) + 128]
    return second, "TABLE", {"input1": first.inputs[0], "table": table.astype(np.int8)}


def _as_table(operator: Operator) -> Array | None:
    if operator.op == "CLAMP":
        return np.arange(-128, 128).clip(*clamp_bounds(operator))
    return known_values(operator.arguments["table"]) if operator.op == "TABLE" else None


def _into_convolution(graph: TosaGraph, operator: Operator, uses: Counter[Tensor]) -> _Fused | None:
    """Fold a constant factor or offset for each channel, such as a batch norm's."""
    result, constant = operator.inputs[:2]
    if result.data is not None and operator.op != "SUB":
        result, constant = constant, result
    convolution = result.producer
    if convolution is None or convolution.op not in _CONVOLUTIONS or uses[result] > 1:
        return None
    if constant.data is None or constant.data.size != constant.shape[-1]:
        return None
    weight, bias = convolution.inputs[1:3]
    if result.shape != operator.outputs[0].shape or result.dtype not in _FOLDED_TYPES:
        return None
    if bias.data is None or weight.dtype != result.dtype:
        return None
    values = np.broadcast_to(constant.data.reshape(-1), result.shape[-1:]).astype(np.float32)
    if not np.isfinite(values).all():
        return None
    changed = {}
    try:
        with np.errstate(over="raise", invalid="raise"):
            if operator.op == "MUL":
                if weight.data is None or uses[weight] > 1:
                    return None
                changed["weight"] = _scaled(weight.data, values, convolution.op)
                offsets = bias.data * values
            else:
                offsets = bias.data + (values if operator.op == "ADD" else -values)
            changed["bias"] = offsets.astype(bias.data.dtype)
    except FloatingPointError:
        return None
    constants = {k: graph.add_const(v.shape, result.dtype, v) for k, v in changed.items()}
    return convolution, convolution.op, {**convolution.arguments, **constants}


def _scaled(weight: Array, factors: Array, op: str) -> Array:
    """Scale each output channel. The same pass puts a permuted view in the order of the file."""
    shape = weight.shape[-2:] if op == "DEPTHWISE_CONV2D" else (-1, *[1] * (weight.ndim - 1))
    scaled: Array = np.multiply(weight, factors.reshape(shape), order="C")
    return scaled.astype(weight.dtype, copy=False)
