"""Unrolling LSTM, GRU and plain RNN layers into operators whose ranges can be calibrated.

The inputs of the matrix products have the module's precision. The sums and the cell state, whose
errors build up over time, have 16 bits, which every integer profile can add and multiply.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tosagen.pytorch.graphs.editing import Rewriter, arguments, name, value
from tosagen.quantization.pins import Pin

aten = torch.ops.aten

LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
CELLS = tuple(f"{layer}_cell" for layer in LAYERS)
_GATES = {"lstm": 3, "gru": 2}


class _Weights(NamedTuple):
    input: Node
    hidden: Node
    input_bias: Node | None = None
    hidden_bias: Node | None = None
    projection: Node | None = None


class _Cell:
    """One direction of one layer. Each of its tensors has the same scale at every step."""

    def __init__(
        self, new: Rewriter, kind: str, weights: _Weights, wide_gates: bool, pins: dict[Node, Pin]
    ) -> None:
        self._pins = pins
        self.new, self.kind, self.weights = new, kind, weights
        self._gate_type = torch.int16 if wide_gates else None
        self._input = self._layers(weights.input, weights.input_bias)
        self._recurrent = self._layers(weights.hidden, weights.hidden_bias)

    def project(self, x: Node) -> list[Node]:
        """The input's share of the sums, which needs no state and so serves all steps at once."""
        return self._apply(self._input, x, "input")

    def step(self, x: Sequence[Node], state: Sequence[Node]) -> list[Node]:
        new = self.new
        parts = list(zip(x, self._apply(self._recurrent, state[0], "recurrent"), strict=True))
        if self.kind == "lstm":
            return self._lstm(parts, state[1])
        if self.kind == "gru":
            return self._gru(parts, state[0])
        total = new(aten.add.Tensor, *parts[0])
        if self.kind == "rnn_relu":
            return [self._pin(new(aten.relu.default, total), "hidden", None)]
        return [self._pin(new(aten.tanh.default, self._pin(total, "sum")), "hidden", None)]

    def _lstm(self, parts: Sequence[tuple[Node, Node]], cell: Node) -> list[Node]:
        new = self.new
        (admit, keep, reveal), candidate = self._gates(*parts[0]), self._candidate(*parts[1])
        kept, admitted = new(aten.mul.Tensor, keep, cell), new(aten.mul.Tensor, admit, candidate)
        # Vela computes the last operand first. With the gates before the candidate, less is live at
        # once, and its allocator seldom needs the search that is so slow on a long sequence.
        cell = self._pin(new(aten.add.Tensor, admitted, kept), "cell")
        hidden = new(aten.mul.Tensor, self._pin(new(aten.tanh.default, cell), "squashed"), reveal)
        if self.weights.projection is not None:
            self._pin(hidden, "unprojected", None)
            hidden = new(aten.linear.default, hidden, self.weights.projection)
        return [self._pin(hidden, "hidden", None), cell]

    def _gru(self, parts: Sequence[tuple[Node, Node]], hidden: Node) -> list[Node]:
        new = self.new
        reset, keep = self._gates(*parts[0])
        candidate = self._candidate(parts[1][0], new(aten.mul.Tensor, reset, parts[1][1]))
        change = self._pin(new(aten.sub.Tensor, hidden, candidate), "change")
        hidden = new(aten.add.Tensor, candidate, new(aten.mul.Tensor, keep, change))
        # This is also the GRU's memory, so only the matrix products see it rounded further.
        return [self._pin(hidden, "hidden")]

    def _gates(self, *terms: Node) -> list[Node]:
        """One sum and one table open all the gates, since compilers are slow on long graphs."""
        total = self._pin(self.new(aten.add.Tensor, *terms), "gates", self._gate_type)
        opened = self._pin(self.new(aten.sigmoid.default, total), "open", self._gate_type)
        return self._split(opened, -1, _GATES[self.kind])

    def _candidate(self, *terms: Node) -> Node:
        total = self._pin(self.new(aten.add.Tensor, *terms), "proposal")
        return self._pin(self.new(aten.tanh.default, total), "candidate")

    def _layers(self, weight: Node, bias: Node | None) -> list[tuple[Node, Node | None]]:
        """Divide a layer into one for the gates and one for the candidate."""
        if self.kind not in _GATES:
            return [(weight, bias)]

        def divided(rows: Node) -> tuple[Node, Node]:
            parts = self._split(rows, 0, _GATES[self.kind] + 1)
            candidate = parts.pop(2)
            return self.new(aten.cat.default, parts), candidate

        return list(zip(divided(weight), divided(bias) if bias else (None, None), strict=True))

    def _apply(self, layers: Sequence[tuple[Node, Node | None]], x: Node, role: str) -> list[Node]:
        sums = (self.new(aten.linear.default, x, *layer) for layer in layers)
        return [self._pin(each, f"{role} {at}") for at, each in enumerate(sums)]

    def _split(self, x: Node, dim: int, count: int) -> list[Node]:
        size = value(x).shape[dim] // count
        starts = range(0, size * count, size)
        return [self.new(aten.slice.Tensor, x, dim, at, at + size) for at in starts]

    def _pin(self, node: Node, role: str, dtype: torch.dtype | None = torch.int16) -> Node:
        self._pins[node] = Pin(f"{self.new.old.name} {self.weights.hidden.name} {role}", dtype)
        return node


