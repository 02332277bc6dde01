"""Rounding weights to integer codes."""

from __future__ import annotations

from typing import NamedTuple

import torch

from tosagen.quantization.allocate.annotation import WeightSite
from tosagen.quantization.observe.ranges import SMALLEST_SCALE

_FINE = 127
_SHARES = (1.0, 0.93, 0.86, 0.79, 0.72, 0.66, 0.6, 0.54, 0.48, 0.42, 0.35)
"""The parts of a channel's largest weight that its codes may reach."""


class Rounded(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor
    """They have the rank of the codes, and broadcast over them."""
    optimism: float = 1.0
    """How many times more noise new inputs will have than the samples, to which it was fitted."""

    def reals(self) -> torch.Tensor:
        return self.codes.float().mul_(self.scales)


def plain_steps(weight: torch.Tensor, site: WeightSite) -> torch.Tensor:
    """The scales at which no weight is clipped."""
    others = [dim for dim in range(weight.ndim) if dim != site.axis]
    peaks = torch.maximum(weight.amax(others, keepdim=True), -weight.amin(others, keepdim=True))
    return peaks / site.largest


def round_weights(
    weight: torch.Tensor, site: WeightSite, importance: torch.Tensor | float = 1.0
) -> Rounded:
    """Round each weight to its nearest code. `importance` weighs the squares of their errors."""
    others = [dim for dim in range(weight.ndim) if dim != site.axis]
    exact = plain_steps(weight, site)
    scales = exact.clamp(min=SMALLEST_SCALE)
    # Weights that were once rounded with one step for all channels keep it. They then stay exact,
    # and their smaller codes compress better. The peaks rule out nearly all others at little cost.
    step, peaks = scales.max(), exact * site.largest
    if scales.numel() > 1 and _are_multiples(peaks, step) and _are_multiples(weight, step):
        scales = torch.full_like(scales, float(step))
    if site.largest >= _FINE:
        dtype = torch.int8 if site.largest == _FINE else torch.int16
        return Rounded((weight * (1 / scales)).round_().to(dtype), scales)

    def codes(steps: torch.Tensor) -> torch.Tensor:
        return (weight * (1 / steps)).round_().clamp_(-site.largest, site.largest)

    # With so few codes, finer steps for most weights are worth clipping the largest.
    tried = torch.stack([scales * share for share in _SHARES])
    errors = [
        codes(steps).mul_(steps).sub_(weight).square_().mul_(importance).sum(others, keepdim=True)
        for steps in tried
    ]
    scales = tried.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]
    return Rounded(codes(scales).to(torch.int8), scales)


def _are_multiples(values: torch.Tensor, step: torch.Tensor) -> bool:
    return torch.allclose((values / step).round() * step, values, rtol=1e-5, atol=0)
