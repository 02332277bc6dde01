"""Reading a part of a joined tensor from the tensor that it came from.

A joined tensor has one scale, whether `cat` made it or writes to its slices. A part that is split
off again would keep that scale, however much larger the other parts are, as a detector's scores
would keep that of its pixel coordinates.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.operands import is_dynamic, meta_tensor
from tosagen.pytorch.graphs.editing import Rewriter, arguments, is_float, name, value, varying_nodes
from tosagen.pytorch.graphs.slabs import reshaped, run_view, slab_of, viewed

aten = torch.ops.aten
CATS = ("cat", "concat", "concatenate", "stack")
_DEEPEST = 12
"""How many operators back a join is looked for."""


def read_from_parts(graph: Graph) -> None:
    """Take each slice that leaves out whole parts of a join from the other parts."""
    if not any(name(node) in (*CATS, "slice_scatter") for node in graph.nodes):
        return
    varying = varying_nodes(graph)
    fixed = set(graph.nodes) - varying
    for node in [node for node in graph.nodes if node in varying]:
        if not _is_view(node) or value(node).numel() in (0, value(viewed(node)).numel()):
            continue
        if slab := slab_of(node):
            parts = Parts(node, fixed)
            if part := parts.without_others(viewed(node), slab.dim, range(*slab[1:])):
                parts.new.finish(reshaped(parts.new, part, list(value(node).shape)))


class _Step(NamedTuple):
    """A node treats each index along one dimension of `source` by itself."""

    source: Node
    dim: int
    repeat: Callable[[Node, range], Node]
    """Applies the node to a slice of `source`, which has these indices."""


class Parts:
    """Builds slices in front of one node. `fixed` holds the graph's constants."""

    def __init__(self, before: Node, fixed: set[Node]) -> None:
        self.new, self._fixed = Rewriter(before), fixed

    def spans(self, node: Node, dim: int) -> list[range]:
        """The indices that each part of a `cat` has along a dimension of a later node."""
        for _ in range(_DEEPEST):
            if name(node) in CATS and arguments(node)["dim"] % value(node).ndim == dim:
                parts = arguments(node)["tensors"]
                if is_dynamic(value(node)) or not all(map(_has_floats, parts)):
                    break
                sizes = (1 if name(node) == "stack" else value(x).shape[dim] for x in parts)
                ends = list(accumulate(sizes, initial=0))
                return list(map(range, ends, ends[1:]))
            if (step := self._step(node, dim)) is None:
                break
            node, dim = step[:2]
        return []

    def slice(self, node: Node, dim: int, wanted: range, depth: int = _DEEPEST) -> Node:
        return self.without_others(node, dim, wanted, depth) or self._slice(node, dim, wanted)

    def without_others(
        self, node: Node, dim: int, wanted: range, depth: int = _DEEPEST
    ) -> Node | None:
        """A slice of `node`, computed without some part of a join. None if it needs every part."""
        if not depth or node.op != "call_function" or is_dynamic(value(node)):
            return None
        if name(node) in CATS:
            return self._from_cat(node, dim, wanted, depth - 1)
        if name(node) == "slice_scatter":  # Each write is a join, so a run of them counts as one.
            return self._from_write(node, dim, wanted, depth)
        step = self._step(node, dim)
        part = step and self.without_others(step.source, step.dim, wanted, depth - 1)
        return step.repeat(part, wanted) if step and part else None

    def _step(self, node: Node, dim: int) -> _Step | None:
        if node.op != "call_function" or is_dynamic(value(node)):
            return None
        if _is_view(node):
            return self._step_of_view(node, dim)
        sources = [source for source in node.all_input_nodes if source not in self._fixed]
        pools = name(node).endswith(f"_pool{getattr(value(node), 'ndim', 0) - 2}d")
        by_channel = dim == 1 and (pools or name(node) == "instance_norm")
        if len(sources) != 1 or not (ops.is_pointwise(node.target) or by_channel):
            return None
        if not all(torch.is_tensor(value(x)) for x in (node, *node.all_input_nodes)):
            return None
        if value(sources[0]).shape != value(node).shape and not by_channel:
            return None

        def repeat(part: Node, wanted: range) -> Node:
            def operand(x: Node) -> Node:
                if x is sources[0]:
                    return part
                at = 0 if by_channel else dim + value(x).ndim - value(node).ndim
                return self._slice(x, at, wanted) if at >= 0 and value(x).shape[at] > 1 else x

            assert callable(node.target)
            args, kwargs = map_arg((node.args, node.kwargs), operand)
            return self.new(node.target, *args, **kwargs)

        return _Step(sources[0], dim, repeat)

    def _step_of_view(self, node: Node, dim: int) -> _Step | None:
        new, source, shape = self.new, viewed(node), list(value(node).shape)
        if prod(shape) != value(source).numel():
            slab = slab_of(node)
            if slab is None or slab.dim == dim or len(shape) != value(source).ndim:
                return None
            return _Step(source, dim, lambda part, _: new(aten.slice.Tensor, part, *slab))
        # The view only permutes or reshapes. The dimension survives that if its size and stride do.
        whole = meta_tensor(value(source))
        shown = run_view(node, whole)
        before = list(zip(whole.shape, whole.stride(), strict=True))
        order = sorted(range(shown.ndim), key=shown.stride, reverse=True)
        if (key := (shape[dim], shown.stride(dim))) not in before or shape[dim] == 1:
            return None

        def repeat(part: Node, wanted: range) -> Node:
            part = reshaped(new, part, [len(wanted) if at == dim else shape[at] for at in order])
            inverse = [order.index(at) for at in range(len(order))]
            return part if order == sorted(order) else new(aten.permute.default, part, inverse)

        return _Step(source, before.index(key), repeat)

    def _from_cat(self, node: Node, dim: int, wanted: range, depth: int) -> Node | None:
        given = arguments(node)
        along, parts = given["dim"] % value(node).ndim, given["tensors"]
        if not all(map(_has_floats, parts)):
            return None
        if name(node) == "stack":
            parts = [self.new(aten.unsqueeze.default, part, along) for part in parts]
        spans, offset = [], 0
        for part in parts:
            size = value(part).shape[dim]
            before, through = (len(range(wanted.start, offset + n, wanted.step)) for n in (0, size))
            if own := wanted[before:through]:
                spans.append((part, range(own.start - offset, own[-1] - offset + 1, own.step)))
            offset += size if along == dim else 0
        found = [self.without_others(part, dim, own, depth) for part, own in spans]
        if len(spans) == len(parts) and not any(found):
            return None
        pieces = [
            x or self._slice(part, dim, own) for x, (part, own) in zip(found, spans, strict=True)
        ]
        return self.new(aten.cat.default, pieces, along) if pieces[1:] else pieces[0]

    def _from_write(self, node: Node, dim: int, wanted: range, depth: int) -> Node | None:
        base, source, along, start, end, step = arguments(node).values()
        if not _has_floats(base) or not _has_floats(source) or len(node.all_input_nodes) > 2:
            return None
        along %= value(node).ndim
        written = range(value(node).shape[along])[start:end:step]
        if along != dim:
            old, put = (self.without_others(x, dim, wanted, depth - 1) for x in (base, source))
            if not (old or put):
                return None
            old, put = old or self._slice(base, dim, wanted), put or self._slice(
                source, dim, wanted
            )
        elif not (shared := [at for at in wanted if at in written]):
            return self.slice(base, dim, wanted, depth)
        elif len(shared) == len(wanted):
            return self.slice(source, dim, _places(shared, written), depth - 1)
        elif all(map(_is_view, node.users)) or len(node.users) == 1:
            old = self.slice(base, dim, wanted, depth)
            put = self.slice(source, dim, _places(shared, written), depth - 1)
            written = _places(shared, wanted)
        else:  # The whole is needed too, as a cache is, and so the write would be done twice.
            return None
        place = along, written.start, written.stop, written.step
        return self.new(aten.slice_scatter.default, old, put, *place)

    def _slice(self, node: Node, dim: int, wanted: range) -> Node:
        if len(wanted) == value(node).shape[dim]:
            return node
        part = self.new(aten.slice.Tensor, node, dim, wanted.start, wanted.stop, wanted.step)
        self._fixed.update([part] if node in self._fixed else [])
        return part


def _places(some: list[int], among: range) -> range:
    """Where evenly spaced indices stand among others."""
    first, last = among.index(some[0]), among.index(some[-1])
    return range(first, last + 1, (last - first) // (len(some) - 1) if some[1:] else 1)


def _has_floats(node: Node) -> bool:
    return is_float(node) and bool(value(node).numel())


def _is_view(node: Node) -> bool:
    view = node.all_input_nodes[0] if node.target is operator.getitem else node
    if name(view) not in ops.VIEWS or len(view.all_input_nodes) != 1:
        return False
    plain = isinstance(value(node), torch.Tensor) and not is_dynamic(value(viewed(node)))
    return plain and is_float(node)
