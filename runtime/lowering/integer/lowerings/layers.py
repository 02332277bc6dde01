"""Convolutions, linear layers and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import prod

import numpy as np
import torch

from tosagen.errors import UnsupportedError
from tosagen.generated.enums import DType
from tosagen.lowering.call import DECLINED, Call, Declined, Outcome
from tosagen.lowering.floats.nn.accumulation import Arithmetic
from tosagen.lowering.floats.nn.convolution import Geometry
from tosagen.lowering.floats.nn.products import matrix_multiply
from tosagen.lowering.integer.fixed_point.arithmetic import combine
from tosagen.lowering.integer.fixed_point.constants import QuantizedConstant, reals_of
from tosagen.lowering.integer.fixed_point.fixed import (
    Fixed,
    Quantized,
    Real,
    RealTensor,
    power_above,
)
from tosagen.lowering.integer.fixed_point.lookup import Doubles
from tosagen.lowering.integer.fixed_point.rescale import rescale
from tosagen.lowering.integer.lowerings import npu_shapes
from tosagen.lowering.integer.lowerings.elementwise import add, times
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.lowering.registration import integer_lowering
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.qdq.qparams import WIDE, QParams

aten = torch.ops.aten
Layer = Callable[[Value, Array, Array | None, Arithmetic], Array]
"""Takes the input's codes, the weights' and the bias, as `convolve` and `project` do."""

_MAX_BIAS = {torch.int8: 2.0**30, torch.int16: 2.0**38}
"""The sum must fit int32 in the one case, and NPUs hold a bias in 40 bits in the other."""
_MAX_SUM = {torch.int8: 2.0**31 - 1, torch.int16: 2.0**47 - 1}
_MAX_INT16_DEPTH = 256
"""Up to this many terms, a dot product's bound is near enough for 16 bits to hold it."""


class Accumulator:
    """Takes sums of products, with a scale and a bound for each channel, to a single scale."""

    def __init__(
        self, m: Maths, scales: Doubles, peaks: Doubles, qparams: QParams | None, room: int = 1
    ) -> None:
        """Sums that must be shifted into int32 then fit there `room` times over."""
        self._m, self._scales, self._peaks = m, scales, peaks
        self._reach = float((scales * peaks).max())
        fits = qparams and (qparams.dtype != torch.int32 or self._reach <= WIDE * qparams.scale)
        if qparams and fits and (qparams.dtype == torch.int8 or not qparams.zero_point):
            self._qparams = qparams.full_range()
        elif scales.size == 1:
            shift = 1 if peaks.max() < 2**31 else power_above(peaks.max() * room / WIDE / 2)
            self._qparams = QParams.of(torch.int32, float(scales[0]) * shift)
        else:
            self._qparams = QParams.of(torch.int32, self._reach / WIDE)

    def finish(self, sums: Value, channels: slice, as_int48: bool = False) -> Value:
        dtype, scale, zero_point = (
            self._qparams.dtype,
            self._qparams.scale,
            self._qparams.zero_point,
        )
        scales, peaks = (v if v.size == 1 else v[channels] for v in (self._scales, self._peaks))
        if sums.tensor.dtype == self._m.storage(dtype) and (scales == scale).all():
            return sums
        peaks = np.broadcast_to(peaks, scales.shape) if scales.size > 1 else peaks.max()
        return rescale(
            self._m,
            sums,
            scales / scale,
            dtype,
            peak=peaks,
            output_zp=zero_point,
            as_int48=as_int48,
        )

    def result(self, data: Array) -> Fixed:
        qparams = self._qparams
        if qparams.dtype == torch.int32:
            peak = min(round(self._reach / qparams.scale) + 1, qparams.high)
            qparams = replace(qparams, low=-peak, high=peak)
        return Fixed(self._m.value(data), qparams)


def operand(m: Maths, x: Quantized, width: torch.dtype | None = None) -> Fixed:
    """`x` in a form that TOSA's dot products take: int8, or int16 with no zero point."""
    fixed = x.materialize(m)
    if fixed.width == torch.int8 and width != torch.int16:
        return fixed
    if fixed.width == torch.int32 and not fixed.fits_int16 and fixed.peak > 2**16:
        raise UnsupportedError("an operand is not quantised, so its range is not known", ("+FP",))
    if fixed.fits_int16 and not m.supports("MATMUL", A=DType.INT16):
        return fixed.quantize(m, QParams.covering(torch.int8, *fixed.bounds))
    return fixed.narrowed(m)


