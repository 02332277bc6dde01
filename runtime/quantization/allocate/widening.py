"""The order in which modules get 16 bits: first those that remove the most noise for their cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.analysis import results_of
from tosagen.pytorch.graphs.editing import is_state, name
from tosagen.pytorch.qdq.lookahead import readers
from tosagen.quantization.allocate.annotation import Annotation
from tosagen.quantization.noise import Costs
from tosagen.quantization.settings import Settings, module_of


@dataclass(frozen=True)
class Step:
    modules: frozenset[str]
    noise: float
    """How much of the noise at the outputs it is expected to remove."""
    cost: float


@dataclass(frozen=True)
class _Tensor:
    """An int8 activation. It has 16 bits if all of `needed` have, and any of `around`."""

    noise: float
    needed: frozenset[str]
    around: frozenset[str]

    def is_wide(self, wide: set[str]) -> bool:
        return self.needed <= wide and not self.around.isdisjoint(wide)


def widening_steps(
    annotation: Annotation,
    settings: Settings,
    estimates: Costs,
    noise: Mapping[Node, float],
    fixed: Collection[str],
) -> list[Step]:
    """Steps that together widen every int8 module, except those in `fixed`."""
    placement, costs = annotation.placement, defaultdict[str, float](float)

    def is_narrow(node: Node) -> bool:
        return placement.is_quantized(node) and settings.of(node).activations == torch.int8

    for node in filter(is_narrow, placement.nodes):
        if module_of(node) not in fixed:
            costs[module_of(node)] += estimates.of(node)
    tensors = []
    for node in dict.fromkeys(n for n, s in annotation.sites() if s.dtype == torch.int8):
        ends = [user for _, user in readers(node, annotation.shows_codes)]
        needed = {module_of(n) for n in ends if is_narrow(n) and name(n) in ops.MULTIPLIERS}
        around = {module_of(n) for n in (node, *node.users) if is_narrow(n)} & costs.keys()
        if around and needed <= costs.keys():
            tensors.append(_Tensor(noise.get(node, 0.0), frozenset(needed), frozenset(around)))
    return _greedy(tensors, costs)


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


def _greedy(tensors: list[_Tensor], costs: Mapping[str, float]) -> list[Step]:
    touched = defaultdict[str, list[_Tensor]](list)
    for tensor in tensors:
        for module in sorted(tensor.needed | tensor.around):
            touched[module].append(tensor)
    wide, steps = set[str](), []

    def step(modules: frozenset[str]) -> tuple[float, Step]:
        after = wide | modules
        near = {id(t): t for module in sorted(modules) for t in touched[module]}.values()
        noise = sum(t.noise for t in near if t.is_wide(after) and not t.is_wide(wide))
        cost = sum(costs[module] for module in sorted(modules))
        return noise / cost, Step(modules, noise, cost)

    moves = dict.fromkeys(t.needed | {module} for t in tensors for module in sorted(t.around))
    rated = {move: step(move) for move in moves}
    while rated and (best := max(rated.values(), key=lambda pair: pair[0])[1]).noise > 0:
        steps.append(best)
        wide |= best.modules
        changed = {
            m for module in best.modules for t in touched[module] for m in t.needed | t.around
        }
        for move in [move for move in rated if not changed.isdisjoint(move)]:
            if move <= wide:
                del rated[move]
            else:
                rated[move] = step(move - wide)
    return steps + [Step(frozenset([m]), 0.0, cost) for m, cost in costs.items() if m not in wide]
