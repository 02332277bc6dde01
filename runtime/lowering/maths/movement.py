"""Operations that move elements without changing them. They work at every type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from math import prod

import torch

from tosagen.generated.enums import DType
from tosagen.generated.ops import OperatorName
from tosagen.lowering.maths.casts import Casts
from tosagen.lowering.maths.value import Array, Operand, Scalar, Value
from tosagen.pytorch.aten.dtypes import promote
from tosagen.tosa.dtypes import is_float
from tosagen.tosa.graph import PORTABLE_RANK, Tensor

_INDEXED = ("GATHER", "SCATTER")


def axis(dim: int, rank: int) -> int:
    """Resolve a negative dimension. A rank-0 tensor accepts 0 and -1."""
    return dim % max(rank, 1)


class Movement(Casts):
    def move_elements(
        self, op: OperatorName, operands: Sequence[Operand], emit: Callable[..., Tensor]
    ) -> Value:
        """Apply `emit`, which only moves elements with `op`, to operands of one type.

        Where the target lacks `op` at that type, they go through one that holds them exactly.
        """
        dtype = promote(operands)
        values = [self.value(self.cast(operand, dtype)) for operand in operands]
        storage = self.storage(dtype)
        small = all(map(self.is_small, values))

        def allows(candidate: DType) -> bool:
            if (op, candidate) == ("CONCAT", DType.INT16):
                return False  # The int16 extension has it, but tosa-opt rejects it.
            port = "values_out" if op == "SCATTER" else "output"
            return self.supports(op, **{port: candidate})

        via = storage
        if not allows(storage):
            if is_float(storage):
                via = DType.FP32 if allows(DType.FP32) else storage
            elif storage == DType.BOOL and op in _INDEXED and self.spec.support_integer():
                via = DType.INT8  # An NPU that lacks these operators has them rewritten.
            elif storage != DType.INT64 and allows(DType.INT32):
                via = DType.INT8 if storage == DType.BOOL else DType.INT32
            elif storage != DType.INT64 and allows(DType.FP32):
                halves = not (small or storage == DType.BOOL)
                parts = zip(*(self.to_fp32_parts(v, halves) for v in values), strict=True)
                return self.from_fp32_parts(tuple(emit(*part) for part in parts), dtype)
        moved = self.convert(emit(*(self.convert(v.tensor, via) for v in values)), storage)
        result = Value(self, moved, dtype, moved.shape, small)
        if any(value.refine for value in values):
            result.refine = cache(
                lambda: self.reshape(
                    self.move_elements(op, [self.exact(value) for value in values], emit),
                    result.shape,
                )
            )
        return result

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        if not isinstance(x, Value):
            return x.reshape(tuple(shape))
        shape = tuple(shape)
        if -1 in shape:
            shape = tuple(x.numel() // -prod(shape) if size == -1 else size for size in shape)
        if shape == x.shape:
            return x
        stored = self.stored_shape(shape)
        if stored != x.tensor.shape:
            x = self.move_elements("RESHAPE", [x], lambda t: self.builder.reshape(t, shape=stored))
        reshaped = Value(self, x.tensor, x.dtype, shape, x.small, x.fp32_parts)
        if refine := x.refine:
            reshaped.refine = cache(lambda: self.reshape(refine(), shape))
        return reshaped

    def unsqueeze(self, x: Array, dim: int) -> Array:
        dim = axis(dim, x.ndim + 1)
        return self.reshape(x, (*x.shape[:dim], 1, *x.shape[dim:]))

    def to_rank(self, x: Array, rank: int) -> Array:
        """Add leading dimensions of size 1."""
        return x if x.ndim == rank else self.reshape(x, (1,) * (rank - x.ndim) + tuple(x.shape))

    def permute(self, x: Array, dims: Sequence[int]) -> Array:
        perms = tuple(axis(dim, x.ndim) for dim in dims)
        if not isinstance(x, Value):
            return x.permute(perms)
        moved = [dim for dim in perms if x.shape[dim] != 1]
        if moved == sorted(moved):
            return self.reshape(x, [x.shape[dim] for dim in perms])
        return self.move_elements("TRANSPOSE", [x], lambda t: self.folding.transpose(t, *perms))

    def movedim(self, x: Array, source: int, destination: int) -> Array:
        dims = list(range(x.ndim))
        if dims:
            dims.insert(axis(destination, x.ndim), dims.pop(source))
        return self.permute(x, dims)

    def slice(self, x: Array, start: Sequence[int], size: Sequence[int]) -> Array:
        """The block of `size` at `start`, both given for every dimension."""
        if not isinstance(x, Value):
            return x[tuple(slice(at, at + n) for at, n in zip(start, size, strict=True))]
        if 0 in size:
            return torch.empty(tuple(size), dtype=x.dtype)
        if tuple(size) == x.shape:
            return x
        return self.move_elements("SLICE", [x], lambda t: self.folding.block(t, start, size))

    def narrow(self, x: Array, dim: int, start: int, length: int) -> Array:
        starts, sizes = [0] * x.ndim, list(x.shape)
        starts[dim], sizes[dim] = start, length
        return self.slice(x, starts, sizes)

    def select(self, x: Array, dim: int, index: int) -> Array:
        dim = axis(dim, x.ndim)
        row = self.narrow(x, dim, index % x.shape[dim], 1)
        return self.reshape(row, (*x.shape[:dim], *x.shape[dim + 1 :]))

    def strided(self, x: Array, dim: int, start: int, count: int, step: int) -> Array:
        """`count` elements along `dim`, `step` apart: one column of rows that are `step` long."""
        if step == 1 or count == 1:
            return self.narrow(x, dim, start, count)
        dim = axis(dim, x.ndim)
        before, after, size = x.shape[:dim], x.shape[dim + 1 :], x.shape[dim]
        shape = (*before, count, *after)
        if x.ndim >= PORTABLE_RANK:
            flat = self.reshape(x, (prod(before), size, -1))
            return self.reshape(self.strided(flat, 1, start, count, step), shape)
        first = max(min(start, size - count * step), 0)
        padding = [(0, 0)] * x.ndim
        padding[dim] = (-first, first + count * step - size)
        rows = self.reshape(self.pad(x, padding), (*before, count, step, *after))
        return self.select(rows, dim + 1, start - first)

    def stack(self, parts: Sequence[Array], dim: int) -> Array:
        return self.cat([self.unsqueeze(part, dim) for part in parts], dim)

    def cat(self, parts: Sequence[Array], dim: int) -> Array:
        """Join along `dim`, with promotion. Empty parts are left out."""
        dtype = promote(parts)
        parts = [self.cast(part, dtype) for part in parts if part.numel()]
        if not any(isinstance(part, Value) for part in parts):
            return torch.cat([part for part in parts if isinstance(part, torch.Tensor)], dim)
        if len(parts) == 1:
            return parts[0]
        along = axis(dim, parts[0].ndim)
        return self.move_elements("CONCAT", parts, lambda *ts: self.folding.join(ts, along))

    def tile(self, x: Array, multiples: Sequence[int]) -> Array:
        """Repeat at run time, even a constant, so that a broadcast never becomes data."""
        if all(multiple == 1 for multiple in multiples):
            return x
        return self.move_elements("TILE", [x], lambda t: self.folding.tile(t, multiples))

    def expand(self, x: Array, shape: Sequence[int]) -> Array:
        if not isinstance(x, Value):
            return x.expand(tuple(shape))
        x = self.to_rank(x, len(shape))
        return self.tile(x, [max(new // old, 1) for new, old in zip(shape, x.shape, strict=True)])

    def pad(self, x: Array, padding: Sequence[tuple[int, int]], value: Scalar = 0) -> Array:
        """Add `(before, after)` elements to every dimension. Negative amounts crop."""
        starts = [max(-before, 0) for before, _ in padding]
        sizes = [n + min(a, 0) + min(b, 0) for n, (a, b) in zip(x.shape, padding, strict=True)]
        flat = tuple(max(amount, 0) for pair in padding for amount in pair)
        if min(sizes, default=1) <= 0:
            shape = [n + a + b for n, (a, b) in zip(x.shape, padding, strict=True)]
            return self.full(shape, value, x.dtype)
        x = self.slice(x, starts, sizes)
        if not any(flat):
            return x
        if not isinstance(x, Value):
            return torch.constant_pad_nd(x, [n for pair in _pairs(flat)[::-1] for n in pair], value)
        fill = self.constant(value, x.dtype).reshape(1)
        if self.supports("PAD", input1=x.tensor.dtype):
            padded = self.builder.pad(x.tensor, padding=flat, pad_const=self.tensor(fill))
            return self.wrap(padded, x.dtype)
        for dim, amounts in enumerate(_pairs(flat)):
            before, after = (fill.expand(*x.shape[:dim], n, *x.shape[dim + 1 :]) for n in amounts)
            x = self.cat([before, x, after], dim)
        return x

    def reverse(self, x: Array, dim: int) -> Array:
        if not isinstance(x, Value):
            return x.flip(dim)
        if not x.shape or x.shape[dim] == 1:
            return x
        along = axis(dim, x.ndim)
        return self.move_elements("REVERSE", [x], lambda t: self.builder.reverse(t, axis=along))

    def gather(self, values: Array, indices: Array) -> Array:
        """TOSA's GATHER: [N, K, C] values at [N, W] indices, all in range, give [N, W, C]."""
        if not isinstance(values, Value) and not isinstance(indices, Value):
            return values.take_along_dim(indices.long().unsqueeze(-1), 1)
        at = self._indices_for(values, indices)
        return self.move_elements("GATHER", [values], lambda t: self.builder.gather(t, at))

    def scatter(self, values: Array, indices: Array, updates: Array) -> Array:
        """TOSA's SCATTER: [N, W, C] updates go to distinct [N, W] indices of [N, K, C] values."""
        at = self._indices_for(values, indices)
        return self.move_elements(
            "SCATTER", [values, updates], lambda t, u: self.builder.scatter(t, at, u)
        )

    def _indices_for(self, values: Array, indices: Array) -> Tensor:
        narrow = self.storage(values.dtype) != DType.INT64
        return self.tensor(self.cast(indices, torch.int32 if narrow else torch.int64))

    @staticmethod
    def as_index(x: Array) -> Array:
        """Declare that `x` is small, as valid indices into fewer than 2**24 items are."""
        if not isinstance(x, Value) or x.dtype.is_floating_point:
            return x
        return Value(x.m, x.tensor, x.dtype, x.shape, True, x.fp32_parts)


def _pairs(flat: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(flat[::2], flat[1::2], strict=True))
