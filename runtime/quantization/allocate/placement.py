"""Deciding which tensors are quantised, and to what.

A tensor gets no Q/DQ pair where the lowering carries it more exactly for about the same cost:
between a layer and its activation, inside a chain of pointwise functions, from attention scores
to their weighted sum, and along a residual stream that norms read. What a layer adds to such a
stream has 16 bits, since small rows in it matter as much as large ones once they are normalised.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf

import torch
from torch.fx import Graph, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import (
    arguments,
    is_float,
    is_scalar,
    is_state,
    name,
    schema,
    value,
    varying_nodes,
)
from tosagen.pytorch.qdq.lookahead import SCORE_STEPS, gain_through, readers
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.observe.hints import RangeHint
from tosagen.quantization.pins import Pins
from tosagen.quantization.prepare.domains import guards_domain
from tosagen.quantization.prepare.masks import MaskAnalysis
from tosagen.quantization.prepare.powers import Powers
from tosagen.quantization.settings import Settings

_STREAMS = ops.NORMS | {"add", "sub", "mul", "embedding"}
_BRANCHES = ops.CONVOLUTIONS | {"linear", "cat"}
_STRAIGHT = ops.SUMS | ops.CLAMPS | {"mul", "neg"}
_LOGARITHMS = ops.LOG_SOFTMAXES | {"logsumexp"}

# Beyond these, a function is flat to well within an 8-bit step. Twice as far serves 16 bits.
_FLAT_OUTSIDE = {
    "gelu": (-4.0, inf),
    "hardsigmoid": (-3.0, 3.0),
    "hardswish": (-3.0, inf),
    "relu": (0.0, inf),
    "relu6": (0.0, 6.0),
    "sigmoid": (-8.0, 8.0),
    "silu": (-10.0, inf),
    "tanh": (-4.0, 4.0),
}


@dataclass(frozen=True)
class Site:
    """A place where an activation is quantised. Sites of one group share their scale."""

    dtype: torch.dtype
    group: str
    hint: RangeHint = field(default_factory=RangeHint)
    fixed: QParams | None = None
    """The quantisation, if the user has given one."""


class Placement:
    """`outputs` holds the sites after nodes, `edges` those before one user of a node."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        pins: Pins,
        inputs: Mapping[Node, Site] | None = None,
    ) -> None:
        self.outputs: dict[Node, Site] = dict(inputs or {})
        self.edges: dict[tuple[Node, Node], Site] = {}
        self._settings, self.pins = settings, pins
        self._varying = varying_nodes(graph)
        self._masks = MaskAnalysis(graph)
        self.powers = Powers(graph)
        self._held = dict(self.outputs)
        self._roots: dict[Node, Node] = {}
        self._scores: set[Node] = set()
        self._streams: set[Node] = set()
        self.nodes = nodes = [node for node in graph.nodes if node in self._varying]
        for node in nodes:
            self._find_root(node)
        for node in reversed(nodes):
            self._find_wide_regions(node)
        for node in nodes:
            if name(node) == "copy" and is_state(node.args[0]):
                self._place_write(node)
                continue
            if self.is_quantized(node):
                self._place_inputs(node)
            if is_float(node) and not is_state(node) and node not in self.outputs:
                self._place_output(node)
        self._place_constant_outputs(graph.output_node())

    def is_quantized(self, node: Node) -> bool:
        """Whether a node computes in integers."""
        computes = node.op == "call_function" and node in self._varying
        return computes and not self._settings.of(node).is_float

    def site_of(self, source: Node, user: Node) -> Site | None:
        """Whose codes `user` gets from `source`."""
        return self.edges.get((source, user)) or self._held.get(source)

    def _operands(self, node: Node) -> list[Node]:
        return [n for n in node.all_input_nodes if n in self._varying and is_float(n)]

    def _has_only_scalar_constants(self, node: Node) -> bool:
        operands = self._operands(node)
        others = [n for n in node.all_input_nodes if n not in operands]
        varying = self._varying.intersection(node.all_input_nodes)
        return len(varying) == len(operands) and all(map(is_scalar, others))

    def _is_scaling(self, node: Node) -> bool:
        """Whether a node only changes the scale of its operand's codes."""
        positive = 0 < _factor(node) < inf
        return positive and node not in self._masks.terms and is_float(node.all_input_nodes[0])

    def _is_move(self, node: Node) -> bool:
        if name(node) in ("pad", "constant_pad_nd"):
            return not arguments(node)["value"]
        if name(node) in ops.CASTS:
            return is_float(node.all_input_nodes[0])
        return name(node) in ops.MOVES or name(node) == "getitem" or self._is_scaling(node)

    def _is_epilogue(self, node: Node) -> bool:
        """Whether a node is a clamp that the operator before it can apply as it rescales."""
        if name(node) not in ops.CLAMPS or len(node.all_input_nodes) != 1 or guards_domain(node):
            return False
        source = node.all_input_nodes[0]
        fuses = not (self._is_move(source) or name(source) in ops.MERGES or source in self._roots)
        return fuses and len(source.users) == 1 and self.is_quantized(source)

    def _find_root(self, node: Node) -> None:
        """Note the one tensor of which `node` is a function, element by element, if there is."""
        if not (ops.is_pointwise(node.target) and self.is_quantized(node) and is_float(node)):
            return
        roots = {
            n if n.name in self.pins.results else self._roots.get(n, n)
            for n in self._operands(node)
        }
        if len(self._operands(node)) > 1 and not self.powers.nodes.isdisjoint(roots):
            return  # Two functions of a 32-bit power are not joined in one table.
        if (
            len(roots) == 1
            and self._has_only_scalar_constants(node)
            and not self._is_epilogue(node)
        ):
            self._roots[node] = roots.pop()

    def _find_wide_regions(self, node: Node) -> None:
        if not self.is_quantized(node):
            return
        kind, users = name(node), node.users
        is_step = kind in SCORE_STEPS or bool(_factor(node))
        if kind in ops.SOFTMAXES or (is_step and all(self._takes_scores(node, n) for n in users)):
            self._scores.add(node)
        pin = self.pins.results.get(node.name)
        is_wide = not self._streams.isdisjoint(users) or (pin and pin.dtype == torch.int16)
        if kind in ops.NORMS or (kind in ("add", "sub") and is_wide):
            self._streams.add(node)

    def _takes_scores(self, node: Node, user: Node) -> bool:
        if name(user) == ops.ATTENTION:
            return self.is_quantized(user) and arguments(user)["attn_mask"] is node
        return user in self._scores

    def _is_wide(self, node: Node, user: Node) -> bool:
        """Whether `user` takes `node` as it was computed, unquantised."""
        if node.name in self.pins.results:
            return False
        if not (self.is_quantized(node) and self.is_quantized(user)):
            return False
        if user.name in self.pins.exact_readers or self.powers.stays_wide(node, user):
            return True
        kind, consumer, alone = name(node), name(user), len(node.users) == 1
        if self._is_epilogue(user) or self._roots.get(user, user) is self._roots.get(node):
            return all(self._roots.get(n) is self._roots.get(user) for n in node.users)
        if node in self._masks.terms:
            return False
        scores = kind in ops.PRODUCTS or (node in self._scores and kind not in ops.SOFTMAXES)
        if scores and all(self._takes_scores(node, other) for other in node.users):
            return True
        if alone and self._weighs_values(node, user):
            return True
        if self._is_move(node):
            return False
        if alone and kind == consumer == "slice_scatter" and user.args[0] is node:
            return True  # What is yet to be overwritten must set no range.
        if alone and consumer in ops.MERGES and not self._is_move(user):
            return kind not in ops.MERGES and kind not in ops.CASTS and user not in self._scores
        pointwise = node in self._roots or kind in ops.CLAMPS
        if alone and pointwise and consumer in ops.CASTS and not is_float(user):
            return True  # A whole number that was rounded down would be cut to the one below.
        if node in self._roots or user in self._roots:
            return False
        if alone and kind == "mul" and consumer in ("add", "sub", "sum"):
            return True
        if alone and kind in ops.NORMS and consumer == "mul":
            return len(self._operands(user)) == 1
        return kind in _STREAMS and user in self._streams

    def _weighs_values(self, node: Node, user: Node) -> bool:
        """Whether `node` is a softmax's rows, and `user` their product with attention's values."""
        if name(node) not in ops.SOFTMAXES or name(user) not in ("matmul", "bmm", "mm"):
            return False
        last = arguments(node)["dim"] in (-1, value(node).ndim - 1)
        return last and user.args[0] is node and value(node).ndim > 1

    def _place_inputs(self, node: Node) -> None:
        dtype = self._settings.of(node).activations
        for source in self._operands(node):
            if name(node) == "getitem" or self._is_wide(source, node):
                continue
            held = self._held.get(source)
            multiplied = name(node) in ops.MULTIPLIERS and not self._takes_scores(source, node)
            if held is None or (multiplied and held.dtype != dtype):
                self.edges[source, node] = Site(dtype, f"{source.name} {dtype}")

    def _place_write(self, node: Node) -> None:
        """State is written in the quantisation in which it is read."""
        state, source = node.all_input_nodes[0], node.all_input_nodes[-1]
        reads = [self.edges[state, user] for user in state.users if (state, user) in self.edges]
        if reads:
            self.edges[source, node] = reads[0]

    def _place_constant_outputs(self, output: Node) -> None:
        setting = self._settings.default
        for node in output.all_input_nodes:
            if node not in self._varying and is_float(node) and not setting.is_float:
                self.edges[node, output] = Site(setting.activations, node.name)

    def _place_output(self, node: Node) -> None:
        users = [user for user in node.users if self.is_quantized(user)]
        leaves = any(user.op == "output" for user in node.users)
        own = self._settings.of(node).activations
        if node.op != "call_function":
            if not users and ((node.users and not leaves) or own.is_floating_point):
                return
        elif not self.is_quantized(node):
            return
        elif (inherited := self._inherited(node)) is not None:
            self._held[node] = inherited
            return
        if not isinstance(value(node), torch.Tensor):
            return
        wanted = [self._settings.of(user).activations for user in users]
        if node.op == "call_function" or not wanted:
            wanted.append(own)
        if name(node) in _BRANCHES and self._only_joins_stream(node):
            wanted.append(torch.int16)
        logarithms = users if leaves else [node, *users]
        if self._masks.is_masked(node) and any(name(n) in _LOGARITHMS for n in logarithms):
            wanted.append(torch.int16)  # The margin below the scores would take most of 8 bits.
        magnified = self._is_divisor(node) or self.powers.is_amplitude(node)
        if node.op == "call_function" and not leaves and magnified:
            wanted.append(torch.int16)  # Its smallest values matter most, or as much as any.
        dtype = max(wanted, key=lambda candidate: candidate.itemsize)
        site = Site(dtype, node.name, self._hint(node, dtype))
        terms = self._masks.terms
        if name(node) in ops.CASTS and (node in terms or terms.issuperset(node.users)):
            # A mask is multiplied by a huge number, so its ones must come out exactly.
            site = Site(torch.int8, node.name, site.hint)
        if (pin := self.pins.results.get(node.name)) is not None:
            site = Site(pin.dtype or own, pin.group, site.hint, pin.fixed)
        if not any(self._is_wide(node, user) for user in users):
            self.outputs[node] = self._held[node] = site
        elif leaves:
            self.edges[node, node.graph.output_node()] = Site(own, f"{node.name} {own}")

    def _is_divisor(self, node: Node) -> bool:
        return any(
            name(user) == "div" and user.args[1] is source and user not in self._roots
            for source, user in readers(node, lambda user: name(user) in ops.VIEWS)
        )

    def _only_joins_stream(self, node: Node) -> bool:
        """Whether all that reads a node is a norm, or a sum on the way to one."""
        moves = ops.VIEWS | {"cat"}
        users = [user for _, user in readers(node, lambda user: name(user) in moves)]
        return bool(users) and self._streams.issuperset(users)

    def _inherited(self, node: Node) -> Site | None:
        """The site whose codes a node only moves."""
        operands = self._operands(node)
        if name(node) == "getitem" or (self._is_move(node) and operands):
            operands = operands[:1]
        elif name(node) not in ("cat", "stack") or len(operands) != len(node.all_input_nodes):
            return None
        sites = {self.site_of(source, node) for source in operands}
        site = sites.pop() if len(sites) == 1 else None
        return replace(site, group=node.name) if site and self._is_scaling(node) else site

    def _flat_outside(self, node: Node) -> tuple[float, float]:
        """A second function in the same table, such as a logarithm, may tell a tail apart."""
        ends = readers(node, lambda user: user in self._roots and name(user) in _STRAIGHT)
        if name(node) in ("sigmoid", "tanh") and any(user in self._roots for _, user in ends):
            return -inf, inf
        if name(node) in ops.CLAMPS - _FLAT_OUTSIDE.keys() and len(node.all_input_nodes) == 1:
            given = arguments(node)
            low, high = (given.get(end, given.get(f"{end}_val")) for end in ("min", "max"))
            return -inf if low is None else min(low, 0), inf if high is None else max(high, 0)
        return _FLAT_OUTSIDE.get(name(node), (-inf, inf))

    def _hint(self, node: Node, dtype: torch.dtype) -> RangeHint:
        masks = self._masks.of(node)
        reads = readers(node, lambda user: name(user) in ops.MOVES or name(user) == "getitem")
        consumers = [user for _, user in reads]
        if not consumers or not all(map(schema, consumers)):
            return RangeHint(masks=masks)
        ranges = list(map(self._flat_outside, consumers))
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        is_sharp = any(name(user) in ops.CLAMPS | {"hardsigmoid"} for user in consumers)
        return RangeHint(low * dtype.itemsize, high * dtype.itemsize, masks, is_sharp)


def _factor(node: Node) -> float:
    """The number by which a product or a quotient multiplies its operand, or else 0."""
    return gain_through(node.all_input_nodes[0], node) if name(node) in ("mul", "div") else 0
