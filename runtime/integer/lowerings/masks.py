"""Infinities on their way into a softmax, replaced by finite numbers with the same effect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import floor
from typing import Any

import torch

from tosagen.integer.fixed_point.constants import materialize, reals_of
from tosagen.integer.fixed_point.fixed import Fixed
from tosagen.integer.fixed_point.tables import PendingTable
from tosagen.maths import Maths
from tosagen.maths.value import collapse
from tosagen.qdq.coding import Coding
from tosagen.qdq.lookahead import SoftmaxAhead

_MASKED = -9e3
"""Anything below this stands for minus infinity."""
_DEEP = -2e4
"""Where masked elements are kept until they have met everything that is added to them."""
_MARGIN = 24.0
"""A score this far below another has no weight."""
_FINE = 1e-2
"""A step at which scores lose nothing that matters."""


def limit_masks(m: Maths, operands: Sequence[Any], ahead: SoftmaxAhead, added: bool) -> list[Any]:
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
    level = level - _MARGIN / ahead.gain if ahead.is_last else min(level + _DEEP, _DEEP)
    limited = [_raised(m, x, level) if mask else x for x, mask in zip(operands, masks, strict=True)]
    if ahead.is_last:
        return limited
    return [
        replace(materialize(m, x), low_precision=False) if reals_of(x) is None else x
        for x in limited
    ]


def additive_mask(m: Maths, keep: Any) -> Any:
    """A mask to add: zero where a bool tensor is set."""
    if isinstance(keep, torch.Tensor):
        return torch.where(collapse(keep), 0.0, -torch.inf).expand(keep.shape)
    return Fixed.of(m.value(m.cast(keep, torch.int8)), Coding(torch.int8, 1e30, 1, 0, 1))


def _is_mask(m: Maths, x: Any) -> bool:
    reals = reals_of(x)
    if reals is not None:
        return bool(collapse(reals).min() <= _MASKED)
    low, high = materialize(m, x).bounds
    return low <= _MASKED and high < -low / 4


def _unmasked_bounds(m: Maths, x: Any, is_mask: bool) -> tuple[float, float]:
    reals = reals_of(x)
    if reals is not None:
        real = collapse(reals)[collapse(reals) > _MASKED]
        return (float(real.min()), float(real.max())) if real.numel() else (0.0, 0.0)
    fixed = materialize(m, x)
    if not is_mask:
        return fixed.bounds
    high = max(fixed.bounds[1], 0) if fixed.scale < _FINE else 0
    return -high, high


def _raised(m: Maths, mask: Any, level: float) -> Any:
    reals = reals_of(mask)
    if reals is not None:
        return torch.where(collapse(reals) <= _MASKED, level, collapse(reals)).expand(reals.shape)
    fixed = materialize(m, mask)
    if fixed.scale < _FINE:
        return fixed.clamp(m, fixed.zero_point + floor(level / fixed.scale), fixed.high)
    # Its steps are too large to hold anything but zero and minus infinity.
    inner = PendingTable.of(mask, m)
    if inner.source.width != torch.int8:
        codes = fixed.centred(m, torch.int32).clamp(m, -1, 0).data
        return Fixed(m.value(m.cast(codes, torch.int8)), -level, 0, -1, 0)
    return PendingTable(
        inner.source, lambda codes: inner.function(codes).clamp(level, 0)
    ).materialize(m)
