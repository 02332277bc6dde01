"""Which elements a view shows, found by running it on tensors that hold no data."""

from __future__ import annotations

import operator
from typing import NamedTuple

import torch
from torch.fx import Node, map_arg
from torch.fx.node import map_aggregate

from tosagen.pytorch.aten.operands import meta_tensor
from tosagen.pytorch.graphs.editing import Rewriter, value


class Slab(NamedTuple):
    """A slice along one dimension."""

    dim: int
    start: int
    stop: int
    step: int


def viewed(node: Node) -> Node:
    """The operand of a view, which for one piece of a split lies behind the list of pieces."""
    source = node.all_input_nodes[0]
    return viewed(source) if node.target is operator.getitem else source


def run_view(node: Node, operand: torch.Tensor) -> torch.Tensor:
    """The node's result, with a tensor on the meta device in the place of what it views."""
    if node.target is operator.getitem:
        piece: torch.Tensor = operator.getitem(
            run_view(node.all_input_nodes[0], operand), node.args[1]
        )
        return piece
    first = node.all_input_nodes[0]
    given = map_arg((node.args, node.kwargs), lambda n: operand if n is first else stand_in(n))
    args, kwargs = map_aggregate(given, lambda x: "meta" if isinstance(x, torch.device) else x)
    assert callable(node.target)
    result: torch.Tensor = node.target(*args, **kwargs)
    return result


def stand_in(node: Node) -> torch.Tensor:
    """A tensor on the meta device that is laid out as the node's result is."""
    like = value(node)
    return torch.empty_strided(tuple(like.shape), like.stride(), dtype=like.dtype, device="meta")


def slab_of(view: Node) -> Slab | None:
    """The slice of its operand whose elements a view shows, in their order, if there is one."""
    whole = meta_tensor(value(viewed(view)))
    part = run_view(view, whole).squeeze()
    for dim, (size, stride) in enumerate(zip(whole.shape, whole.stride(), strict=True)):
        count, start = part.numel() * size // whole.numel(), int(part.storage_offset()) // stride
        for step in {1, *(each // stride for each in part.stride() if each >= stride)}:
            slab = Slab(dim, start, start + (count - 1) * step + 1, step)
            if count and _layout(torch.ops.aten.slice(whole, *slab).squeeze()) == _layout(part):
                return slab
    return None


def reshaped(new: Rewriter, node: Node, shape: list[int]) -> Node:
    same = list(value(node).shape) == shape
    return node if same else new(torch.ops.aten.reshape.default, node, shape)


def _layout(x: torch.Tensor) -> tuple[object, ...]:
    return x.shape, x.stride(), x.storage_offset()
