"""Make a file's graph static: settle its unknown sizes, and fold its shape operators."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from tosagen.backend.wire.read import UNKNOWN_SIZE, read, unsized_tensors
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType, Op
from tosagen.tosa.graph import NDArray, Operator, Shape, Tensor, TosaGraph
from tosagen.tosa.input_shapes import Shapes, checked_shapes
from tosagen.tosa.operators.rules.shape_values import shape_value
from tosagen.tosa.operators.views import ShapeArithmetic, known_values
from tosagen.tosa.targets.specification import TosaSpecification


def read_static(
    flatbuffer: bytes, spec: TosaSpecification | None, shapes: Shapes | None
) -> TosaGraph:
    """Read a file at the given input shapes.

    Without `shapes`, a static graph keeps its shape operators, unless `spec` lacks them.
    """
    graph = read(flatbuffer, dynamic=True)
    used = {o.op for block in graph.walk() for o in block.operators if _computes_shapes(graph, o)}
    lacking = spec is not None and not all(map(spec.supports, used))
    if shapes is None and not lacking and not unsized_tensors(graph):
        return graph
    ranks = {tensor.name: tensor.rank for tensor in graph.inputs}
    given = checked_shapes({} if shapes is None else shapes, ranks)
    for tensor in graph.inputs:
        if tensor.name in given:
            _settle(tensor, given[tensor.name])
        elif UNKNOWN_SIZE in tensor.shape:
            raise _ask_for_shapes(tensor)
    _resolve(graph, [tensor.shape for tensor in graph.inputs])
    return graph


def _ask_for_shapes(tensor: Tensor) -> TosagenError:
    pattern = ["N" if size == UNKNOWN_SIZE else str(size) for size in tensor.shape]
    return UnsupportedError(
        f"the input {tensor.name!r} has a dynamic shape, {list(tensor.shape)}; choose a size"
        f" with shapes={{{tensor.name!r}: [{', '.join(pattern)}]}}"
        f" or --shape {tensor.name}={','.join(pattern)}"
    )


def _settle(tensor: Tensor, shape: Shape) -> None:
    sizes = zip(tensor.shape, shape, strict=False)
    if len(shape) != tensor.rank or any(own not in (UNKNOWN_SIZE, new) for own, new in sizes):
        raise TosagenError(
            f"the file fixes the shape of {tensor.name!r} as {list(tensor.shape)},"
            f" so it cannot be {list(shape)}"
        )
    tensor.shape = shape


def _resolve(graph: TosaGraph, input_shapes: Sequence[Shape]) -> None:
    for tensor, shape in zip(graph.inputs, input_shapes, strict=False):
        _settle(tensor, shape)
    for operator in graph.operators:
        try:
            _resolve_operator(graph, operator)
        except TosagenError as error:
            place = f" writing {operator.outputs[0].name!r}" if operator.outputs else ""
            raise TosagenError(f"at these sizes, {operator.op}{place} fails: {error}") from None
    graph.operators = [operator for operator in graph.operators if not _is_folded(graph, operator)]
    used = {tensor for operator in graph.operators for tensor in operator.inputs + operator.outputs}
    used.update(graph.inputs, graph.outputs, graph.variables.values())
    graph.tensors = {name: tensor for name, tensor in graph.tensors.items() if tensor in used}


def _resolve_operator(graph: TosaGraph, operator: Operator) -> None:
    if operator.op in (Op.RESHAPE, Op.SLICE) and operator.inputs[1:]:
        for sizes in closed_sizes(operator.op, _arguments(graph, operator)).values():
            operator.inputs[-1] = graph.add_const(sizes.shape, DType.SHAPE, sizes)
    if subgraphs := operator.subgraphs:
        operands = operator.inputs[1:] if operator.op == Op.COND_IF else operator.inputs
        for field, subgraph in subgraphs.items():
            _resolve(subgraph, [tensor.shape for tensor in operands])
            if not field.startswith("cond"):
                for output, result in zip(operator.outputs, subgraph.outputs, strict=False):
                    _settle(output, result.shape)
    elif _computes_shapes(graph, operator):
        for output, result in zip(operator.outputs, _infer(graph, operator), strict=True):
            if prod(output.shape) != prod(result.shape):  # 0.80's shape values have any rank.
                _settle(output, result.shape)
            if (value := shape_value(result)) is not None:
                output.data, output.producer = np.array(value, np.int64).reshape(output.shape), None
    elif any(UNKNOWN_SIZE in output.shape for output in operator.outputs):
        for output, result in zip(operator.outputs, _infer(graph, operator), strict=True):
            _settle(output, result.shape)


def _infer(graph: TosaGraph, operator: Operator) -> list[Tensor]:
    """Add the operator to a graph of its own, whose checks give the shapes of its outputs."""
    scratch, types = TosaGraph(graph.spec, parent=graph), [t.dtype for t in operator.outputs]
    return scratch.emit(operator.op, _arguments(graph, operator), types)


def closed_sizes(op: str, arguments: Mapping[str, Any]) -> dict[str, NDArray]:
    """Give a RESHAPE's shape or a SLICE's size, if it has a -1 that stands for all that is left."""
    name = "shape" if op == Op.RESHAPE else "size"
    if op not in (Op.RESHAPE, Op.SLICE) or name not in arguments:
        return {}
    sizes, starts = known_values(arguments[name]), known_values(arguments.get("start", 0))
    if sizes is None or starts is None or UNKNOWN_SIZE not in sizes:
        return {}
    shape = arguments["input1"].shape
    if op == Op.SLICE:
        left = [size - start for size, start in zip(shape, starts, strict=False)]
    else:
        left = [prod(shape) // (abs(prod(sizes.tolist())) or 1)] * len(sizes)
    return {name: np.where(sizes == UNKNOWN_SIZE, left, sizes)} if len(left) == len(sizes) else {}


def _arguments(graph: TosaGraph, operator: Operator) -> dict[str, Any]:
    definition = graph.definition(operator.op)
    return definition.from_wire(operator.inputs, operator.attributes, operator.outputs)


def _computes_shapes(graph: TosaGraph, operator: Operator) -> bool:
    return issubclass(graph.class_of(operator.op), ShapeArithmetic)


def _is_folded(graph: TosaGraph, operator: Operator) -> bool:
    known = operator.outputs or operator.inputs
    return _computes_shapes(graph, operator) and all(tensor.data is not None for tensor in known)