def unquantized(m: Maths) -> Declined:
    """What a product gives when one of its factors has no Q/DQ pair."""
    if m.spec.support_float():
        return DECLINED
    raise UnsupportedError("one of its factors is not quantised", ("+FP",))


def _as_weights(m: Maths, weight: RealTensor, axis: int) -> RealTensor:
    """Float weights get 16 bits on a target that has no floats, and cost two layers."""
    if not isinstance(weight, torch.Tensor) or m.spec.support_float():
        return weight
    others = [dim for dim in range(weight.ndim) if dim != axis]
    peaks = weight.double().abs().amax(others, keepdim=True)
    if not peaks.isfinite().all():
        return weight
    scale = torch.where(peaks > 0, peaks, 1) / (127 * 256)
    return QuantizedConstant((weight / scale).round().to(torch.int16), scale, torch.zeros(()))


def apply_weights(
    m: Maths,
    layer: Layer,
    x: Fixed,
    weight: QuantizedConstant,
    scales: Doubles,
    bias: torch.Tensor | None,
    to: QParams | None,
    axis: int = 0,
) -> Fixed:
    """Run a layer with one of `scales` for each output channel along `axis`, or one for all."""
    codes, zero_points = weight.data, weight.zero_point.flatten()
    if codes.dtype == torch.int8 and (zero_points == zero_points[0]).all():
        zero_point = int(zero_points[0])
    else:
        steps, zero_point = (codes - weight.zero_point).round(), 0
        codes = ((steps + 128) % 256 - 128).to(torch.int8)
        if (codes != steps).any():  # Weights beyond int8 are applied a byte at a time.
            zero, upper = torch.zeros(()), (steps - codes) / 256
            low, high = (replace(weight, data=byte, zero_point=zero) for byte in (codes, upper))
            large = apply_weights(m, layer, x, high, scales * 256, None, None, axis)
            small = apply_weights(m, layer, x, low, scales, bias, large.qparams, axis)
            return combine(m, "ADD", small, large)
    given, scales = scales, scales * x.scale
    depth = codes.numel() // (scales.size if scales.size > 1 else min(codes.shape[:2]))
    peaks = np.array([float(depth * x.peak * (128 + abs(zero_point)))])
    offsets = None
    if bias is not None:
        steps = bias.flatten().numpy() / scales
        excess = np.maximum(np.abs(steps) / (_MAX_BIAS[x.width] - 1), 1)
        if 1 < excess.max() < np.inf and weight.scale.numel() == excess.size:
            # Where the bias dwarfs all that a channel's weights can add, they need fewer bits.
            coarser = (codes.double() - zero_point) / torch.from_numpy(excess).view_as(weight.scale)
            codes = (coarser.round() + zero_point).to(torch.int8)
            scales, steps = scales * excess, steps / excess
        if np.abs(steps).max() > _MAX_BIAS[x.width]:
            # The bias dwarfs all that the weights can add, and is added at a coarser scale.
            product = apply_weights(m, layer, x, weight, given, None, None, axis)
            return combine(m, "ADD", product, bias)
        offsets, peaks = torch.from_numpy(np.rint(steps).astype(np.int64)), peaks + np.abs(steps)
    if peaks.max() > _MAX_SUM[x.width] or to is None:
        # The weights themselves give a closer bound. If even that overflows, they go in halves.
        sizes = (codes.int() - zero_point).abs_()
        closer = sizes.movedim(axis, 0).flatten(1).sum(1).clamp(min=1).double().numpy() * x.peak
        closer = closer if closer.size == scales.size else closer.max()
        peaks = peaks + closer - depth * x.peak * (128 + abs(zero_point))
        if peaks.max() > _MAX_SUM[x.width]:
            first, second = (replace(weight, data=half) for half in _halves(weight, sizes, axis))
            return combine(
                m,
                "ADD",
                apply_weights(m, layer, x, first, given, bias, None, axis),
                apply_weights(m, layer, x, second, given, None, None, axis),
            )
    sums = Accumulator(m, scales, peaks, to)
    how = Arithmetic(x.zero_point, zero_point, sums.finish)
    if weight.levels <= 16 and _fits_int4(m, x, codes.short() - zero_point, offsets, axis):
        finish = partial(sums.finish, as_int48=x.width == torch.int16)
        codes, how = codes - zero_point, Arithmetic(x.zero_point, 0, finish, int4=True)
    return sums.result(layer(x.data, codes, offsets, how))


