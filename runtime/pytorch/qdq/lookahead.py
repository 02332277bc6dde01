"""What becomes of a node's result further on in its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.categories import name_of
from tosagen.pytorch.aten.operands import gives_floats
from tosagen.pytorch.aten.signatures import signature
from tosagen.pytorch.qdq.notes import add_note
from tosagen.pytorch.qdq.powers import before_roots
from tosagen.pytorch.qdq.qparams import LIMITS, QParams, qparams_of
from tosagen.pytorch.qdq.rows import coarsest_steps, has_coarsest_step

SCORE_STEPS = ops.VIEWS | ops.SUMS | {"masked_fill", "where", "neg"}
"""Besides a scaling, these can lie between attention's scores and their softmax."""

_FLOAT_MARK = "tosagen_float"
_CODING = ("quantize_per_tensor", "dequantize_per_tensor")
_SHOW_CODES = ops.VIEWS | ops.STRIDED_VIEWS | {"getitem"}
_KEEP_CODES = ops.CLAMPS | ops.VIEWS | ops.MERGES | {"getitem"}


def keep_in_float(node: Node) -> None:
    """Mark a node as part of a float island. Export and saving both keep the mark."""
    add_note(node, _FLOAT_MARK, True)


def is_kept_in_float(node: Node) -> bool:
    return _FLOAT_MARK in node.meta.get("custom", ())


class GraphAnalysis:
    """Facts that take a pass over a whole graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def integer_nodes(self) -> set[Node]:
        """The nodes that can stay in integers: each path from them meets a Q node, not floats."""
        found: set[Node] = set()
        for node in reversed(self._graph.nodes):
            computes = node.op == "call_function" and not is_kept_in_float(node)
            if computes and (
                not gives_floats(node.meta.get("val")) or found.issuperset(node.users)
            ):
                found.add(node)
        return found

    @cached_property
    def coarsest_steps(self) -> dict[Node, float]:
        return coarsest_steps(self._graph)

    @cached_property
    def before_roots(self) -> set[Node]:
        return before_roots(self._graph)

    @cached_property
    def among_8_bits(self) -> set[Node]:
        """The nodes whose noise in 16 bits is lost in that of the 8-bit layers around them.

        There are none unless most products have 8 bits. Then they are all but those on the way to
        another product or to an output port with 16. A norm notes what it needs of its operand.
        """
        nodes = self._graph.nodes
        wide = {
            node for node in nodes if name_of(node.target) in _CODING and torch.int16 in node.args
        }
        for node in nodes:
            if name_of(node.target) in ops.MOVES | {"getitem"} and node.all_input_nodes[0] in wide:
                wide.add(node)
        products = [node for node in nodes if name_of(node.target) in ops.MULTIPLIERS]
        products = [node for node in products if not has_coarsest_step(node)]  # Not a rotation.
        precise = {node for node in products if not wide.isdisjoint(node.all_input_nodes)}
        inputs = sum(node.all_input_nodes[0].op == "placeholder" for node in wide if _is_q(node))
        if 0 < len(precise) + inputs >= len(products) - len(precise):
            return set()
        precise.update(wide.intersection(self._graph.output_node().all_input_nodes))
        for node in reversed(nodes):
            is_int8 = name_of(node.target) in _CODING and node not in wide
            is_noted = name_of(node.target) in ops.NORMS and has_coarsest_step(node)
            if node in precise and not (is_int8 or is_noted):
                precise.update(node.all_input_nodes)
        return set(nodes) - precise


def _is_q(node: Node) -> bool:
    return name_of(node.target) == "quantize_per_tensor"


def readers(node: Node, through: Callable[[Node], bool]) -> Iterator[tuple[Node, Node]]:
    """Each node that reads `node`, directly or past nodes that pass `through`, with its operand.

    Every search for the next Q node is this one, with another choice of what to look through.
    """
    sources, seen = [node], {node}
    for source in sources:
        for user in filter(_reads_values, source.users):
            if not through(user):
                yield source, user
            elif user not in seen:
                seen.add(user)
                sources.append(user)


def destination(node: Node) -> QParams | None:
    """The one quantisation in which a node's result ends, if only clamps and moves come between."""
    all_qparams = {_qparams_at(user) for _, user in readers(node, _keeps_codes)}
    return all_qparams.pop() if len(all_qparams) == 1 else None


def storage_qparams(node: Node, has_floats: bool, past_clamps: bool = False) -> QParams | None:
    """The quantisation in which to hold a tensor that must exist whole, such as a port.

    It is that of the Q nodes that read the tensor or its views, and the widest if they differ.
    There is none if other nodes read it too, and the target `has_floats` to give them.
    """

    def through(user: Node) -> bool:
        name = name_of(user.target)
        clamps = past_clamps and name in ops.CLAMPS and len(user.all_input_nodes) == 1
        return clamps or name in _SHOW_CODES

    users = [user for _, user in readers(node, through) if _is_used(user)]
    found = list(map(_qparams_at, users or node.users))  # An unused input still has a Q node.
    all_qparams = [qparams for qparams in found if qparams]
    if not all_qparams or (has_floats and len(all_qparams) < len(found)):
        return None
    return max(all_qparams, key=lambda c: c.scale * 256**c.dtype.itemsize).full_range()


def _reads_values(node: Node) -> bool:
    return bool(node.users) or node.is_impure()


def _is_used(node: Node) -> bool:
    return bool(node.users) or node.op == "output"


def _keeps_codes(node: Node) -> bool:
    name = name_of(node.target)
    accumulates = name == "index_put" and any((*node.args[3:], *node.kwargs.values()))
    reduces = accumulates or "reduce" in node.kwargs
    return name in _KEEP_CODES and not reduces and not is_kept_in_float(node)


def _qparams_at(node: Node) -> QParams | None:
    """The quantisation that a Q node gives, if it is fixed and TOSA can compute with it."""
    if not isinstance(node.target, OpOverload) or name_of(node.target) != "quantize_per_tensor":
        return None
    parameters = signature(node.target).bind(node.args, node.kwargs)[1:]
    if any(isinstance(parameter, Node) for parameter in parameters) or not parameters[0] > 0:
        return None
    qparams = qparams_of(*parameters)
    return qparams if qparams.dtype in LIMITS else None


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
    name = name_of(user.target)
    if name in ops.SOFTMAXES:
        return SoftmaxAhead()
    if name == ops.ATTENTION:
        return None if node in user.args[:3] else SoftmaxAhead(is_last=False)
    gain = gain_through(node, user)
    ahead = softmax_ahead(user) if gain else None
    return ahead and SoftmaxAhead(ahead.gain * abs(gain), ahead.is_last and name not in ops.SUMS)


def gain_through(node: Node, user: Node) -> float:
    """The factor with which `user` passes on elements of `node`, or 0 if it does something else."""
    name, args = name_of(user.target), user.args
    if name in ("mul", "div") and args[0] is node and not user.kwargs:
        factor = args[1] if isinstance(args[1], int | float) else 0
        return float(factor if name == "mul" or not factor else 1 / factor)
    if name in ops.SUMS and args[0] is not args[1]:
        alpha = user.kwargs.get("alpha", args[2] if args[2:] else 1)
        if not isinstance(alpha, int | float):
            return 0
        scaled = args[name != "rsub"] is node
        return (alpha if name == "add" else -alpha) if scaled else 1
    if name == "neg":
        return -1
    return 1 if name in SCORE_STEPS - ops.SUMS or name in ops.CASTS else 0
