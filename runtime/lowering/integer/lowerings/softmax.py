"""Softmax in integers: exponentials from tables, and one reciprocal for each row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from math import exp, floor, log

import torch

from tosagen.generated.enums import DType
from tosagen.lowering.call import Call
from tosagen.lowering.integer.fixed_point.arithmetic import combine, maximum, multiply, total
from tosagen.lowering.integer.fixed_point.constants import materialize
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Quantized, RealTensor
from tosagen.lowering.integer.fixed_point.lookup import (
    INT8_CODES,
    INT16_KNOTS,
    INT16_SAMPLES,
    interpolate,
    lookup,
    lookup_knots,
    lookup_wide,
)
from tosagen.lowering.integer.fixed_point.powers import inverse_root, logarithm
from tosagen.lowering.maths import Maths
from tosagen.lowering.registration import integer_lowering
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.qdq.attention import STEPS, whole_steps
from tosagen.pytorch.qdq.qparams import QParams

_ONE = 32000
"""The code of 1.0 among 16-bit exponentials, which leaves room for a tangent to overshoot."""
_CUTOFF_16 = log(2 * _ONE) + 0.25
"""How far below its row's maximum a score is when its 16-bit exponential rounds to zero."""
_LONG_ROW = 128
"""In longer rows, terms too small for 16 bits can add up to something that matters."""


@dataclass(eq=False)
class Softmax(Quantized):
    """A pending softmax. A product with attention's values can divide by the sums afterwards."""

    scores: Fixed
    dim: int
    origin: object
    """The FX node that asked for it. The work is done later, and put down to that."""
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        self.shape = self.scores.shape

    def materialize(self, m: Maths, to: QParams | None = None) -> Fixed:
        with m.graph.attributed_to(self.origin):
            terms = self.fine_terms(m)
            inverse = inverse_root(m, self.sums(m, terms), 1, True, terms, to)
            return replace(multiply(m, terms, inverse, reach=1.01), fits_int16=False)

    def gaps(self, m: Maths, offset: float = 0.0) -> Fixed:
        """Each score less its row's maximum, plus `offset`."""
        x = self.scores.compact(m)
        top = maximum(m, x, self.dim)
        gaps = replace(combine(m, "SUB", x, top).restated(high=0), fits_int16=False)
        if offset and gaps.scale > offset / 2**15:  # The offset would be rounded.
            gaps = gaps.saturated(m, 3 * offset)
        return combine(m, "ADD", gaps, offset) if offset else gaps

    def terms_8(self, m: Maths, with_remainders: bool, least: float) -> list[Fixed]:
        """The exponentials in int8, with each row's largest as 1, and their rounding errors.

        One that is `least` of a step is rounded up.
        """
        step = (_CUTOFF_16 if with_remainders else log(STEPS / least) + 0.05) / 255
        step = self.scores.scale if self.scores.width == torch.int8 else step
        index = self.gaps(m).quantize(m, QParams.of(torch.int8, step, 127))
        qparams = QParams.covering(torch.int8, 0, 1)
        steps = index.decode(INT8_CODES).double().exp() * STEPS
        whole = whole_steps(steps, least)
        parts = [Fixed(lookup(m, index.data, whole.numpy() + qparams.zero_point), qparams)]
        if with_remainders:
            fine = QParams.of(torch.int8, qparams.scale / 254)
            parts.append(Fixed(lookup(m, index.data, (steps - whole).numpy() * 254), fine))
        return parts

    def terms_16(self, m: Maths, power: float = 1.0) -> Fixed:
        """The same in int16, raised to `power`."""
        if self.scores.width == torch.int8 and m.supports("TABLE", input1=DType.INT16):
            step = self.scores.scale / 128  # Every gap falls on a knot.
            index = self.gaps(m).quantize(m, QParams.of(torch.int16, step))
            entries = (INT16_KNOTS.clamp(max=0) * step * power).exp().numpy() * _ONE
            terms = Fixed.within(lookup_knots(m, index.data, entries), 1 / _ONE, 0, 0, _ONE)
        elif self.scores.width == torch.int8:
            index = self.gaps(m).quantize(m, QParams.of(torch.int8, self.scores.scale, 127))
            entries = (index.decode(INT8_CODES).double() * power).exp().numpy() * _ONE
            terms = Fixed.within(lookup_wide(m, index.data, entries), 1 / _ONE, 0, 0, _ONE)
        else:
            top = 32767
            step = _CUTOFF_16 / power / (top + 32768)
            index = self.gaps(m, top * step).quantize(m, QParams.of(torch.int16, step))
            samples = ((INT16_SAMPLES - top) * step * power).exp().numpy() * _ONE
            terms = interpolate(m, index.data, samples, 1 / _ONE)
        return replace(
            terms.recode(m, QParams.of(torch.int16, 1 / _ONE)).restated(low=0), fits_int16=False
        )

    def fine_terms(self, m: Maths) -> Fixed:
        if not self.shape or self.shape[self.dim] <= _LONG_ROW:
            return self.terms_16(m)
        roots = self.terms_16(m, 0.5)
        return multiply(m, roots, roots)

    def sums(self, m: Maths, *parts: Fixed) -> Fixed:
        """Each row's total, which its largest term makes at least 1."""
        sums = reduce(partial(combine, m, "ADD"), (total(m, part, self.dim) for part in parts))
        return sums.restated(low=max(floor(exp(-0.1) / sums.scale), 1))


@integer_lowering(*ops.SOFTMAXES)
def softmax(call: Call, x: RealTensor, dim: int) -> Quantized:
    pending = Softmax(materialize(call.m, x), dim, call.origin)
    return pending if call.destination is None else pending.materialize(call.m, call.destination)


@integer_lowering(*ops.LOG_SOFTMAXES)
def log_softmax(call: Call, x: RealTensor, dim: int) -> Fixed:
    m, rows = call.m, Softmax(materialize(call.m, x), dim, call.origin)
    return combine(m, "SUB", rows.gaps(m), logarithm(m, rows.sums(m, rows.fine_terms(m))))
