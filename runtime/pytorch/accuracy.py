"""The one measure of error, for `quantize`'s goal, `verify` and the layer report.

Plain SQNR divides a tensor's power by its error's power. It is high whenever the tensor's largest
part is right, even if what the user needs is lost. So the accuracy is the least of four SQNRs:

- The plain one.
- Without offsets: a softmax or a threshold reads only how values differ, so the tensor's mean, or
  each row's mean, is removed first.
- By channel: a channel that is far smaller than the largest, as a score is beside a pixel
  coordinate, is judged against its own size.
- At rare peaks: only the values that stand far out count, since a detector exists for them.

For a tensor whose channels are alike and centred, all four are about equal.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, log10

import numpy as np
import torch
from numpy.typing import NDArray

from tosagen.pytorch.qdq.masks import MASKED, hidden

DEFAULT_GOAL_DB = 20.0

_SMALL = 1 / 16
"""A channel is small if its range is below this share of the widest: half of int8's bits."""
_NEGLIGIBLE = 1e-5
"""Variation below this share of a tensor's size is near float32's own rounding, and no signal."""
_MIN_VALUES = 4
"""With fewer values than this, a channel's range is often small by chance."""
RARE = 6.0
"""A peak is rare if it is this many standard deviations out, which Gaussian noise never is."""
_MIN_ROW_POWER = 1e-3
"""Rows whose values all move together are credited with this share of the tensor's variance."""

_Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Accuracy:
    """How close one tensor came to its expected values, over all the samples."""

    sqnr_db: float
    """The least of the four SQNRs. It is what a goal is set for."""
    plain_sqnr_db: float
    limited_by: str | None
    """Which part of the tensor has `sqnr_db`, in words. None if it is the plain SQNR."""
    max_error: float
    """Infinite if an infinity or a NaN is on one side only."""
    max_value: float
    """The largest finite size among the expected values."""
    agreement: float | None
    """How often a decision is the same: the largest class of a row, a lone probability's side of
    one half, or an integer's value. None if the tensor has none of these forms."""
    samples: int

    def __str__(self) -> str:
        text = f"{self.sqnr_db:.1f} dB"
        if self.limited_by and f"{self.plain_sqnr_db:.1f} dB" != text:
            text += f" {self.limited_by} ({self.plain_sqnr_db:.1f} dB overall)"
        return text


def accuracy_of(got: torch.Tensor, expected: torch.Tensor) -> Accuracy:
    meter = AccuracyMeter()
    meter.add(got, expected)
    return meter.result()


