"""Bringing a program to the one form that the walk and the quantiser take.

In that form, no region wraps part of a graph, and nothing is written in place, except that the
graph ends with a `copy_` into each buffer or input that changes.
"""

from __future__ import annotations

import operator
from collections.abc import Container, Mapping
from typing import Any

from torch import nn
from torch._ops import HigherOrderOperator
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx._lazy_graph_module import _LazyGraphModule

from tosagen.errors import TosagenError
from tosagen.pytorch.graphs.analysis import final_writes, owners, results_of
from tosagen.pytorch.graphs.editing import mutates, value
from tosagen.pytorch.graphs.private_fields import replaced
from tosagen.pytorch.graphs.retracing import functionalized as functionalized
from tosagen.pytorch.graphs.stored import placeholders, user_inputs
from tosagen.pytorch.graphs.writes import CannotFollow, end_with_writes, remove_writes

_REGIONS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4, "hints_wrapper": 0, "wrap": 0}
"""Operators that only run a graph, and the argument that holds it. Its operands follow it."""
_AUTOCAST_ENABLED = 2
_IN_PLACE_LAYERS = ("torch.nn.modules.activation.", "torch.nn.modules.dropout.")


def walkable(program: ExportedProgram) -> ExportedProgram:
    """The program itself if it has the form already, and otherwise a copy."""
    modules = (inner for inner in program.graph_module.modules() if isinstance(inner, GraphModule))
    needs_copy = (
        any(mutates(node) or _is_region(node) for inner in modules for node in inner.graph.nodes)
        or any(spec.target for spec in program.graph_signature.output_specs)
        or any(name != node.name for name, node in placeholders(program).items())
    )
    return prepared_copy(program) if needs_copy else program


def prepared_copy(program: ExportedProgram) -> ExportedProgram:
    """A copy with a graph of its own, whose nodes keep their names. It shares the weights."""
    try:
        return _prepare(program)
    except CannotFollow:
        try:
            return _prepare(functionalized(program))
        except CannotFollow as error:
            raise TosagenError(f"{error} writes in place in a way that TOSA cannot") from None


def changed_inputs(program: ExportedProgram) -> list[str]:
    """The names of the inputs that the program writes to. Each becomes one more output."""
    inputs = user_inputs(program)
    return [node.name for node in final_writes(walkable(program).graph) if node.name in inputs]


def _prepare(program: ExportedProgram) -> ExportedProgram:
    ports, holders = program.graph_signature, placeholders(program)
    module = _flat_copy(program.graph_module, {node: name for name, node in holders.items()})
    pairs = zip(ports.input_specs, module.graph.nodes, strict=False)
    held = {spec.target or spec.arg.name: node for spec, node in pairs}
    results = list(zip(ports.output_specs, results_of(module.graph), strict=True))
    returned = {i: pair for i, pair in enumerate(results) if pair[0].kind == OutputKind.USER_OUTPUT}
    module.graph.output_node().args = (tuple(result for _, result in returned.values()),)
    # A decomposed program returns the new values of what it changes.
    end_with_writes(module.graph, {held[s.target]: new for s, new in results if s.target in held})
    scratch = _inputs_used_as_scratch(module.graph, user_inputs(program))
    remove_writes(module)
    for node in scratch & (writes := final_writes(module.graph)).keys():
        module.graph.erase_node(writes[node])
    signature = ExportGraphSignature(ports.input_specs, [spec for spec, _ in returned.values()])
    return replaced(program, graph_module=module, graph_signature=signature)


def _inputs_used_as_scratch(graph: Graph, inputs: Container[str]) -> set[Node]:
    """Those that only layers such as `nn.ReLU(inplace=True)` write to, which is to save memory."""
    owner, by_layers, by_others = owners(graph), set[Node](), set[Node]()
    for node in filter(mutates, graph.nodes):
        kinds = [str(kind) for _, kind in node.meta.get("nn_module_stack", {}).values()]
        is_layer = bool(kinds) and kinds[-1].startswith(_IN_PLACE_LAYERS)
        (by_layers if is_layer else by_others).update(owner[n] for n in node.all_input_nodes)
    return {node for node in by_layers - by_others if node.name in inputs}


def _flat_copy(source: GraphModule, names: Mapping[Node, str]) -> GraphModule:
    root, graph = nn.Module(), Graph()

    def inline(module: GraphModule, copies: dict[Node, Any]) -> Any:
        for node in module.graph.nodes:
            if node.op == "get_attr" and not all(map(_is_region, node.users)):
                copies[node] = attribute(node)
            elif _is_region(node):
                if str(node.target) == "wrap_with_autocast" and node.args[_AUTOCAST_ENABLED]:
                    raise CannotFollow(node.name)  # Its casts are not nodes of the graph.
                region, *given = node.args[_REGIONS[str(node.target)] :]
                operands: Any = given[0] if str(node.target) == "hints_wrapper" else given
                inputs = value(region).graph.find_nodes(op="placeholder")
                pairs = zip(inputs, map_arg(operands, copies.__getitem__), strict=True)
                copies[node] = inline(value(region), dict(pairs))
            elif node.target is operator.getitem and _is_region(node.all_input_nodes[0]):
                copies[node] = copies[node.all_input_nodes[0]][node.args[1]]
            elif node not in copies and node.op not in ("get_attr", "output"):
                copies[node] = graph.node_copy(node, copies.__getitem__)
                if node.op == "placeholder":  # FX renames "input", here and in a deep copy.
                    copies[node].name = names.get(node, node.name)
        return map_arg(module.graph.output_node().args[0], copies.__getitem__)

    def attribute(node: Node) -> Node:
        held, made = value(node), graph.create_node("get_attr", node.name)
        if isinstance(held, GraphModule):
            held = _flat_copy(held, {})
            own = len(list(held.buffers()))
            remove_writes(held)
            if final_writes(held.graph) or len(list(held.buffers())) > own:
                raise CannotFollow(node.name)  # A branch that holds tensors cannot be saved.
        made.target, made.meta = made.name, dict(node.meta)
        setattr(root, made.name, held)
        return made

    graph.output(inline(source, {}))
    module = _LazyGraphModule(root, graph)
    module.meta.update(source.meta)
    return module


def _is_region(node: Node) -> bool:
    return isinstance(node.target, HigherOrderOperator) and str(node.target) in _REGIONS
