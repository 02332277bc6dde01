"""What becomes of a node's result further on in a Q/DQ graph."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from tosagen.maths import Maths
from tosagen.quantization import operators as ops
from tosagen.quantization.integer.fixed import LIMITS, Coding
from tosagen.quantization.operators import name_of

_FLOAT_MARK = "tosagen_float"
_QUANTIZERS = ("quantize_per_tensor", "quantize_per_channel")
_KEEP_CODES = ops.CLAMPS | ops.VIEWS | ops.MERGES | {"getitem"}

_integer_nodes: WeakKeyDictionary[Maths, dict[Graph, set[Node]]] = WeakKeyDictionary()


def keep_in_float(node: Node) -> None:
    """Mark a node as part of a float island. Export and saving both keep the mark."""
    node.meta["custom"] = {**node.meta.get("custom", {}), _FLOAT_MARK: True}


def is_kept_in_float(node: Node) -> bool:
    return _FLOAT_MARK in node.meta.get("custom", ())


def ends_in_integers(m: Maths, node: Node) -> bool:
    """Whether all that comes of a node is quantised again before anything needs it as floats."""
    graphs = _integer_nodes.setdefault(m, {})
    if node.graph not in graphs:
        found = graphs[node.graph] = set()
        for candidate in reversed(node.graph.nodes):
            if candidate.op == "call_function" and not is_kept_in_float(candidate):
                if not _gives_floats(candidate) or found.issuperset(candidate.users):
                    found.add(candidate)
    return node in graphs[node.graph]


def _gives_floats(node: Node) -> bool:
    leaves = tree_leaves(node.meta.get("val"))
    return any(isinstance(leaf, torch.Tensor) and leaf.is_floating_point() for leaf in leaves)


def coding_of(scale: Any, zero_point: Any, low: int, high: int, dtype: torch.dtype) -> Coding:
    """The coding for a Q node's arguments. Unsigned codes are held shifted, as signed ones."""
    held = {torch.uint8: torch.int8, torch.uint16: torch.int16}.get(dtype, dtype)
    offset = 0 if held == dtype else LIMITS[held][0]
    return Coding(held, float(scale), int(zero_point) + offset, low + offset, high + offset)


def destination(node: Node) -> Coding | None:
    """The one coding in which a node's result ends, if only clamps and moves come between."""
    codings = {_destination_through(user) for user in node.users if _reads_values(user)}
    return codings.pop() if len(codings) == 1 else None


def _reads_values(node: Node) -> bool:
    return bool(node.users) or node.op == "output"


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


def softmax_gain(node: Node) -> float | None:
    """If a node's result goes only into softmaxes, the least factor that it meets on the way."""
    gains = [_gain_through(node, user) for user in node.users if _reads_values(user)]
    known = [gain for gain in gains if gain is not None]
    return min(known) if known and len(known) == len(gains) else None


def _gain_through(node: Node, user: Node) -> float | None:
    name, factor = name_of(user.target), 1.0
    if name in ops.SOFTMAXES or name == ops.ATTENTION:
        return factor
    if name in ("mul", "div") and isinstance(user.args[1], int | float) and user.args[1] > 0:
        factor = user.args[1] if name == "mul" else 1 / user.args[1]
    elif name not in ops.VIEWS | ops.CASTS | {"add", "masked_fill", "where"}:
        if name != "sub" or user.args[1] is node:
            return None
    gain = softmax_gain(user)
    return gain and gain * factor