class AccuracyMeter:
    """Accumulates one tensor's errors, in memory that does not grow with the samples."""

    def __init__(self) -> None:
        self._samples, self._max_error, self._max_value = 0, 0.0, 0.0
        self._whole = _Channels(1)
        self._axes: dict[tuple[int, int], _Channels] = {}
        self._mean = self._variance = self._row_signal = self._row_noise = 0.0
        self._decisions = self._agreed = 0
        self._needs_probabilities = False
        self.last_noise = 0.0
        """The sum of the latest sample's squared errors."""
        self._products = np.zeros((2, 2))
        """Of each sample's noise and power, with themselves and each other."""

    def add(self, got: torch.Tensor, expected: torch.Tensor) -> None:
        self._samples += 1
        if not expected.numel():
            return
        y, z = (t.detach().double().contiguous().numpy() for t in (expected, got))
        y, z = np.atleast_1d(y), np.atleast_1d(z.reshape(y.shape))
        self._add_decisions(z, y, expected.is_floating_point())
        with np.errstate(invalid="ignore", over="ignore"):
            y, error = self._signal_and_error(z, y)
            self._add_offsets(y, error)
            parts = (y, y * y, error * error, y == 0)
            sums = parts[2].sum(), parts[1].sum()
            self._products += np.outer(sums, sums)
            self.last_noise = float(sums[0])
            self._whole.add(*(part.reshape(1, 1, -1) for part in parts))
            for axis, size in enumerate(y.shape):
                if size > 1:
                    shape = (int(np.prod(y.shape[:axis])), size, -1)
                    if (axis, size) not in self._axes:
                        self._axes[axis, size] = _Channels(size)
                    self._axes[axis, size].add(*(part.reshape(shape) for part in parts))

    def result(self) -> Accuracy:
        whole = self._whole
        plain = _ratio(whole.noise[0], whole.power[0])
        worst, limited_by = max([(plain, None), *self._noise_ratios()], key=lambda pair: pair[0])
        decides = not self._needs_probabilities or 0 <= whole.low[0] <= whole.high[0] <= 1
        return Accuracy(
            sqnr_db=_decibels(worst),
            plain_sqnr_db=_decibels(plain),
            limited_by=limited_by,
            max_error=self._max_error,
            max_value=self._max_value,
            agreement=self._agreed / self._decisions if self._decisions and decides else None,
            samples=self._samples,
        )

    def standard_error_db(self) -> float:
        """How much lower the plain SQNR may well be, judged by how the samples differ."""
        noise, power = self._whole.noise[0], self._whole.power[0]
        if not (0 < noise < inf and power):
            return 0.0
        shares = np.array([1 / noise, -1 / power])
        return 10 * log10(1 + max(shares @ self._products @ shares, 0) ** 0.5)

    def _signal_and_error(self, got: _Doubles, expected: _Doubles) -> tuple[_Doubles, _Doubles]:
        """No integer holds an infinity or a mask, so any value beyond all the others will do."""
        error = got - expected
        largest, size = float(np.abs(error).max()), float(np.abs(expected).max())
        if not (largest < inf and size < inf and expected.min() > -MASKED):
            same = (got == expected) | (np.isnan(got) & np.isnan(expected))
            largest = float(np.nan_to_num(np.abs(error[~same]), nan=inf, posinf=inf).max(initial=0))
            usual = np.isfinite(expected)
            size = float(np.abs(expected[usual]).max(initial=0))
            if (masks := hidden(torch.from_numpy(expected), MASKED)) is not None:
                usual &= ~(masks.numpy() & (expected < 0))
            low, high = (expected[usual].min(), expected[usual].max()) if usual.any() else (0, 0)
            got, expected = np.where(usual, got, got.clip(low, high)), expected.clip(low, high)
            error = np.where(same | np.isnan(expected), 0, got - expected)
            error, expected = np.nan_to_num(error, nan=inf, posinf=inf), np.nan_to_num(expected)
        self._max_error, self._max_value = max(self._max_error, largest), max(self._max_value, size)
        return expected, error

    def _add_offsets(self, y: _Doubles, error: _Doubles) -> None:
        # Chan's update keeps the variance exact under a large offset.
        before, step = self._whole.count, float(y.mean()) - self._mean
        self._variance += float(y.var()) * y.size + step**2 * before * y.size / (before + y.size)
        self._mean += step * y.size / (before + y.size)
        if y.size > 1:
            self._row_signal += float(y.squeeze().var(-1).mean()) * y.size
            self._row_noise += float(error.squeeze().var(-1).mean()) * y.size

    def _add_decisions(self, got: _Doubles, expected: _Doubles, is_float: bool) -> None:
        classes = 1 if expected.ndim > 3 else -1  # Images have their classes first.
        if not is_float:
            same = got == expected
        elif expected.shape[classes] > 1:
            same = got.argmax(classes) == expected.argmax(classes)
        else:
            same, self._needs_probabilities = (got > 0.5) == (expected > 0.5), True
        self._decisions += int(np.size(same))
        self._agreed += int(np.sum(same))

    def _noise_ratios(self) -> Iterator[tuple[float, str | None]]:
        whole = self._whole
        if not 0 < whole.noise[0] < inf or not whole.power[0]:
            return
        if self._variance > _NEGLIGIBLE**2 * whole.power[0]:
            yield _ratio(whole.noise[0], self._variance), "without its mean"
            row_signal = max(self._row_signal, _MIN_ROW_POWER * self._variance)
            yield _ratio(self._row_noise, row_signal), "without each row's mean"
            yield whole.peak_ratio(np.zeros(1, np.intp)), "at its rare peaks"
        for (axis, _), channels in self._axes.items():
            if channels.count >= _MIN_VALUES and (channels.high > channels.low).any():
                groups = channels.groups()
                if groups.any():
                    small = f"in its small channels, {_listed(groups)} of dimension {axis}"
                    noise, power = (
                        np.bincount(groups, x)[groups] for x in (channels.noise, channels.power)
                    )
                    yield float(np.mean(noise / power)), small
                yield channels.peak_ratio(groups), "at its rare peaks"


