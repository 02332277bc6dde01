"""What the readers of a tensor say about the range that it needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import torch

from tosagen.pytorch.qdq.masks import USUAL_MASK, hidden

_INFINITE = torch.finfo(torch.float32).max / 4
"""The type's own limits stand for infinities, and no scale could span them."""
_DEEPEST = 1e18
"""A mask this large hides anything, and its square is still a float32."""


class Masks(NamedTuple):
    """How to tell the elements that stand for an infinity, and what to put in their place."""

    sign: int
    least: float
    """An element counts as masked only if it is at least this large."""
    margin: float
    """How far beyond all other elements they must stay."""
    most: float
    """The size that they are cut to in a tensor that holds only them and zeros."""

    def find(self, x: torch.Tensor) -> torch.Tensor | None:
        """Which elements are masked, if any. A huge value of the other sign is data."""
        huge = hidden(x, self.least)
        return masked if huge is not None and (masked := huge & (x * self.sign > 0)).any() else None

    def replaced(self, x: torch.Tensor) -> torch.Tensor:
        if (masked := self.find(x)) is None:
            return x
        kept = x.masked_fill(masked, 0)
        if not kept.any():
            return x.clamp(-min(self.most, _DEEPEST), min(self.most, _DEEPEST))
        low, high = kept.nan_to_num(0.0, 0.0, 0.0).aminmax()
        beyond = max(self.margin, float(high - low) / 64)
        edge = low - beyond if self.sign < 0 else high + beyond
        return torch.where(masked, x.clamp(min=edge) if self.sign < 0 else x.clamp(max=edge), x)


@dataclass(frozen=True)
class RangeHint:
    """The values that a tensor's consumers can tell apart. No codes are spent beyond them."""

    low: float = -inf
    high: float = inf
    masks: Masks | None = None
    is_sharp: bool = False
    """Whether the ends are corners, as a clamp's are, so that the codes must reach them."""

    def sample(self, x: torch.Tensor) -> torch.Tensor:
        """The elements that should set the range."""
        x = x.detach().float()
        x = self.masks.replaced(x) if self.masks else x
        x = x if (self.low, self.high) == (-inf, inf) else x.clamp(self.low, self.high)
        if x.numel() and not -_INFINITE < x.min() <= x.max() < _INFINITE:
            return x[x.abs() < _INFINITE]
        return x

    def for_values_below(self, high: float) -> RangeHint:
        """A tail such as a sigmoid's is flat only beside larger values. So it follows them down."""
        return replace(self, low=self.low + high) if -inf < self.low < 0 and high < 0 else self

    def widened(self, low: torch.Tensor, high: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Give a tensor that showed nothing but zeros a range that its likely values fit."""
        if low < 0 or high > 0:
            return low, high
        least, most = sorted((0.0, self.masks.sign * USUAL_MASK)) if self.masks else (-1.0, 1.0)
        return low.new_tensor(least), low.new_tensor(most)
