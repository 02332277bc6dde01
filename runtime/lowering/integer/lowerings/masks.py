"""Infinities on their way into a softmax, replaced by finite numbers with the same effect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod

import torch

from tosagen.generated.ops import OperatorName
from tosagen.lowering.integer.fixed_point.arithmetic import combine
from tosagen.lowering.integer.fixed_point.constants import materialize, reals_of
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Real, RealTensor, power_above
from tosagen.lowering.maths import Array, Maths
from tosagen.lowering.maths.value import collapse
from tosagen.pytorch.qdq.lookahead import SoftmaxAhead
from tosagen.pytorch.qdq.masks import GAP, MASK_MARGIN, MASKED, SURELY_MASKED, USUAL_MASK, hidden
from tosagen.pytorch.qdq.qparams import QParams

_DEEP = 2 * USUAL_MASK
"""How far off masked elements are kept until they have met everything that is added to them."""
_TOO_LARGE = 2.0**20
"""Beside a larger operand, int32 cannot hold scores finely enough."""
_FINE = 1e-2
"""A step at which scores lose nothing that matters."""
_HARMLESS = 32.0
"""Beside an operand this small, even 16 bits hold scores finely enough."""
_BLOCK_COUNTS, _CYCLES_FOR_A_BLOCK = (1, 2, 4), 30_000

Bounds = tuple[float, float]
Block = tuple[slice, slice, torch.Tensor]
"""Some rows of attention's scores, the keys that they see, and that part of the mask."""


def limit_masks(m: Maths, operands: Sequence[Real], ahead: SoftmaxAhead, added: bool) -> list[Real]:
    """Bring masked elements as near as is safe, so that the others keep their precision.

    The operands are about to be `added` or subtracted, or else to be chosen among.
    """
    kept = [_unmasked_bounds(m, x) for x in operands]
    low, high = min(low for low, _ in kept), max(high for _, high in kept)
    room = MASK_MARGIN / ahead.gain if ahead.is_last else _DEEP
    if added:
        masks = (b for x, b in zip(operands, kept, strict=True) if b != _bounds(m, x))
        own = max((max(-low, high) for low, high in masks), default=0)
        high = own + sum(high - low for low, high in kept)
        low = -high
    limited = [
        x if bounds == _bounds(m, x) else _limited(m, x, low - room, high + room)
        for x, bounds in zip(operands, kept, strict=True)
    ]
    if not _one_dwarfs_another([_bounds(m, x) for x in limited]):
        return limited
    return [_in_32_bits(m, x) if reals_of(x) is None else x for x in limited]


def sum_of_scores(
    m: Maths, op: OperatorName, operands: Sequence[Real], ahead: SoftmaxAhead
) -> Fixed:
    """ADD or SUB on the way to a softmax.

    A mask must reach across the scores' whole range, which triples that of the sum. If the masked
    scores are lost anyway, they saturate as the sum is narrowed, and leave the codes to the rest.
    """
    a, b = limit_masks(m, operands, ahead, added=True)
    total = combine(m, op, a, b)
    if not (total.fits_int16 and ahead.is_last):
        return total
    kept = [_unmasked_bounds(m, x) for x in operands]
    masks = [(x, own) for x, own in zip(operands, kept, strict=True) if own != _bounds(m, x)]
    if not (masks and all(_loses_scores(m, *mask) for mask in masks)):
        return total
    reach = sum(max(map(abs, own)) for own in kept) + MASK_MARGIN / ahead.gain
    ratio = power_above(min(reach / total.scale, total.peak) / 32767)
    return replace(total.recode(m, QParams.of(torch.int16, total.scale * ratio)), fits_int16=True)


def _loses_scores(m: Maths, x: Real, kept: Bounds) -> bool:
    """Whether a mask is so large that float32 loses every score which it hides."""
    reals = reals_of(x)
    if reals is None:
        return materialize(m, x).scale >= SURELY_MASKED
    sizes = collapse(reals).abs()
    return bool(((sizes <= max(map(abs, kept))) | (sizes >= SURELY_MASKED)).all())


def additive_mask(m: Maths, keep: Array) -> RealTensor:
    """A mask to add: zero where a bool tensor is set."""
    if isinstance(keep, torch.Tensor):
        return torch.where(collapse(keep), 0.0, -torch.inf).expand(keep.shape)
    return Fixed(m.value(m.cast(keep, torch.int8)), QParams(torch.int8, 1e30, 1, 0, 1))


