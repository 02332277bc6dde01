"""Questions about a whole FX graph: which nodes matter, and what it changes in place."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node

from tosagen.frontend.signatures import functional_twin, signature

QUANTIZE_NAMESPACE = "quantized_decomposed"
_AUTOCAST_ENABLED = 2
_VIEWS_OF_SEVERAL = {"broadcast_tensors", "meshgrid", "atleast_1d", "atleast_2d", "atleast_3d"}


def is_quantized(graph: Graph) -> bool:
    """Whether the graph has Q/DQ nodes."""
    return any(getattr(node.target, "namespace", "") == QUANTIZE_NAMESPACE for node in graph.nodes)


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that an output or a side effect depends on, in order. Assertions are not."""
    live: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in live or node.op == "output" or _has_effect(node):
            live.add(node)
            live.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in live]


def written_node(node: Node) -> Node | None:
    """The node whose tensor `node` changes in place, if it changes its first argument."""
    if isinstance(node.target, OpOverload) and signature(node.target).written == (0,):
        return node.args[0] if isinstance(node.args[0], Node) else None
    return None


def same_tensor(node: Node | None) -> Iterator[Node]:
    """Follow in-place operators back to the node that made their tensor."""
    while node is not None:
        yield node
        node = written_node(node)


def written_placeholders(graph: Graph) -> set[str]:
    """The names of the inputs that are changed in place, directly."""
    origins = (list(same_tensor(node))[-1] for node in graph.nodes if written_node(node))
    return {origin.name for origin in origins if origin.op == "placeholder"}


def mutates_through_alias(module: GraphModule) -> bool:
    """Whether some in-place operator does more than give its own tensor a new value."""
    for inner in module.modules():
        if isinstance(inner, GraphModule):
            writers = [node for node in inner.graph.nodes if _writes(node)]
            if writers and _is_entangled(inner.graph, writers, nested=inner is not module):
                return True
    return False


def has_autocast(module: GraphModule) -> bool:
    """Whether a region runs under autocast, whose casts are not nodes of the graph."""
    graphs = (inner.graph for inner in module.modules() if isinstance(inner, GraphModule))
    wrapper = torch.ops.higher_order.wrap_with_autocast
    regions = (n for graph in graphs for n in graph.find_nodes(op="call_function", target=wrapper))
    return any(region.args[_AUTOCAST_ENABLED] for region in regions)


def _is_entangled(graph: Graph, writers: list[Node], nested: bool) -> bool:
    position = {node: index for index, node in enumerate(graph.nodes)}
    root: dict[Node, Node] = {}
    sharers: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        viewed = _viewed_node(node)
        root[node] = node if viewed is None else root[viewed]
        sharers[root[node]].append(node)
    for writer in writers:
        assert isinstance(writer.target, OpOverload)
        if written_node(writer) is None or functional_twin(writer.target) is None:
            return True
        chain, base = set(same_tensor(writer)), root[writer]
        if base.op == "placeholder" and (nested or base not in chain):
            return True
        if _hides_aliases(base) or any(_hides_aliases(u) for n in sharers[base] for u in n.users):
            return True
        now = position[writer]
        for other in sharers[base]:
            stale = other not in chain and position[other] < now
            if stale and any(position[user] > now for user in other.users):
                return True
    return False


def _hides_aliases(node: Node) -> bool:
    """Whether the node's results can share memory with any of several operands."""
    if node.target is operator.getitem:
        return _hides_aliases(node.all_input_nodes[0])
    if isinstance(node.target, OpOverload):
        return signature(node.target).base_name in _VIEWS_OF_SEVERAL
    return isinstance(node.target, HigherOrderOperator)


def _viewed_node(node: Node) -> Node | None:
    if node.target is operator.getitem:
        source = node.all_input_nodes[0]
        return source if _viewed_node(source) else None
    if node.op != "call_function" or not node.all_input_nodes:
        return None
    if isinstance(node.target, OpOverload):
        return node.all_input_nodes[0] if signature(node.target).aliases else None
    return None


def _writes(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(signature(node.target).written)


def _has_effect(node: Node) -> bool:
    if not isinstance(node.target, OpOverload):
        return str(getattr(node.target, "__name__", "")).startswith("tosa.")
    own = signature(node.target)
    return bool(own.written) or (own.namespace == "tosa" and not node.users)
