"""The sum of two layers' results as one more layer, for an NPU whose ADD is slower than that.

The two write their rows in turn into one image, and a depthwise kernel weighs each pair of rows.
Its weights give the ratio of the two scales less exactly than RESCALE does, which can change a
rounding.
"""

from fractions import Fraction
from math import frexp, prod

import numpy as np

from tosagen.backend.passes.defects.fusing import factor_of
from tosagen.backend.passes.layers import Planar
from tosagen.backend.passes.rewriter import Rewriter, Rules
from tosagen.backend.passes.strips.memory import spare_bytes
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.graph import Operator, Tensor, TosaGraph

_MIN_ELEMENTS = 4096
_SPAN, _WEIGHT_ZERO = 255, -128
_MAX_ERROR = Fraction(1, 16)
"""How far, in steps of the result, the weights may move any sum before it is rounded."""


def sums_as_layers(graph: TosaGraph) -> bool:
    if not graph.spec.tuning.slow_sums:
        return False
    runs = [
        [total, *layers]
        for total in graph.operators
        if isinstance(total, ops.Add) and (layers := _layers_behind(total))
    ]
    # The image of both terms is held from the first layer on, and the sum cannot overwrite it.
    fitting = {
        run[0]
        for run, room in zip(runs, spare_bytes(graph, runs), strict=True)
        if _MIN_ELEMENTS <= prod(run[0].outputs[0].shape) <= room
    }
    return Rules(_as_layer, where=lambda _, operator: operator in fitting)(graph)


def _layers_behind(total: ops.Add) -> list[Operator] | None:
    layers: list[Operator] = []
    for term in total.operands:
        source = term.producer
        if not isinstance(source, ops.Rescale) or source.input.dtype != DType.INT8:
            return None
        while isinstance(source, ops.Rescale | ops.Clamp):
            source = source.input.producer
        if not isinstance(source, Planar) or term.shape != total.output.shape:
            return None
        layers.append(source)
    return layers


def _as_layer(r: Rewriter, total: ops.Add) -> Tensor | None:
    batch, height, width, channels = total.output.shape
    terms = [term.producer for term in total.operands if isinstance(term.producer, ops.Rescale)]
    after = next(iter(r.output_stage(total)), None)
    if not isinstance(after, ops.Rescale) or after.output.dtype != DType.INT8:
        return None
    tuning = r.graph.spec.tuning
    if batch > 1 or channels < tuning.output_lanes or width < tuning.pixels_at_once:
        return None
    # A term that something else reads would have to be copied into the image.
    if any(r.uses(term.input) > 1 or r.uses(term.output) > 1 for term in terms):
        return None
    factors, last = [f for term in terms if (f := factor_of(term))], factor_of(after)
    if len(factors) < 2 or min(factors) < 2**8 or not last or any(t.input_unsigned for t in terms):
        return None
    step = max(factors) / (min(factors) / max(factors)).limit_denominator(_SPAN).denominator
    weights = [round(factor / step) for factor in factors]
    error = sum(abs(weight * step - f) for weight, f in zip(weights, factors, strict=True))
    if error * last * _SPAN > _MAX_ERROR or not 2**-20 < step * last < 2**8:
        return None
    kernel = np.add(weights, _WEIGHT_ZERO).repeat(channels).reshape(2, 1, channels, 1)
    bias = np.full(channels, -np.dot(weights, [term.input_zp for term in terms]))
    image = r.concat([term.input for term in terms], 2)
    sums = r.raw.depthwise_conv2d(
        r.reshape(image, 1, 2 * height, width, channels),
        r.constant(kernel, DType.INT8),
        r.constant(bias, DType.INT32),
        input_zp=0,
        weight_zp=_WEIGHT_ZERO,
        pad=[0] * 4,
        stride=[2, 1],
        dilation=[1, 1],
        acc_type=DType.INT32,
    )
    fraction, exponent = frexp(step * last)
    r.take_over(after)
    return r.again(
        after, input=sums, multiplier=[int(fraction * 2**31)], shift=[31 - exponent], scale32=True
    )
