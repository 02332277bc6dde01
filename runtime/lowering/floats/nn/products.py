"""Linear layers and matrix products."""

from math import prod

import torch

from tosagen.errors import UnsupportedError
from tosagen.generated.enums import DType
from tosagen.lowering.floats.nn.accumulation import (
    PLAIN,
    Arithmetic,
    accumulator_type,
    convolve_once,
)
from tosagen.lowering.maths import Array, Maths, Scalar
from tosagen.lowering.maths.value import broadcast_shape
from tosagen.lowering.registration import lowering

_POINTWISE = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1)}


def project(
    m: Maths, x: Array, weight: Array, bias: Array | None, arithmetic: Arithmetic = PLAIN
) -> Array:
    """`x @ weight.T + bias` as a 1x1 CONV2D. Integers give the accumulator.

    `weight` is [out, in], or already [out, 1, 1, in]. An `x` of rank 4 is used as it stands.
    """
    *rows, width = x.shape
    outputs = weight.shape[0]
    image = x if x.ndim == 4 else m.reshape(x, (1, prod(rows[:-1]), prod(rows[-1:]), width))
    kernel = m.reshape(weight, (outputs, 1, 1, width))
    y = convolve_once(m, "CONV2D", image, kernel, bias, arithmetic, slice(0, outputs), **_POINTWISE)
    return m.reshape(y, (*rows, outputs))


