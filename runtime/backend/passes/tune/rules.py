"""Small rules that replace an operator by a faster form with the same results."""

from math import gcd, prod

import numpy as np

from tosagen.backend.passes.defects.fusing import NARROW, consumers, times_one
from tosagen.backend.passes.layers import kernel_of
from tosagen.backend.passes.legalize.convolutions import transposed, with_strides_up_to
from tosagen.backend.passes.rewriter import Rewriter
from tosagen.backend.passes.tune.channels import parameters
from tosagen.backend.passes.tune.ranges import has_integer_constants
from tosagen.generated import ops
from tosagen.generated.enums import DType, Op
from tosagen.tosa.graph import Tensor

_MIN_ELEMENTS = 256
_MIN_ROWS = 64


def lone_rescale(r: Rewriter, rescale: ops.Rescale) -> Tensor | None:
    """An NPU rescales a sum for free as it writes it, but only if nothing else reads that sum.

    Nor can it take a 16-bit table's result to int8. A RESCALE of int32 that stands alone takes up
    to ten times as long as a MUL with the same result.
    """
    x, dtype = rescale.input, rescale.output.dtype
    is_shared = isinstance(x.producer, ops.Add | ops.Sub | ops.Mul) and r.uses(x) > 1
    is_entry = isinstance(x.producer, ops.Table) and (x.dtype, dtype) == (DType.INT32, DType.INT8)
    plain = rescale.scale32 and not rescale.per_channel and rescale.rounding_mode == "SINGLE_ROUND"
    if not (plain and (is_shared or is_entry)) or prod(x.shape) < _MIN_ELEMENTS:
        return None
    product = r.raw.mul(x, r.widen(rescale.multiplier[0], x.rank), shift=rescale.shift[0])
    if dtype == DType.INT32:
        return product
    unsigned = rescale.output_unsigned
    return r.rescale(product, dtype, output_zp=rescale.output_zp, output_unsigned=unsigned)


def slow_strides(r: Rewriter, layer: ops.Conv2d | ops.TransposeConv2d) -> Tensor | None:
    """An NPU that takes long strides is still faster without them, where few channels are read."""
    tuning = r.graph.spec.tuning
    if max(layer.stride) <= tuning.fast_stride:
        return None
    if isinstance(layer, ops.TransposeConv2d):
        return transposed(r, layer)
    thin = tuning.input_lanes >= 2 * layer.IC
    return with_strides_up_to(r, layer, tuning.fast_stride) if thin else None


def whole_strides(r: Rewriter, layer: ops.Conv2d) -> Tensor | None:
    """A 1x1 kernel with a stride of 2 crops its image, which then loses the NPU's own layout.

    A 2x2 kernel needs no crop, and its zeros cost nothing where the layer reads few channels.
    """
    crop, weight = layer.input.producer, layer.weight
    if not isinstance(crop, ops.Slice) or weight.data is None or any(layer.pad + crop.start):
        return None
    spare = np.subtract(crop.input1.shape, layer.input.shape).tolist()
    if spare != [0, 1, 1, 0] or layer.stride != [2, 2] or kernel_of(layer) != (1, 1):
        return None
    if r.graph.spec.tuning.free_products < 4 * layer.IC:
        return None
    kernel = np.pad(weight.data, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=layer.weight_zp)
    return r.again(
        layer, input=crop.input1, weight=r.constant(kernel, weight.dtype), dilation=[1, 1]
    )


def thin_depthwise(r: Rewriter, layer: ops.DepthwiseConv2d) -> Tensor | None:
    """With so few channels that half its lanes idle, CONV2D is faster for all its zeros."""
    tuning, channels = r.graph.spec.tuning, layer.C
    is_thin = channels <= tuning.input_lanes and 2 * channels <= tuning.depthwise_lanes
    if not is_thin or layer.M > 1 or not has_integer_constants(layer) or layer.OH * layer.OW == 1:
        return None
    if layer.input.dtype != DType.INT8 or tuning.taps_at_once >= layer.KH * layer.KW:
        return None
    weight, _ = parameters(layer, channels)
    diagonal = np.eye(channels, dtype=bool)[:, None, None]
    kernel = np.where(diagonal, weight.reshape(layer.KH, layer.KW, channels), layer.weight_zp)
    return r.again(layer, Op.CONV2D, weight=r.constant(kernel, layer.weight.dtype))


def cast_as_product(r: Rewriter, cast: ops.Cast) -> Tensor | None:
    """An NPU widens by adding zero, which can take twice as long as multiplying by one."""
    x, y = cast.input, cast.output
    if x.dtype not in NARROW or y.dtype != DType.INT32 or x.data is not None:
        return None
    # The compiler removes the casts around a CONCAT of int16.
    is_joined = any(isinstance(reader, ops.Concat) for reader in consumers(r, y))
    return None if is_joined else times_one(r, x)


def vector_as_column(r: Rewriter, product: ops.Matmul) -> Tensor | None:
    """Where each column of a product is an operation, one row is better computed as one column."""
    if r.graph.spec.tuning.products_at_once > 1 or product.H > 1 or product.W == 1:
        return None
    a, b = r.transpose(product.B, 0, 2, 1), r.transpose(product.A, 0, 2, 1)
    column = r.again(product, A=a, B=b, A_zp=product.B_zp, B_zp=product.A_zp)
    return r.reshape(column, *product.output.shape)


def rows_as_batch(r: Rewriter, product: ops.Matmul) -> Tensor | None:
    """The sums of such a product are faster for a batch, so its rows are dealt out to one."""
    tuning, (batch, rows, depth) = r.graph.spec.tuning, product.A.shape
    count = gcd(rows, max(tuning.pixels_at_once // batch, 1))
    if tuning.products_at_once > 1 or count == 1 or rows < _MIN_ROWS:
        return None
    a = r.reshape(product.A, batch * count, -1, depth)
    b = r.reshape(r.tile(product.B, (1, count, 1)), batch * count, depth, -1)
    return r.reshape(r.again(product, A=a, B=b), *product.output.shape)
