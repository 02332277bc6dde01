"""Puts a valid spec into the one form in which equal facts compare equal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

from tosagen.codegen.expression import canonical
from tosagen.codegen.model import Argument, Operator, Requirement, Spec, TypeRow

_NAME = attrgetter("name")


def normalize(spec: Spec) -> Spec:
    extensions = (replace(each, profiles=_as_set(each.profiles)) for each in spec.extensions)
    levels = (replace(each, limits=dict(sorted(each.limits.items()))) for each in spec.levels)
    enums = (
        replace(each, values=tuple(sorted(each.values, key=attrgetter("value"))))
        for each in spec.enums
    )
    return replace(
        spec,
        profiles=_as_set(spec.profiles),
        extensions=tuple(sorted(extensions, key=_NAME)),
        levels=tuple(sorted(levels, key=_NAME)),
        enums=tuple(sorted(enums, key=_NAME)),
        operators=tuple(sorted(map(_operator, spec.operators), key=_NAME)),
    )


def _as_set(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _operator(operator: Operator) -> Operator:
    arguments = tuple(map(_argument, operator.arguments))
    return replace(operator, arguments=arguments, rows=_merged(operator.rows))


def _argument(argument: Argument) -> Argument:
    limits = {replace(limit, value=canonical(limit.value)) for limit in argument.limits}
    return replace(
        argument,
        shape=argument.shape and tuple(map(canonical, argument.shape)),
        rank=argument.rank and (canonical(argument.rank[0]), canonical(argument.rank[1])),
        limits=tuple(sorted(limits, key=attrgetter("limit", "value"))),
        input_in=_as_set(argument.input_in),
        constant_in=_as_set(argument.constant_in),
        constant_unless=_as_set(argument.constant_unless),
    )


def _merged(rows: Sequence[TypeRow]) -> tuple[TypeRow, ...]:
    by_types: dict[tuple[str | None, ...], list[TypeRow]] = {}
    for row in rows:
        by_types.setdefault(row.types, []).append(row)
    return tuple(
        TypeRow(types, _simplest(need for row in equal for need in row.needs), equal[0].line)
        for types, equal in sorted(by_types.items(), key=lambda pair: [t or "" for t in pair[0]])
    )


def _simplest(alternatives: Iterable[tuple[str, ...]]) -> Requirement:
    """Drop each alternative that asks for more than another does."""
    sets = set(map(frozenset, alternatives))
    return tuple(sorted(_as_set(one) for one in sets if not any(other < one for other in sets)))
