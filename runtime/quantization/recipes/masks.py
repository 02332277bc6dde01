"""Infinities, which no code stands for, replaced by finite numbers with the same effect."""

from __future__ import annotations

from typing import Any

import torch

from tosagen.maths import Maths
from tosagen.maths.value import collapse
from tosagen.quantization.integer.constants import reals_of, settle
from tosagen.quantization.integer.fixed import Coding, Fixed
from tosagen.quantization.integer.mapped import Mapped

MASKED = -9e3
"""On the way into a softmax, anything below this stands for minus infinity."""
INFINITE = 1e30
"""What stands for infinity in a mask that has yet to meet its scores."""
_MARGIN = 24.0
"""A score this far below another has no weight."""


def finite_bounds(m: Maths, x: Any) -> tuple[float, float]:
    """An operand's range, apart from what is masked."""
    reals = reals_of(x)
    if reals is None:
        low, high = settle(m, x).bounds
        return (0.0 if is_mask(m, x) else low), high
    reals = collapse(reals)
    real = reals[reals > MASKED]
    return (float(real.min()), float(real.max())) if real.numel() else (0.0, 0.0)


def is_mask(m: Maths, x: Any) -> bool:
    """Whether an operand can be far below zero, and if it is computed, never much above."""
    reals = reals_of(x)
    if reals is not None:
        return bool(collapse(reals).min() <= MASKED)
    fixed = settle(m, x)
    return fixed.bounds[0] <= MASKED and fixed.high - fixed.zero_point <= 1


def soften(m: Maths, mask: Any, floor: float, gain: float) -> Any:
    """Raise what is masked to a margin below `floor`, so that the rest keeps its precision."""
    floor -= _MARGIN / gain
    reals = reals_of(mask)
    if reals is not None:
        return torch.where(collapse(reals) <= MASKED, floor, collapse(reals)).expand(reals.shape)
    inner = Mapped.of(mask, m)
    raised = Mapped(inner.source, lambda codes: inner.function(codes).clamp(min=floor))
    return raised.settle(m)


def add_masks(m: Maths, a: Any, b: Any, gain: float) -> tuple[Any, Any]:
    """Prepare the operands of a sum that goes into a softmax."""
    masks = is_mask(m, a), is_mask(m, b)
    if masks[0] == masks[1]:
        return a, b
    scores, mask = (b, a) if masks[0] else (a, b)
    low, high = finite_bounds(m, scores)
    mask = soften(m, mask, finite_bounds(m, mask)[0] - (high - low), gain)
    return (mask, b) if masks[0] else (a, mask)


def hide(m: Maths, keep: Any, depth: float = INFINITE) -> Any:
    """Zero where a bool tensor is set, and `-depth` elsewhere."""
    if isinstance(keep, torch.Tensor):
        return torch.where(collapse(keep), 0.0, -depth).expand(keep.shape)
    return Fixed.of(m.value(m.cast(keep, torch.int8)), Coding(torch.int8, depth, 1, 0, 1))
