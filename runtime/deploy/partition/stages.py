"""Divide a graph's nodes between the CPU and as few partitions as possible.

The partitions run in turn, with the CPU working between them. Each node goes into the earliest one
whose inputs are ready, so their number is that of the longest chain of hand-overs, the least there
can be. A quantised graph is cut between a Q node and its DQ nodes, where tensors are integers.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from tosagen.deploy.partition.crossings import DEQUANTIZE, QUANTIZE, inherited_qparams
from tosagen.pytorch.aten.operands import is_dynamic, tensors_in
from tosagen.pytorch.graphs.analysis import live_nodes
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.tosa.targets.specification import TosaSpecification


@dataclass(frozen=True)
class Stage:
    """The part of the graph that becomes one file."""

    members: tuple[Node, ...]
    """The nodes that only this stage computes."""
    nodes: tuple[Node, ...]
    """Those, and the constants and the DQ nodes that they use, of which each user has a copy."""
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


class Division:
    """Where each node runs, given the `constants` and the nodes that are `refused` to a stage."""

    def __init__(
        self,
        graph: Graph,
        spec: TosaSpecification,
        constants: Mapping[str, torch.Tensor],
        refused: Collection[Node],
    ) -> None:
        self._spec = spec
        self._nodes = live_nodes(graph)
        self._constant: set[Node] = set()
        self._copied: set[Node] = set()
        self._stage: dict[Node, int] = {}
        self._ready: dict[Node, int] = {}
        """The first stage that can use each value."""
        self.after: dict[Node, int] = {}
        """The last stage that must have run before the CPU can have each value; -1 for none."""
        self.reasons: dict[Node, str] = {}
        """Why nodes stay on the CPU although they were not refused."""
        self.all_qparams: dict[Node, QParams] = {}
        """How the CPU's floats are quantised for the stages, where no Q node says."""
        for node in self._nodes:
            self._place(node, constants, refused)
        self._delay_floats()
        self.stages, self.on_cpu = self._collect()

    def _place(
        self, node: Node, constants: Mapping[str, torch.Tensor], refused: Collection[Node]
    ) -> None:
        sources = node.all_input_nodes
        ready = max((self._ready[source] for source in sources), default=0)
        after = max((self.after[source] for source in sources), default=-1)
        if node.op == "placeholder":
            constant = node.name in constants
        else:
            constant = node not in refused and self._is_constant(node)
        if constant:
            self._constant.add(node)
        if constant or (node not in refused and self._is_edge(node, DEQUANTIZE)):
            self._copied.add(node)
        elif node in refused or self._must_stay(node, constants):
            ready = after + 1
        else:
            self._stage[node] = after = ready
        self._ready[node], self.after[node] = ready, after

    def _is_constant(self, node: Node) -> bool:
        if node.op == "output" or _has_unknown_size(node):
            return False
        random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        return not random and self._constant.issuperset(node.all_input_nodes)

    def _is_edge(self, node: Node, target: object) -> bool:
        fits = self._spec.support_integer() and not _has_unknown_size(node)
        return fits and node.target is target

    def _must_stay(self, node: Node, constants: Mapping[str, torch.Tensor]) -> bool:
        from_cpu = [
            n for n in node.all_input_nodes if n not in self._stage and n not in self._copied
        ]
        if node.op != "call_function":
            return True
        if from_cpu and (node.target is operator.getitem or self._is_edge(node, QUANTIZE)):
            return True
        if any(map(_has_unknown_size, (node, *node.all_input_nodes))):
            converts = node.target in (QUANTIZE, DEQUANTIZE)
            if tensors_in([node.meta.get("val")]) and not converts:
                self.reasons[node] = "a size is known only at run time, and TOSA files are static"
            return True
        for source in () if self._spec.support_float() else filter(_is_float, from_cpu):
            if qparams := self.all_qparams.get(source) or inherited_qparams(source, constants):
                self.all_qparams[source] = qparams
            elif source.op != "placeholder":  # A model's input may yet be quantised further on.
                self.reasons[node] = "it takes floats from a node on the CPU, and is not quantised"
                return True
        return False

    def _delay_floats(self) -> None:
        """Compute a float where it is used, so that stages are cut at Q nodes if they can be."""
        for node in reversed(self._nodes):
            users = [self._stage.get(user, -1) for user in node.users if user in self.after]
            if node in self._stage and _is_float(node) and node.target is not operator.getitem:
                self._stage[node] = max(self._stage[node], min(users, default=-1))

    def _collect(self) -> tuple[dict[int, Stage], list[Node]]:
        members = {
            index: [node for node, stage in self._stage.items() if stage == index]
            for index in sorted(set(self._stage.values()))
        }
        nodes = {index: self._with_copies(own) for index, own in members.items()}
        on_cpu = self._with_copies(
            node for node in self._nodes if node not in self._stage and node not in self._copied
        )
        inputs = {index: _sources(own) for index, own in nodes.items()}
        wanted = set(_sources(on_cpu)).union(*inputs.values())
        stages = {
            index: Stage(tuple(own), nodes[index], inputs[index], _among(own, wanted))
            for index, own in members.items()
        }
        return stages, list(on_cpu)

    def _with_copies(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        needed = set(nodes)
        for node in reversed(self._nodes):
            if node in needed:
                needed.update(self._copied.intersection(node.all_input_nodes))
        return _among(self._nodes, needed)


def _among(nodes: Iterable[Node], chosen: Collection[Node]) -> tuple[Node, ...]:
    return tuple(node for node in nodes if node in chosen)


def _sources(nodes: Collection[Node]) -> tuple[Node, ...]:
    """List the other nodes that these use."""
    inside = set(nodes)
    used = dict.fromkeys(source for node in nodes for source in node.all_input_nodes)
    return tuple(source for source in used if source not in inside)


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _has_unknown_size(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.SymInt | torch.SymBool | torch.SymFloat) or is_dynamic(value)
