"""Infinities on their way into a softmax, replaced by finite numbers with the same effect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import floor

import torch

from tosagen.integer.fixed_point.constants import materialize, reals_of
from tosagen.integer.fixed_point.fixed import Fixed, Real, RealTensor
from tosagen.integer.fixed_point.tables import PendingTable
from tosagen.maths import Array, Maths
from tosagen.maths.value import collapse
from tosagen.qdq.coding import Coding
from tosagen.qdq.lookahead import SoftmaxAhead
from tosagen.qdq.masks import MASK_MARGIN, MASKED, USUAL_MASK

_DEEP = 2 * USUAL_MASK
"""Where masked elements are kept until they have met everything that is added to them."""
_FINE = 1e-2
"""A step at which scores lose nothing that matters."""


def limit_masks(m: Maths, operands: Sequence[Real], ahead: SoftmaxAhead, added: bool) -> list[Real]:
    """Raise masked elements as far as is safe, so that the others keep their precision.

    The operands are about to be `added`, or else to be chosen among.
    """
    masks = [_is_mask(m, x) for x in operands]
    if not any(masks):
        return list(operands)
    bounds = [_unmasked_bounds(m, *pair) for pair in zip(operands, masks, strict=True)]
    level = min(low for low, _ in bounds)
    if added:
        level = min(level, 0) - sum(high - low for low, high in bounds)
    level = level - MASK_MARGIN / ahead.gain if ahead.is_last else min(level + _DEEP, _DEEP)
    limited = [_raised(m, x, level) if mask else x for x, mask in zip(operands, masks, strict=True)]
    if ahead.is_last:
        return limited
    return [
        replace(materialize(m, x), low_precision=False) if reals_of(x) is None else x
        for x in limited
    ]


def additive_mask(m: Maths, keep: Array) -> RealTensor:
    """A mask to add: zero where a bool tensor is set."""
    if isinstance(keep, torch.Tensor):
        return torch.where(collapse(keep), 0.0, -torch.inf).expand(keep.shape)
    return Fixed.of(m.value(m.cast(keep, torch.int8)), Coding(torch.int8, 1e30, 1, 0, 1))


def _is_mask(m: Maths, x: Real) -> bool:
    reals = reals_of(x)
    if reals is not None:
        return bool(collapse(reals).min() <= MASKED)
    low, high = materialize(m, x).bounds
    return low <= MASKED and high < -low / 4


def _unmasked_bounds(m: Maths, x: Real, is_mask: bool) -> tuple[float, float]:
    reals = reals_of(x)
    if reals is not None:
        real = collapse(reals)[collapse(reals) > MASKED]
        return (float(real.min()), float(real.max())) if real.numel() else (0.0, 0.0)
    fixed = materialize(m, x)
    if not is_mask:
        return fixed.bounds
    high = max(fixed.bounds[1], 0) if fixed.scale < _FINE else 0
    return -high, high


def _raised(m: Maths, mask: Real, level: float) -> Real:
    reals = reals_of(mask)
    if reals is not None:
        return torch.where(collapse(reals) <= MASKED, level, collapse(reals)).expand(reals.shape)
    fixed = materialize(m, mask)
    if fixed.scale < _FINE:
        return fixed.clamp(m, fixed.zero_point + floor(level / fixed.scale), fixed.high)
    # Its steps are too large to hold anything but zero and minus infinity.
    inner = PendingTable.of(mask if isinstance(mask, PendingTable) else fixed, m)
    if inner.source.width != torch.int8:
        codes = fixed.centred(m, torch.int32).clamp(m, -1, 0).data
        return Fixed(m.value(m.cast(codes, torch.int8)), -level, 0, -1, 0)
    return PendingTable(
        inner.source, lambda codes: inner.function(codes).clamp(level, 0), inner.origin
    ).materialize(m)
