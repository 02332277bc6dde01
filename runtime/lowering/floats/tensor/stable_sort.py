"""A stable sort with no data-dependent control flow. NaN counts as the largest value."""

from math import inf, nan

import torch

from tosagen.lowering.floats.tensor.gather import gather
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.tosa.dtypes import INTEGER_RANGES

_MAX_PAIRS = 2**22
"""Comparing all pairs takes the fewest operators, and this many elements at most."""
_PART = 2**15
"""So many positions fit in int32 beside an int16 value."""


def sort_rows(m: Maths, rows: Array, descending: bool) -> tuple[Array, Array]:
    """Sort each row of a matrix. Gives the values, and in int32 where they came from."""
    if not isinstance(rows, Value):
        values, order = rows.sort(stable=True, descending=descending)
        return values, order.int()
    count, length = rows.shape
    if length == 1:
        return rows, m.full(rows.shape, 0, torch.int32)
    if count * length**2 <= _MAX_PAIRS:
        return _sort_by_counting(m, rows, descending)
    return _sort_by_network(m, rows, descending)


def first_in_order(m: Maths, rows: Array, descending: bool, count: int) -> tuple[Array, Array]:
    """The first `count` columns of what `sort_rows` gives."""
    length = rows.shape[1]
    bits = (length - 1).bit_length()
    few = count <= min(2 * bits**2, length // 2)  # A sort takes as long as this many maxima.
    if few and has_room_for_places(m, rows, length):
        return _select_by_keys(m, rows, descending, count)
    if few and has_room_for_places(m, rows, _PART):
        return _select_by_parts(m, rows, descending, count)
    values, order = (m.narrow(both, 1, 0, count) for both in sort_rows(m, rows, descending))
    return values, order


def has_room_for_places(m: Maths, x: Array, length: int) -> bool:
    """Whether int32 can hold each integer of `x` above a position among `length`."""
    whole = not x.dtype.is_floating_point and x.dtype != torch.bool
    return whole and m.spec.support_integer() and length * 256**x.dtype.itemsize <= 2**31


def _select_by_keys(m: Maths, rows: Array, descending: bool, count: int) -> tuple[Array, Array]:
    """Take the greatest key, and make it zero. A key is a value with its place in the low bits."""
    length, limits = rows.shape[1], torch.iinfo(rows.dtype)
    bits = (length - 1).bit_length()
    worst, sign = (limits.min, 1) if descending else (limits.max, -1)
    places = torch.arange(length - 1, -1, -1, dtype=torch.int32) - sign * worst * 2**bits
    keys = m.cast(rows, torch.int32) * (sign * 2**bits) + places
    found = [_greatest(m, keys)]
    while len(found) < count:
        keys = keys * m.minimum(found[-1] - keys, 1)
        found.append(_greatest(m, keys))
    best = m.cat(found, 1)
    ranks = m.elementwise("ARITHMETIC_RIGHT_SHIFT", [best, bits], round=False)
    values = ranks + worst if descending else worst - ranks
    return m.cast(values, rows.dtype), m.as_index(ranks * 2**bits - best + (length - 1))


def _select_by_parts(m: Maths, rows: Array, descending: bool, count: int) -> tuple[Array, Array]:
    """The best of a long row are among the best of its parts."""
    (height, length), limits = rows.shape, torch.iinfo(rows.dtype)
    parts = -(-length // _PART)
    size = -(-length // parts)
    worst = limits.min if descending else limits.max
    rows = m.pad(rows, [(0, 0), (0, parts * size - length)], worst)
    values, places = _select_by_keys(m, m.reshape(rows, (-1, size)), descending, count)
    starts = torch.arange(parts, dtype=torch.int32).repeat_interleave(count) * size
    values, order = first_in_order(m, m.reshape(values, (height, -1)), descending, count)
    return values, m.as_index(gather(m, m.reshape(places, (height, -1)) + starts, 1, order))


def _greatest(m: Maths, keys: Array) -> Array:
    """An NPU's REDUCE_MAX of int32 is slow along a long axis, so the rows are folded in half."""
    while (size := keys.shape[1]) > m.spec.tuning.fast_reduce_max:
        half = (size + 1) // 2
        keys = m.maximum(m.narrow(keys, 1, 0, half), m.narrow(keys, 1, size - half, half))
    return m.amax(keys, 1, True)


def exceeds(m: Maths, x: Array, y: Array) -> Array:
    """`x > y`, with NaN above every number."""
    if not x.dtype.is_floating_point:
        return x > y
    return ~(x <= y) & m.eq(y, y)


def _precedes(m: Maths, x: Array, y: Array, wins_ties: Array, descending: bool) -> Array:
    x, y = (y, x) if descending else (x, y)
    return m.where(wins_ties, ~exceeds(m, x, y), exceeds(m, y, x))


def _sort_by_counting(m: Maths, rows: Array, descending: bool) -> tuple[Array, Array]:
    """An element's place is the number of elements that precede it."""
    count, length = rows.shape
    origins = torch.arange(length, dtype=torch.int32)
    earlier = m.value(origins.reshape(1, 1, -1)) < origins.reshape(1, -1, 1)
    column = m.unsqueeze(rows, 2)
    places = m.count(_precedes(m, m.unsqueeze(rows, 1), column, earlier, descending), 2, False)
    numbered = origins.reshape(1, -1, 1).expand(count, length, 1)
    values, order = (m.reshape(m.scatter(x, places, x), rows.shape) for x in (column, numbered))
    return values, order


def _sort_by_network(m: Maths, rows: Value, descending: bool) -> tuple[Array, Array]:
    """A bitonic network, on rows that are padded to a power of two with what sorts last."""
    count, length = rows.shape
    padded = 1 << (length - 1).bit_length()
    if rows.dtype.is_floating_point:
        last = -inf if descending else nan
    else:
        rows = m.value(m.cast(rows, torch.int16)) if rows.dtype == torch.bool else rows
        last = INTEGER_RANGES[rows.tensor.dtype][not descending]
        last = min(max(last, torch.iinfo(rows.dtype).min), torch.iinfo(rows.dtype).max)
    values = m.pad(rows, [(0, 0), (0, padded - length)], last)
    order = m.expand(m.value(torch.arange(padded, dtype=torch.int32)), (count, padded))
    is_upper = torch.tensor([False, True]).reshape(1, 2, 1)
    for level in range(padded.bit_length() - 1):
        for stage in range(level, -1, -1):
            pair = [m.reshape(x, (-1, 2, 1 << stage)) for x in (values, order)]
            partner = [m.reverse(x, 1) for x in pair]
            if stage == level:
                partner = [m.reverse(x, 2) for x in partner]
            first = _precedes(m, pair[0], partner[0], pair[1] < partner[1], descending)
            stays = m.logical_xor(first, is_upper)
            values, order = (m.where(stays, *both) for both in zip(pair, partner, strict=True))
    values, order = (m.narrow(m.reshape(x, (count, -1)), 1, 0, length) for x in (values, order))
    return values, order
