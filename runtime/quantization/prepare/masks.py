"""Finding the tensors that may hold a mask: huge values that only stand for an infinity.

Such values must not set a tensor's range. They can be recognised by where they go, into a softmax,
an exponential or a maximum, and by how they are made. A maximum shows a value of any size where
there is no larger one, as in silent frames, so the samples are asked whether it ever does.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import arguments, is_float, is_scalar, name, varying_nodes
from tosagen.pytorch.graphs.running import Runner, Sample, Watcher
from tosagen.pytorch.qdq.lookahead import SCORE_STEPS, gain_through
from tosagen.pytorch.qdq.masks import MASK_MARGIN, MASKED, SURELY_MASKED, USUAL_MASK
from tosagen.quantization.observe.hints import Masks

_EXPONENTIALS = ops.SOFTMAXES | ops.LOG_SOFTMAXES | {"logsumexp", "exp"}
_MAXIMA = {name for name in ops.MOVES if "max" in name} | {"argmax", "topk"}
_MINIMA = {"amin", "argmin", "cummin"}
_MASKERS = ops.SUMS | {"masked_fill", "where", "pad", "constant_pad_nd"}
_INDIFFERENT = ops.COMPARISONS | {"isinf", "isneginf", "_assert_tensor_metadata"}
_HUGE = 100.0
"""A value this large is a mask, if the way it is made and all its readers suggest one."""
_LAST_MARGIN = 12.0
"""This smaller margin hides a score if nothing more is added to it, and takes fewer codes."""
_NOTE = "tosagen_mask_sizes"


class _Sink(NamedTuple):
    """An operator, such as a softmax, that ignores very low values of `factor` times a tensor."""

    factor: float
    margin: float
    softmax: bool
    least: float = _HUGE
    """The least size that a mask has."""
    least_shown: float = MASKED
    """The same, if something else reads the tensor."""
    summed: bool = False


class MaskAnalysis:
    """`terms` are the nodes that only make a mask, which is then added to something."""

    def __init__(self, graph: Graph) -> None:
        self.terms: set[Node] = set()
        self._sinks: dict[Node, _Sink] = {}
        self._masked: set[Node] = set()
        for node in reversed(graph.nodes):
            self._find_sink(node)
        varying, makers = varying_nodes(graph), set[Node]()
        for node in graph.nodes:
            if node.op != "call_function" or node not in varying or not is_float(node):
                continue
            operands = [n for n in node.all_input_nodes if is_float(n) and n in varying]
            factors = [_gain(operand, node) for operand in operands]
            passes = any(n in self._masked and f for n, f in zip(operands, factors, strict=True))
            logarithm = name(node) in ops.LOG_SOFTMAXES and operands[:1] != []
            if name(node) in _MASKERS or passes or (logarithm and operands[0] in self._masked):
                self._masked.add(node)
            if _makes_mask(node, operands, makers):
                makers.add(node)
        self.terms = {n for n in makers if n in self._sinks and self._sinks[n].summed}

    def of(self, node: Node) -> Masks | None:
        """How to recognise masked elements of a node's result, and where to put them."""
        sink, masked = self._sinks.get(node), node in self._masked
        if masked and name(node) in ops.LOG_SOFTMAXES:
            return Masks(-1, _HUGE, _LAST_MARGIN, _LAST_MARGIN)
        if sink is None or not (masked or sink.summed or sink.softmax):
            return None
        if abs(sink.factor) >= _HUGE and sink.summed:
            return None  # This tensor is multiplied into a mask, and is not one itself.
        least = sink.least if masked or node in self.terms else max(sink.least, MASKED)
        # An input may be given another large number than calibration saw.
        most = USUAL_MASK if node.op == "placeholder" else inf
        if masked and not sink.summed:  # Scores that happen to be zero do not make it a bare mask.
            most = _LAST_MARGIN / abs(sink.factor)
        return Masks(-1 if sink.factor > 0 else 1, least, sink.margin / abs(sink.factor), most)

    def is_masked(self, node: Node) -> bool:
        return node in self._masked and (node in self._sinks or name(node) in ops.LOG_SOFTMAXES)

    def _find_sink(self, node: Node) -> None:
        paths = [self._sink_through(node, u) for u in node.users if name(u) not in _INDIFFERENT]
        if found := [path for path in paths if path]:
            first = max(found, key=lambda path: path.margin / abs(path.factor))
            alone = all(path and path.factor * first.factor > 0 for path in paths)
            self._sinks[node] = first._replace(
                least=max(path.least if alone else path.least_shown for path in found),
                least_shown=max(path.least_shown for path in found),
                summed=any(path.summed for path in found),
            )

    def _sink_through(self, node: Node, user: Node) -> _Sink | None:
        kind = name(user)
        if kind in _EXPONENTIALS:
            return _Sink(1, _LAST_MARGIN, kind != "exp")
        if sign := _sign_of_maximum(user):
            return _Sink(sign, 0, False, *user.meta.get(_NOTE, (MASKED, SURELY_MASKED)))
        if kind == ops.ATTENTION:
            is_mask = arguments(user)["attn_mask"] is node
            return _Sink(1, MASK_MARGIN, True, summed=True) if is_mask else None
        factor, sink = _gain(node, user), self._sinks.get(user)
        if not (factor and sink):
            return None
        if kind in ops.SUMS and not all(map(is_scalar, set(user.all_input_nodes) - {node})):
            sink = sink._replace(summed=True, margin=MASK_MARGIN if sink.margin else 0)
        return sink._replace(factor=factor * sink.factor)