def _fits_int4(
    m: Maths, x: Fixed, steps: torch.Tensor, offsets: torch.Tensor | None, axis: int
) -> bool:
    """Tell whether 4-bit weights, less their zero point, can be stored as INT4. Warn if not."""
    sizes, bias = steps.abs(), 0 if offsets is None else int(offsets.abs().max())
    if not m.supports("CONV2D", weight=DType.INT4):
        reason = f"{m.spec} lacks +int4"
    elif sizes.max() > 7:
        reason = "INT4 holds only -7 to 7: quantise symmetrically to that range"
    elif x.width == torch.int16 and (
        int(sizes.movedim(axis, 0).flatten(1).sum(1).max()) * 2**15 + bias >= 2**31
    ):
        reason = "their sums of int16 activations need more than 32 bits"
    else:
        return True
    m.warn(f"4-bit weights were widened to INT8, as {reason}")
    return False


def _halves(weight: QuantizedConstant, sizes: torch.Tensor, axis: int) -> list[torch.Tensor]:
    """Codes that share out each output channel's weights, and have zeros in the other's places."""
    rows = sizes.movedim(axis, 0)
    running = rows.flatten(1).cumsum(1)
    early = (2 * running <= running[:, -1:]).view(rows.shape).movedim(0, axis)
    zero = weight.zero_point.to(weight.data.dtype)
    return [torch.where(places, weight.data, zero) for places in (early, ~early)]


def _channel_scales(weight: QuantizedConstant, axis: int) -> Doubles | None:
    """One scale for each index along `axis`, unless the scale varies along another."""
    if weight.scale.numel() == 1:
        return weight.scale.numpy().reshape(1)
    scale = weight.scale.reshape((1,) * (weight.ndim - weight.scale.ndim) + weight.scale.shape)
    rows = scale.movedim(axis, 0).reshape(scale.shape[axis], -1)
    return rows[:, 0].numpy() if (rows == rows[:, :1]).all() else None


@integer_lowering(*ops.CONVOLUTIONS)
def convolution(call: Call, x: RealTensor, weight: RealTensor, bias: RealTensor | None) -> Outcome:
    m, geometry = call.m, Geometry.of(call)
    weight = _as_weights(m, weight, int(geometry.transposed))
    if not (isinstance(x, Quantized) and isinstance(weight, Quantized)):
        return unquantized(m)

    def layer(codes: Value, kernel: Array, offsets: Array | None, how: Arithmetic) -> Array:
        return npu_shapes.sliding(m, codes, kernel, offsets, how, geometry)

    transposed, groups, shape = geometry.transposed, geometry.groups, [-1, *[1] * (weight.ndim - 2)]
    x, known = operand(m, x), reals_of(bias)
    fused = bias is None or known is not None
    to = call.destination if fused else None
    if isinstance(weight, QuantizedConstant):
        scales = _channel_scales(weight, int(transposed))
        if scales is None:
            return DECLINED
        scales = np.tile(scales, groups) if transposed and scales.size > 1 else scales
        offsets = None if known is None else known.view(shape)
        y = apply_weights(m, layer, x, weight, scales, offsets, to, int(transposed))
    else:
        kernel = weight.materialize(m)
        if kernel.width != torch.int8:
            kernel = kernel.quantize(m, QParams.covering(torch.int8, *kernel.bounds))
        fused = bias is None
        y = _by_computed_kernel(m, layer, x, kernel, int(transposed), to if fused else None)
    return y if fused else combine(m, "ADD", y, m.call(aten.reshape.default, bias, shape))


