"""Small edits of operators that are already in a graph, and the removal of dead ones."""

from collections.abc import Callable

from tosagen.generated import ops
from tosagen.tosa.graph import Operator, Tensor, TosaGraph


def replace_inputs(operator: Operator, swap: Callable[[Tensor], Tensor]) -> None:
    """Swap inputs for tensors of the same shape and type, for which the checks still hold."""
    inputs = list(map(swap, operator.inputs))
    if inputs == operator.inputs:
        return
    swaps = dict(zip(operator.inputs, inputs, strict=True))
    arguments = dict(operator.arguments)
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            arguments[name] = swaps.get(value, value)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
            arguments[name] = [swaps.get(tensor, tensor) for tensor in value]
    operator.inputs, operator.arguments = inputs, arguments


def trace_to(cause: Operator | None, operator: Operator) -> Operator:
    """Give a new operator the source line and the location of the one that it stands for."""
    if cause is not None:
        operator.origin, operator.location = cause.origin, cause.location
    return operator


def has_side_effects(operator: Operator) -> bool:
    """Tell whether an operator may do more than write its outputs."""
    if isinstance(operator, ops.Custom) or not operator.outputs:
        return True
    return any(
        has_side_effects(o) for graph in operator.subgraphs.values() for o in graph.operators
    )


def drop_dead_operators(graph: TosaGraph) -> None:
    live, kept = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if not live.isdisjoint(operator.outputs) or has_side_effects(operator):
            live.update(operator.inputs)
            kept.append(operator)
    graph.operators = kept[::-1]


def drop_unused_tensors(graph: TosaGraph) -> None:
    """Rebuild the table of tensors, which releases the weights that were replaced."""
    used = [t for operator in graph.operators for t in operator.inputs + operator.outputs]
    graph.tensors = {tensor.name: tensor for tensor in graph.inputs + used + graph.outputs}
