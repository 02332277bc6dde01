"""Unrolling LSTM, GRU and plain RNN layers into operators whose ranges can be calibrated.

The inputs of the matrix products have the module's precision. Gates and the cell state, whose
errors build up over time, have 16 bits, which every integer profile can add and multiply.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tosagen.quantization.annotation.editing import Rewriter, arguments, name, value
from tosagen.quantization.annotation.marks import MARK, Mark

aten = torch.ops.aten

LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
CELLS = tuple(f"{layer}_cell" for layer in LAYERS)


class _Weights(NamedTuple):
    input: Node
    hidden: Node
    input_bias: Node | None = None
    hidden_bias: Node | None = None
    projection: Node | None = None


class _Cell:
    """One direction of one layer. Each of its tensors has the same scale at every step."""

    def __init__(self, new: Rewriter, kind: str, weights: _Weights) -> None:
        self.new, self.kind, self.weights = new, kind, weights

    def project(self, x: Node) -> Node:
        """The input's share of the gates, which needs no state and so serves all steps at once."""
        linear = self.new(aten.linear.default, x, self.weights.input, self.weights.input_bias)
        return self._held(linear, "input")

    def step(self, x: Node, state: Sequence[Node]) -> list[Node]:
        weights = self.weights
        recurrent = self.new(aten.linear.default, state[0], weights.hidden, weights.hidden_bias)
        self._held(recurrent, "recurrent")
        if self.kind == "lstm":
            return self._lstm(x, recurrent, state[1])
        if self.kind == "gru":
            return self._gru(x, recurrent, state[0])
        total = self.new(aten.add.Tensor, x, recurrent)
        if self.kind == "rnn_relu":
            return [self._hidden(self.new(aten.relu.default, total))]
        return [self._hidden(self.new(aten.tanh.default, self._held(total, "gates")))]

    def _lstm(self, x: Node, recurrent: Node, cell: Node) -> list[Node]:
        new = self.new
        total = self._held(new(aten.add.Tensor, x, recurrent), "gates")
        gates = self._held(new(aten.sigmoid.default, total), "open gates")
        admit, keep, _, reveal = self._split(gates, 4)
        candidate = self._held(new(aten.tanh.default, self._split(total, 4)[2]), "candidate")
        kept, admitted = new(aten.mul.Tensor, keep, cell), new(aten.mul.Tensor, admit, candidate)
        cell = self._held(new(aten.add.Tensor, kept, admitted), "cell")
        hidden = new(aten.mul.Tensor, reveal, self._held(new(aten.tanh.default, cell), "squashed"))
        if self.weights.projection is not None:
            self._hidden(hidden, "unprojected")
            hidden = new(aten.linear.default, hidden, self.weights.projection)
        return [self._hidden(hidden), cell]

    def _gru(self, x: Node, recurrent: Node, hidden: Node) -> list[Node]:
        new, size = self.new, 2 * value(hidden).shape[-1]
        parts = (new(aten.slice.Tensor, part, -1, 0, size) for part in (x, recurrent))
        total = self._held(new(aten.add.Tensor, *parts), "gates")
        reset, keep = self._split(self._held(new(aten.sigmoid.default, total), "open gates"), 2)
        recalled = new(aten.mul.Tensor, reset, self._split(recurrent, 3)[2])
        total = self._held(new(aten.add.Tensor, self._split(x, 3)[2], recalled), "proposal")
        candidate = self._held(new(aten.tanh.default, total), "candidate")
        change = self._held(new(aten.sub.Tensor, hidden, candidate), "change")
        hidden = new(aten.add.Tensor, candidate, new(aten.mul.Tensor, keep, change))
        # This is also the GRU's memory, so only the matrix products see it rounded further.
        return [self._held(hidden, "hidden")]

    def _split(self, x: Node, parts: int) -> list[Node]:
        size = value(x).shape[-1] // parts
        return [self.new(aten.slice.Tensor, x, -1, n * size, (n + 1) * size) for n in range(parts)]

    def _held(self, node: Node, role: str) -> Node:
        node.meta[MARK] = Mark(f"{self.weights.hidden.name} {role}", torch.int16)
        return node

    def _hidden(self, node: Node, role: str = "hidden") -> Node:
        node.meta[MARK] = Mark(f"{self.weights.hidden.name} {role}")
        return node


def unroll(node: Node) -> None:
    """Replace a whole recurrent module, or one of its cells."""
    new, given = Rewriter(node), arguments(node)
    kind = name(node).removesuffix("_cell")
    states = given["hx"] if kind == "lstm" else [given["hx"]]
    if name(node) in CELLS:
        cell = _Cell(new, kind, _Weights(*(given[key] for key in ("w_ih", "w_hh", "b_ih", "b_hh"))))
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
            cell = _Cell(new, kind, weights[index])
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
        state = cell.step(cell.new(aten.select.int, projected, time, step), state)
        hidden.append(state[0])
    return cell.new(aten.stack.default, hidden[order], time), state
