"""Checks what a spec means, whichever format it came in.

Every string that passes is a plain name or an expression, so none can carry code into the output.
"""

import keyword
import re
from collections.abc import Collection, Iterable
from typing import Protocol

from tosagen.codegen.expression import ExpressionError, names_in
from tosagen.codegen.model import Argument, Operator, Spec
from tosagen.codegen.problems import ProblemLog, quoted
from tosagen.codegen.reading.supplement import supplement
from tosagen.errors import suggestion

_IDENTIFIER = (
    re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}"),
    "an identifier (up to 64 ASCII letters, digits and _, starting with a letter)",
)
_CONSTANT = (
    re.compile(r"[A-Z][A-Z0-9_]{0,63}"),
    "an upper-case identifier (up to 64 of A-Z, 0-9 and _, starting with a letter)",
)
_LABEL = (
    re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"),
    "a label (up to 64 ASCII letters, digits, _ and -)",
)
_MAX_VERSION_PART = 2**31 - 1


class _Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def line(self) -> int: ...


def validate(spec: Spec, log: ProblemLog) -> None:
    checker = _Checker(spec, log)
    checker.header()
    checker.levels()
    checker.enums()
    checker.declarations("operator", spec.operators, _CONSTANT)
    for operator in spec.operators:
        checker.operator(operator)


