"""Each channel's extremes and moments, from which the noise model works."""

from __future__ import annotations

from dataclasses import dataclass, fields
from math import ceil

import torch
from torch.fx import Node

MIN_ROWS = 32
"""Fewer values of a channel say more about the samples than about the model."""
_UNUSUAL = 1 / 32
"""At most this share of a tensor's channels, or of its values, are taken for outliers."""


@dataclass(frozen=True)
class Statistics:
    """An entry for each channel.

    In `mean` and `variance`, no row counts for more than one of the usual size. A norm further on
    makes all rows alike, and a transformer's few huge rows would otherwise be all that counted.
    """

    low: torch.Tensor
    high: torch.Tensor
    mean: torch.Tensor
    variance: torch.Tensor
    common_low: torch.Tensor
    common_high: torch.Tensor
    """What a quarter of the samples pass. Factors that fitted lone peaks would fail new inputs."""
    largest_row: torch.Tensor
    """The row with the most power, which sets the range once a rotation has spread it."""

    def __getitem__(self, channels: torch.Tensor) -> Statistics:
        return Statistics(*(getattr(self, field.name)[channels] for field in fields(self)))

    def size(self, centre: torch.Tensor | float = 0.0) -> torch.Tensor:
        """The two ends can cross, if there are few samples and they do not overlap."""
        return (self.common_high - centre).abs().maximum((self.common_low - centre).abs())

    def moved(self, factors: torch.Tensor, centre: torch.Tensor | float) -> Statistics:
        """Those of `(x - centre) / factors`."""
        places = {key: (x - centre) / factors for key, x in vars(self).items()}
        return Statistics(**places | {"variance": self.variance / factors**2})


Observed = dict[tuple[Node, int], Statistics]
"""By node, and by the axis of its channels, counted from the end."""


class ChannelMeter:
    def __init__(self, axis: int) -> None:
        self._axis, self._rows, self._weight = axis, 0, 0.0
        self._origin = torch.zeros(())
        self._most_power, self._largest = -1.0, torch.zeros(())
        self._parts: list[torch.Tensor] = []

    def observe(self, x: torch.Tensor) -> None:
        if not x.numel():
            return
        rows = x.movedim(self._axis, -1).reshape(-1, x.shape[self._axis])
        low, high = rows.amin(0), rows.amax(0)
        if not self._rows:  # Moments about a point near the mean stay exact under a large offset.
            self._origin = rows.mean(0)
        rows = rows - self._origin
        squares = rows.square()
        powers = squares.sum(1)
        usual = row_weights(powers)
        if (power := float(powers.max())) > self._most_power:
            self._most_power, self._largest = power, rows[powers.argmax()] + self._origin
        self._parts.append(torch.stack([low, high, usual @ rows, usual @ squares]))
        self._rows, self._weight = self._rows + len(rows), self._weight + float(usual.sum())

    def result(self) -> Statistics | None:
        """None if too little was seen, or values that are not finite."""
        if self._rows < MIN_ROWS or len({part.shape for part in self._parts}) > 1:
            return None
        lows, highs, totals, squares = torch.stack(self._parts, 1)
        mean = totals.sum(0) / self._weight
        variance = (squares.sum(0) / self._weight - mean**2).clamp(min=0)
        if not variance.isfinite().all():
            return None
        lows, highs = lows.sort(0).values, highs.sort(0, descending=True).values
        at = min(len(lows) - 1, ceil(len(lows) / 4))
        return Statistics(
            lows[0], highs[0], self._origin + mean, variance, lows[at], highs[at], self._largest
        )


def row_weights(powers: torch.Tensor) -> torch.Tensor:
    """The weights that bring each row's power down to the median one, if it is larger."""
    return (powers.median() / powers).nan_to_num_(1.0).clamp_(max=1)


def usual_mean(powers: torch.Tensor) -> torch.Tensor:
    """The mean of some powers, of which the largest few count no more than the next."""
    largest = powers.kthvalue(len(powers) - int(len(powers) * _UNUSUAL)).values
    return powers.clamp(max=largest).mean()
