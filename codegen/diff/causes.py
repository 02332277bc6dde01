"""Finds the one cause behind a long run of changed type rows."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations

Types = tuple[str | None, ...]

MANY = 7
"""From this many rows on, their common cause is told in their place."""


def explain(
    names: Sequence[str], before: Collection[Types], after: Collection[Types]
) -> dict[Types, str]:
    """Give the cause of each removed or added row that shares one. `names` head the columns."""
    gone = [types for types in before if types not in after]
    come = [types for types in after if types not in before]
    causes = _retyped(names, gone, come)
    for column, name in enumerate(names):
        left = {types[column] for types in after}
        lost = [types for types in gone if types not in causes and types[column] not in left]
        if len(lost) >= MANY:
            cause = f"{name} can no longer be {_either(types[column] for types in lost)}"
            causes |= dict.fromkeys(lost, cause)
    return causes


def shared(causes: Mapping[Types, str]) -> dict[Types, str]:
    """Keep the causes that many rows have."""
    counts = Counter(causes.values())
    return {types: cause for types, cause in causes.items() if counts[cause] >= MANY}


def _retyped(names: Sequence[str], gone: list[Types], come: list[Types]) -> dict[Types, str]:
    """Find the one or two columns in which most of the removed rows have merely changed."""

    def moves(columns: tuple[int, ...]) -> dict[Types, Types]:
        def rest(types: Types) -> Types:
            return tuple(each for index, each in enumerate(types) if index not in columns)

        rests = Counter(map(rest, come))
        successors = {rest(types): types for types in come if rests[rest(types)] == 1}
        return {types: successors[rest(types)] for types in gone if rest(types) in successors}

    if len(gone) < MANY:
        return {}
    choices = [each for count in (1, 2) for each in combinations(range(len(names)), count)]
    moved = max((moves(each) for each in choices if len(each) < len(names)), key=len, default={})
    if len(moved) < MANY:
        return {}
    parts: dict[str, list[str]] = {}
    for column, name in enumerate(names):
        if pairs := [(a[column], b[column]) for a, b in moved.items() if a[column] != b[column]]:
            was, now = map(_either, zip(*pairs, strict=True))
            parts.setdefault(f"was {was}, and is now {now}", []).append(name)
    cause = "; ".join(f"the type of {' and '.join(n)} {change}" for change, n in parts.items())
    return dict.fromkeys([*moved, *moved.values()], cause)


def _either(types: Iterable[str | None]) -> str:
    return " or ".join(sorted({each or "absent" for each in types}))
