"""The sum of each channel of an image, as a global average takes it with a kernel of ones.

An NPU uses each weight for several pixels at once, so with one pixel it only waits for weights.
The sums are taken instead in an image that has groups of the channels as its columns.
"""

from math import gcd

import numpy as np

from tosagen.backend.passes.layers import centred_weights, kernel_of
from tosagen.backend.passes.rewriter import Rewriter
from tosagen.backend.passes.tune.channels import parameters
from tosagen.backend.passes.tune.ranges import has_integer_constants
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.graph import Tensor

_BUSY_COLUMNS, _MIN_STAGED_TAPS = 8, 64
_MAX_STAGED_ROWS = 128
"""This many differences of two int8 codes add up in int16."""
_DROPPED_BITS = 16
"""A RESCALE of int48 has a multiplier that is this much shorter."""


def sum_planes(r: Rewriter, layer: ops.DepthwiseConv2d) -> Tensor | None:
    """Where the channels make only a few columns, the rows are first added up in int16."""
    if not _sums_planes(layer):
        return None
    spec, x, zero, rows = r.graph.spec, layer.input, layer.input_zp, max(kernel_of(layer))
    rescale = next((o for o in r.output_stage(layer) if isinstance(o, ops.Rescale)), None)
    if rescale and rescale.per_channel:
        return None
    taps, lanes = layer.IH * layer.IW, gcd(layer.C, spec.tuning.output_lanes)
    pays = spec.npu and _BUSY_COLUMNS * lanes > layer.C and max(rows + 1, _MIN_STAGED_TAPS) <= taps
    fits = x.dtype == DType.INT8 and rows <= _MAX_STAGED_ROWS
    if pays and fits and spec.supports("CONV2D", input=DType.INT16):
        x, zero = r.narrow(_add_rows(r, x, layer.C, rows, zero), DType.INT16), 0
        taps //= rows
    sums = _add_rows(r, x, layer.C, taps, zero)
    if rescale and sums.dtype != layer.output.dtype and _can_be_shorter(rescale):
        multiplier = min(round(rescale.multiplier[0] / 2**_DROPPED_BITS), 2**15 - 1)
        shift = rescale.shift[0] - _DROPPED_BITS
        sums = r.again(rescale, input=sums, multiplier=[multiplier], shift=[shift], scale32=False)
    else:
        sums = r.narrow(sums, layer.output.dtype)
        sums = r.again(rescale, input=sums) if rescale else sums
    r.take_over(rescale or layer)
    return r.reshape(sums, *layer.output.shape)


def _sums_planes(layer: ops.DepthwiseConv2d) -> bool:
    is_whole = kernel_of(layer) == (layer.IH, layer.IW) != (1, 1) and not any(layer.pad)
    if not is_whole or layer.M > 1 or not has_integer_constants(layer):
        return False
    return bool((centred_weights(layer) == 1).all() and not parameters(layer, layer.C)[1].any())


def _can_be_shorter(rescale: ops.Rescale) -> bool:
    is_long = rescale.scale32 and rescale.multiplier[0] >= 2**30 and rescale.shift[0] > 30
    return is_long and rescale.rounding_mode == "SINGLE_ROUND"


def _add_rows(r: Rewriter, x: Tensor, channels: int, rows: int, zero_point: int) -> Tensor:
    """View each image of a batch as these rows, and add them up."""
    lanes = gcd(channels, r.graph.spec.tuning.output_lanes)
    wide = DType.INT32 if x.dtype == DType.INT8 else DType.INT48
    return r.raw.depthwise_conv2d(
        r.reshape(x, x.shape[0], rows, -1, lanes),
        r.constant(np.ones((rows, 1, lanes, 1), np.int8), DType.INT8),
        r.constant(np.zeros(lanes, np.int64), wide),
        input_zp=zero_point,
        weight_zp=0,
        pad=[0] * 4,
        stride=[1, 1],
        dilation=[1, 1],
        acc_type=wide,
    )
