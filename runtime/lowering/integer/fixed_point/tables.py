"""Pointwise functions, left pending so that a whole chain of them becomes one table."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tosagen.lowering.integer.fixed_point.arithmetic import combine
from tosagen.lowering.integer.fixed_point.fixed import (
    Fixed,
    Function,
    Quantized,
    power_above,
)
from tosagen.lowering.integer.fixed_point.lookup import (
    INT8_CODES,
    INT16_SAMPLES,
    Doubles,
    interpolate,
    interpolated,
    lookup,
    lookup_wide,
)
from tosagen.lowering.integer.fixed_point.octaves import by_octaves, suits_octaves
from tosagen.lowering.integer.fixed_point.segments import Integers, by_segments
from tosagen.lowering.maths import Maths
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.tosa.graph import TosaGraph

_INT16_GRID = torch.arange(-32768, 32769, dtype=torch.float64)
_SAMPLING = 65536 // (len(INT16_SAMPLES) - 1)
_MAX_INTERPOLATION_ERROR = 64
"""In int16 steps. A function with a pole or a jump passes it, and is not interpolated."""
_SPARE_STEPS = 8
"""Among 8-bit layers, an error of so many int16 steps is not worth a second table."""
_ZOOMS = (64, 32, 16, 8)
_COMPUTED = WeakKeyDictionary[TosaGraph, dict[Hashable, object]]()

_T = TypeVar("_T")


@dataclass(eq=False)
class PendingTable(Quantized):
    """`function` of the codes of `source`."""

    source: Fixed
    function: Function
    origin: object
    """The FX node that asked for the function. The work is done later, and put down to it."""
    limits: tuple[float, float] | None = None
    """If the function only clamps the source's reals: to what."""
    formula: str | None = None
    """Tables with the same formula have the same function, as the steps of a recurrence do."""
    dtype: torch.dtype = torch.float32
    _materialized: Fixed | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.shape = self.source.shape

    @classmethod
    def of(cls, x: Quantized, m: Maths) -> PendingTable:
        """`x` as a function of the earliest codes that it is known to depend on alone."""
        if isinstance(x, PendingTable):
            return x
        fixed = x.materialize(m)
        if fixed.lookup is None or fixed.width == torch.int32:
            formula = f"{fixed.scale!r} * (x - {fixed.zero_point})"
            return cls(fixed, fixed.decode, m.graph.origin, (-inf, inf), formula)
        source, to_codes = fixed.lookup
        return cls(source, lambda codes: fixed.decode(to_codes(codes)), m.graph.origin)

    def narrow_sourced(self) -> PendingTable:
        """The same function, of the narrow codes that a wide source was computed from, if any."""
        if self.source.width != torch.int32 or self.source.lookup is None:
            return self
        source, to_codes = self.source.lookup
        return PendingTable(source, lambda codes: self.function(to_codes(codes)), self.origin)

    def materialize(self, m: Maths) -> Fixed:
        if self._materialized is None:
            with m.graph.attributed_to(self.origin):
                self._materialized = self._materialize(m)
        return self._materialized

    def _materialize(self, m: Maths) -> Fixed:
        x = self.source
        if self.limits is not None:
            if set(self.limits) - {-inf, 0, inf}:
                ends = self.function(torch.tensor([x.low, x.high])).abs().max()
                return self.quantize(m, QParams.covering(torch.int16, 0, float(ends)))
            return self._clamped(m, x.qparams)
        codes = torch.linspace(x.low, x.high, min(x.high - x.low + 1, 2**16), dtype=torch.float64)
        reals = self.function(codes).nan_to_num(0.0, 0.0, 0.0)
        result = self.quantize(m, QParams.covering(torch.int16, 0, float(reals.abs().max())))
        return replace(result, fits_int16=x.fits_int16)

    def quantize(self, m: Maths, qparams: QParams) -> Fixed:
        with m.graph.attributed_to(self.origin):
            return self._quantize(m, qparams)

    def _quantize(self, m: Maths, qparams: QParams) -> Fixed:
        if self.limits is not None:
            return self._clamped(m, qparams)
        x = self.source
        if qparams.dtype == torch.int32:
            return self.materialize(m).quantize(m, qparams)
        if x.width != torch.int8:
            result = self._interpolated(m, qparams)
            if x.width != qparams.dtype:
                return result
        else:
            entries = qparams.encode(self.function(INT8_CODES)).numpy().astype(np.float64)
            reached = entries[x.low + 128 : x.high + 129]
            look = lookup if qparams.dtype == torch.int8 else lookup_wide
            bounds = int(reached.min()), int(reached.max())
            result = Fixed.within(
                look(m, x.data, entries), qparams.scale, qparams.zero_point, *bounds
            )
            result = result.recode(m, qparams)
        return replace(result, lookup=(x, lambda codes: qparams.encode(self.function(codes))))

    def _clamped(self, m: Maths, qparams: QParams) -> Fixed:
        assert self.limits is not None
        low, high = map(qparams.code, self.limits)
        return self.source.recode(m, qparams).clamp(m, low, high)

    def _interpolated(self, m: Maths, qparams: QParams) -> Fixed:
        source = self.source
        # An int8 result is tabulated in 128ths of a step. Its zero point can be at either end.
        gain = 128 if qparams.dtype == torch.int8 else 1
        least, most = ((end - qparams.zero_point) * gain for end in (qparams.low, qparams.high))

        def steps(offsets: torch.Tensor) -> torch.Tensor:
            reals = self.function(offsets + source.zero_point).double()
            return (reals * (gain / qparams.scale)).nan_to_num(0.0)

        def clamped(offsets: torch.Tensor) -> torch.Tensor:
            return steps(offsets).clamp(least, most)

        def once(key: Hashable, compute: Callable[[], _T]) -> _T:
            known = _COMPUTED.setdefault(m.graph, {}) if self.formula else {}
            if (key := (self.formula, source.zero_point, qparams, key)) not in known:
                known[key] = compute()
            return cast(_T, known[key])

        reach = once(source.peak, lambda: _active_reach(clamped, source.peak))
        if suits_octaves(source, reach, clamped):
            return by_octaves(m, source, self.function, qparams)
        x, stride = source, power_above(reach / 32767)
        if source.width != torch.int16 or stride < 1:
            x = source.recode(m, QParams.of(torch.int16, source.scale * stride))
        else:
            stride = 1
        reached = slice(x.low + 32768, x.high + 32769)

        def samples() -> Doubles:
            return steps((_INT16_GRID - x.zero_point) * stride).numpy()

        fit = once((x.tight, stride), lambda: _fitted(m, samples(), reached, least, most, gain / 2))
        # A quantisation with few codes, such as a mask's, cannot be off by even one.
        allowed = min(_MAX_INTERPOLATION_ERROR, (most - least) / 4)
        if fit.worst > allowed:
            codes = (
                np.rint(samples()[:-1].clip(least, most) / gain).astype(np.int64)
                + qparams.zero_point
            )
            if m.supports("GATHER"):
                return _listed(m, x, codes, qparams)
            y = by_segments(m, x, codes[reached], int(allowed / gain))
            return y.restated(scale=qparams.scale, zero_point=qparams.zero_point).quantize(
                m, qparams
            )
        y = interpolate(m, x.data, fit.table, qparams.scale / gain)
        y = y.restated(zero_point=round(-fit.offset * qparams.scale / gain / y.scale))
        harmless = gain * (_SPARE_STEPS if source.fits_int16 and gain == 1 else 1)
        if not x.zero_point and (bend := _bend(m, fit.errors, harmless, gain / 2)):
            zoom, rest = bend
            near = x.recode(m, QParams.of(torch.int16, x.scale / zoom))
            y = combine(m, "ADD", y, interpolate(m, near.data, rest, qparams.scale / gain))
        return y.quantize(m, qparams)


