"""Narrowing int64 and float64 only where the example inputs show that it is harmless."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType
from tosagen.lowering.walk.context import Session
from tosagen.lowering.walk.report import Problem
from tosagen.pytorch.aten.categories import MERGES, MOVES, name_of
from tosagen.pytorch.aten.operands import is_dynamic
from tosagen.pytorch.graphs.narrowing import Narrowing
from tosagen.pytorch.graphs.preparation import prepared_copy
from tosagen.pytorch.graphs.stored import user_inputs
from tosagen.pytorch.graphs.wide_integers import widen
from tosagen.pytorch.samples import example_sample
from tosagen.tosa.targets.specification import TosaSpecification

_EXAMPLES = "the example inputs"
_TAKE_LOW_PART = ("remainder", "bitwise_and", "__and_")
_LARGE_ID = 2**18
"""The size of the largest vocabularies."""
_Losses = tuple[dict[Node, int], list[tuple[Node, str]]]
"""A value that overflows for each such node, and how each imprecise result changes."""


class WideTypes:
    """Checks a program on its examples when it is lowered, and on the inputs of each run."""

    def __init__(self, program: ExportedProgram, spec: TosaSpecification) -> None:
        self._program = program
        self._narrowing = Narrowing(program, spec.supports("ADD", input1=DType.INT64))
        self._remedies = ("+int64",) if "int64" in spec.backend.facts.extensions else ()
        self._can_widen = spec.supports("BITWISE_AND", input1=DType.INT32)
        self._exact: set[Node] = set()
        """The nodes that the file computes in all their 64 bits."""

    def __bool__(self) -> bool:
        return bool(self._narrowing)

    def settle(self, session: Session) -> None:
        """Rewrite the session's program to compute overflowing nodes exactly, or refuse them."""
        overflows, imprecise = self._losses_on_examples()
        refused = {node: _imprecise(change, _EXAMPLES) for node, change in imprecise}
        likely = self._likely_overflows()
        is_exact = bool(likely) and self._widen(session, {*overflows, *likely})
        if overflows and not (is_exact or self._widen(session, {*overflows})):
            node = min(overflows, key=lambda node: node.graph is self._program.graph)
            reason = _overflow(overflows[node], _EXAMPLES)
            advice = "keep it smaller, as by taking a remainder or an offset earlier"
            refused[node] = UnsupportedError(f"{reason}; {advice}", self._remedies)
        session.problems |= {node: Problem.at(node, error) for node, error in refused.items()}

    def check_run(self, tensors: Sequence[torch.Tensor], state: Mapping[str, torch.Tensor]) -> None:
        """Refuse inputs for which the file would not give PyTorch's result."""
        values = iter(tensors)
        inputs = user_inputs(self._program).items()
        given = {name: next(values) if torch.is_tensor(x) else x for name, x in inputs}
        specs = self._program.graph_signature.input_specs
        given |= {spec.arg.name: state[spec.target] for spec in specs if spec.target in state}
        overflows, imprecise = self._losses(given)
        errors = [
            (n, _overflow(x, "these inputs")) for n, x in overflows.items() if n not in self._exact
        ]
        errors += [(node, str(_imprecise(change, "these inputs"))) for node, change in imprecise]
        for node, reason in errors:
            raise TosagenError(f"{Problem.at(node, TosagenError(reason)).place}: {reason}")

    def lossy_nodes(self) -> dict[str, str]:
        """By name, with the reason: the nodes that compute or read what narrowing would spoil."""
        overflows, imprecise = self._losses_on_examples()
        reasons = {node: _overflow(value, _EXAMPLES) for node, value in overflows.items()}
        found = {}
        for node in self._program.graph.nodes:
            if imprecise and getattr(node.meta.get("val"), "dtype", None) == torch.float64:
                reasons[node] = str(_imprecise(imprecise[0][1], _EXAMPLES))
            if spoilt := [reasons[n] for n in (node, *node.all_input_nodes) if n in reasons]:
                found[node.name] = spoilt[0]
                if name_of(node.target) in MOVES | MERGES | {"getitem"}:
                    reasons[node] = spoilt[0]
        return found

    def _widen(self, session: Session, nodes: set[Node]) -> bool:
        if any(node.graph is not self._program.graph for node in nodes):
            return False
        exact, varying = prepared_copy(self._program), self._narrowing.varying
        if widen(exact.graph, {node.name for node in nodes}, {node.name for node in varying}):
            return False
        session.program, self._exact = exact, nodes
        return True

    def _likely_overflows(self) -> dict[Node, int]:
        """What overflows in a hash of large token ids, since an example is often all zeros."""
        hashed: set[Node] = set()
        for node in reversed(self._program.graph.nodes if self and self._can_widen else []):
            if node.op == "get_attr":  # A large input could keep a loop running for long.
                return {}
            is_hashed = node in hashed or name_of(node.target) in _TAKE_LOW_PART
            if is_hashed and _is_ids(node.meta.get("val")):
                hashed.update(node.all_input_nodes)
        given = self._examples() if hashed else {}
        large = {name: torch.full_like(x, _LARGE_ID) for name, x in given.items() if _is_ids(x)}
        overflows = self._losses(given | large)[0] if large else {}
        return {node: reached for node, reached in overflows.items() if node in hashed}

    def _examples(self) -> dict[str, Any]:
        inputs = user_inputs(self._program)
        if not self or is_dynamic(list(inputs.values())):
            return {}
        return dict(zip(inputs, example_sample(self._program), strict=True))

    def _losses_on_examples(self) -> _Losses:
        return self._losses(given) if (given := self._examples()) else ({}, [])

    def _losses(self, given: Mapping[str, object]) -> _Losses:
        try:
            return self._narrowing.overflows(given), list(self._narrowing.imprecise(given))
        except (TosagenError, RuntimeError, IndexError):  # PyTorch has no result to differ from.
            return {}, []


def _is_ids(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype in (torch.int32, torch.int64)


def _overflow(value: int, inputs: str) -> str:
    return (
        f"it reaches {value} for {inputs}, which overflows the int32 that the target uses for int64"
    )


def _imprecise(change: str, inputs: str) -> TosagenError:
    return TosagenError(
        f"TOSA has no float64, and float32 gives {change} for {inputs}; subtract large offsets,"
        " such as a start time, before the model"
    )