def visible_blocks(m: Maths, mask: RealTensor | None, query: Fixed, key: Fixed) -> list[Block]:
    """Divide the queries of a constant mask, where skipping the keys that they never see pays."""
    reals, size = reals_of(mask), (query.shape[-2], key.shape[-2])
    if mask is None or reals is None or reals.shape[-2:] != size:
        return []
    is_bool = mask.dtype == torch.bool
    visible = collapse(reals) != 0 if is_bool else ~(collapse(reals) < -SURELY_MASKED)
    if not visible.any(-1).all():  # Such a row may weigh all keys alike.
        return []
    seen = visible.reshape(-1, *visible.shape[-2:]).any(0).expand(size)
    whole = reals.bool() if is_bool else reals

    def block(start: int, stop: int) -> Block:
        places = seen[start:stop].any(0).nonzero()
        rows, keys = slice(start, stop), slice(int(places[0]), int(places[-1]) + 1)
        return rows, keys, whole[..., rows, keys]

    def cycles(blocks: list[Block]) -> float:
        pairs = sum(prod(part.shape[-2:]) for *_, part in blocks)
        products = 2 * pairs * prod(query.shape) / size[0]
        return products / m.spec.tuning.products_at_once + len(blocks) * _CYCLES_FOR_A_BLOCK

    ends = ([size[0] * at // n for at in range(n + 1)] for n in _BLOCK_COUNTS if n <= size[0])
    return min(([block(*rows) for rows in pairwise(each)] for each in ends), key=cycles)


def _in_32_bits(m: Maths, x: Real) -> Fixed:
    return replace(materialize(m, x).centred(m, torch.int32), fits_int16=False)


def _bounds(m: Maths, x: Real) -> Bounds:
    reals = reals_of(x)
    if reals is None:
        return materialize(m, x).bounds
    low, high = collapse(reals).aminmax()
    return float(low), float(high)


def _is_one_sided(bounds: Bounds) -> bool:
    return min(map(abs, bounds)) * GAP < max(map(abs, bounds)) or bounds[0] == bounds[1]


def _unmasked_bounds(m: Maths, x: Real) -> Bounds:
    bounds, reals = _bounds(m, x), reals_of(x)
    if reals is None:
        fixed = materialize(m, x)
        if fixed.high - fixed.low == 1 and 0 in bounds:
            return 0, 0
        if max(map(abs, bounds)) < _TOO_LARGE or not _is_one_sided(bounds):
            return bounds
        size = min(map(abs, bounds)) if fixed.scale < _FINE else 0
        return -size, size
    reals = collapse(reals)
    if bounds[0] == bounds[1]:
        return (0, 0) if abs(bounds[0]) > _HARMLESS else bounds
    masked = hidden(reals, MASKED)
    return bounds if masked is None else _bounds(m, reals.masked_fill(masked, 0))


def _limited(m: Maths, mask: Real, low: float, high: float) -> Real:
    reals = reals_of(mask)
    if reals is not None:
        return collapse(reals).clamp(low, high).expand(reals.shape)
    fixed = materialize(m, mask)
    if fixed.scale >= _FINE:  # Its steps are too large to hold anything but zero and infinity.
        least, most = fixed.bounds
        step = min(max(-least, most), max(-low, high))
        zero = fixed.zero_point
        signs = fixed.clamp(m, max(zero - 1, fixed.low), min(zero + 1, fixed.high))
        if signs.width == torch.int32:
            codes = m.value(m.cast(signs.centred(m).data, torch.int8))
            signs = Fixed.within(codes, step, 0, signs.low - zero, signs.high - zero)
        return replace(signs.restated(scale=step), lookup=None)
    return fixed.clamp(m, fixed.qparams.code(low), fixed.qparams.code(high))


def _one_dwarfs_another(bounds: Sequence[Bounds]) -> bool:
    """Whether an operand that may be a mask would leave too few of 16 bits to the scores."""
    largest, *others = sorted(bounds, key=lambda each: -max(map(abs, each)))
    rest = max((high - low for low, high in others), default=0)
    return _is_one_sided(largest) and max(map(abs, largest)) > GAP * max(rest, _HARMLESS)
