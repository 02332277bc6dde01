"""A graph arranged as a file holds it, for both writers."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.tosa.graph import Operator, Tensor, TosaGraph
from tosagen.tosa.targets.schema import Schema

ENTRY = "main"


@dataclass(slots=True)
class Step:
    """An operator, with the opcode and the attribute table that the file gives it."""

    opcode: str
    table: str | None
    operator: Operator


@dataclass(slots=True)
class Block:
    """One basic block, which is also one region of the same name."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    steps: list[Step]
    tensors: list[Tensor]
    """All that the steps and ports name, shape values and variables included."""
    variables: dict[Tensor, str]


def arrange(graph: TosaGraph, schema: Schema) -> list[Block]:
    """List the graph's blocks, the entry first."""
    names = {nested: nested.name for nested in graph.walk()} | {graph: ENTRY}
    if len(set(names.values())) < len(names):
        raise TosagenError("two subgraphs have the same name")
    declared = {name: _renamed(tensor, names) for name, tensor in graph.variables.items()}
    return [_block(nested, names, declared, schema) for nested in names]


def is_stored_as_shape(tensor: Tensor, schema: Schema) -> bool:
    """From 1.0 on, a block lists its shape values apart from its tensors."""
    return tensor.dtype == DType.SHAPE and "shapes" in schema.tables["TosaBasicBlock"]


def _renamed(variable: Tensor, graphs: Collection[TosaGraph]) -> Tensor:
    """Variables have a namespace of their own, but their tensors do not."""
    name = variable.name
    while any(graph.tensors.get(name, variable) is not variable for graph in graphs):
        name += "_"
    return replace(variable, name=name)


def _block(
    graph: TosaGraph, names: dict[TosaGraph, str], declared: dict[str, Tensor], schema: Schema
) -> Block:
    variables = {tensor: name for name, tensor in declared.items() if names[graph] == ENTRY}
    steps = [_constant(tensor, schema) for tensor in graph.constants()]
    for operator in graph.operators:
        opcode, table = str(operator.op), graph.definition(operator.op).attribute_table
        if opcode in ("VARIABLE_READ", "VARIABLE_WRITE"):
            # Arm's tools refuse these opcodes. They expect IDENTITY to or from a marked tensor.
            name = operator.attributes["name"]
            variables[declared[name]] = name
            marked = [declared[name]]
            inputs, outputs = operator.inputs or marked, operator.outputs or marked
            operator = replace(operator, inputs=inputs, attributes={}, outputs=outputs)
            opcode = "IDENTITY"
        elif subgraphs := operator.subgraphs:
            named = {field: names[each] for field, each in subgraphs.items()}
            operator = replace(operator, attributes=operator.attributes | named)
        steps.append(Step(opcode, table, operator))
    tensors = _tensors(graph, steps, variables)
    return Block(names[graph], graph.inputs, graph.outputs, steps, tensors, variables)


def _constant(tensor: Tensor, schema: Schema) -> Step:
    opcode, table = "CONST", "ConstAttribute"
    if tensor.dtype == DType.SHAPE and "CONST_SHAPE" in schema.enums["Op"].values:
        opcode, table = "CONST_SHAPE", "ConstShapeAttribute"
    operator = Operator(opcode, {}, [], {}, [tensor])
    return Step(opcode, table if table in schema.tables else None, operator)


def _tensors(graph: TosaGraph, steps: list[Step], variables: dict[Tensor, str]) -> list[Tensor]:
    """List the tensors in use, making sure that each is written once, before it is read."""
    defined: dict[str, Tensor] = {}

    def define(tensor: Tensor) -> None:
        if tensor.name in defined:
            raise TosagenError(f"the tensor {tensor.name!r} is written twice")
        defined[tensor.name] = tensor

    def require(tensors: list[Tensor], user: str) -> None:
        for tensor in tensors:
            if defined.get(tensor.name) is not tensor:
                raise TosagenError(f"{user} needs {tensor.name!r}, which nothing has written")

    for tensor in (*graph.inputs, *variables):
        define(tensor)
    for step in steps:
        require(step.operator.inputs, step.opcode)
        for tensor in step.operator.outputs:
            if tensor not in variables:
                define(tensor)
    require(graph.outputs, "the graph's output")
    return list(defined.values())
