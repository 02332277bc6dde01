"""Evaluating, with PyTorch, what does not depend on the model's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from tosagen.aten.operands import map_tensors, tensors_in
from tosagen.aten.signatures import Signature
from tosagen.errors import TosagenError
from tosagen.maths.value import collapse

# Operators that fill a tensor with one number, or with the named argument.
_FILLERS: dict[str, int | str] = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), 0),
    **dict.fromkeys(("empty", "empty_like", "new_empty"), 0),
    **dict.fromkeys(("empty_strided", "new_empty_strided", "empty_permuted"), 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1),
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    "fill": "value",
}
_KEEP_BROADCAST = {"to", "_to_copy", "type_as", "contiguous", "clone", "where", "masked_fill"}
_GROWTH = 16
_LARGE = 2**16


def filled(schema: Signature, args: Sequence[Any], expected: Any) -> torch.Tensor | None:
    """The constant that a factory such as `ones_like` makes, unexpanded; else None."""
    fill = _FILLERS[schema.base_name]
    number = args[schema.names.index(fill)] if isinstance(fill, str) else fill
    if not isinstance(number, int | float | complex):
        return None
    return torch.full((), number, dtype=expected.dtype).expand(tuple(expected.shape))


def is_filler(schema: Signature) -> bool:
    return schema.base_name in _FILLERS and schema.namespace == "aten"


def broadcasts_widely(schema: Signature, args: Sequence[Any], expected: Any) -> bool:
    """Whether folding would turn small float constants into a large one."""
    if not isinstance(expected, torch.Tensor) or expected.numel() <= _LARGE:
        return False
    constants = [collapse(constant) for constant in tensors_in(args)]
    if schema.pointwise or schema.base_name in _KEEP_BROADCAST:
        size = torch.broadcast_tensors(*constants)[0].numel() if schema.pointwise else 0
    elif schema.base_name in ("repeat", "tile", "repeat_interleave", "reshape", "flatten", "cat"):
        size = expected.numel()
    else:
        return False
    stored = sum(constant.numel() for constant in constants)
    return expected.dtype.is_floating_point and size > max(_LARGE, _GROWTH * stored)


def fold(
    target: OpOverload[..., Any], schema: Signature, args: Sequence[Any], expected: Any
) -> Any:
    """Run an operator on constants. An expanded constant stays unexpanded where it can."""
    args = [torch.device("cpu") if isinstance(a, torch.device) else a for a in args]
    elementwise = (schema.pointwise or schema.base_name in _KEEP_BROADCAST) and len(
        tensors_in(args)
    ) > 0
    keeps_broadcast = elementwise and isinstance(expected, torch.Tensor)
    if keeps_broadcast and schema.base_name != "masked_fill":
        args = map_tensors(collapse, args)
    try:
        if schema.name in ("aten.view.default", "aten._unsafe_view.default"):
            return args[0].reshape(args[1])  # The constant's strides may not be the traced ones.
        positional, keywords = schema.split(args)
        result = target(*positional, **keywords)
    except (RuntimeError, IndexError) as error:
        reason = str(error).partition("\n")[0]
        raise TosagenError(f"PyTorch cannot compute it from its constants: {reason}") from error
    return result.expand(tuple(expected.shape)) if keeps_broadcast else result
