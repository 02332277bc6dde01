"""How much a file may declare. A few bytes can describe tensors that no machine could hold."""

from collections.abc import Iterable

from tosagen.errors import TosagenError

_GIB = 2**30
_MIN_LIMIT = 4 * _GIB
_GROWTH = 16
_TOTAL_FACTOR = 256
"""All of a file's tensors together may take this many times the limit for one."""


def check_sizes(sizes: Iterable[tuple[str, int]], file_size: int) -> None:
    """Refuse a file for one of the things that it declares, in bytes, or for their sum."""
    limit, total = max(_MIN_LIMIT, _GROWTH * file_size), 0
    for subject, size in sizes:
        _check(subject, size, limit)
        total += size
    _check("all its tensors", total, _TOTAL_FACTOR * limit)


def _check(subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise TosagenError(
            f"{subject} would take {-(-size // _GIB):,} GiB, and the limit for a file of this size"
            f" is {limit // _GIB:,} GiB"
        )
