"""What becomes of a node's result further on in a Q/DQ graph."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from tosagen.aten import categories as ops
from tosagen.aten.categories import name_of
from tosagen.qdq.coding import Coding, coding_of

_FLOAT_MARK = "tosagen_float"
_PASS_SCORES = ops.VIEWS | ops.CASTS | {"add", "sub", "masked_fill", "where"}
_KEEP_CODES = ops.CLAMPS | ops.VIEWS | ops.MERGES | {"getitem"}


_analyses: WeakKeyDictionary[Any, dict[Graph, GraphAnalysis]] = WeakKeyDictionary()


def keep_in_float(node: Node) -> None:
    """Mark a node as part of a float island. Export and saving both keep the mark."""
    node.meta["custom"] = {**node.meta.get("custom", {}), _FLOAT_MARK: True}


def is_kept_in_float(node: Node) -> bool:
    return _FLOAT_MARK in node.meta.get("custom", ())


class GraphAnalysis:
    """Facts that take a pass over a whole graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @classmethod
    def of(cls, m: Any) -> GraphAnalysis:
        graph = m.node.graph
        return _analyses.setdefault(m, {}).setdefault(graph, cls(graph))

    @cached_property
    def integer_nodes(self) -> set[Node]:
        """The nodes of which all that comes is quantised again before floats are needed."""
        found: set[Node] = set()
        for node in reversed(self._graph.nodes):
            computes = node.op == "call_function" and not is_kept_in_float(node)
            if computes and (not _gives_floats(node) or found.issuperset(node.users)):
                found.add(node)
        return found

    @cached_property
    def is_8_bit(self) -> bool:
        """Whether any int16 tensors only carry sums between 8-bit layers."""
        wide: set[Node] = set()
        for node in self._graph.nodes:
            name, sources = name_of(node.target), node.all_input_nodes
            if name == "quantize_per_tensor":
                if node.args[-1] == torch.int16 and sources[0].op == "placeholder":
                    return False
            elif name == "dequantize_per_tensor":
                wide.update([node] if torch.int16 in node.args else [])
            elif not wide.isdisjoint(sources):
                if name in ops.MULTIPLIERS:
                    return False
                wide.update([node] if name in ops.MOVES or name == "getitem" else [])
        return True


def _gives_floats(node: Node) -> bool:
    leaves = tree_leaves(node.meta.get("val"))
    return any(isinstance(leaf, torch.Tensor) and leaf.is_floating_point() for leaf in leaves)


def destination(node: Node) -> Coding | None:
    """The one coding in which a node's result ends, if only clamps and moves come between."""
    codings = {_destination_through(user) for user in node.users if _reads_values(user)}
    return codings.pop() if len(codings) == 1 else None


def _reads_values(node: Node) -> bool:
    return bool(node.users) or node.is_impure()


def _destination_through(user: Node) -> Coding | None:
    name = name_of(user.target)
    if name == "quantize_per_tensor":
        arguments: Any = user.args[1:]
        known = len(arguments) == 5 and not isinstance(arguments[0], Node)
        return coding_of(*arguments) if known and arguments[0] > 0 else None
    accumulates = name == "index_put" and any((*user.args[3:], *user.kwargs.values()))
    if name not in _KEEP_CODES or accumulates or "reduce" in user.kwargs or is_kept_in_float(user):
        return None
    return destination(user)


class SoftmaxAhead(NamedTuple):
    """A result goes only into softmaxes."""

    gain: float = 1.0
    """The least factor that it meets on the way."""
    is_last: bool = True
    """Whether nothing is added to it on the way."""


def softmax_ahead(node: Node) -> SoftmaxAhead | None:
    paths = [_softmax_through(node, user) for user in node.users if _reads_values(user)]
    found = [path for path in paths if path is not None]
    if not found or len(found) < len(paths):
        return None
    return SoftmaxAhead(min(path.gain for path in found), all(path.is_last for path in found))


def _softmax_through(node: Node, user: Node) -> SoftmaxAhead | None:
    name, factor = name_of(user.target), 1.0
    if name in ops.SOFTMAXES:
        return SoftmaxAhead()
    if name == ops.ATTENTION:
        return None if node in user.args[:3] else SoftmaxAhead(is_last=False)
    if name in ("mul", "div") and isinstance(user.args[1], int | float) and user.args[1] > 0:
        factor = user.args[1] if name == "mul" else 1 / user.args[1]
    elif name not in _PASS_SCORES or (name == "sub" and user.args[1] is node):
        return None
    ahead = softmax_ahead(user)
    return ahead and SoftmaxAhead(ahead.gain * factor, ahead.is_last and name not in ops.SUMS)
