"""Values that take the place of a refused node's, so that the nodes after it are still checked."""

from __future__ import annotations

import torch
from torch.fx import Node

from tosagen.errors import TosagenError
from tosagen.lowering.floats.tensor.complex_numbers import Complex
from tosagen.lowering.walk.context import Context, reals
from tosagen.pytorch.aten.operands import Argument, TensorLike, Traced, map_tensors, tensors_in
from tosagen.pytorch.qdq.qparams import QParams

UNKNOWN = Traced()
"""The value of a node that failed, where nothing can stand in for it: a Python number, mostly."""

_ASSUMED_SIZE = 2
"""For a dimension that depends on the data. No operator treats this size specially."""
_ASSUMED_QPARAMS = QParams.of(torch.int8, 2.0**-7)


def stand_in(walk: Context, node: Node) -> Argument:
    example = node.meta.get("val")
    if not tensors_in([example]):
        return UNKNOWN
    qparams = walk.qparams_of(node)
    if walk.has_integers and not walk.graph.spec.support_float():
        qparams = qparams or _ASSUMED_QPARAMS

    def declare(tensor: TensorLike) -> Argument:
        shape, dtype = list(map(_size, tensor.shape)), tensor.dtype
        if dtype.is_complex:
            return Complex(*(walk.declare(shape, dtype.to_real()) for _ in range(2)))
        if dtype.is_floating_point and qparams:
            return reals(walk.declare(shape, qparams.dtype), qparams)
        return walk.declare(shape, dtype)

    try:
        return map_tensors(declare, example)
    except TosagenError:  # TOSA has no such type.
        return UNKNOWN


def _size(size: int | torch.SymInt) -> int:
    if not isinstance(size, torch.SymInt):
        return size
    expression = size.node.expr
    return max(int(expression.subs(dict.fromkeys(expression.free_symbols, _ASSUMED_SIZE))), 1)
