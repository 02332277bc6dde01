"""Measuring a tensor's values over the samples, and choosing its quantisation."""

from __future__ import annotations

from enum import IntEnum, auto
from itertools import groupby
from math import ceil, floor, inf, log, log2
from operator import itemgetter

import numpy as np
import torch
from numpy.typing import NDArray

from tosagen.pytorch.accuracy import RARE
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.observe.hints import RangeHint
from tosagen.quantization.observe.samples import MIN_SAMPLES

SMALLEST_SCALE = 2.0**-60
HEADROOM = 2.0
"""A range makes room for new inputs by giving up at most one bit."""
_MAX_OUTER = 8
_TAIL = 0.6
"""Real tails fall off faster than an exponential one, and need this share of its room."""
_BINS = 2048
_SHRINKS = np.logspace(0, -3, 48, base=2)
"""The factors by which each end of a range is tried."""
_ROW = 2039
"""A larger tensor is cut into rows of this prime length, and each column gives its extremes."""
_SQUARES = 2 * 4.0 ** np.arange(-127, 129)
"""A typical square of the values that have each of float32's exponents."""
_MAX_PENDING = 2**16
_PLAINLY_FINITE = 1e20

_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]


class Room(IntEnum):
    """What a range leaves for new inputs."""

    NONE = auto()
    LIKELY = auto()
    """What the samples' extremes suggest that they need."""
    DOUBLE = auto()