class _Channels:
    """Sums and extremes for each index along one axis."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.total, self.power, self.noise, self.zeros = np.zeros((4, size))
        self._noise_at_low, self._noise_at_high = np.zeros((2, size))
        self.low, self.high = np.full(size, inf), np.full(size, -inf)

    def add(self, y: _Doubles, power: _Doubles, noise: _Doubles, zeros: _Doubles) -> None:
        """Each array has the channels on the second of three axes."""
        others = (0, 2)
        self.count += y.shape[0] * y.shape[2]
        self.total += y.sum(others)
        self.power += power.sum(others)
        self.noise += noise.sum(others)
        self.zeros += zeros.sum(others)
        for kept, noise_there, seen, exceeds in (
            (self.low, self._noise_at_low, y.min(others), np.less),
            (self.high, self._noise_at_high, y.max(others), np.greater),
        ):
            if (new := exceeds(seen, kept)).any():
                found = noise.max(others, where=y == seen[:, None], initial=0)
                kept[new], noise_there[new] = seen[new], found[new]

    def peak_ratio(self, groups: NDArray[np.intp]) -> float:
        """The ratio of noise to power at the extremes that are rare in their channels.

        A group's power is at least that of its largest extreme, so a faint blip counts for little.
        """
        mean = self.total / self.count
        powers = (np.stack([self.low, self.high]) - mean) ** 2
        rare = powers > RARE**2 * (self.power / self.count - mean**2)
        noise = np.where(rare, [self._noise_at_low, self._noise_at_high], 0).sum(0)
        least = np.full(groups.max() + 1, (_NEGLIGIBLE * np.abs(mean).max()) ** 2)
        np.maximum.at(least, groups, powers.max(0))
        power = np.maximum(np.bincount(groups, (powers * rare).sum(0)), least)[groups]
        return float(np.mean(np.bincount(groups, noise)[groups] / power))

    def groups(self) -> NDArray[np.intp]:
        """A number for each set of channels that are judged together. Only small ones are not 0.

        A dead channel is not small: it is constant, or mostly zero, as after a ReLU. Probabilities
        are one group, so a class that the samples lack is judged against those that they have.
        """
        ranges, size = self.high - self.low, max(self.high.max(), -self.low.min())
        alive = self.zeros <= self.count / 2
        probabilities = alive & (self.low >= 0) & (self.high <= 1)
        ranges[probabilities] = ranges[probabilities].max(initial=0)
        small = alive & (ranges > _NEGLIGIBLE * size) & (ranges < _SMALL * ranges.max())
        return np.where(small, np.where(probabilities, 1, 2 + np.arange(len(ranges))), 0)


def _ratio(noise: float, power: float) -> float:
    return 0.0 if not noise else float(noise / power) if power and noise < inf else inf


def _decibels(ratio: float) -> float:
    return -10 * log10(ratio) if ratio else inf


def _listed(groups: NDArray[np.intp]) -> str:
    """The small channels, such as "1, 4 to 83"."""
    numbers = np.flatnonzero(groups)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    texts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts[:4]) + (" and others" if texts[4:] else "")
