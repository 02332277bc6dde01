"""Compares what lies outside the operators: profiles, extensions, levels and enums."""

from collections.abc import Iterator

from tosagen.codegen.diff.changes import Change, Finding
from tosagen.codegen.diff.features import Features
from tosagen.codegen.expression import names_in
from tosagen.codegen.model import Enum, Level, Operator, Spec


def compare_declarations(old: Spec, new: Spec, features: Features) -> Iterator[Change]:
    uses = [(op.name, _names_used(op, spec)) for spec in (old, new) for op in spec.operators]
    findings = (*_profiles(features), *_extensions(old, new, features))
    for kind, subject, breaking, message in (*findings, *_levels(old, new), *_enums(old, new)):
        # A new declaration affects no operator until a change to that operator uses it.
        unused = kind in ("profile-added", "extension-added", "enum-added")
        users = {name for name, used in uses if not (unused or used.isdisjoint(subject))}
        yield Change(kind, subject, breaking, message, users=tuple(sorted(users)))


def _names_used(operator: Operator, spec: Spec) -> set[str | None]:
    """The profiles, extensions, limits and enums that an operator relies on."""
    used: set[str | None] = {name for row in operator.rows for each in row.needs for name in each}
    for argument in operator.arguments:
        used.update((argument.type, argument.element_type, *argument.constant_unless))
        used.update(limit.limit for limit in argument.limits)
        used.update(name for bound in argument.rank or () for name in names_in(bound))
    enums = [enum for enum in spec.enums if enum.name in used]
    return used | {value.extension for enum in enums for value in enum.values}


def _profiles(features: Features) -> Iterator[Finding]:
    for before, after in sorted(features.renamed.items()):
        yield "profile-renamed", (before,), True, f"profile {before} is now {after}"
    for name in sorted(features.removed):
        yield "profile-removed", (name,), True, f"profile {name} is gone"
    for name in sorted(features.added):
        yield "profile-added", (name,), False, f"new profile {name}"


def _extensions(old: Spec, new: Spec, features: Features) -> Iterator[Finding]:
    before = {each.name: features.translate(each.profiles) for each in old.extensions}
    after = {each.name: each.profiles for each in new.extensions}
    for name in sorted(before | after):
        if name not in after:
            yield "extension-removed", (name,), True, f"extension {name} is gone"
        elif name not in before:
            message = f"new extension {name}, for {', '.join(after[name])}"
            yield "extension-added", (name,), False, message
        elif before[name] != after[name]:
            message = f"{name} extends {', '.join(after[name])}; was {', '.join(before[name])}"
            breaking = not {*before[name]} <= {*after[name]}
            yield "extension-profiles-changed", (name,), breaking, message


def _levels(old: Spec, new: Spec) -> Iterator[Finding]:
    before, after = ({level.name: level for level in spec.levels} for spec in (old, new))
    for name in sorted(before | after):
        if name not in after:
            yield "level-removed", (name,), True, f"level {name} is gone"
        elif name not in before:
            yield "level-added", (name,), False, f"new level {name}"
        else:
            yield from _limits(before[name], after[name])


def _limits(old: Level, new: Level) -> Iterator[Finding]:
    for name in sorted({*old.limits, *new.limits}):
        before, after = old.limits.get(name), new.limits.get(name)
        subject, where = (new.name, name), f"{name} of level {new.name}"
        if after is None:
            yield "level-limit-removed", subject, False, f"{where} is gone"
        elif before is None:
            yield "level-limit-added", subject, True, f"{where} is new, at {after}"
        elif before != after:
            kind = "level-limit-lowered" if after < before else "level-limit-raised"
            yield kind, subject, after < before, f"{where} is {after}; was {before}"


def _enums(old: Spec, new: Spec) -> Iterator[Finding]:
    before, after = ({enum.name: enum for enum in spec.enums} for spec in (old, new))
    for name in sorted(before | after):
        if name not in after:
            yield "enum-removed", (name,), True, f"enum {name} is gone"
        elif name not in before:
            values = ", ".join(value.name for value in after[name].values)
            yield "enum-added", (name,), False, f"new enum {name}: {values}"
        else:
            yield from _enum_values(before[name], after[name])


def _enum_values(old: Enum, new: Enum) -> Iterator[Finding]:
    before, after = ({value.name: value for value in enum.values} for enum in (old, new))
    for name in sorted(before | after):
        subject, where = (new.name, name), f"{new.name}.{name}"
        if name not in after:
            yield "enum-value-removed", subject, True, f"{where} is gone"
        elif name not in before:
            yield "enum-value-added", subject, False, f"new value {where}"
        else:
            was, now = before[name], after[name]
            if was.value != now.value:
                message = f"{where} is {now.value}; was {was.value}"
                yield "enum-value-renumbered", subject, True, message
            if was.extension != now.extension:
                needs, needed = (each.extension or "no extension" for each in (now, was))
                message = f"{where} needs {needs}; needed {needed}"
                yield "enum-value-needs-changed", subject, now.extension is not None, message
