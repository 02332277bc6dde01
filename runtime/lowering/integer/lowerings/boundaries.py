"""Q and DQ nodes themselves, and casts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf
from typing import SupportsFloat, SupportsInt

import torch
from torch.fx import Node

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.lowering.call import Call
from tosagen.lowering.integer.fixed_point.arithmetic import combine, multiply
from tosagen.lowering.integer.fixed_point.constants import QuantizedConstant, constant, materialize
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Quantized, RealTensor
from tosagen.lowering.integer.fixed_point.rescale import rescale
from tosagen.lowering.integer.fixed_point.tables import PendingTable
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.lowering.registration import INTEGER_LOWERINGS, integer_lowering
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.operands import Argument
from tosagen.pytorch.qdq.qparams import LIMITS, WIDE, QParams, qparams_of


@dataclass(eq=False, slots=True)
class _Codes(Value):
    """A Q node's result, which remembers for the DQ node what is known of it."""

    known: Fixed | None = None


def from_codes(codes: Value, scale: float, zero_point: int) -> Fixed:
    """The reals that integers stand for."""
    if codes.dtype == torch.uint8:  # These are stored in int16, and computed with in int8.
        codes = rescale(codes.m, codes, 1.0, torch.int8, peak=2**15, output_zp=-128)
        zero_point -= 128
    if codes.dtype not in LIMITS:
        raise UnsupportedError(f"TOSA cannot compute with quantised values of type {codes.dtype}")
    return Fixed(codes, _checked(QParams.of(codes.dtype, scale, zero_point)))


def _checked(qparams: QParams) -> QParams:
    if qparams.dtype not in LIMITS:
        raise UnsupportedError(f"TOSA cannot compute with quantised values of type {qparams.dtype}")
    if not 0 < qparams.scale < inf:
        raise TosagenError(f"a scale must be positive and finite, not {qparams.scale}")
    least, most = LIMITS[qparams.dtype]
    if not least <= qparams.zero_point <= most:
        raise TosagenError(f"the zero point {qparams.zero_point} is outside {qparams.dtype}")
    return qparams


def _static(call: Call) -> None:
    if any(isinstance(arg, Value | Quantized) for arg in call.args[1:]):
        dynamic(call)


@integer_lowering(
    "choose_qparams", "choose_qparams_symmetric", "choose_qparams_per_token_asymmetric"
)
def dynamic(call: Call) -> None:
    raise UnsupportedError(
        "dynamic quantisation chooses scales at run time, and TOSA's are constants;"
        " quantise statically, with calibration"
    )


@integer_lowering("quantize_per_tensor")
def quantize(
    call: Call, x: RealTensor, scale: float, zero_point: int, quant_min: int, quant_max: int
) -> Array:
    _static(call)
    m, dtype = call.m, call.result.dtype
    if isinstance(x, QuantizedConstant | torch.Tensor):
        return _constant_codes(call, x)
    low, high = int(quant_min), int(quant_max)
    qparams = _checked(qparams_of(scale, zero_point, low, high, dtype))
    if isinstance(x, Value):
        return _round_floats(m, x, float(scale), int(zero_point), low, high, dtype)
    with m.graph.attributed_to(_producer(call)):
        if isinstance(x, Fixed) and x.lookup and _has_lost_precision(call, x, qparams):
            x = x if _fills_its_bounds(x) else PendingTable.of(x, m).narrow_sourced()
        elif _has_lost_precision(call, x, qparams):
            raise UnsupportedError(
                "too many operators lead here with no Q/DQ pair to tell their ranges, so integers"
                " would be far off; quantise what lies between them",
                ("+FP",),
            )
        result = x.quantize(m, qparams)
    data = result.data
    if dtype != qparams.dtype:
        data = m.value(m.cast(m.cast(data, torch.int32) - LIMITS[qparams.dtype][0], dtype))
    return _Codes(m, data.tensor, dtype, data.shape, known=result)


def _constant_codes(call: Call, x: QuantizedConstant | torch.Tensor) -> torch.Tensor:
    reals = x.dequantize(call.m) if isinstance(x, QuantizedConstant) else x
    return call.evaluate([reals, *call.args[1:]])


def _producer(call: Call) -> Node:
    """The node whose result a Q node rescales. That RESCALE, or its refusal, is put down to it."""
    node = call.origin
    while call.is_whole_node and (node is call.origin or ops.name_of(node.target) in ops.VIEWS):
        node = node.all_input_nodes[0]
    requantizes = node.op != "call_function" or ops.name_of(node.target).startswith("dequantize")
    return call.origin if requantizes else node


def _fills_its_bounds(x: Fixed) -> bool:
    """Whether a function of one tensor's codes is held about as finely as a float32 would be."""
    assert x.lookup is not None
    source, to_codes = x.lookup
    codes = to_codes(torch.arange(source.low, source.high + 1))
    return bool((codes - x.zero_point).abs().max() >= x.peak / 16)


def _has_lost_precision(call: Call, x: Quantized, qparams: QParams) -> bool:
    """Whether worst-case bounds have grown until int32's steps are coarser than the result's."""
    if not isinstance(x, Fixed) or x.peak < WIDE / 256 or not call.is_whole_node:
        return False
    if x.scale <= 2 * qparams.scale or x.low == LIMITS[torch.int32][0]:  # The latter are codes.
        return False
    source = call.origin.all_input_nodes[0]
    operands = (n for n in source.all_input_nodes if n.op == "call_function")
    alone = all(ops.name_of(n.target).startswith("dequantize") for n in operands)
    return not (alone and ops.name_of(source.target) in INTEGER_LOWERINGS)


