"""Fingerprints of one version's `ERROR_IF` and `REQUIRE` conditions: `specs/checks/`.

Arm's licence allows no derivative of the pseudocode, so only hashes and names are stored. Places
and texts are known only while a checkout is being read, and take no part in equality.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256

CHECKS_FORMAT = 1


def short_hash(value: object) -> str:
    """Hash anything that JSON can hold."""
    return sha256(json.dumps(value).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Condition:
    kind: str
    """"ERROR_IF" or "REQUIRE"."""
    tokens: str
    """The hash of what stands between its parentheses."""
    context: str
    """The hash of the branches and loops round it, and of the assignments that feed it."""
    place: str = field(default="", compare=False)
    text: str = field(default="", compare=False)

    @property
    def fingerprint(self) -> str:
        return short_hash([self.kind, self.tokens, self.context])


@dataclass(frozen=True)
class FunctionChecks:
    """A function of the pseudocode's library."""

    code: str
    """The hash of all of it."""
    conditions: tuple[Condition, ...] = ()
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class OperatorChecks:
    conditions: tuple[Condition, ...] = ()
    reaches: tuple[str, ...] = ()
    """The functions with conditions of their own that it calls, directly or not."""
    evaluates: tuple[str, ...] = ()
    """The functions on whose results any of those conditions depends."""


@dataclass(frozen=True)
class Draft:
    """Identifies one state of a draft, which has no number or date of its own."""

    facts: str
    checks: str


@dataclass(frozen=True)
class Checks:
    operators: Mapping[str, OperatorChecks]
    functions: Mapping[str, FunctionChecks]
    definitions: str = ""
    """The hash of what ERROR_IF and REQUIRE themselves are defined to do."""
    place: str = field(default="", compare=False)
    """Where those definitions are."""
    drafts: tuple[Draft, ...] = ()
    """The drafts of this version that have been imported, oldest first."""

    def fingerprint(self, operator: str) -> str:
        """Sum up all that an operator's rule has to agree with."""
        own = self.operators[operator]
        reached = {name: _unordered(self.functions[name].conditions) for name in own.reaches}
        evaluated = {name: self.functions[name].code for name in own.evaluates}
        return short_hash([_unordered(own.conditions), reached, evaluated])


def _unordered(conditions: Iterable[Condition]) -> list[str]:
    return sorted(condition.fingerprint for condition in conditions)
