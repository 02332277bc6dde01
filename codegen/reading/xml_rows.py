"""Expands `<typesupport>` elements, in each dialect, to plain type rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from tosagen.codegen.model import Requirement, TypeRow
from tosagen.codegen.problems import quoted
from tosagen.codegen.reading.supplement import TypeFacts, supplement
from tosagen.codegen.reading.xml_tree import Element
from tosagen.errors import suggestion

MAX_ROWS = 20_000
"""For one operator, once its type sets are expanded."""

_DEDUCED = "DEDUCE-EXT"


@dataclass(frozen=True)
class _Bind:
    element: Element
    values: Sequence[str]
    source: str | None
    """The variable that this one follows, in place of ranging over `values`."""
    accessed: bool


def read_rows(
    supports: Sequence[Element],
    variables: Sequence[str],
    profiles: Sequence[str],
    may_be_unset: Sequence[str],
) -> tuple[TypeRow, ...]:
    rows: list[TypeRow] = []
    for support in supports:
        support.ignore("mode", "version_added")
        stated = _stated_needs(support) or [[profile] for profile in profiles]
        for types in _combinations(support, variables, may_be_unset, MAX_ROWS - len(rows)):
            rows.append(TypeRow(types, _deduce(stated, types, profiles), support.line))
    return tuple(rows)


def _stated_needs(support: Element) -> list[list[str]]:
    needs = [[profile.required("name")] for profile in support.children("profile")]
    for profile in support.children("op_profile"):
        more = (profile.optional("and_name"), profile.optional("and_name2"))
        needs.append([profile.required("name"), *filter(None, more)])
    return needs


def _deduce(
    stated: list[list[str]], types: Sequence[str | None], profiles: Sequence[str]
) -> Requirement:
    needs: list[tuple[str, ...]] = []
    for names in stated:
        if _DEDUCED not in names:
            needs.append(tuple(names))
            continue
        facts = [supplement().types.get(each, TypeFacts()) for each in types if each]
        deduced = {*names, *(name for each in facts for name in each.extensions)} - {_DEDUCED}
        deduced = deduced or {each.profile for each in facts if each.profile}
        needs += [tuple(sorted(deduced))] if deduced else [(profile,) for profile in profiles]
    return tuple(needs)


def _combinations(
    support: Element, variables: Sequence[str], may_be_unset: Sequence[str], room: int
) -> Iterator[tuple[str | None, ...]]:
    binds = _read_binds(support, variables)
    choices: dict[str, Sequence[str | None]] = {}
    for variable in variables:
        value = support.optional(variable)
        if variable not in binds:
            if not value and variable not in may_be_unset:
                support.fault(f"<typesupport> gives no value for {quoted(variable)}")
            choices[variable] = [None if value in ("-", "") else value]
        elif value is not None:
            binds[variable].element.fault(f"{quoted(variable)} is both bound and set")
        if variable in binds and binds[variable].source is None:
            choices[variable] = binds[variable].values
    followers = _order_followers(binds, set(choices))
    if prod(map(len, choices.values())) > room:
        support.fault(f"the operator's type sets expand past the limit of {MAX_ROWS} rows")
        return
    for values in product(*choices.values()):
        row = dict(zip(choices, values, strict=True))
        for variable, source in followers:
            facts = supplement().types.get(row[source] or "", TypeFacts())
            row[variable] = (facts.accessed_as if binds[variable].accessed else None) or row[source]
        yield tuple(row.get(variable) for variable in variables)


def _read_binds(support: Element, variables: Sequence[str]) -> dict[str, _Bind]:
    sets: dict[str, list[str]] = {}
    for element in support.children("type_set"):
        if (name := element.required("name")) in sets:
            element.fault(f"duplicate type set {quoted(name)}")
        listed = element.required("values").split()
        sets[name] = [each for one in listed for each in supplement().type_sets.get(one, (one,))]
    binds: dict[str, _Bind] = {}
    for element in support.children("type_bind"):
        variable, name = element.required("type"), element.required("set")
        same, accessed = element.optional("same_as"), element.optional("access_elem_type")
        if name and name not in sets:
            element.fault(f"unknown type set {quoted(name)}{suggestion(name, sets)}")
        if same and accessed:
            element.fault("<type_bind> takes same_as or access_elem_type, not both")
        if variable in binds:
            element.fault(f"{quoted(variable)} is bound twice")
        elif variable in variables:
            binds[variable] = _Bind(element, sets.get(name, ()), same or accessed, bool(accessed))
        elif variable:
            hint = suggestion(variable, variables)
            element.fault(f"unknown type variable {quoted(variable)}{hint}")
    return binds


def _order_followers(binds: dict[str, _Bind], known: set[str]) -> list[tuple[str, str]]:
    """List (variable, source) pairs so that each source has its value before it is read."""
    waiting = {variable: bind.source for variable, bind in binds.items() if bind.source}
    ordered: list[tuple[str, str]] = []
    while ready := [pair for pair in waiting.items() if pair[1] in known]:
        ordered += ready
        for variable, _ in ready:
            known.add(variable)
            del waiting[variable]
    for variable, source in waiting.items():
        cause = f"{quoted(variable)} follows {quoted(source)}, which never gets a value"
        binds[variable].element.fault(cause)
    return ordered
