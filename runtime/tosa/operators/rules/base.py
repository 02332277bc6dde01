"""What a rule is: an operator's output shapes and `ERROR_IF` conditions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.generated.ops import ArgumentName, OperatorName
from tosagen.tosa.graph import Shape, Tensor, TosaGraph


@dataclass(slots=True)
class OperatorUse:
    """One use of an operator, after the ranks of its inputs and its type row were checked."""

    op: str
    graph: TosaGraph
    arguments: Mapping[ArgumentName, Any]
    """Inputs and attributes by version-neutral name. Enums are member names. A constant input is
    as the caller gave it: a number, a sequence, an array or a `Tensor` (with or without data)."""
    types: Mapping[str, Any]
    """The type row: {"in_t": DType.INT8, "out_t": DType.INT32}."""
    outputs: Sequence[Tensor | None]
    """The outputs that the caller declared, with None for each that is to be inferred.
    An output list is always declared."""

    @property
    def output_type(self) -> DType:
        """The first output's type, whatever this version calls its type variable."""
        output = self.graph.definition(self.op).outputs[0]
        dtype: DType = output.dtype or self.types[str(output.variable)]
        return dtype

    def is_before(self, major: int, minor: int) -> bool:
        """Tell whether the target's version is older than one in which a condition changed."""
        return self.graph.spec.version < (major, minor)

    def error(self, reason: str) -> TosagenError:
        return TosagenError(f"{self.op}: {reason}")


RuleFunction = Callable[[OperatorUse], Sequence[Shape] | None]
"""Raises `call.error(...)`, or gives each output's shape.

None leaves the shapes to the specification's argument table or, failing that, to the caller."""

_R = TypeVar("_R", bound=RuleFunction)


class Rule(NamedTuple):
    apply: RuleFunction
    reads: frozenset[str]


RULES: dict[str, Rule] = {}


def rule(*operators: OperatorName, reads: str = "") -> Callable[[_R], _R]:
    """Register a function as the rule of the named operators.

    `reads` names every argument that it uses, with spaces between, so that an operator which loses
    one is noticed. The generator reads this decorator as text: give it only string literals.
    """

    def register(function: _R) -> _R:
        for operator in operators:
            if operator in RULES:
                raise AssertionError(f"{operator} has two rules")
            RULES[operator] = Rule(function, frozenset(reads.split()))
        return function

    return register
