"""Defects that come from shapes.

Vela gives a tensor and its RESHAPEs one buffer, and some operators take its shape for their own.
"""

from math import prod

from tosagen.backend.passes.defects.fusing import (
    copy,
    is_fused,
    is_slice,
    merged_input,
    origin,
    repeating_readers,
    viewed,
)
from tosagen.backend.passes.layers import Convolution
from tosagen.backend.passes.legalize.convolutions import transposed
from tosagen.backend.passes.rewriter import Rewriter
from tosagen.generated import ops
from tosagen.tosa.graph import Tensor
from tosagen.tosa.operators.views import Elementwise, Reduction

_NPU_RANK = 4
_MAX_FOLDED = 12
"""How many operators back a tensor is followed, to see whether it comes from constants alone."""


def _has_views(r: Rewriter, x: Tensor) -> bool:
    """Tell whether a tensor's values are also read, or given out, in another shape."""
    if any(map(viewed, r.readers(x))):
        return True
    while source := viewed(x.producer):
        if r.uses(x := source) > 1:
            return True
    return False


def broadcast_of_a_view(r: Rewriter, operator: Elementwise) -> Tensor | None:
    """Where both operands are broadcast, Vela expands the first in its buffer's shape."""
    operands, (result,) = operator.operands, operator.outputs
    if len(operands) != 2 or any(x.shape == result.shape for x in operands):
        return None
    first = operands[0]
    if isinstance(rescale := first.producer, ops.Rescale) and _has_views(r, rescale.input):
        # The RESCALE may fuse, and then its input is what Vela expands.
        return r.again(operator, input1=r.again(rescale, input=copy(r, rescale.input)))
    may_fuse = isinstance(origin(first), ops.Rescale) and not isinstance(rescale, ops.Rescale)
    return r.again(operator, input1=copy(r, first)) if may_fuse or _has_views(r, first) else None


def selection_of_a_view(r: Rewriter, select: ops.Select) -> Tensor | None:
    a, b, c = operands = [copy(r, x) if _has_views(r, x) else x for x in select.operands]
    return r.again(select, input1=a, input2=b, input3=c) if operands != select.operands else None


def shared_rescale(r: Rewriter, rescale: ops.Rescale) -> Tensor | None:
    """A RESCALE that is repeated for each reader reads in its own shape, and writes in theirs."""
    shape, readers = merged_input(r, rescale).shape, repeating_readers(r, rescale.output)
    read = [x for reader in readers for x in reader.operands if origin(x) is rescale]
    if all(x.shape == shape for x in read) or is_fused(r, rescale):
        return None
    stands_alone = merged_input(r, rescale) is rescale.input and not rescale.per_channel
    if stands_alone and len({x.shape for x in read}) == 1:
        reshaped = r.again(rescale, input=r.reshape(rescale.input, *read[0].shape))
        return r.reshape(reshaped, *shape)
    return copy(r, r.again(rescale))


def emulated_minimum(r: Rewriter, minimum: ops.ReduceMin) -> Tensor | None:
    """Vela subtracts before and after a maximum, in the shapes and types of its neighbours."""
    x = minimum.input
    if _has_views(r, x) or isinstance(origin(x), ops.Rescale):
        return r.again(minimum, input=copy(r, x))
    if any(viewed(o) or isinstance(o, ops.Rescale) for o in r.readers(minimum.output)):
        return copy(r, r.again(minimum))
    return None


def reduction_of_a_column(r: Rewriter, reduction: Reduction | ops.Argmax) -> Tensor | None:
    """A column that is reduced as a row gets 16 channels, in a buffer sized for the row."""
    x, writer = reduction.inputs[0], origin(reduction.inputs[0])
    if writer is None or isinstance(reduction, ops.ReduceSum) or reduction.axis != x.rank - 1:
        return None
    is_column = x.shape[-1] > 1 and writer.outputs[0].shape[-2:] == (x.shape[-1], 1)
    return r.again(reduction, input=copy(r, x)) if is_column else None


def scalar_of_rank_five(r: Rewriter, operator: Elementwise) -> Tensor | None:
    """Where the first of two operands is one number of a high rank, compute in rank 1."""
    operands, (result,) = operator.operands, operator.outputs
    if len(operands) != 2 or not prod(operands[0].shape) == 1 < prod(result.shape):
        return None
    if result.rank <= _NPU_RANK:
        return None
    first, second = (r.reshape(x, -1) for x in operands)
    return r.reshape(r.again(operator, input1=first, input2=second), *result.shape)


def slice_of_another_rank(r: Rewriter, reshape: ops.Reshape) -> Tensor | None:
    """A reader takes over a slice with the slice's rank. Vela pads ranks only up to 4."""
    x, y = reshape.input1, reshape.output
    differs = x.rank != y.rank and max(x.rank, y.rank) > _NPU_RANK
    return r.again(reshape, input1=copy(r, x)) if differs and is_slice(y) else None


def transposed_output(r: Rewriter, transpose: ops.Transpose) -> Tensor | None:
    """Vela loses an output as it reorders, merges or drops a TRANSPOSE and the move before it."""
    x, first, perms = transpose.input1, transpose.input1.producer, transpose.perms
    if isinstance(first, ops.Transpose):
        perms = [first.perms[axis] for axis in perms]
    is_moved = isinstance(first, ops.Reshape | ops.Transpose) and x in r.graph.outputs
    is_dropped = perms == sorted(perms)
    if is_dropped:
        return copy(r, first.input1 if isinstance(first, ops.Transpose) else x)
    return r.again(transpose, input1=copy(r, x)) if is_moved else None


def transposed_constant(r: Rewriter, transpose: ops.Transpose) -> Tensor | None:
    """Vela keeps the tensors between a TRANSPOSE's steps where its input is, even in flash."""
    x = transpose.input1
    if x.data is not None:
        return copy(r, r.constant(x.data.transpose(transpose.perms), x.dtype))
    return r.again(transpose, input1=copy(r, x)) if _is_folded(x, _MAX_FOLDED) else None


def _is_folded(x: Tensor, steps: int) -> bool:
    """Tell whether Vela may compute a tensor as it compiles."""
    if x.producer is None:
        return x.data is not None
    folds = steps > 0 and (viewed(x.producer) or isinstance(x.producer, Elementwise))
    return bool(folds) and all(_is_folded(each, steps - 1) for each in x.producer.operands)


def thin_transposed_convolution(r: Rewriter, layer: ops.TransposeConv2d) -> Tensor | None:
    """Vela drops the stride along an axis of length 1, and then lacks the pair of strides."""
    rows, columns = layer.IH == layer.OH == 1, layer.IW == layer.OW == 1
    is_lacking = rows != columns and (layer.KH if rows else layer.KW) > 1
    return transposed(r, layer) if is_lacking and min(layer.stride) > 1 else None


def reversed_channels(r: Rewriter, reverse: ops.Reverse) -> Tensor | None:
    """Vela fuses it into the layer before, and then finds no block for the two largest NPUs."""
    source = origin(reverse.input1)
    while isinstance(source, ops.Rescale | ops.Clamp | ops.Table):
        source = origin(source.inputs[0])
    if reverse.axis == reverse.input1.rank - 1 and isinstance(source, Convolution | ops.Matmul):
        return r.again(reverse, input1=copy(r, reverse.input1))
    return None
