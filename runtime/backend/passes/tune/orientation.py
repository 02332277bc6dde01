"""Lay a tall and narrow image on its side, since an NPU computes pixels in groups along a row.

The layouts pass then removes the TRANSPOSEs between one layer and the next.
"""

from collections import Counter
from math import prod

from tosagen.backend.passes.layers import Planar, Windowed, kernel_of
from tosagen.backend.passes.legalize.windows import transposed_image
from tosagen.backend.passes.rewriter import Rewriter, Rules
from tosagen.backend.passes.simplify.movable import operands_of
from tosagen.generated import ops
from tosagen.tosa.graph import Operator, Tensor, TosaGraph
from tosagen.tosa.targets.npu import Tuning

_TRANSPOSING = 4
"""Transposing an element of one image takes at most as long as computing this many results."""
_BATCH_PASSES = 5
"""A batch can take this many transpositions of three axes."""
_MIN_GAIN = 2048
"""The estimates are rough, so they must promise the time of this many results."""


def column_as_row(r: Rewriter, layer: Windowed) -> Tensor | None:
    """For an image that is one pixel wide, this takes only a RESHAPE."""
    column = layer.IW == layer.OW == kernel_of(layer)[1] == 1 and layer.IH > 1
    return transposed_image(r, layer) if column and r.graph.spec.tuning.pixels_at_once > 1 else None


def turn_images(graph: TosaGraph) -> bool:
    """Turn all layers from some operator on, at the place where that gains the most."""
    tuning = graph.spec.tuning
    savings: dict[Operator, float] = {
        o: _saving(tuning, o) for o in graph.operators if isinstance(o, Windowed)
    }
    if (
        tuning.pixels_at_once == 1
        or tuning.rows_at_once > 1
        or max(savings.values(), default=0) <= 0
    ):
        return False
    upright = set(graph.outputs)
    entering = Counter[Tensor]()
    """The cost of transposing what turned operators read, and earlier ones write."""
    gain, best, first = 0.0, float(_MIN_GAIN), len(graph.operators)
    for at, operator in reversed(list(enumerate(graph.operators))):
        if _turns(operator):
            result = operator.outputs[0]
            gain += savings.get(operator, 0) + entering.pop(result, 0)
            gain -= _transposing(tuning, result) * (result in upright)
            for x in set(operator.operands) - entering.keys():
                entering[x] = _transposing(tuning, x)
                gain -= entering[x]
        else:
            upright.update(operator.inputs)
        if gain > best:
            best, first = gain, at
    turned = savings.keys() & graph.operators[first:]
    return Rules(transposed_image, where=lambda _, operator: operator in turned)(graph)


def _turns(operator: Operator) -> bool:
    if isinstance(operator, Windowed):
        return all(tensor.data is not None for tensor in operator.inputs[1:])
    return operands_of(operator) is not None and operator.outputs[0].rank == 4


def _saving(tuning: Tuning, layer: Windowed) -> float:
    """Count the results that are computed only to fill a pair of pixels, less those once turned."""
    batch, height, width, channels = layer.output.shape
    depth = layer.IC if isinstance(layer, ops.Conv2d) else 1
    products = prod(kernel_of(layer)) * depth if isinstance(layer, Planar) else 0
    pixels = height * (width % 2) - width * (height % 2)
    return batch * pixels * channels * max(products / tuning.free_products, 1)


def _transposing(tuning: Tuning, x: Tensor) -> int:
    if x.data is not None or 1 in x.shape[1:3]:
        return 0
    passes = 1 if x.shape[0] == 1 else _BATCH_PASSES
    return passes * _TRANSPOSING * prod(x.shape[:3]) * max(x.shape[3], tuning.output_lanes)