class _Fit(NamedTuple):
    table: Doubles
    """What to interpolate."""
    offset: int
    """What to add to that."""
    errors: Doubles
    """At each int16 code. Those that are never reached have none."""
    worst: float


def _fitted(
    m: Maths, samples: Doubles, reached: slice, least: int, most: int, enough: float
) -> _Fit:
    """`samples` has the result at each int16 code."""
    exact = samples.clip(least, most)

    def fit(values: Doubles, offset: int) -> _Fit:
        table, errors = values[::_SAMPLING].copy(), np.zeros(len(values) - 1)
        given = (interpolated(m, table) + offset).clip(least, most)
        errors[reached] = given[reached] - exact[:-1][reached]
        return _Fit(table, offset, errors, float(np.abs(errors).max()))

    if (plain := fit(exact, 0)).worst <= enough:
        return plain
    # Saturation makes a corner. Centring the table lets it come after the lookup instead.
    middle = round((exact.min() + exact.max()) / 2)
    centred = fit((samples - middle).clip(-32768, 32767), middle)
    # A bend elsewhere may be as far off, and is mended only once the corner is gone.
    mended = (np.abs(plain.errors) - 2 * np.abs(centred.errors)).max()
    return centred if mended > enough and centred.worst < plain.worst + enough else plain


def _bend(m: Maths, errors: Doubles, harmless: float, enough: float) -> tuple[int, Doubles] | None:
    """A second table that mends the first near zero, and how many times finer its codes are.

    A GELU whose input has rare peaks bends between two entries, just where most values lie.
    """
    for zoom in _ZOOMS:
        reach = 32768 // zoom
        quarters = np.abs(errors[32768 - 2 * reach : 32768 + 2 * reach]).reshape(4, -1).max(1)
        worst, beyond = quarters[1:3].max(), quarters[[0, 3]].max()
        if worst > harmless and beyond <= max(enough, worst / 8):
            near = errors[32768 - reach : 32769 + reach]
            rest = -near[:: _SAMPLING // zoom]
            rest[[0, -1]] = 0  # All the codes further out read these.
            left = interpolated(m, rest)[::zoom] + near[:-1]
            return (zoom, rest) if np.abs(left).max() < worst / 2 else None
    return None


def _listed(m: Maths, x: Fixed, entries: Integers, qparams: QParams) -> Fixed:
    """Gather the result for each int16 code from a list of them all."""
    listing = torch.from_numpy(entries).to(qparams.dtype).view(1, -1, 1)
    places = m.reshape(m.cast(x.data, torch.int32) + 32768, (1, -1))
    return Fixed(m.value(m.reshape(m.gather(listing, places), x.shape)), qparams)


def _active_reach(steps: Function, reach: float) -> float:
    """How far from zero a function still changes. A table need not cover more."""
    while reach > 1:
        grid = torch.linspace(-reach, reach, 1025, dtype=torch.float64)
        values = steps(grid)
        rising = ((values - values[0]).abs() > 0.25).nonzero()
        settling = ((values - values[-1]).abs() > 0.25).nonzero()
        if not len(rising) or not len(settling):
            break
        active = max(abs(float(grid[rising[0] - 1])), abs(float(grid[settling[-1] + 1])))
        if active > reach / 2:
            break
        reach = active
    return max(reach, 1)
