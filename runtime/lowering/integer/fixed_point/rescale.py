"""RESCALE, kept within the specification's limits for any ratio."""

from math import frexp
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.lowering.maths import Maths, Value
from tosagen.tosa.graph import Tensor

Ratio = float | npt.NDArray[np.float64]

_MAX_SHIFT = 62
MAX_PRODUCT_SHIFT = 31
"""A MUL of two computed tensors with a longer shift is costly to get right on an NPU."""
_SATURATING = 2.0**17
"""A result this large saturates int16 and int8, whatever the zero point."""
_DEFINED = 2.0**29
"""RESCALE is undefined for some multipliers once its result passes this."""


def encode(ratio: Ratio, bits: int) -> tuple[Any, Any]:
    """Multipliers of `bits` bits and their shifts. Tiny ratios give up multiplier bits."""
    if isinstance(ratio, float):
        fraction, exponent = frexp(ratio)
        shift = min(bits - exponent, _MAX_SHIFT)
        return [min(round(fraction * 2.0 ** (shift + exponent)), 2**bits - 1)], [shift]
    shifts = np.minimum(bits - np.frexp(ratio)[1], _MAX_SHIFT)
    multipliers = np.minimum(np.rint(np.ldexp(ratio, shifts)), 2**bits - 1)
    return multipliers.astype(np.int32 if bits > 15 else np.int16), shifts.astype(np.int8)


def rescale(
    m: Maths,
    x: Value,
    ratio: Ratio,
    dtype: torch.dtype,
    *,
    peak: Ratio,
    input_zp: int = 0,
    output_zp: int = 0,
    as_int48: bool = False,
) -> Value:
    """`(x - input_zp) * ratio + output_zp`, rounded and saturated to `dtype`.

    `peak` bounds `|x - input_zp|`. It and `ratio` may have an entry for each index of the last
    axis. Only int8 takes zero points. A result in int32 must be known to stay within 2**29.
    With `as_int48`, a sum that is held in int32 is rounded exactly as one in int48 would be.
    """
    tensor, scale32 = x.tensor, not as_int48 and x.tensor.dtype != DType.INT48
    if not isinstance(ratio, np.ndarray) or ratio.size == 1:
        ratio, peak = (float(r.max() if isinstance(r, np.ndarray) else r) for r in (ratio, peak))
    if not scale32:
        # Nothing clamps int48, and its multipliers allow no large ratio. A shift to int32 does.
        peak = np.maximum(peak, 2.0**16)
        if _exceeds(ratio, 2**12) if dtype == torch.int32 else _exceeds(peak * ratio, _DEFINED / 2):
            first = 2.0 ** -np.maximum(np.ceil(np.log2(peak / _DEFINED)), 0)
            tensor, scale32 = _emit(m, tensor, first, scale32, DType.INT32), True
            ratio, peak = ratio / first, peak * first
    if dtype != torch.int32 and _exceeds(peak * ratio, _DEFINED / 2):
        ratio = np.minimum(ratio, _SATURATING)
        if _exceeds(peak * ratio, _DEFINED / 2):
            tensor = _limit(m, tensor, _SATURATING / np.maximum(ratio, 2.0**-13))
    elif isinstance(ratio, float) and dtype != torch.int32 and _has_no_room_to_rescale(m, tensor):
        tensor, ratio = _multiply(m, tensor, ratio), 1.0
    output = m.storage(dtype)
    return Value(m, _emit(m, tensor, ratio, scale32, output, input_zp, output_zp), dtype, x.shape)


def _has_no_room_to_rescale(m: Maths, x: Tensor) -> bool:
    shifted = isinstance(x.producer, ops.Mul) and bool(x.producer.shift)
    return shifted and not m.spec.tuning.rescales_shifted_products


def _multiply(m: Maths, x: Tensor, ratio: float) -> Tensor:
    """Scale a shifted product with MUL, whose output stage on an NPU has no room for a RESCALE."""
    earlier = x.producer
    assert isinstance(earlier, ops.Mul)
    # Floating point may have left a power of two just short of itself.
    (multiplier,), (shift,) = encode(ratio * (1 + 2**-40), 31)
    combined = earlier.shift + shift - 30
    if multiplier == 2**30 and 0 < combined <= MAX_PRODUCT_SHIFT:
        return m.builder.mul(earlier.input1, earlier.input2, shift=combined)
    return m.builder.mul(x, m.number(multiplier, x), shift=shift)


def _exceeds(values: Any, limit: float) -> bool:
    return bool(values > limit if isinstance(values, float) else (values > limit).any())


def _limit(m: Maths, x: Tensor, limits: Any) -> Tensor:
    """Cut off inputs that would saturate anyway."""
    limits = np.where(limits < 2**30, np.ceil(limits), 2**31 - 1)
    shape = (*(1,) * (x.rank - 1), limits.size)[: x.rank]
    low, high = (m.graph.add_const(shape, DType.INT32, bound) for bound in (-limits, limits))
    return m.builder.minimum(m.builder.maximum(m.convert(x, DType.INT32), low), high)


def _emit(
    m: Maths,
    x: Tensor,
    ratio: Ratio,
    scale32: bool,
    output: DType,
    input_zp: int = 0,
    output_zp: int = 0,
) -> Tensor:
    multipliers, shifts = encode(ratio, 31 if scale32 else 15)
    return m.builder.rescale(
        x,
        multiplier=multipliers,
        shift=shifts,
        input_zp=input_zp,
        output_zp=output_zp,
        scale32=scale32,
        rounding_mode="SINGLE_ROUND",
        per_channel=len(shifts) > 1,
        output=output,
    )
