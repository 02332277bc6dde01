"""Embedding bags: rows of a table, reduced over runs of indices."""

import torch

from tosagen.lowerings.base import lowering
from tosagen.lowerings.tensor.gather import take
from tosagen.lowerings.tensor.placement import place
from tosagen.maths import Array, Maths

_MEAN, _MAX = 1, 2


@lowering(
    "aten.embedding_bag.default",
    "aten.embedding_bag.padding_idx",
    "aten._embedding_bag.default",
    "aten._embedding_bag_forward_only.default",
)
def embedding_bag(
    m: Maths,
    weight: Array,
    index: Array,
    offsets: Array,
    scale_grad_by_freq: bool,
    mode: int,
    sparse_grad: bool,
    index_weights: Array | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[Array, None, None, None]:
    """The other results serve only the backward pass. An empty bag gives zeros."""
    count, bags = index.numel(), offsets.numel() - include_last_offset
    if not count:
        return m.full((bags, weight.shape[1]), 0, weight.dtype), None, None, None
    rows = m.widen(take(m, weight, 0, index))
    if index_weights is not None:
        rows = m.mul(rows, m.unsqueeze(index_weights, 1))
    started = m.le(m.as_index(offsets), torch.arange(count).unsqueeze(1))
    bag = m.sub(m.count(started, 1, False), 1)
    # Padding, and indices past the last offset, go to a spare bag.
    if padding_idx is not None and padding_idx >= 0:
        bag = m.where(m.eq(index, padding_idx), bags, bag)

    def collect(rows: Array, maximum: bool = False) -> Array:
        empty = m.full((bags + 1, rows.shape[1]), 0, rows.dtype)
        filled = place(m, empty, 0, bag, rows, m.maximum if maximum else m.add, include_self=False)
        return m.narrow(filled, 0, 0, bags)

    result = collect(rows, mode == _MAX)
    if mode == _MEAN:
        result = m.div(result, m.clamp(collect(m.full((count, 1), 1, rows.dtype)), 1))
    return result, None, None, None
