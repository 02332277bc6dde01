"""What a rule is: an operator's output shapes and `ERROR_IF` conditions, for every version."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tosagen.core.graph import Shape, Tensor, TosaGraph
from tosagen.errors import TosagenError


@dataclass(slots=True)
class OperatorUse:
    """One use of an operator, after the ranks of its inputs and its type row were checked."""

    op: str
    graph: TosaGraph
    arguments: Mapping[str, Any]
    """Inputs and attributes by version-neutral name. Enums are member names. A constant input is
    as the caller gave it: a number, a sequence, an array or a `Tensor` (with or without data)."""
    types: Mapping[str, Any]
    """The type row: {"in_t": DType.INT8, "out_t": DType.INT32}."""
    outputs: Sequence[Tensor | None]
    """The outputs that the caller declared, with None for each that is to be inferred.
    An output list is always declared."""

    def error(self, reason: str) -> TosagenError:
        return TosagenError(f"{self.op}: {reason}")


Rule = Callable[[OperatorUse], Sequence[Shape] | None]
"""Raises `call.error(...)`, or gives each output's shape.

None leaves the shapes to the specification's argument table or, failing that, to the caller."""

_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[_R], _R]:
    """Register a function as the rule of the named operators."""

    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register
