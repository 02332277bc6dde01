"""Operators that run subgraphs, whose ports must match their own operands."""

from collections.abc import Sequence
from math import prod

from tosagen.generated.ops import ArgumentName
from tosagen.tosa.graph import Shape, Tensor
from tosagen.tosa.operators.rules.base import OperatorUse, rule


def _describe(tensors: Sequence[Tensor]) -> str:
    return "(" + ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors) + ")"


def _check_match(
    call: OperatorUse, name: str, tensors: Sequence[Tensor], other: str, expected: Sequence[Tensor]
) -> None:
    if [(t.shape, t.dtype) for t in tensors] != [(t.shape, t.dtype) for t in expected]:
        raise call.error(f"{name} {_describe(tensors)} must match {other} {_describe(expected)}")


def _check_subgraph(
    call: OperatorUse, name: ArgumentName, outputs: Sequence[Tensor] | None
) -> None:
    graph, inputs = call.arguments[name], call.arguments["input_list"]
    _check_match(call, f"the inputs of {name}", graph.inputs, "input_list", inputs)
    if outputs is not None:
        _check_match(call, f"the outputs of {name}", graph.outputs, "output_list", outputs)


def _check_condition(call: OperatorUse, name: str, tensors: Sequence[Tensor]) -> None:
    if [(prod(tensor.shape), tensor.dtype) for tensor in tensors] != [(1, "BOOL")]:
        raise call.error(f"{name} must be one BOOL value, not {_describe(tensors)}")


def _outputs(call: OperatorUse) -> list[Tensor]:
    return [tensor for tensor in call.outputs if tensor is not None]


@rule("COND_IF", reads="condition input_list then_graph else_graph")
def conditional(call: OperatorUse) -> list[Shape]:
    outputs = _outputs(call)
    _check_condition(call, "condition", [call.arguments["condition"]])
    _check_subgraph(call, "then_graph", outputs)
    _check_subgraph(call, "else_graph", outputs)
    return [tensor.shape for tensor in outputs]


@rule("WHILE_LOOP", reads="input_list cond_graph body_graph")
def loop(call: OperatorUse) -> list[Shape]:
    outputs = _outputs(call)
    _check_match(call, "output_list", outputs, "input_list", call.arguments["input_list"])
    _check_subgraph(call, "cond_graph", None)
    _check_subgraph(call, "body_graph", outputs)
    _check_condition(call, "the output of cond_graph", call.arguments["cond_graph"].outputs)
    return [tensor.shape for tensor in outputs]
