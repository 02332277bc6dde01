"""Real tensors held as integers, and conversions between ways of holding them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from math import ceil, floor, log2
from typing import Any, TypeAlias

import torch

from tosagen.errors import UnsupportedError
from tosagen.lowering.integer.fixed_point.rescale import rescale
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.pytorch.aten.operands import Traced
from tosagen.pytorch.qdq.qparams import LIMITS, WIDE, QParams

Function = Callable[[torch.Tensor], torch.Tensor]


class Quantized(Traced):
    """A float tensor that is held as integers, perhaps with work still pending on them."""

    def standing_for(self, dtype: torch.dtype) -> Quantized:
        twin = copy(self)
        twin.dtype = dtype
        return twin

    @abstractmethod
    def materialize(self, m: Maths) -> Fixed:
        """Do whatever is pending."""

    def quantize(self, m: Maths, qparams: QParams) -> Fixed:
        return self.materialize(m).quantize(m, qparams)

    def dequantize(self, m: Maths) -> Array:
        if not m.spec.support_float():
            raise UnsupportedError(
                "it has no integer form for these operands, and the target has no floats", ("+FP",)
            )
        x = self.materialize(m)
        floats = m.cast(x.data, torch.float32)
        floats = floats - float(x.zero_point) if x.zero_point else floats
        return m.cast(floats * x.scale, self.dtype)


@dataclass(eq=False)
class Fixed(Quantized):
    """`scale * (data - zero_point)`, where `scale > 0` and `low <= data <= high`."""

    data: Value
    tight: QParams
    """Its `low` and `high` are the bounds of these codes, and not of their type."""
    fits_int16: bool = False
    """True if narrowing to int16 adds negligible error, since it was computed from int8 data."""
    lookup: tuple[Fixed, Function] | None = None
    """If a table made `data`: its input, and the function from the input's codes to these."""
    dtype: torch.dtype = torch.float32
    _narrowed: Fixed | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.shape = self.data.shape
        self.fits_int16 |= self.data.dtype == torch.int8

    @classmethod
    def within(
        cls,
        data: Value,
        scale: float,
        zero_point: int,
        low: int,
        high: int,
        fits_int16: bool = False,
    ) -> Fixed:
        return cls(data, QParams(data.dtype, scale, zero_point, low, high), fits_int16)

    def restated(self, **changes: Any) -> Fixed:
        """The same codes, with another scale, zero point or bounds."""
        return replace(self, tight=replace(self.tight, **changes))

    @property
    def qparams(self) -> QParams:
        return QParams.of(self.width, self.scale, self.zero_point)

    @property
    def scale(self) -> float:
        return self.tight.scale

    @property
    def zero_point(self) -> int:
        return self.tight.zero_point

    @property
    def low(self) -> int:
        return self.tight.low

    @property
    def high(self) -> int:
        return self.tight.high

    @property
    def width(self) -> torch.dtype:
        return self.data.dtype

    @property
    def peak(self) -> int:
        """The most that a code differs from the zero point, and at least 1."""
        return max(self.zero_point - self.low, self.high - self.zero_point, 1)

    @property
    def bounds(self) -> tuple[float, float]:
        zero = self.zero_point
        return (self.low - zero) * self.scale, (self.high - zero) * self.scale

    @property
    def is_positive(self) -> bool:
        """Whether no value is negative, but for the slack that rounding leaves in bounds."""
        return (self.zero_point - self.low) << 12 < self.high - self.zero_point

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        """The reals that PyTorch's DQ node gives for codes."""
        return (codes.float() - self.zero_point) * self.scale

    def materialize(self, m: Maths) -> Fixed:
        return self

    def moved(self, data: Array) -> Fixed:
        """Other codes with the same meaning and bounds."""
        assert isinstance(data, Value)
        return replace(self, data=data, lookup=None)

    def times(self, factor: float) -> Fixed:
        return self.restated(scale=self.scale * factor)

    def quantize(self, m: Maths, qparams: QParams) -> Fixed:
        return self.recode(m, qparams).clamp(m, qparams.low, qparams.high)

    def recode(self, m: Maths, qparams: QParams, fuses: bool = False) -> Fixed:
        """Change type, scale and zero point, saturating at the limits of the type alone.

        `fuses` says that an NPU can do this as the next operator reads its operand.
        """
        dtype, scale, zero_point = qparams.dtype, qparams.scale, qparams.zero_point
        if (dtype, scale, zero_point) == (self.width, self.scale, self.zero_point):
            return self
        # An NPU is four times as fast at a CAST to int32 with a RESCALE fused into it as at a
        # lone RESCALE of int16.
        fuses = fuses and m.spec.tuning.rescales_operands
        x = self if self.width == torch.int8 else self.centred(m, None if fuses else torch.int32)
        if (dtype, scale, zero_point) == (x.width, x.scale, x.zero_point):
            return x
        ratio = x.scale / scale
        # RESCALE's input must stay below its upper limit, though it may reach the lower one.
        if dtype == torch.int32 and max(x.peak, x.high - x.zero_point + 1) * ratio > 2 * WIDE:
            return x._recode_large(m, qparams)
        if zero_point and dtype != torch.int8:
            return x._recode_offset(m, qparams)
        data = rescale(
            m, x.data, ratio, dtype, peak=x.peak, input_zp=x.zero_point, output_zp=zero_point
        )
        low, high = ((code - x.zero_point) * ratio + zero_point for code in (x.low, x.high))
        least, most = LIMITS[dtype]
        low, high = (min(max(code, least), most) for code in (floor(low), ceil(high)))
        return Fixed.within(
            data, scale, zero_point, low, high, x.fits_int16 and dtype != torch.int32
        )

    def _recode_large(self, m: Maths, qparams: QParams) -> Fixed:
        """RESCALE cannot fill int32, so a multiplication does."""
        x = self.centred(m, torch.int32)
        ratio = x.scale / qparams.scale
        reach = min(int((2**31 - 2 - abs(qparams.zero_point)) / ratio * (1 - 2**-29)), x.peak)
        shift = max(30 - ceil(log2(ratio)), 0)
        factor = min(round(ratio * 2**shift), 2**31 - 1)
        data = m.elementwise("MUL", [x.clamp(m, -reach, reach).data, factor], shift=shift)
        data = data + qparams.zero_point if qparams.zero_point else data
        return Fixed(m.value(data), qparams.full_range())

    def _recode_offset(self, m: Maths, qparams: QParams) -> Fixed:
        """Only int8 has a zero point in RESCALE, so another type's is added in int32."""
        x, reach = self.centred(m, torch.int32), ceil(2**17 * qparams.scale / self.scale)
        x = x.clamp(m, -reach, reach) if qparams.dtype == torch.int16 else x
        x = x.times(min(1.0, 2**17 * qparams.scale / x.scale))
        data = m.value(x.at(m, qparams.scale).data + qparams.zero_point)
        if qparams.dtype != torch.int32:
            data = rescale(m, data, 1.0, qparams.dtype, peak=2**20)
        return Fixed(data, qparams.full_range())

    def at(self, m: Maths, scale: float, fuses: bool = False) -> Fixed:
        """In int32 with no zero point, at a scale at which it fits."""
        return self.recode(m, QParams.of(torch.int32, scale), fuses)

    def centred(self, m: Maths, width: torch.dtype | None = None) -> Fixed:
        """The same numbers exactly, with no zero point, and at least as wide as `width`."""
        if self.width == torch.int8:
            x = self.recode(m, QParams.of(width or torch.int16, self.scale))
            return replace(x, fits_int16=True)
        if not self.zero_point and width in (None, torch.int16, self.width):
            return self
        data, zero = m.cast(self.data, torch.int32), self.zero_point
        data = m.value(data - zero if zero else data)
        return Fixed.within(data, self.scale, 0, self.low - zero, self.high - zero, self.fits_int16)

    def narrowed(self, m: Maths) -> Fixed:
        """In int16 with no zero point. The ratio is a power of two, which NPUs apply for free."""
        if self._narrowed is None:
            x = self.centred(m)
            if x.width != torch.int16:
                x = x.recode(m, QParams.of(torch.int16, x.scale * power_above(x.peak / 32767)))
            self._narrowed = x
        return self._narrowed

    def compact(self, m: Maths) -> Fixed:
        """In no more than 16 bits if that loses nothing."""
        return self.narrowed(m) if self.fits_int16 and self.width == torch.int32 else self

    def clamp(self, m: Maths, low: int, high: int) -> Fixed:
        """Limit the codes. A limit that the bounds already keep costs nothing."""
        if low <= self.low and self.high <= high:
            return self
        least, most = (low if low > self.low else None), (high if high < self.high else None)
        data = m.value(m.clamp(self.data, least, most))
        low, high = (min(max(code, low), high) for code in (self.low, self.high))
        return self.moved(data).restated(low=low, high=high)

    def saturated(self, m: Maths, reach: float) -> Fixed:
        """The same up to `reach` either side of zero. Larger values stay at least that large."""
        steps, zero = ceil(reach / self.scale), self.zero_point
        low, high = max(zero - steps, min(self.low, zero)), min(zero + steps, max(self.high, zero))
        return replace(self.clamp(m, low, high), lookup=None).restated(scale=min(self.scale, reach))


Real: TypeAlias = Quantized | Value | torch.Tensor | float
"""Any operand of fixed-point arithmetic. A `Value` among them holds plain integers or bools."""
RealTensor: TypeAlias = Quantized | Value | torch.Tensor


def power_above(number: float) -> float:
    """The least power of two that is no less than `number`."""
    return float(2.0 ** ceil(log2(number)))
