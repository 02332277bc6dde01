"""The ground layer: how PyTorch's types, shapes and constants are stored in a TOSA graph."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import torch

from tosagen.backend.builder import FoldingBuilder
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType
from tosagen.generated.ops import OperatorName
from tosagen.lowering.maths.value import Array, Operand, Value, collapse
from tosagen.pytorch.aten.dtypes import TORCH_TYPES, TOSA_TYPES, to_float32, to_numpy
from tosagen.tosa.graph import Shape, Tensor, TosaGraph
from tosagen.tosa.targets.specification import TosaSpecification

EXACT_IN_FP32 = 2**24
_LARGE_BROADCAST = 4096
"""An expanded constant with more elements is stored collapsed, and tiled at run time."""


@cache
def _reshapes_rank_zero(spec: TosaSpecification) -> bool:
    graph = TosaGraph(spec)
    try:
        graph.emit("RESHAPE", {"input1": graph.add_input((), DType.BOOL), "shape": (1,)})
    except TosagenError:
        return False
    return True


class _Supports(Protocol):
    """`TosaSpecification.supports`, which says no to a misspelt operator. Here mypy finds that."""

    def __call__(self, op: OperatorName, /, **arguments: Any) -> bool: ...


class Base:
    def __init__(self, graph: TosaGraph, call: Callable[..., Any]) -> None:
        self.graph = graph
        self.spec = graph.spec
        self.supports: _Supports = graph.spec.supports
        self.folding = FoldingBuilder(graph)
        self.builder = self.folding.raw
        self.call = call
        """`call(aten.relu.default, x)` lowers another operator through the registry."""
        self._warnings: set[str] = set()
        self._storage = {
            **TOSA_TYPES,
            torch.float64: DType.FP32,
            torch.uint8: DType.INT16,
            torch.int64: DType.INT64 if self.supports("ADD", input1=DType.INT64) else DType.INT32,
        }

    def warn(self, message: str) -> None:
        """Log something that the user should know of the file, once however often it applies."""
        if message not in self._warnings:
            self._warnings.add(message)
            logging.getLogger("tosagen").warning("%s", message)

    def storage(self, dtype: torch.dtype) -> DType:
        """The TOSA type that holds a PyTorch type on this target."""
        if dtype not in self._storage:
            raise UnsupportedError(f"TOSA has no type for {dtype}")
        return self._storage[dtype]

    def stored_shape(self, shape: Sequence[int]) -> Shape:
        return tuple(shape) or (() if _reshapes_rank_zero(self.spec) else (1,))

    def wrap(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Value:
        """Make a value of what the builder returned."""
        return Value(self, tensor, dtype or TORCH_TYPES[tensor.dtype], tensor.shape)

    def value(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        """Store a number or a constant in the graph, as `dtype`. A value stays as it is."""
        if isinstance(operand, Value):
            return operand
        constant = self.constant(operand, dtype)
        shape = tuple(constant.shape)
        stored = collapse(constant) if constant.numel() > _LARGE_BROADCAST else constant
        storage = self.storage(constant.dtype)
        if stored is not constant and not self.supports("TILE", input1=storage):
            stored = constant
        data = to_numpy(_in_fp32(stored) if constant.dtype == torch.float64 else stored)
        tensor = self.graph.add_const(self.stored_shape(data.shape), storage, data)
        if data.shape != shape:
            multiples = [whole // part for whole, part in zip(shape, data.shape, strict=True)]
            tensor = self.builder.tile(tensor, multiples=multiples)
        small = data.dtype.kind == "i" and max(-int(data.min()), int(data.max())) < EXACT_IN_FP32
        return Value(self, tensor, constant.dtype, shape, small)

    def tensor(self, operand: Operand, dtype: torch.dtype | None = None) -> Tensor:
        """The builder's view of an operand. `dtype` applies to numbers and constants."""
        return self.value(operand, dtype).tensor

    def full(
        self, shape: Sequence[int], value: float, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """A constant that holds one number, and stores it once."""
        return self.constant(value, dtype).expand(tuple(shape))

    @staticmethod
    def estimated(x: Array, refine: Callable[[], Array]) -> Array:
        """Mark `x` as off in the last place, with a costlier way to get that right."""
        return replace(x, refine=cache(refine)) if isinstance(x, Value) else refine()

    @staticmethod
    def exact(x: Array) -> Array:
        """`x`, correctly rounded if it was only estimated."""
        return x.refine() if isinstance(x, Value) and x.refine else x

    @staticmethod
    def constant(operand: torch.Tensor | float, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Convert a number or a constant as PyTorch would, keeping a broadcast unexpanded."""
        if not isinstance(operand, torch.Tensor):
            wide = torch.float64 if dtype and isinstance(operand, float) else None
            operand = torch.tensor(operand, dtype=wide)
        if dtype is None or operand.dtype == dtype:
            return operand
        return (
            collapse(operand).to(dtype).expand(operand.shape) if operand.ndim else operand.to(dtype)
        )


def _in_fp32(constant: torch.Tensor) -> torch.Tensor:
    narrowed = to_float32(constant)
    if (lost := constant[narrowed.isinf() & constant.isfinite()]).numel():
        raise TosagenError(f"the float64 constant {lost[0].item()} does not fit in FP32")
    return narrowed
