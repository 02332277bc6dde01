"""Sets of modules that get 16 bits together, or that together stay in int8."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch
from torch.fx import Graph

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.analysis import results_of
from tosagen.pytorch.graphs.editing import is_state, name
from tosagen.quantization.settings import Settings, module_of


def state_modules(graph: Graph, settings: Settings, feedback: Mapping[int, int]) -> frozenset[str]:
    """The int8 modules that carry the state from one call to the next, and multiply no matrices.

    Their errors build up over time, which one step's gradients do not show.
    """
    inputs, results = graph.find_nodes(op="placeholder"), results_of(graph)
    buffers = list(filter(is_state, graph.nodes))
    after = {*buffers, *(inputs[at] for at in feedback)}
    for node in graph.nodes:
        if not after.isdisjoint(node.all_input_nodes):
            after.add(node)
    writes = (user for state in buffers for user in state.users if name(user) == "copy")
    before = {*writes, *(results[place] for place in feedback.values())}
    for node in reversed(graph.nodes):
        if node in before:
            before.update(node.all_input_nodes)
    loop = (node for node in after & before if node.op == "call_function" and name(node) != "copy")
    narrow = {module_of(node) for node in loop if settings.of(node).activations == torch.int8}
    return frozenset(narrow - multiplying_modules(graph))


def multiplying_modules(graph: Graph) -> set[str]:
    return {module_of(node) for node in graph.nodes if name(node) in ops.MULTIPLIERS}


def with_neighbours(graph: Graph, modules: Collection[str]) -> set[str]:
    """These modules, and those that give their operands 16 bits when they are widened."""
    found = set(modules)
    for node in (node for node in graph.nodes if module_of(node) in modules):
        for source in node.all_input_nodes:
            while name(source) in ops.MOVES:
                source = source.all_input_nodes[0]
            found.update(map(module_of, (source, *source.users)))
    return found