class _Checker:
    def __init__(self, spec: Spec, log: ProblemLog) -> None:
        self.spec = spec
        self.log = log
        self.already_faulty = bool(log.problems)
        self.extensions = {extension.name for extension in spec.extensions}
        self.features = {*spec.profiles, *self.extensions}
        self.limits = {name for level in spec.levels for name in level.limits}

    def header(self) -> None:
        spec, version = self.spec, self.spec.version
        for part in (version.major, version.minor, version.patch):
            if not 0 <= part <= _MAX_VERSION_PART:
                self.log.add(spec.line, f"the version number {quoted(part)} is out of range")
        for part_name in ("profiles", "levels", "operators"):
            if not getattr(spec, part_name):
                self.log.add(spec.line, f"the specification has no {part_name}")
        for index, profile in enumerate(spec.profiles):
            self.name("profile", profile, spec.line, _LABEL)
            if profile in spec.profiles[:index] or profile in self.extensions:
                self.log.add(spec.line, f"duplicate profile {quoted(profile)}")
        self.declarations("extension", spec.extensions, _LABEL)
        for extension in spec.extensions:
            self.known("profile", extension.profiles, spec.profiles, extension.line)

    def levels(self) -> None:
        self.declarations("level", self.spec.levels, _LABEL)
        for level in self.spec.levels:
            for name, value in level.limits.items():
                self.name("limit", name, level.line, _CONSTANT)
                if not 0 <= value < 2**64:
                    self.log.add(level.line, f"the limit {quoted(name)} is out of range")
            for name in sorted(self.limits - set(level.limits)):
                self.log.add(level.line, f"level {quoted(level.name)} lacks {quoted(name)}")

    def enums(self) -> None:
        self.declarations("enum", self.spec.enums, _IDENTIFIER)
        for enum in self.spec.enums:
            self.declarations("enum value", enum.values, _CONSTANT)
            if not enum.values:
                self.log.add(enum.line, f"enum {quoted(enum.name)} has no values")
            owners: dict[int, str] = {}
            for value in enum.values:
                if (owner := owners.setdefault(value.value, value.name)) != value.name:
                    cause = f"{quoted(value.name)} has the same value as {quoted(owner)}"
                    self.log.add(value.line, cause)
                if value.extension is not None:
                    self.known("extension", [value.extension], self.extensions, value.line)

    def operator(self, operator: Operator) -> None:
        if keyword.iskeyword(operator.name.lower()):
            cause = f"operator {operator.name} cannot have a module: its name is a Python keyword"
            self.log.add(operator.line, cause)
        self.name("operator group", operator.group, operator.line, _LABEL)
        for index, variable in enumerate(operator.type_variables):
            self.name("type variable", variable, operator.line, _IDENTIFIER)
            if variable in operator.type_variables[:index]:
                self.log.add(operator.line, f"duplicate type variable {quoted(variable)}")
        self.rows(operator)
        self.declarations("argument", operator.arguments, _IDENTIFIER)
        types = {
            *supplement().types,
            *supplement().open_types.get(operator.name, ()),
            *operator.type_variables,
            *(enum.name for enum in self.spec.enums),
        }
        scope = {*operator.type_variables, *self.limits}
        for argument in operator.arguments:
            scope.update((argument.name, *argument.shape_names, *argument.element_names))
            for dimension in argument.shape or ():
                scope |= self.expression("dimension", dimension, argument.line)
        for argument in operator.arguments:
            self.argument(argument, types, scope)

    def rows(self, operator: Operator) -> None:
        if operator.type_variables and not operator.rows:
            cause = f"operator {quoted(operator.name)} has type variables and no type rows"
            if not self.already_faulty:
                self.log.add(operator.line, cause)
        for row in operator.rows:
            if len(row.types) != len(operator.type_variables):
                counts = f"{len(row.types)} types for {len(operator.type_variables)} type variables"
                self.log.add(row.line, f"the row has {counts}")
            for variable, value in zip(operator.type_variables, row.types, strict=False):
                if value is None:
                    continue
                if not variable.isupper():
                    self.types([value], supplement().types, row.line)
                elif not re.fullmatch(r"0|[1-9][0-9]{0,18}", value):
                    self.log.add(row.line, f"{variable} must be a size, not {quoted(value)}")
            if not row.needs or not all(row.needs):
                self.log.add(row.line, "the row names no profile or extension")
            for alternative in row.needs:
                self.known("profile or extension", alternative, self.features, row.line)

    def argument(self, argument: Argument, types: set[str], scope: set[str]) -> None:
        line = argument.line
        self.types([argument.type], {*types, *supplement().containers}, line)
        elements = [
            each for each in (argument.element_type, argument.scale_type) if each is not None
        ]
        self.types(elements, types, line)
        for name in (*argument.shape_names, *argument.element_names):
            self.name("shape or element", name, line, _IDENTIFIER)
        for bound in argument.rank or ():
            self.known("limit", self.expression("rank", bound, line), self.limits, line)
        if argument.rank and all(re.fullmatch(r"[0-9]{1,9}", bound) for bound in argument.rank):
            low, high = map(int, argument.rank)
            if low > high:
                self.log.add(line, f"the least rank, {low}, is above the greatest, {high}")
        for limit in argument.limits:
            used = self.expression("limit", limit.value, limit.line)
            self.known("name in a limit:", used, scope, limit.line)
            self.known("limit", [limit.limit], self.limits, limit.line)
        self.known("profile", argument.input_in, self.spec.profiles, line)
        conditions = (*argument.constant_in, *argument.constant_unless)
        self.known("profile or extension", conditions, self.features, line)

    def declarations(
        self, kind: str, items: Iterable[_Named], form: tuple[re.Pattern[str], str]
    ) -> None:
        first: dict[str, _Named] = {}
        for item in items:
            self.name(kind, item.name, item.line, form)
            if item.name and (earlier := first.setdefault(item.name, item)) is not item:
                cause = f"duplicate {kind} {quoted(item.name)}; the first is on line {earlier.line}"
                self.log.add(item.line, cause)

    def name(self, kind: str, name: str, line: int, form: tuple[re.Pattern[str], str]) -> None:
        if keyword.iskeyword(name) and form is not _LABEL:
            self.log.add(line, f"the {kind} name {name!r} is a Python keyword")
        elif not form[0].fullmatch(name) and not self.reported_missing(name):
            self.log.add(line, f"the {kind} name {quoted(name)} is not {form[1]}")

    def known(
        self, kind: str, names: Iterable[str], known: Collection[str], line: int, advice: str = ""
    ) -> None:
        for name in sorted(names):
            if name not in known and not self.reported_missing(name):
                hint = suggestion(name, known)
                self.log.add(line, f"unknown {kind} {quoted(name)}{advice}{hint}")

    def types(self, names: Iterable[str], known: Collection[str], line: int) -> None:
        self.known("type", names, known, line, "; a new type goes into specs/supplement.json")

    def expression(self, kind: str, text: str, line: int) -> frozenset[str]:
        try:
            return names_in(text)
        except ExpressionError as error:
            if not self.reported_missing(text):
                self.log.add(line, f"the {kind} {error}")
            return frozenset()

    def reported_missing(self, text: str) -> bool:
        """Whether `text` is the blank that a reader leaves once it has reported a gap."""
        return not text and self.already_faulty
