"""Reductions over dimensions. `dims` of None means all of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

import torch

from tosagen.generated.enums import DType
from tosagen.generated.ops import OperatorName
from tosagen.lowering.maths.base import EXACT_IN_FP32
from tosagen.lowering.maths.floats import Floats
from tosagen.lowering.maths.movement import axis
from tosagen.lowering.maths.value import Array, Value
from tosagen.tosa.graph import PORTABLE_RANK

Dims = int | Sequence[int] | None

_COMBINERS: dict[str, OperatorName] = {
    "REDUCE_SUM": "ADD",
    "REDUCE_PRODUCT": "MUL",
    "REDUCE_MAX": "MAXIMUM",
    "REDUCE_MIN": "MINIMUM",
    "REDUCE_ANY": "LOGICAL_OR",
    "REDUCE_ALL": "LOGICAL_AND",
}
_ON_BOOLS: dict[str, OperatorName] = {"REDUCE_MAX": "REDUCE_ANY", "REDUCE_MIN": "REDUCE_ALL"}


def axes(dims: Dims, rank: int) -> list[int]:
    """The sorted axes that `dims` names. A rank-0 tensor has none."""
    if dims is None or not rank:
        return list(range(rank))
    return sorted({axis(dim, rank) for dim in ([dims] if isinstance(dims, int) else dims)})


def _reduction(op: OperatorName) -> Callable[[Reductions, Array, Dims, bool], Array]:
    return lambda m, x, dims, keepdim: m.reduce(op, x, dims, keepdim)


class Reductions(Floats):
    sum, prod = _reduction("REDUCE_SUM"), _reduction("REDUCE_PRODUCT")
    amax, amin = _reduction("REDUCE_MAX"), _reduction("REDUCE_MIN")
    any, all = _reduction("REDUCE_ANY"), _reduction("REDUCE_ALL")

    def mean(self, x: Array, dims: Dims, keepdim: bool) -> Array:
        count = prod(x.shape[dim] for dim in axes(dims, x.ndim))
        return self.cast(self.mul(self.sum(self.widen(x), dims, keepdim), 1 / count), x.dtype)

    def count(self, mask: Array, dims: Dims, keepdim: bool) -> Array:
        """How many elements are true, in int32."""
        small = prod(mask.shape[dim] for dim in axes(dims, mask.ndim)) < EXACT_IN_FP32
        if small and isinstance(mask, Value) and not self.supports("REDUCE_SUM", input=DType.INT32):
            total = self.sum(self.cast(mask, torch.float32), dims, keepdim)
            counted = self.from_fp32_parts((self.tensor(total),), torch.int32)
            return self.reshape(counted, total.shape)
        total = self.sum(self.cast(mask, torch.int32), dims, keepdim)
        return self.as_index(total) if small else total

    def argmax(self, x: Array, dim: int, keepdim: bool) -> Array:
        """The position of the first maximum, or of the first NaN, in int64."""
        if not isinstance(x, Value):
            return x.to(torch.promote_types(x.dtype, torch.int8)).argmax(dim, keepdim)
        dim = axis(dim, x.ndim)
        shape = (*x.shape[:dim], *([1] if keepdim and x.ndim else []), *x.shape[dim + 1 :])
        if not x.ndim or x.shape[dim] == 1:
            return self.full(shape, 0)
        size = x.shape[dim]
        direct = self.supports("ARGMAX", input=x.tensor.dtype, output=DType.INT32)
        if not direct and x.dtype.is_floating_point:
            x = self.widen(x)
        elif not direct:
            if x.dtype != torch.bool:
                x = self.eq(x, self.amax(x, dim, True))
            narrow = self.supports("ARGMAX", input=DType.INT8, output=DType.INT32)
            x = self.cast(x, torch.int8 if narrow else torch.float32)
        # Reshaping before spares reshaping integers after, which not every target can.
        stored = self.stored_shape(shape)
        if len(stored) < PORTABLE_RANK:
            x = self.reshape(x, (*stored[:dim], size, *stored[dim:]))
        found = self.wrap(self.builder.argmax(self.tensor(x), axis=dim, output=DType.INT32))
        found.small = size <= EXACT_IN_FP32
        return self.cast(self.reshape(found, shape), torch.int64)

    def reduce(self, op: OperatorName, x: Array, dims: Dims, keepdim: bool) -> Array:
        """Apply a REDUCE operator in the type of `x`, one axis at a time."""
        reduced, dtype = axes(dims, x.ndim), x.dtype
        kept = [size for dim, size in enumerate(x.shape) if dim not in reduced]
        if dtype == torch.bool:
            op = _ON_BOOLS.get(op, op)
        elif op in ("REDUCE_SUM", "REDUCE_PRODUCT"):
            x = self.widen(x)
        for dim in reversed(reduced):
            if x.shape[dim] != 1:
                x = self._reduce_axis(op, x, dim)
        x = self.cast(x, dtype)
        return x if keepdim else self.reshape(x, kept)

    def _reduce_axis(self, op: OperatorName, x: Array, dim: int) -> Array:
        if not isinstance(x, Value):
            return self._reduce_by_halving(_COMBINERS[op], x, dim)
        storage = x.tensor.dtype
        # Where an NPU lacks a reduction of booleans, it is rewritten with the booleans themselves.
        if (
            x.dtype.is_floating_point
            or op in _ON_BOOLS.values()
            or (self.supports(op, input=storage) and x.dtype != torch.uint8)
        ):
            (tensor,) = self.graph.emit(op, {"input": x.tensor, "axis": dim})
            return self.wrap(tensor, x.dtype)
        if x.dtype.itemsize < 4:
            return self._reduce_axis(op, self.cast(x, torch.int32), dim)
        if op in _ON_BOOLS and self.is_small(x) and self.supports(op, input=DType.FP32):
            (tensor,) = self.graph.emit(op, {"input": self.to_fp32_parts(x, False)[0], "axis": dim})
            return self.from_fp32_parts((tensor,), x.dtype)
        return self._reduce_by_halving(_COMBINERS[op], x, dim)

    def _reduce_by_halving(self, op: OperatorName, x: Array, dim: int) -> Array:
        while (size := x.shape[dim]) > 1:
            half = size // 2
            pair = [self.narrow(x, dim, 0, half), self.narrow(x, dim, half, half)]
            odd = [self.narrow(x, dim, size - 1, 1)] if size % 2 else []
            x = self.cat([self.elementwise(op, pair), *odd], dim)
        return x
