"""The types in which TOSA's dot-product operators work, for floats and for integers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from tosagen.errors import UnsupportedError
from tosagen.generated.enums import DType
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.pytorch.aten.dtypes import to_numpy
from tosagen.tosa.graph import Tensor

_INTEGER_ACCUMULATORS = {DType.INT8: DType.INT32, DType.INT16: DType.INT48}


@dataclass(frozen=True)
class Arithmetic:
    """What a quantised product needs beyond its geometry."""

    input_zp: int = 0
    weight_zp: int = 0
    finish: Callable[[Value, slice], Array] = lambda accumulator, channels: accumulator
    """Takes each accumulator before it is moved (INT48 cannot be), with the output channels that
    its last axis holds. A grouped convolution has one accumulator for each group."""
    int4: bool = False
    """Whether a convolution stores its constant weights as INT4."""


PLAIN = Arithmetic()


def accumulator_type(operand: DType) -> DType:
    return _INTEGER_ACCUMULATORS.get(operand, DType.FP32)


def convolve_once(
    m: Maths,
    op: str,
    x: Array,
    weight: Array,
    bias: Array | None,
    arithmetic: Arithmetic,
    channels: slice,
    **geometry: object,
) -> Array:
    """Emit one convolution operator on operands that are already in TOSA's layout."""
    source, kernel = m.tensor(x), m.tensor(weight)
    if arithmetic.int4:
        assert isinstance(weight, torch.Tensor)
        kernel = m.graph.add_const(weight.shape, DType.INT4, to_numpy(weight))
    accumulator = output = DType.INT32 if arithmetic.int4 else accumulator_type(source.dtype)
    floats = x.dtype.is_floating_point
    if not floats and source.dtype not in _INTEGER_ACCUMULATORS:
        raise UnsupportedError(f"TOSA has no convolution of {x.dtype}: convert it to a float type")
    # Without an attribute for the accumulator's type, the output has that type.
    if any(parameter.name == "acc_type" for parameter in m.graph.definition(op).parameters):
        geometry["acc_type"] = accumulator
        if floats:
            # TOSA rounds the sum before it adds the bias, which is too coarse in bf16. And it
            # sums fp8 in fp16, which can overflow.
            is_coarse = x.dtype.itemsize == 1 or (source.dtype == DType.BF16 and bias is not None)
            output = DType.FP32 if is_coarse else source.dtype
            source, kernel = m.convert(source, output), m.convert(kernel, output)

    def convolve(source: Tensor, zero_point: int, bias: Array | None) -> Tensor:
        operands = {"input": source, "weight": kernel, "bias": _bias(m, bias, channels, output)}
        zero_points = {"input_zp": zero_point, "weight_zp": arithmetic.weight_zp}
        return m.graph.emit(op, operands | zero_points | geometry, [output])[0]

    if arithmetic.int4 and source.dtype == DType.INT16:
        # INT4 multiplies only int8, so int16 goes through a byte at a time.
        high, low = m.folding.split_bytes(source)
        upper = m.folding.rescale(convolve(high, 0, None), DType.INT32, 8)
        tensor = m.folding.add(upper, convolve(low, -128, bias))
    else:
        tensor = convolve(source, arithmetic.input_zp, bias)
    return (
        m.cast(m.wrap(tensor), x.dtype) if floats else arithmetic.finish(m.wrap(tensor), channels)
    )


def _bias(m: Maths, bias: Array | None, channels: slice, dtype: DType) -> Tensor:
    count = channels.stop - channels.start
    if bias is None:
        return m.graph.add_const((count,), dtype, 0)
    bias = m.narrow(bias, 0, channels.start, count)
    if isinstance(bias, torch.Tensor):
        return m.graph.add_const((count,), dtype, to_numpy(bias))
    return m.convert(bias.tensor, dtype)
