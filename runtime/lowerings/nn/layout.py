"""Rearrangements that several families of layers share."""

from collections.abc import Sequence
from math import prod

import torch

from tosagen.maths import Array, Maths, Scalar


def channels_last(m: Maths, x: Array) -> Array:
    return m.movedim(x, 1, -1)


def channels_first(m: Maths, x: Array) -> Array:
    return m.movedim(x, -1, 1)


def per_channel(m: Maths, x: Array, rank: int) -> Array:
    """Shape one number per channel to broadcast against an NC... tensor."""
    return m.reshape(x, (1, -1, *[1] * (rank - 2)))


def per_axis(values: int | Sequence[int], rank: int) -> list[int]:
    """PyTorch lets one number stand for every spatial axis."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * rank if len(listed) == 1 else listed


def along(m: Maths, x: Array, dim: int, rank: int) -> Array:
    """Shape `x` so that its first axis is axis `dim` of `rank`."""
    return m.reshape(x, (*[1] * dim, *x.shape, *[1] * (rank - dim - x.ndim)))


def pad_axis(m: Maths, x: Array, dim: int, before: int, after: int, fill: Scalar = 0) -> Array:
    padding = [(0, 0)] * x.ndim
    padding[dim] = (before, after)
    return m.pad(x, padding, fill)


def take(m: Maths, x: Array, dim: int, indices: torch.Tensor) -> Array:
    """Replace axis `dim` with the axes of constant `indices` into it."""
    before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
    shape = (*before, *indices.shape, *after)
    flat = indices.reshape(1, -1)
    if torch.equal(flat[0], torch.arange(flat.numel()) + flat[0, 0]):
        return m.reshape(m.narrow(x, dim, int(flat[0, 0]), flat.numel()), shape)
    rows = m.permute(m.reshape(x, (prod(before), size, prod(after))), (1, 0, 2))
    taken = m.gather(m.reshape(rows, (1, size, -1)), flat)
    return m.reshape(m.permute(m.reshape(taken, (-1, *rows.shape[1:])), (1, 0, 2)), shape)