def unroll(node: Node, wide_gates: bool, pins: dict[Node, Pin]) -> None:
    """Replace a whole recurrent module, or one of its cells, and add to `pins`.

    With `wide_gates` the sigmoids have 16 bits too, which is dear without int16 tables.
    """
    new, given = Rewriter(node), arguments(node)
    kind = name(node).removesuffix("_cell")
    states = given["hx"] if kind == "lstm" else [given["hx"]]
    if name(node) in CELLS:
        parameters = _Weights(*(given[key] for key in ("w_ih", "w_hh", "b_ih", "b_hh")))
        cell = _Cell(new, kind, parameters, wide_gates, pins)
        state = cell.step(cell.project(given["input"]), states)
        new.finish(state if kind == "lstm" else state[0])
        return

    x, time = given["input"], int(given["batch_first"])
    directions = 1 + given["bidirectional"]
    weights = _group(given["params"], given["num_layers"] * directions, given["has_biases"])
    finals = []
    for layer in range(given["num_layers"]):
        if layer and given["train"] and given["dropout"]:
            x = new(aten.dropout.default, x, given["dropout"], True)
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            state = [new(aten.select.int, initial, 0, index) for initial in states]
            cell = _Cell(new, kind, weights[index], wide_gates, pins)
            output, state = _run(cell, x, state, time, backward=index % directions == 1)
            outputs.append(output)
            finals.append(state)
        x = new(aten.cat.default, outputs, -1) if directions == 2 else outputs[0]
    new.finish([x, *(new(aten.stack.default, list(last)) for last in zip(*finals, strict=True))])


def _group(params: Sequence[Node], count: int, has_biases: bool) -> list[_Weights]:
    size = len(params) // count
    groups: list[list[Any]] = [list(params[at : at + size]) for at in range(0, len(params), size)]
    return [_Weights(*(g if has_biases else [*g[:2], None, None, *g[2:]])) for g in groups]


def _run(
    cell: _Cell, x: Node, state: list[Node], time: int, backward: bool
) -> tuple[Node, list[Node]]:
    projected = cell.project(x)
    order = slice(None, None, -1 if backward else 1)
    hidden = []
    for step in range(value(x).shape[time])[order]:
        state = cell.step(
            [cell.new(aten.select.int, part, time, step) for part in projected], state
        )
        hidden.append(state[0])
    return cell.new(aten.stack.default, hidden[order], time), state