class Range:
    """Keeps the extremes of the tensors that it observes. Only one that `clips` can serve int8."""

    def __init__(self, hint: RangeHint, clips: bool) -> None:
        self.low, self.high = inf, -inf
        self.scores: Range | None = None
        """For a log-softmax, its operand's range. Results are masks only if that held masks."""
        self._hint, self._has_masks = hint, False
        self._clips = clips and not hint.masks
        self._whole, self._sizes = True, np.zeros(len(_SQUARES))
        """About how many values have each of float32's exponents."""
        self._unclipped = inf, -inf
        """The extremes, with the values that the hint leaves out."""
        self._moments = np.zeros(3)
        """The count, sum and sum of squares of some of the values other than zero."""
        self._levels: set[float] | None = set() if hint.masks else None
        """The one nonzero value seen, while the tensor may be a mask of two values. Else None."""
        self._ends: list[tuple[float, float, int]] = []
        """The extremes and the size of each tensor that was observed."""
        self._small: list[_Floats] = []
        self._small_size = 0
        self._pending: list[tuple[_Floats, _Floats, int]] = []
        """For each tensor that is not yet counted: its tails, some of its values, and its size."""
        self._waiting = 0
        self._centres, self._counts = np.zeros(0), np.zeros(0)

    def observe(self, x: torch.Tensor) -> None:
        masks = self._hint.masks if not self.scores or self.scores._has_masks else None
        self._has_masks = self._has_masks or bool(masks and masks.find(x) is not None)
        # The order of memory mostly takes no copy, and NumPy's calls cost less than PyTorch's.
        flat = (self._hint.sample(x) if masks else x).numpy(force=True).ravel("K")
        if self._levels is not None and len(others := flat[flat != 0]):
            self._levels |= {float(others.min()), float(others.max())}
            self._levels = self._levels if len(self._levels) == 1 else None
        if len(flat) >= 3 * _ROW:
            self._ends.append((*self._take(flat), len(flat)))
        elif len(
            flat
        ):  # Small tensors are taken together, as each call costs more than their elements do.
            self._small.append(flat)
            self._small_size += len(flat)
            if self._small_size > _MAX_PENDING:
                self._take_small()

    def _take_small(self) -> None:
        if self._small:
            joined, sizes = np.concatenate(self._small), list(map(len, self._small))
            low, high = self._take(joined)
            starts = np.cumsum(sizes) - sizes
            ends = (end.reduceat(joined, starts).clip(low, high) for end in (np.fmin, np.fmax))
            self._ends += zip(*ends, sizes, strict=True)
        self._small, self._small_size = [], 0

    def _take(self, x: _Floats) -> tuple[float, float]:
        """Count some values, and give the extremes of those that set the range."""
        hint, (tails, low, high) = self._hint, _tails(x)
        if not (low > -_PLAINLY_FINITE and high < _PLAINLY_FINITE):
            x = hint.sample(torch.from_numpy(x.copy())).numpy()
            tails, low, high = _tails(x)
        if not len(tails):
            return 0.0, 0.0
        self._unclipped = min(self._unclipped[0], low), max(self._unclipped[1], high)
        if low < hint.low or high > hint.high:
            low, high = np.array([low, high], np.float32).clip(hint.low, hint.high).tolist()
        self.low, self.high = min(self.low, low), max(self.high, high)
        self._whole = (
            self._whole and low.is_integer() and high.is_integer() and np.array_equal(x, x.round())
        )
        if self._clips:
            self._pending.append((tails, x[:: len(x) // _ROW | 1].copy(), len(x)))
            self._waiting += len(tails)
            if self._waiting > _MAX_PENDING:
                self._count_pending()
        return low, high

    def qparams(
        self,
        dtype: torch.dtype,
        room: Room = Room.LIKELY,
        weight: float = 1.0,
        most: float = inf,
        patch: int = 1,
    ) -> QParams:
        """Affine for int8. Symmetric for int16, which has steps to spare and so clips nothing.

        An error from clipping costs `weight` times its square. A new input's peak does the harm of
        `patch` lone values. No room is left beyond `most`, which the values cannot exceed.
        """
        self._take_small()
        low, high = min(self.low, 0.0), max(self.high, 0.0)
        masks = self._hint.masks
        if (
            masks
            and self._has_masks
            and self._levels
            and (size := masks.sign * min(self._levels)) >= masks.least
        ):
            # With two codes, the lowering can choose their distance to suit the scores.
            return QParams(dtype, size, 0, min(masks.sign, 0), max(masks.sign, 0))
        if low == high:
            low, high = map(float, self._hint.widened(torch.tensor(low), torch.tensor(high)))
        elif self._whole and (exact := _exact_qparams(dtype, low, high)):
            return exact
        elif (hint := self._hint.for_values_below(self._unclipped[1])) != self._hint:
            low = max(self._unclipped[0], hint.low)
        elif not masks:
            seen = np.array([low, high])
            likely = self._likely_room(dtype, patch) if room is Room.LIKELY else 0
            grown = seen * HEADROOM if room is Room.DOUBLE else seen + likely
            if dtype == torch.int8 and self._clips and self.low < self.high and weight < inf:
                low, high = self._least_error_range(weight)
            low, high = np.where(grown != seen, grown, (low, high)).clip(
                hint.low, min(hint.high, most)
            )
        if dtype != torch.int8:
            return QParams.of(dtype, _as_scale(max(-low, high) / (torch.iinfo(dtype).max + 0.5)))
        if self._hint.is_sharp and low < 0 < high:  # Rounding the zero point must cost neither end.
            scale = _as_scale((high - low) / 254)
            return QParams.of(dtype, scale, -128 - floor(low / scale))
        scale = _as_scale((high - low) / 255)
        return QParams.of(dtype, scale, min(-128 - round(low / scale), 127))

    def _likely_room(self, dtype: torch.dtype, patch: int) -> _Doubles:
        """How far each end should move, so that new inputs have the least squared error.

        One of n new tensors has a value beyond all of n that were seen. Its excess is taken to be
        exponential, and as large as that of their outer extremes. That outweighs the
        rounding only in a tensor with few values, such as a model's scores, or with fine steps.
        """
        room, count = np.zeros(2), len(self._ends)
        if count < MIN_SAMPLES:
            return room
        *ends, sizes = np.array(self._ends, float).T
        span = max(self.high, 0) - min(self.low, 0)
        rounding = sizes.sum() * span / 12 / 256 ** (2 * dtype.itemsize) / patch
        for side, sign in enumerate((-1, 1)):
            inner, *outer = np.sort(ends[side] * sign)[-min(ceil(count / 2), _MAX_OUTER) - 1 :]
            if outer[-1] > 0 and (excess := np.mean(outer) - inner) > rounding:
                room[side] = sign * _TAIL * excess * log(excess / rounding)
        return room / max(1.0, (room[1] - room[0]) / span / (HEADROOM - 1))

    def _count_pending(self) -> None:
        """Move what is pending into the histogram, whose bins span the range so far."""
        width = (self.high - self.low) / _BINS or 1.0
        places = ((self._centres - self.low) / width).astype(int).clip(0, _BINS - 1)
        self._counts = np.bincount(places, self._counts, _BINS).astype(float)
        for size, alike in groupby(self._pending, itemgetter(2)):
            all_tails, parts, _ = zip(*alike, strict=True)
            tails, some = np.concatenate(all_tails), np.concatenate(parts)
            bins = ((tails - self.low) / (self.high - self.low or 1.0) * _BINS).clip(0, _BINS - 1)
            self._counts += np.bincount(bins.astype(int), minlength=_BINS)
            exponents = some.clip(self.low, self.high).view(np.int32) >> 23 & 255
            self._sizes += np.bincount(exponents, minlength=len(_SQUARES)) * (size / len(parts[0]))
            some = some.astype(float)
            self._moments += (some != 0).sum(), some.sum(), some @ some
        self._centres = self.low + (np.arange(_BINS) + 0.5) * width
        self._pending, self._waiting = [], 0

    def _least_error_range(self, weight: float) -> tuple[float, float]:
        """Weigh the squared error of clipping against that of rounding."""
        self._count_pending()
        lows, highs = min(self.low, 0) * _SHRINKS, max(self.high, 0) * _SHRINKS
        below = _excess(-self._centres[::-1], self._counts[::-1], -lows)
        above = _excess(self._centres, self._counts, highs)
        low_weight, high_weight = (max(weight, each) for each in self._peak_weights())
        steps = (highs - lows[:, None]) / 255
        errors = low_weight * below[:, None] + high_weight * above + self._rounding(steps)
        row, column = divmod(int(errors.argmin()), len(_SHRINKS))
        return float(lows[row]), float(highs[column])

    def _rounding(self, steps: _Doubles) -> _Doubles:
        """The squared error of rounding. Zero has a code, so no value loses more than itself."""
        noise = steps**2 / 12
        small = np.searchsorted(_SQUARES, noise)
        lost, count = (np.append(0, x.cumsum()) for x in (self._sizes * _SQUARES, self._sizes))
        errors: _Doubles = lost[small] + (count[-1] - count[small]) * noise
        return errors

    def _peak_weights(self) -> list[float]:
        """What an error costs at each end, if its rare peaks count for as much as all the rest.

        A detector exists for such peaks, however little of the tensor's power they have.
        """
        mean, square = self._moments[1:] / max(self._moments[0], 1)
        variance, distances = max(square - mean**2, 0), self._centres - mean
        rare = np.where(distances**2 > RARE**2 * variance, self._counts * distances**2, 0)
        powers = (rare[side].sum() for side in (distances < 0, distances > 0))
        return [self._sizes[1:].sum() * variance / power if power else 1.0 for power in powers]


def _exact_qparams(dtype: torch.dtype, low: float, high: float) -> QParams | None:
    """The finest quantisation in which every whole number of a range, as in a mask, is exact."""
    step = (high - low) / 255 if dtype == torch.int8 else max(-low, high) / torch.iinfo(dtype).max
    scale = 2.0 ** ceil(log2(step))
    zero_point = -128 - round(low / scale) if dtype == torch.int8 else 0
    return QParams.of(dtype, scale, zero_point) if scale <= 1 else None


def _tails(flat: _Floats) -> tuple[_Floats, float, float]:
    """A small subset that holds nearly every value which a range might clip, and its extremes."""
    tails = flat
    if (rows := len(tails) // _ROW) >= 3:
        block = tails[: rows * _ROW].reshape(rows, _ROW)
        tails = np.concatenate([block.min(0), block.max(0), tails[rows * _ROW :]])
    return tails, float(tails.min(initial=inf)), float(tails.max(initial=-inf))


def _excess(centres: _Doubles, counts: _Doubles, limits: _Doubles) -> _Doubles:
    """For each limit, the sum of the squares by which the ascending centres exceed it."""
    moments, beyond = (counts, counts * centres, counts * centres**2), np.zeros((3, _BINS + 1))
    np.cumsum(np.fliplr(moments), 1, out=beyond[:, 1:])
    count, total, squares = beyond[:, _BINS - np.searchsorted(centres, limits)]
    excess: _Doubles = squares - 2 * limits * total + limits**2 * count
    return excess


def _as_scale(step: float) -> float:
    return float(np.float32(max(step, SMALLEST_SCALE)))
