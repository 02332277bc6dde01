"""Compares an operator's type rows by the types that they give each argument.

Renaming or splitting a type variable therefore changes no row.
"""

from collections.abc import Iterator, Sequence

from tosagen.codegen.diff.causes import explain, shared
from tosagen.codegen.diff.changes import Finding
from tosagen.codegen.diff.features import Features, describe
from tosagen.codegen.model import Argument, Operator, Requirement, Spec, TypeRow

_Table = dict[tuple[str | None, ...], tuple[str, Requirement]]
"""By the types in the compared columns: the row as its spec writes it, and its needs."""


def element_type(argument: Argument) -> str:
    """0.80 writes a scalar as a tensor of rank 0, and later versions as its type."""
    return argument.element_type or argument.type


def compare_rows(
    operators: tuple[Operator, Operator],
    specs: tuple[Spec, Spec],
    pairs: Sequence[tuple[Argument, Argument]],
    features: Features,
) -> Iterator[tuple[Finding, str]]:
    """Yield each changed row, with the cause that it shares with many others, if there is one."""
    old, new = operators
    columns = _columns(old, new, pairs)
    before = _table(old, specs[0], [column[0] for column in columns])
    after = _table(new, specs[1], [column[1] for column in columns])
    names = [_heading(column, pairs) for column in columns]
    causes = explain(names, before, after)
    causes |= shared(
        {
            types: f"needs {describe(after[types][1])}; needed {describe(stated)}"
            for types, (_, stated) in before.items()
            if types in after and features.translate_needs(stated) != after[types][1]
        }
    )
    for types, (label, stated) in before.items():
        needed, cause = features.translate_needs(stated), causes.get(types, "")
        if types not in after:
            if needed:
                message = f"no longer takes {label} (was in {describe(stated)})"
                yield ("type-row-removed", (_compact(label),), True, message), cause
        elif needed != (needs := after[types][1]):
            label = after[types][0]
            message = f"{label} needs {describe(needs)}; needed {describe(stated)}"
            breaking = not features.still_met(needed, needs)
            yield ("type-row-needs-changed", (_compact(label),), breaking, message), cause
    for types, (label, needs) in after.items():
        if types not in before:
            message = f"takes {label} in {describe(needs)}"
            yield ("type-row-added", (_compact(label),), False, message), causes.get(types, "")


def _heading(column: tuple[str, str], pairs: Sequence[tuple[Argument, Argument]]) -> str:
    """Name a column by the arguments that have its type, or else by its variable."""
    names = [now.name for was, now in pairs if (element_type(was), element_type(now)) == column]
    return "/".join(names) or column[1]


def _columns(
    old: Operator, new: Operator, pairs: Sequence[tuple[Argument, Argument]]
) -> list[tuple[str, str]]:
    """Pair what gives a type in the old operator with what gives it in the new."""
    typed = [(element_type(before), element_type(after)) for before, after in pairs]
    typed += [(a.scale_type, b.scale_type) for a, b in pairs if a.scale_type and b.scale_type]
    columns = {(a, b) for a, b in typed if a in old.type_variables or b in new.type_variables}
    # Some variables, such as acc_t, are no argument's type.
    free = set(old.type_variables) & set(new.type_variables)
    free -= {name for column in columns for name in column}
    return sorted(columns | {(name, name) for name in free})


def _table(operator: Operator, spec: Spec, columns: Sequence[str]) -> _Table:
    unrestricted = TypeRow((), tuple((profile,) for profile in spec.profiles))
    table: _Table = {}
    for row in operator.rows or (unrestricted,):
        types = dict(zip(operator.type_variables, row.types, strict=True))
        key = tuple(types.get(column, column) for column in columns)
        shown = [f"{name}={value or '-'}" for name, value in types.items() if name in columns]
        known = table[key][1] if key in table else ()
        table[key] = ", ".join(shown) or "any type", tuple(sorted({*known, *row.needs}))
    return table


def _compact(label: str) -> str:
    return label.replace(", ", ",").replace(" ", "-")
