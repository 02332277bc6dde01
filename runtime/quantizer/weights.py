"""Rounding weights to integer codes."""

from __future__ import annotations

from typing import NamedTuple

import torch

from tosagen.quantizer.annotation import WeightSite
from tosagen.quantizer.ranges import SMALLEST_SCALE


class Rounded(NamedTuple):
    codes: torch.Tensor
    scales: torch.Tensor
    """They have the rank of the codes, and broadcast over them."""

    def reals(self) -> torch.Tensor:
        return self.codes * self.scales


def round_weights(weight: torch.Tensor, site: WeightSite) -> Rounded:
    """Round each weight to its nearest code."""
    others = [dim for dim in range(weight.ndim) if dim != site.axis]
    peaks = torch.maximum(weight.amax(others, keepdim=True), -weight.amin(others, keepdim=True))
    scales = (peaks / site.largest).clamp(min=SMALLEST_SCALE)
    return Rounded((weight * (1 / scales)).round_().to(torch.int8), scales)
