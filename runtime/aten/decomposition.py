"""Expanding one operator that has no visitor, by PyTorch's own decomposition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule

from tosagen.aten.aliases import plan_write_backs
from tosagen.aten.operands import map_tensors, tensors_in
from tosagen.aten.signatures import signature
from tosagen.errors import UnsupportedError


class Decompositions:
    """Traces each decomposition once for each set of shapes, types and other arguments."""

    def __init__(self) -> None:
        self._traced: dict[tuple[object, str], GraphModule] = {}
        self._open: list[object] = []

    @contextmanager
    def expand(self, target: OpOverload[..., Any], args: Sequence[Any]) -> Iterator[GraphModule]:
        """Give a graph that computes the call from the tensors among its arguments."""
        function = decomposition_of(target)
        if function is None or target in self._open:
            raise UnsupportedError(
                f"TOSA has no operator for {target}, and it has no lowering;"
                " rewrite it with other operators, or register a visitor for it"
            )
        key = (target, repr(map_tensors(lambda t: (tuple(t.shape), t.dtype), args)))
        if key not in self._traced:
            self._traced[key] = _trace(target, function, args)
        self._open.append(target)
        try:
            yield self._traced[key]
        finally:
            self._open.pop()


def decomposition_of(target: OpOverload[..., Any]) -> Callable[..., Any] | None:
    if target.namespace == "prims":
        return getattr(target, "impl_aten", None)
    if target._can_decompose():
        return target.decompose
    return _table().get(target)


@cache
def _table() -> dict[Any, Callable[..., Any]]:
    from torch._decomp import decomposition_table

    return dict(decomposition_table)


def _trace(
    target: OpOverload[..., Any], function: Callable[..., Any], args: Sequence[Any]
) -> GraphModule:
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    def call(*tensors: torch.Tensor) -> Any:
        remaining = iter(tensors)
        positional, keywords = signature(target).split(map_tensors(lambda _: next(remaining), args))
        result = function(*positional, **keywords)
        return tuple(result) if isinstance(result, tuple) else result  # FX traces named tuples.

    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
            fakes = [torch.empty(tuple(t.shape), dtype=t.dtype) for t in tensors_in(args)]
            module: GraphModule = make_fx(call)(*fakes)
            if plan_write_backs(module.graph) != {}:
                module = make_fx(torch.func.functionalize(call))(*fakes)
    except Exception as error:  # Decompositions raise every kind.
        if "DataDependent" in type(error).__name__ or "DynamicOutput" in type(error).__name__:
            raise UnsupportedError(DATA_DEPENDENT) from error
        reason = str(error).partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot decompose {target}: {reason}") from error
    return module


DATA_DEPENDENT = (
    "its shape, or a Python number, depends on the values in a tensor, and TOSA needs static"
    " shapes; use torch.where or indexing by a tensor instead"
)
