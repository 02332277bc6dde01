"""Questions about a whole FX graph: which nodes matter, and what it changes in place."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.node import Argument

from tosagen.pytorch.aten.signatures import signature

QUANTIZE_NAMESPACE = "quantized_decomposed"


def is_quantized(graph: Graph) -> bool:
    """Whether the graph has Q/DQ nodes."""
    return any(getattr(node.target, "namespace", "") == QUANTIZE_NAMESPACE for node in graph.nodes)


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that an output or a side effect depends on, in order. Assertions are not."""
    return needed_for(graph, (n for n in graph.nodes if n.op == "output" or has_effect(n)))


def needed_for(graph: Graph, wanted: Iterable[Node]) -> list[Node]:
    """These nodes and all that they depend on, in order."""
    needed = set(wanted)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in needed]


def written_node(node: Node) -> Node | None:
    """The node whose tensor `node` changes in place, if it changes its first argument."""
    if isinstance(node.target, OpOverload) and signature(node.target).written == (0,):
        return node.args[0] if isinstance(node.args[0], Node) else None
    return None


def is_only_overwritten(node: Node) -> bool:
    """Whether nothing reads the node's value, as `copy_` replaces it whole."""
    return all(
        u.target is torch.ops.aten.copy_.default and u.args[1] is not node for u in node.users
    )


def results_of(graph: Graph) -> Sequence[Argument]:
    results = graph.output_node().args[0]
    assert isinstance(results, list | tuple)
    return results


def final_writes(graph: Graph) -> dict[Node, Node]:
    """In a prepared graph, the `copy_` that changes each buffer or input."""
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    return {node.all_input_nodes[0]: node for node in copies}


def owners(graph: Graph) -> dict[Node, Node]:
    """For each node, the one whose memory it may share, as far as the schemas tell."""
    found: dict[Node, Node] = {}
    for node in graph.nodes:
        shares = isinstance(node.target, OpOverload) and signature(node.target).aliases
        sources = node.all_input_nodes if shares or node.target is operator.getitem else ()
        found[node] = found[sources[0]] if sources else node
    return found


def has_effect(node: Node) -> bool:
    if not isinstance(node.target, OpOverload):
        return str(getattr(node.target, "__name__", "")).startswith("tosa.")
    schema = signature(node.target)
    return bool(schema.written) or (schema.namespace == "tosa" and not node.users)
