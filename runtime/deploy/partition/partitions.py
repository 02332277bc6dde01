"""Lower as much of a program as its target takes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch._ops import HigherOrderOperator
from torch.export import ExportedProgram
from torch.fx import Node

from tosagen.backend.wire.read import read
from tosagen.backend.wire.write import write
from tosagen.deploy.ethos_u.vela import needed_inputs
from tosagen.deploy.partition.stages import Division, Stage
from tosagen.deploy.partition.subprograms import subprogram
from tosagen.errors import TosagenError
from tosagen.lowering.lower import lower
from tosagen.lowering.walk.report import LoweringError, Problem
from tosagen.lowering.walk.wide_types import WideTypes
from tosagen.pytorch.graphs.editing import mutates
from tosagen.pytorch.graphs.preparation import functionalized
from tosagen.pytorch.graphs.stored import stored_tensors
from tosagen.pytorch.program import Program
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.tosa.debug import Origin
from tosagen.tosa.operators.views import Movement
from tosagen.tosa.targets.specification import TosaSpecification


@dataclass(frozen=True)
class Partition:
    """One file, with the node whose value crosses each of its ports."""

    program: Program
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


class Partitioning:
    """Lowers the stages of a program, and moves what is refused to the CPU until none is."""

    def __init__(self, exported: ExportedProgram, spec: TosaSpecification) -> None:
        self.exported = exported = (
            exported if _is_functional(exported) else functionalized(exported)
        )
        self._spec = spec
        self._refused: dict[Node, Problem] = {}
        lossy = WideTypes(exported, spec).lossy_nodes()
        for node in exported.graph.nodes:
            if node.op == "call_function" and node.name in lossy:
                self._refuse([node], lossy[node.name])
        signature = exported.graph_signature
        changed = {output.target for output in signature.output_specs}
        state = {each.arg.name for each in signature.input_specs if each.target in changed - {None}}
        constants = {name: t for name, t in stored_tensors(exported).items() if name not in state}
        self._lowered: dict[tuple[Stage, tuple[QParams | None, ...]], Partition | None] = {}
        self.partitions: dict[int, Partition] = {}
        """By the index of their stage."""
        self.division = Division(exported.graph, spec, constants, self._refused)
        while not self._lower_stages():
            self.division = Division(exported.graph, spec, constants, self._refused)

    def problems(self) -> list[Problem]:
        """List the nodes that stay on the CPU, apart from those that convert at the edges."""
        reasons = self.division.reasons.items()
        found = {node: Problem.at(node, TosagenError(why)) for node, why in reasons} | self._refused
        return [found[node] for node in self.exported.graph.nodes if node in found]

    def _lower_stages(self) -> bool:
        """Lower them in turn, since the earlier ones choose the scales of a stage's inputs."""
        all_qparams: dict[Node, QParams | None] = dict(self.division.all_qparams)
        self.partitions.clear()
        for index, stage in self.division.stages.items():
            key = (stage, tuple(map(all_qparams.get, stage.inputs)))
            partition = self._lowered[key] = self._lowered.get(key) or self._lower(*key)
            if partition is None:
                return False
            self.partitions[index] = partition
            for node, port in zip(stage.outputs, partition.program.outputs, strict=True):
                all_qparams[node] = port.qparams if node.meta["val"].is_floating_point() else None
        return True

    def _lower(self, stage: Stage, all_qparams: Sequence[QParams | None]) -> Partition | None:
        try:
            program = lower(subprogram(self.exported, stage, all_qparams), self._spec)
        except LoweringError as error:
            for problem in error.report:
                self._refuse(list(_culprits(stage, problem)), problem.reason, problem.remedies)
            return None
        program, used = _without_unused_inputs(program)
        classes = self._spec.backend.classes
        idle = all(issubclass(classes[op], Movement) for op in program.operator_counts)
        if not used:
            self._refuse(list(stage.members), "its result depends on no input")
        elif idle and (self._refused or self.division.reasons):
            self._refuse(list(stage.members), "its partition would only move data")
        else:
            return Partition(program, tuple(stage.inputs[i] for i in used), stage.outputs)
        return None

    def _refuse(self, nodes: list[Node], reason: str, remedies: tuple[str, ...] = ()) -> None:
        for node in nodes:
            node = node.all_input_nodes[0] if node.target is operator.getitem else node
            problem = Problem(**vars(Origin.of(node)), reason=reason, remedies=remedies)
            self._refused.setdefault(node, problem)


def _is_functional(exported: ExportedProgram) -> bool:
    """Higher-order operators may hide writes, or be regions that ExecuTorch must inline."""
    return not any(
        mutates(n) or isinstance(n.target, HigherOrderOperator) for n in exported.graph.nodes
    )


def _culprits(stage: Stage, problem: Problem) -> Iterator[Node]:
    """Find the nodes that must leave the stage. There is always one, so the search ends."""
    for node in (*stage.inputs, *stage.nodes):
        is_value = node in stage.inputs or node.op != "call_function"
        target = "placeholder" if is_value else Origin.of(node).target
        if (node.name, target) == (problem.node, problem.target):
            yield from (user for user in stage.nodes if user in node.users) if is_value else [node]
            return
    # The problem lies in the subgraph of some control flow.
    holders = [node for node in stage.members if isinstance(node.target, HigherOrderOperator)]
    yield from holders or stage.members


def _without_unused_inputs(program: Program) -> tuple[Program, list[int]]:
    """ExecuTorch passes arguments by position, and Vela drops those that are not used."""
    graph = read(program.flatbuffer)
    needed = needed_inputs(graph)
    used = [index for index, tensor in enumerate(graph.inputs) if tensor in needed]
    if len(used) == len(graph.inputs):
        return program, used
    graph.inputs = needed
    inputs = [program.inputs[index] for index in used]
    return Program(write(graph), program.spec, inputs, program.outputs, layers=program.layers), used
