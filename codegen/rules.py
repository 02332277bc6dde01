"""The hand-written rules as the generator sees them, and the record of their reviews.

The rules are read as text. Importing them would need the generated code, which may be missing.
"""

import ast
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tosagen.codegen.locations import ROOT, RULES
from tosagen.codegen.model import Spec
from tosagen.codegen.problems import ProblemLog
from tosagen.codegen.reading.source import read_json
from tosagen.errors import TosagenError, suggestion
from tosagen.tosa.targets.schema import version_numbers

REVIEWS_FORMAT = 1


@dataclass(frozen=True)
class Rule:
    file: str
    reads: tuple[str, ...]
    """The arguments that it uses, by version-neutral name."""


@dataclass(frozen=True)
class Reviews:
    """`specs/reviews.json`."""

    reviewed: Mapping[str, Mapping[str, str]]
    """By operator and version, the fingerprint of the checks that its rule was found to follow."""

    @staticmethod
    def load(path: Path) -> "Reviews":
        if not path.exists():
            return Reviews({})
        log = ProblemLog(str(path))
        reviews = read_json(Reviews, path, log, REVIEWS_FORMAT)
        log.raise_any()
        return reviews

    def __or__(self, newer: "Reviews") -> "Reviews":
        old, new = self.reviewed, newer.reviewed
        return Reviews({name: {**old.get(name, {}), **new.get(name, {})} for name in {*old, *new}})

    def covers(self, operator: str, spec: Spec, fingerprint: str) -> bool:
        """A version that has no review of its own takes that of the version before it."""
        own = version_numbers(spec.version.label)
        records = {
            version_numbers(label): each for label, each in self.reviewed.get(operator, {}).items()
        }
        earlier = [version for version in records if version <= own]
        return bool(earlier) and records[max(earlier)] == fingerprint

    def as_json(self) -> str:
        """Write an operator to a line."""
        lines = ",\n".join(
            f"    {json.dumps(name)}: {json.dumps(records, sort_keys=True)}"
            for name, records in sorted(self.reviewed.items())
        )
        return f'{{\n  "format": {REVIEWS_FORMAT},\n  "reviewed": {{\n{lines}\n  }}\n}}\n'


@cache
def load_rules() -> Mapping[str, Rule]:
    """Find the `@rule("OP", ..., reads="a b")` of each operator."""
    rules: dict[str, Rule] = {}
    for path in sorted(RULES.glob("[!.]*.py")):
        file = (path.relative_to(ROOT) if path.is_relative_to(ROOT) else path).as_posix()
        for operators, reads in _declarations(path):
            rules |= dict.fromkeys(operators, Rule(file, tuple(reads.split())))
    return rules


def unreviewed(specs: Sequence[Spec], reviews: Reviews) -> Reviews:
    """Give the reviews that are due, as they would be recorded."""
    due: dict[str, dict[str, str]] = {}
    for spec in specs:
        for name in (operator.name for operator in spec.operators):
            if spec.checks and name in spec.checks.operators and name in load_rules():
                fingerprint = spec.checks.fingerprint(name)
                if not reviews.covers(name, spec, fingerprint):
                    due.setdefault(name, {})[spec.version.label] = fingerprint
    return Reviews(due)


def chosen(due: Reviews, names: Collection[str]) -> Reviews:
    """Pick the reviews of the operators that a user names, or every one for "all"."""
    wanted = {name.upper() for name in names}
    for name in sorted(wanted - {"ALL", *load_rules()}):
        raise TosagenError(f"{name} has no rule to review{suggestion(name, load_rules())}")
    return Reviews({n: each for n, each in due.reviewed.items() if wanted & {"ALL", n}})


def listing(due: Reviews) -> list[str]:
    """Name the operators to review, with a line for each version and file of rules."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, versions in sorted(due.reviewed.items()):
        for label in versions:
            groups.setdefault((label, load_rules()[name].file), []).append(name)
    return [
        f"TOSA {label}: {', '.join(names)} in {file}"
        for (label, file), names in sorted(groups.items())
    ]


def _declarations(path: Path) -> Iterator[tuple[list[str], str]]:
    log = ProblemLog(str(path))
    try:
        module = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise log.fatal(error.lineno, f"not valid Python: {error.msg}") from None
    functions = (node for node in module.body if isinstance(node, ast.FunctionDef))
    for call in (decorator for function in functions for decorator in function.decorator_list):
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "rule":
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            words = [str(each.value) for each in given if isinstance(each, ast.Constant)]
            if len(words) < len(given):
                raise log.fatal(call.lineno, "@rule takes only string literals")
            yield words[: len(call.args)], " ".join(words[len(call.args) :])