def _by_computed_kernel(
    m: Maths, layer: Layer, x: Fixed, kernel: Fixed, axis: int, to: QParams | None
) -> Fixed:
    """Where a sum could overflow, the kernel is applied in parts, with zeros elsewhere."""
    depth = prod(kernel.shape) // kernel.shape[axis]
    most = min(int(_MAX_SUM[x.width] // (x.peak * kernel.peak)), depth)
    if most == depth:
        parts = [kernel.data]
    else:
        shape = [1 if dim == axis else size for dim, size in enumerate(kernel.shape)]
        groups, zero = torch.arange(depth).view(shape) // most, kernel.zero_point
        parts = [m.value(m.where(groups == at, kernel.data, zero)) for at in groups.unique()]
    sums = _pairwise(m, x, kernel, most, None if parts[1:] else to)
    how = Arithmetic(x.zero_point, kernel.zero_point, sums.finish)
    return reduce(
        partial(combine, m, "ADD"), (sums.result(layer(x.data, p, None, how)) for p in parts)
    )


def _pairwise(
    m: Maths, a: Fixed, b: Fixed, depth: int, to: QParams | None, room: int = 1
) -> Accumulator:
    peak = float(depth * a.peak * b.peak)
    return Accumulator(m, np.array([a.scale * b.scale]), np.array([peak]), to, room)


def matrix_product(
    m: Maths, a: Quantized, b: Quantized, to: QParams | None, room: int = 1
) -> Fixed:
    """`torch.matmul` of two tensors with one scale each."""
    x, y = operand(m, a), operand(m, b)
    if x.width != y.width:
        x, y = operand(m, x, torch.int16), operand(m, y, torch.int16)
    if (depth := x.shape[-1]) * x.peak * y.peak > _MAX_SUM[x.width]:
        halves = (
            matrix_product(
                m,
                x.moved(m.narrow(x.data, x.ndim - 1, start, size)),
                y.moved(m.narrow(y.data, max(y.ndim - 2, 0), start, size)),
                None,
            )
            for start, size in ((0, depth // 2), (depth // 2, depth - depth // 2))
        )
        return combine(m, "ADD", next(halves), next(halves))
    sums = _pairwise(m, x, y, depth, to, room)
    how = Arithmetic(x.zero_point, y.zero_point, sums.finish)
    result = sums.result(matrix_multiply(m, x.data, y.data, how))
    return replace(result, fits_int16=x.width == torch.int8 and x.shape[-1] <= _MAX_INT16_DEPTH)


def _dense(
    m: Maths, x: RealTensor, weight: RealTensor, bias: Real | None, to: QParams | None
) -> Fixed | Declined:
    """`x @ weight.T + bias`."""
    weight = _as_weights(m, weight, 0) if weight.ndim == 2 else weight
    if not (isinstance(x, Quantized) and isinstance(weight, Quantized)):
        return unquantized(m)
    known = reals_of(bias)
    if isinstance(weight, QuantizedConstant) and weight.ndim == 2:
        scales = _channel_scales(weight, 0)
        if scales is None:
            return DECLINED
        if known is not None and known.shape[-1:] == (known.numel(),) == weight.shape[:1]:
            known, bias = known.flatten(), None
        else:
            known = None
        y = apply_weights(
            m,
            partial(npu_shapes.dense, m),
            operand(m, x),
            weight,
            scales,
            known,
            to if bias is None else None,
        )
    else:
        y = matrix_product(m, x, m.call(aten.t.default, weight), to if bias is None else None)
    return y if bias is None else combine(m, "ADD", y, bias)


@integer_lowering("linear")
def linear(call: Call, x: RealTensor, weight: RealTensor, bias: RealTensor | None) -> Outcome:
    return _dense(call.m, x, weight, bias, call.destination)


def product_of(
    m: Maths, a: RealTensor, b: RealTensor, bias: Real | None, to: QParams | None
) -> Fixed | Declined:
    """`a @ b + bias`, as a layer if `b` is a matrix of weights."""
    if isinstance(b, QuantizedConstant | torch.Tensor) and b.ndim == 2:
        return _dense(m, a, m.call(aten.t.default, b), bias, to)
    if not (isinstance(a, Quantized) and isinstance(b, Quantized)):
        return unquantized(m)
    y = matrix_product(m, a, b, to if bias is None else None)
    return y if bias is None else combine(m, "ADD", y, bias)


@integer_lowering("addmm", "baddbmm")
def addmm(
    call: Call, base: Real, a: RealTensor, b: RealTensor, /, beta: float, alpha: float
) -> Outcome:
    m, bias = call.m, times(call.m, base, beta) if beta else None
    if alpha == 1 and call.name == "addmm":
        return product_of(m, a, b, bias, call.destination)
    y = product_of(m, a, b, None, None)
    if y is DECLINED:
        return y
    return times(m, y, alpha) if bias is None else add(call, bias, y, alpha)