def _round_floats(
    m: Maths,
    x: Value,
    scale: float | torch.Tensor,
    zero_point: int | torch.Tensor,
    low: int,
    high: int,
    dtype: torch.dtype,
) -> Value:
    steps = m.cast(x, torch.float32) * (1 / scale)
    steps = steps + zero_point if torch.as_tensor(zero_point).any() else steps
    # CAST rounds to the nearest integer, and saturates.
    steps = steps if LIMITS.get(dtype) == (low, high) else m.clamp(steps, low, high)
    return Value(m, m.builder.cast(m.tensor(steps), output=m.storage(dtype)), dtype, x.shape)


@integer_lowering("dequantize_per_tensor")
def dequantize(call: Call, codes: Array, scale: SupportsFloat, zero_point: SupportsInt) -> Argument:
    _static(call)
    m, dtype = call.m, call.result.dtype
    if isinstance(codes, torch.Tensor):
        step, zero = (torch.tensor(p, dtype=torch.float64) for p in (float(scale), int(zero_point)))
        return _stored(m, QuantizedConstant(codes, step, zero, dtype, _levels(call)))
    scale, zero_point = float(scale), int(zero_point)
    if not m.spec.support_integer():
        return (m.cast(codes, torch.float32) - float(zero_point)) * scale
    if isinstance(codes, _Codes) and codes.known is not None:
        qparams = _checked(qparams_of(scale, zero_point, 0, 0, codes.dtype))
        known = replace(
            codes.known.restated(scale=scale, zero_point=qparams.zero_point), dtype=dtype
        )
        return (
            replace(known, fits_int16=call.origin in call.analysis.among_8_bits)
            if known.width == torch.int16
            else known
        )
    return from_codes(codes, scale, zero_point).standing_for(dtype)


def _levels(call: Call) -> int:
    return int(call.named("quant_max") - call.named("quant_min") + 1)


def _stored(m: Maths, stored: QuantizedConstant) -> Argument:
    return stored if m.spec.support_integer() else stored.dequantize(m)


def _by_channel(call: Call) -> tuple[torch.Tensor, torch.Tensor]:
    _static(call)
    x, scales, zero_points, axis = map(call.named, ("input", "scales", "zero_points", "axis"))
    shape = [-1 if dim == axis % len(x.shape) else 1 for dim in range(len(x.shape))]
    zero_points = torch.zeros(()) if zero_points is None else zero_points.reshape(shape)
    return scales.double().reshape(shape), zero_points.double()


@integer_lowering("quantize_per_channel")
def quantize_channels(call: Call, x: RealTensor, quant_min: int, quant_max: int) -> Array:
    m, (scales, zero_points), dtype = call.m, _by_channel(call), call.result.dtype
    if isinstance(x, QuantizedConstant | torch.Tensor):
        return _constant_codes(call, x)
    if isinstance(x, Value):
        return _round_floats(m, x, scales.float(), zero_points.float(), quant_min, quant_max, dtype)
    steps = combine(m, "ADD", multiply(m, x, _factors(m, 1 / scales)), zero_points)
    per_tensor = torch.ops.quantized_decomposed.quantize_per_tensor.default
    result: Array = m.call(per_tensor, steps, 1.0, 0, quant_min, quant_max, dtype)
    return result


@integer_lowering("dequantize_per_channel")
def dequantize_channels(call: Call, codes: Array) -> Argument:
    m, (scales, zero_points) = call.m, _by_channel(call)
    if isinstance(codes, torch.Tensor):
        stored = QuantizedConstant(codes, scales, zero_points, call.result.dtype, _levels(call))
        return _stored(m, stored)
    if not m.spec.support_integer():
        return (m.cast(codes, torch.float32) - zero_points.float()) * scales.float()
    steps = combine(m, "SUB", codes, zero_points) if zero_points.any() else codes
    return multiply(m, steps, _factors(m, scales))


def _factors(m: Maths, reals: torch.Tensor) -> Fixed:
    """Channels' scales can be far apart, so they get all of int32."""
    return constant(m, reals, QParams.covering(torch.int32, 0, float(reals.max())))


@integer_lowering(*ops.CASTS)
def cast(call: Call, x: RealTensor) -> Argument:
    m, dtype = call.m, call.result.dtype
    if isinstance(x, Value):
        if not dtype.is_floating_point:
            return m.cast(x, dtype)
        if x.dtype.itemsize <= 2 or call.destination is None:
            return materialize(m, x)
        whole = Fixed(m.value(m.cast(x, torch.int32)), QParams.of(torch.int32, 1.0))
        return whole.quantize(m, call.destination)
    if not isinstance(x, Quantized):
        return m.cast(x, dtype)
    if dtype.is_floating_point:
        return x
    if isinstance(x, QuantizedConstant):
        return m.cast(x.dequantize(m), dtype)
    if dtype == torch.bool:
        return m.ne((fixed := x.materialize(m)).data, fixed.zero_point)
    whole = m.call(torch.ops.aten.trunc.default, x).materialize(m)
    return m.cast(whole.quantize(m, QParams.of(torch.int32, 1.0)).data, dtype)