def note_mask_sizes(model: GraphModule, samples: Iterable[Sample]) -> None:
    """Run the samples, if a maximum may read a mask."""
    if not (maxima := list(filter(_sign_of_maximum, model.graph.nodes))):
        return
    analysis, watchers = MaskAnalysis(model.graph), dict[Node, list[Watcher]]()
    for node in maxima:
        if len(node.all_input_nodes) == 1 and analysis.of(operand := node.all_input_nodes[0]):
            watchers.setdefault(operand, []).append(_Maximum(node).observe)
    with torch.no_grad():
        for _ in Runner(model).run(samples, watchers) if watchers else ():
            pass


class _Maximum:
    """Notes on a maximum how large a mask must be, from the huge values that it meets."""

    def __init__(self, node: Node) -> None:
        self._node, self._masks = node, Masks(-_sign_of_maximum(node), _HUGE, 0, inf)
        self._shown, self._count, self._levels = False, 0, set[float]()

    def observe(self, x: torch.Tensor) -> None:
        if (huge := self._masks.find(x)) is None:
            return
        node, hidden = self._node, x.masked_fill(huge, self._masks.sign * inf)
        assert callable(node.target)
        results = (tree_leaves(node.target(y, *node.args[1:], **node.kwargs)) for y in (x, hidden))
        self._shown |= not all(map(torch.equal, *results))
        self._count += int(huge.sum())
        self._levels.update(map(float, x[huge].aminmax()))
        # One number that recurs was filled in, and is shown where a whole row is padding.
        least_shown = MASKED if len(self._levels) == 1 < self._count else SURELY_MASKED
        node.meta[_NOTE] = least_shown if self._shown else _HUGE, least_shown


def _sign_of_maximum(node: Node) -> int:
    """1 for a maximum, -1 for a minimum, and else 0."""
    if name(node) in _MAXIMA:
        return 1 if arguments(node).get("largest", True) else -1
    return -(name(node) in _MINIMA)


def _gain(node: Node, user: Node) -> float:
    return 1 if name(user) in ops.MERGES else gain_through(node, user)


def _makes_mask(node: Node, operands: list[Node], makers: set[Node]) -> bool:
    """Whether a node gives floats from bools or integers alone, or multiplies by a huge number."""
    others = (n for n in node.all_input_nodes if is_float(n) and n not in operands)
    if len(operands) > 1 or not all(map(is_scalar, others)):
        return False
    if not (name(node) in SCORE_STEPS | ops.CASTS or ops.is_pointwise(node.target)):
        return False
    if makers.issuperset(operands):
        return True
    factor = gain_through(operands[0], node) or 0
    return abs(factor) >= _HUGE and name(operands[0]) not in ops.PRODUCTS
