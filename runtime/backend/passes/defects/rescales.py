"""RESCALEs that Vela fuses with the operator beside them, although that changes the result."""

from typing import Any

from tosagen.backend.passes.defects.fusing import (
    NARROW,
    copy,
    factor_of,
    joins,
    origin,
    sole_consumer,
    takes_operand_scales,
    times_one,
)
from tosagen.backend.passes.layers import Convolution
from tosagen.backend.passes.rewriter import Rewriter
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import NUMPY_TYPES
from tosagen.tosa.graph import Operator, Tensor
from tosagen.tosa.operators.views import Elementwise, Reduction

_Scaling = Elementwise | Reduction | ops.MaxPool2d | ops.Resize


def _fusing_producers(r: Rewriter, rescale: ops.Rescale, kind: Any = Operator) -> list[Operator]:
    """List the operators of a kind whose results Vela may rescale as they are written."""
    first = origin(rescale.input)
    producers = map(origin, first.operands) if first and joins(first) else [first]
    found = [each for each in producers if each and isinstance(each, kind)]
    if not found or rescale.input_zp or takes_operand_scales(r, sole_consumer(r, rescale.output)):
        return []
    return found


def _apart(r: Rewriter, rescale: ops.Rescale) -> Tensor:
    return r.again(rescale, input=copy(r, rescale.input))


def _bytes(x: Tensor) -> int:
    return NUMPY_TYPES[x.dtype].itemsize


def lost_saturation(r: Rewriter, rescale: ops.Rescale) -> Tensor | None:
    """The fused operator no longer saturates or wraps to the type between the two."""
    for first in _fusing_producers(r, rescale, ops.Cast | ops.Negate | ops.Rescale):
        is_int8 = rescale.input.dtype == DType.INT8
        offsets = is_int8 and factor_of(rescale) == 1 and rescale.output_zp
        # Fused with the RESCALE, a CAST that widened may narrow, and so wrap.
        will_wrap = isinstance(first, ops.Cast) and (
            rescale.output_unsigned or _bytes(rescale.output) < _bytes(first.input)
        )
        if will_wrap and first is rescale.input.producer and _widens_int16(first, rescale):
            return r.again(rescale, input=times_one(r, first.inputs[0]))  # A copy costs more.
        if will_wrap or _only_narrows(first) or (offsets and isinstance(first, ops.Rescale)):
            return _apart(r, rescale)
    return None


def _widens_int16(cast: Operator, rescale: ops.Rescale) -> bool:
    """Tell whether a MUL could as well do what the CAST before a RESCALE does."""
    types = cast.inputs[0].dtype, rescale.input.dtype
    is_signed = not (rescale.output_unsigned or cast.attributes.get("input_unsigned"))
    return types == (DType.INT16, DType.INT32) and is_signed


def _only_narrows(first: Operator) -> bool:
    """Tell whether an operator's result may not fit its type, although it has no scale."""
    if isinstance(first, ops.Rescale) and factor_of(first) == 1:
        earlier = origin(first.input)  # It is fused with this first, and a shift is a scale.
        return earlier is not None and not (isinstance(earlier, ops.Mul) and earlier.shift)
    return _wraps(first) or isinstance(first, ops.Negate)


def _wraps(operator: Operator | None) -> bool:
    return isinstance(operator, ops.Cast) and _bytes(operator.output) < _bytes(operator.input)


def late_saturation(r: Rewriter, rescale: ops.Rescale) -> Tensor | None:
    """A fused RESCALE to a wider type saturates to the narrow one after it has scaled."""
    x = rescale.input
    widens = x.dtype in NARROW and _bytes(x) < _bytes(rescale.output)
    for first in _fusing_producers(r, rescale, _Scaling if widens else ops.Select):
        fuses = not isinstance(first, ops.Rescale | ops.Table | ops.Clamp)
        # SELECT cannot saturate at all.
        if isinstance(first, ops.Select) or (fuses and factor_of(rescale) != 1):
            return _apart(r, rescale)
    return None


def channels_after_a_reshape(r: Rewriter, rescale: ops.Rescale) -> Tensor | None:
    """Fused factors go by the producer's channels, which may not be the RESCALE's."""
    producers = _fusing_producers(r, rescale) if rescale.per_channel else []
    differs = any(first.outputs[0].shape[-1:] != rescale.input.shape[-1:] for first in producers)
    return _apart(r, rescale) if differs else None


def channels_of_a_product(r: Rewriter, rescale: ops.Rescale) -> Tensor | None:
    """A product of two computed tensors takes one factor for all its channels."""
    for first in _fusing_producers(r, rescale) if rescale.per_channel else []:
        is_computed = isinstance(first, Convolution) and first.weight.data is None
        if is_computed or isinstance(first, ops.Matmul):
            return _apart(r, rescale)
    return None


def rescale_by_one(r: Rewriter, rescale: ops.Rescale) -> Tensor | None:
    """Vela lets the next operator read the type before such a RESCALE, even one that it cannot."""
    reader, types = sole_consumer(r, rescale.output), (rescale.input.dtype, rescale.output.dtype)
    is_unchecked = isinstance(reader, ops.Cast | ops.Negate | ops.ReduceMin | ops.Argmax)
    is_deep = types == (DType.INT8, DType.INT16) and isinstance(reader, Convolution)
    fails = is_deep or _wraps(reader) or (types[0] == DType.INT48 and is_unchecked)
    return copy(r, r.again(rescale)) if fails and factor_of(rescale) == 1 else None
