"""Finds what changed in meaning between two specifications."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tosagen.codegen.bindings import load_bindings
from tosagen.codegen.diff.arguments import compare_arguments, pair_arguments
from tosagen.codegen.diff.changes import Change, Finding, Report
from tosagen.codegen.diff.declarations import compare_declarations
from tosagen.codegen.diff.features import Features
from tosagen.codegen.diff.rows import compare_rows
from tosagen.codegen.model import Operator, Spec
from tosagen.codegen.render.facts import load_facts


def compare(old: Spec, new: Spec) -> Report:
    features = Features(old, new)
    aliases = load_facts().renames.aliases
    changes = list(compare_declarations(old, new, features))
    before, after = ({each.name: each for each in spec.operators} for spec in (old, new))
    for name in sorted(before | after):
        findings = _operator(before.get(name), after.get(name), (old, new), features, aliases)
        for kind, subject, breaking, message in findings:
            changes.append(Change(kind, (name, *subject), breaking, message, operator=name))
    targets: dict[str, list[str]] = {}
    for binding in load_bindings():
        targets.setdefault(binding.operator, []).append(binding.target)

    def with_bindings(change: Change) -> Change:
        affected = {target for name in change.operators for target in targets.get(name, ())}
        return replace(change, bindings=tuple(sorted(affected)))

    return Report(old.version, new.version, tuple(map(with_bindings, changes)))


def _operator(
    old: Operator | None,
    new: Operator | None,
    specs: tuple[Spec, Spec],
    features: Features,
    aliases: Mapping[str, str],
) -> Iterator[Finding]:
    if new is None:
        yield "operator-removed", (), True, "the operator is gone"
    elif old is None:
        yield "operator-added", (), False, f"new {new.group} operator"
    elif old != new or specs[0].profiles != specs[1].profiles:
        if old.group != new.group:
            yield "operator-regrouped", (), False, f"is in group {new.group}; was in {old.group}"
        pairs = pair_arguments(old, new, aliases)
        yield from compare_arguments(old, new, pairs, specs[1], features)
        if set(old.type_variables) != set(new.type_variables):
            has, had = (", ".join(each.type_variables) or "none" for each in (new, old))
            yield "type-variables-changed", (), False, f"has type variables {has}; had {had}"
        yield from compare_rows((old, new), specs, pairs, features)