def matrix_multiply(m: Maths, a: Array, b: Array, arithmetic: Arithmetic = PLAIN) -> Array:
    """`torch.matmul` as one MATMUL. It gives the accumulator, which is fp32 for every float."""
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    a, b = m.to_rank(a, max(a.ndim, 2)), b if b.ndim > 1 else m.unsqueeze(b, 1)
    batch = broadcast_shape(tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    a, b = m.to_rank(a, len(batch) + 2), m.to_rank(b, len(batch) + 2)
    # Trailing batch axes that only `a` has become further rows, so `b` is not repeated for them.
    shared = len(batch)
    while shared and b.shape[shared - 1] == 1:
        shared -= 1
    depth, width = b.shape[-2:]
    a, b = (_repeat(m, operand, batch[:shared]) for operand in (a, b))
    count = prod(batch[:shared])
    left, right = m.reshape(a, (count, -1, depth)), m.reshape(b, (count, depth, width))
    return m.reshape(_multiply_stacks(m, left, right, arithmetic), (*batch, *rows, *columns))


def _repeat(m: Maths, x: Array, batch: tuple[int, ...]) -> Array:
    multiples = [whole // part for whole, part in zip(batch, x.shape, strict=False)]
    return m.tile(x, multiples + [1] * (x.ndim - len(batch)))


def _multiply_stacks(m: Maths, a: Array, b: Array, arithmetic: Arithmetic) -> Array:
    if arithmetic is PLAIN and not a.dtype.is_floating_point:
        # MATMUL takes only narrow integers, and not on every profile.
        return m.sum(m.unsqueeze(a, 3) * m.unsqueeze(b, 1), 2, False)
    left, right = m.tensor(a), m.tensor(b)
    fp8 = a.dtype.is_floating_point and not _is_wide_float(a)
    if fp8 and not m.supports("MATMUL", A=left.dtype, B=right.dtype, output=DType.FP32):
        # Their sums would overflow fp16, which does hold each factor exactly.
        left, right = m.convert(left, DType.FP16), m.convert(right, DType.FP16)
    arguments = {"A": left, "B": right, "A_zp": arithmetic.input_zp, "B_zp": arithmetic.weight_zp}
    (tensor,) = m.graph.emit("MATMUL", arguments, [accumulator_type(left.dtype)])
    return arithmetic.finish(m.wrap(tensor), slice(0, b.shape[-1]))


def _is_wide_float(x: Array) -> bool:
    return x.dtype.is_floating_point and x.dtype.itemsize > 1


def _is_layer(weight: Array) -> bool:
    return isinstance(weight, torch.Tensor) and weight.ndim == 2 and _is_wide_float(weight)


def _is_bias(bias: Array, outputs: int) -> bool:
    return bias.ndim > 0 and bias.numel() == bias.shape[-1] == outputs


@lowering("aten.matmul.default", "aten.mm.default", "aten.bmm.default", "aten.mv.default")
def matmul(m: Maths, a: Array, b: Array, /) -> Array:
    if _is_layer(b):
        return project(m, a, m.permute(b, (1, 0)), None)
    return m.cast(matrix_multiply(m, a, b), a.dtype)


@lowering("aten._int_mm.default")
def widening_product(m: Maths, a: Array, b: Array, /) -> Array:
    if b.dtype != torch.int8 or not m.supports("MATMUL", A=DType.INT8):
        # Weights are stored as they are, and widened as the file runs.
        return matrix_multiply(m, m.cast(a, torch.int32), m.cast(m.value(b), torch.int32))
    if a.dtype == torch.uint8:  # torchao prefers this on some CPUs.
        signed = m.cast(m.cast(a, torch.int32) - 128, torch.int8)
        return matrix_multiply(m, signed, b, Arithmetic(input_zp=-128))
    return matrix_multiply(m, a, b, Arithmetic())


@lowering("aten._scaled_mm.default")
def scaled_product(
    m: Maths,
    a: Array,
    b: Array,
    /,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None,
    scale_result: Array | None,
) -> Array:
    """A product of FP8 matrices, scaled by tensor, or by row of `a` and column of `b`."""
    by_line = ((scale_a, (a.shape[0], 1)), (scale_b, (1, b.shape[1])))
    if scale_result is not None or not all(
        scale.dtype == torch.float32 and (scale.numel() == 1 or scale.shape == lines)
        for scale, lines in by_line
    ):
        raise UnsupportedError("only float32 scales by tensor or by row lower, and no scale_result")
    y = matrix_multiply(m, a, b) * scale_a * scale_b
    return y if bias is None else y + bias


@lowering("aten.dot.default", "aten.vdot.default")
def dot(m: Maths, a: Array, b: Array, /) -> Array:
    return matrix_multiply(m, a, b)


@lowering("aten.linear.default")
def linear(m: Maths, x: Array, weight: Array, bias: Array | None) -> Array:
    # Only MATMUL multiplies in bf16 and leaves the sum unrounded for the bias.
    is_bias = bias is None or (_is_bias(bias, weight.shape[0]) and x.dtype != torch.bfloat16)
    if _is_layer(weight) and is_bias:
        return project(m, x, weight, None if bias is None else m.reshape(bias, (-1,)))
    y = matrix_multiply(m, x, m.movedim(weight, 0, -1))
    return m.cast(y if bias is None else y + m.widen(bias), x.dtype)


@lowering("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default")
def addmm(m: Maths, base: Array, a: Array, b: Array, /, beta: Scalar, alpha: Scalar) -> Array:
    if alpha == beta == 1 and _is_layer(b):
        return linear(m, a, m.permute(b, (1, 0)), base)
    if not a.dtype.is_floating_point:
        alpha, beta = int(alpha), int(beta)
    # A factor of zero drops its term, even a NaN.
    terms = [(matrix_multiply(m, a, b), alpha)] if alpha else []
    terms += [(m.widen(base), beta)] if beta else []
    scaled = [term if factor == 1 else term * factor for term, factor in terms]
    if len(scaled) == 2:
        return m.add(*scaled)
    shape = (*a.shape[:-1], *b.shape[1:][-1:])
    return m.expand(scaled[0] if scaled else m.constant(0, a.dtype), shape)


@lowering("aten.addbmm.default")
def addbmm(m: Maths, base: Array, a: Array, b: Array, /, beta: Scalar, alpha: Scalar) -> Array:
    rows = m.reshape(m.permute(a, (1, 0, 2)), (a.shape[1], -1))
    return addmm(m, base, rows, m.reshape(b, (-1, b.shape[2])), beta, alpha)
