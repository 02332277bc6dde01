"""Reduces pseudocode to fingerprints of its conditions.

A condition means more than its own text. In

    size_t rows = height / 2;
    if (exact) { ERROR_IF(rows != half_of(width)); }
    total = checked_add(total, rows);

it also depends on the `if` round it and on the assignment to `rows`, which are its context, and on
all the code of `half_of`, which it evaluates. Of `checked_add`, which the operator merely reaches,
only the conditions count. Any other code can change freely.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from tosagen.codegen.checks import Checks, Condition, FunctionChecks, OperatorChecks, short_hash
from tosagen.codegen.pseudocode.checkout import Pseudocode
from tosagen.codegen.pseudocode.syntax import Statement, walk

_ASSIGNMENT = re.compile(r"(<<|>>|[-+*/%&|^])?=|\+\+|--")

_Guards = tuple[tuple[Statement, bool], ...]
"""The headed statements round one, each with whether it lies in the `else`."""


@dataclass
class _Unit:
    """An operator's pseudocode, or all the overloads of a function."""

    conditions: list[Condition] = field(default_factory=list)
    calls: set[str] = field(default_factory=set)
    evaluates: set[str] = field(default_factory=set)
    """The names that its conditions and their contexts call."""


def fingerprint(code: Pseudocode, operators: Iterable[str]) -> Checks:
    library = {name: _unit(f.body for f in found) for name, found in code.functions.items()}

    def closure(names: Iterable[str]) -> set[str]:
        found = library.keys() & names
        while more := library.keys() & {c for name in found for c in library[name].calls} - found:
            found |= more
        return found

    checks = {}
    for name in operators:
        unit = _unit([code.operators.get(name, ())])
        reached = sorted(each for each in closure(unit.calls) if library[each].conditions)
        evaluated = closure(unit.evaluates.union(*(library[each].evaluates for each in reached)))
        checks[name] = OperatorChecks(_distinct(unit), tuple(reached), tuple(sorted(evaluated)))
    functions = {}
    for name in sorted({f for each in checks.values() for f in each.reaches + each.evaluates}):
        overloads = code.functions[name]
        texts = (spelt((*f.template, "(", *f.parameters, ")", *_flat(f.body))) for f in overloads)
        whole = short_hash(sorted(texts))
        functions[name] = FunctionChecks(whole, _distinct(library[name]), overloads[0].place)
    definitions = short_hash(spelt(code.definitions)) if code.definitions else ""
    return Checks(checks, functions, definitions, code.definitions_place)


def _unit(bodies: Iterable[Sequence[Statement]]) -> _Unit:
    unit = _Unit()
    for body in bodies:
        guards = dict(_guarded(body, ()))
        unit.calls |= _calls(guards)
        for check in (statement for statement in guards if statement.kind == "check"):
            context = _context(check, guards)
            headers = [header for each in context for header, _ in guards[each]]
            unit.evaluates |= _calls(context + headers)
            lines = [
                [*(f"{_line(g)} {in_else}" for g, in_else in guards[each]), _line(each)]
                for each in context
                if each is not check
            ]
            lines.append([f"{_line(guard)} {in_else}" for guard, in_else in guards[check]])
            hashes = short_hash(spelt(check.words)), short_hash(lines)
            unit.conditions.append(Condition(check.keyword, *hashes, check.place, check.text))
    return unit


def _distinct(unit: _Unit) -> tuple[Condition, ...]:
    return tuple(dict.fromkeys(unit.conditions))


def _guarded(body: Sequence[Statement], guards: _Guards) -> Iterator[tuple[Statement, _Guards]]:
    for statement in body:
        yield statement, guards
        yield from _guarded(statement.body, (*guards, (statement, False)))
        yield from _guarded(statement.otherwise, (*guards, (statement, True)))


def _context(check: Statement, guards: dict[Statement, _Guards]) -> list[Statement]:
    """List a check with the assignments that feed it and the jumps that can skip it, in order."""
    statements = list(guards)
    loops = [guard for guard, _ in guards[check] if guard.keyword != "if"]
    candidates = {*statements[: statements.index(check)], *walk(loops[:1])}
    targets = {each: _target(each.words) for each in candidates if each.kind == "plain"}
    found = {check, *(each for each in targets if each.words[0] in ("return", "continue", "break"))}
    while True:
        read = [*found, *(guard for each in found for guard, _ in guards[each])]
        names = {word for each in read if each.words[:1] != ("return",) for word in each.words}
        more = {each for each, target in targets.items() if target in names} - found
        if not more:
            return [each for each in statements if each in found]
        found |= more


def _target(words: Sequence[str]) -> str | None:
    """Give the variable that a plain statement assigns to: `a` in `T a[i].b = c`."""
    depth, name = 0, None
    for before, word in pairwise(("", *words)):
        depth += (word in ("(", "[")) - (word in (")", "]"))
        if not depth and name and _ASSIGNMENT.fullmatch(word):
            return name
        if not depth and word.isidentifier() and before not in (".", "->"):
            if before in ("++", "--"):
                return word
            name = word
    return None


def _calls(statements: Iterable[Statement]) -> set[str]:
    pairs = (pair for statement in statements for pair in pairwise(statement.words))
    return {word for word, following in pairs if following in ("(", "<")}


def _flat(statements: Sequence[Statement]) -> Iterator[str]:
    for each in statements:
        yield from (each.keyword, *each.words, "{", *_flat(each.body), "}", *_flat(each.otherwise))
        yield ";"


def _line(statement: Statement) -> str:
    return spelt((statement.keyword, *statement.words))


def spelt(words: Iterable[str]) -> str:
    """Spell tokens in one way, in which `>>` and `> >` are alike."""
    return " ".join(re.findall(r"\w+|\S", " ".join(words)))
