"""How sensitive the model's outputs are to an error in each tensor.

One backward pass serves all tensors. The outputs' gradient is random signs, so the square of an
element's gradient is on average the squared error that a unit of error there gives the outputs.
It is relative to the outputs' power, so noise of 0.01 is 20 dB.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil, inf
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Node

from tosagen.pytorch.graphs.editing import is_float, is_plain_layer, name, value, varying_nodes
from tosagen.pytorch.graphs.fast_running import FastRunner, StandIns
from tosagen.pytorch.graphs.running import Runner, Watcher
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.noise import rounding_noise
from tosagen.quantization.observe.samples import Ordered
from tosagen.quantization.transform.channels import channel_axis

SAMPLES, _STEPS = 2, 16
"""Ranking tensors takes so many samples, or so many steps from all over a stream."""


class Sensitivity:
    """By the name of the node. There are none if the model has no gradient."""

    def __init__(self, model: GraphModule, samples: Ordered) -> None:
        self.samples = samples
        self.tensors = defaultdict[str, float](float)
        """The noise at the outputs, for errors of power 1 throughout a node's tensor."""
        self.weights = defaultdict[str, torch.Tensor](lambda: torch.zeros(()))
        """The same for each output channel's weights in a layer, and each row of an embedding."""
        if any(isinstance(node.target, HigherOrderOperator) for node in model.graph.nodes):
            return
        self._inputs: dict[Node, torch.Tensor] = {}
        signs = torch.Generator().manual_seed(0)
        order = samples.order
        order = order[:: ceil(len(order) / _STEPS)] if samples.is_stream else order[:SAMPLES]
        some = [samples.samples[index] for index in order]
        copies = ([x.detach() if torch.is_tensor(x) else x for x in each] for each in some)
        with torch.inference_mode(False), torch.enable_grad():
            for results in Runner(model).run(copies, self._watchers(model)):
                try:
                    _propagate(results, signs, len(some))
                except RuntimeError:  # Some operator has no derivative.
                    self.tensors.clear()
                    self.weights.clear()
                    return

    def _watchers(self, model: GraphModule) -> dict[Node, list[Watcher]]:
        varying, watchers = varying_nodes(model.graph), defaultdict[Node, list[Watcher]](list)
        for node in model.graph.nodes:
            if node not in varying or node.op in ("output", "get_attr") or not is_float(node):
                continue
            if isinstance(value(node), torch.Tensor):
                watchers[node].append(partial(self._watch, node))
            if is_plain_layer(node, varying):
                watchers[node.all_input_nodes[0]].append(partial(self._inputs.__setitem__, node))
            elif name(node) == "embedding" and node.args[0] not in varying:
                watchers[node.all_input_nodes[1]].append(partial(self._inputs.__setitem__, node))
        return watchers

    def _watch(self, node: Node, x: torch.Tensor) -> None:
        operand = self._inputs.pop(node, None)
        if x.numel() and not x.is_inference():
            x.requires_grad_().register_hook(partial(self._record, node, x.detach(), operand))

    def _record(
        self, node: Node, y: torch.Tensor, x: torch.Tensor | None, gradient: torch.Tensor | None
    ) -> None:
        if gradient is None:
            return
        squares = gradient.square().nan_to_num_(0.0, 0.0)
        # Zero has a code, so a value far below an 8-bit step loses only itself.
        noise = rounding_noise(float(y.max() - y.min()) / 255)
        shares = y.square().div_(noise).nan_to_num_(1.0).clamp_(max=1) if noise < inf else 1
        self.tensors[node.name] += float((squares * shares).sum())
        if x is not None and name(node) == "embedding":
            # All the places that hold one token have one error.
            tokens, places = x.flatten().unique(return_inverse=True)
            rows = gradient.reshape(len(places), -1).nan_to_num(0.0, 0.0, 0.0)
            sums = rows.new_zeros(len(tokens), rows.shape[1]).index_add_(0, places, rows)
            each = torch.zeros(len(value(node.args[0]))).index_add_(0, tokens, sums.square().sum(1))
            self.weights[node.name] = self.weights[node.name] + each
        elif x is not None:
            axis, taps = channel_axis(node), value(node.args[1]).shape[1:].numel()
            x, squares = (t.movedim(axis, -1).reshape(-1, t.shape[axis]) for t in (x, squares))
            powers = x.detach().square().mean(1) * taps
            powers = powers if axis == -1 else powers.mean().expand(len(squares))
            self.weights[node.name] = self.weights[node.name] + powers @ squares


def measured_noise(
    model: GraphModule,
    samples: Ordered,
    known: Mapping[int, Sequence[object]],
    all_qparams: Mapping[str, QParams],
    stand_ins: StandIns,
    count: int,
) -> list[float]:
    """Some samples' noise at the outputs, with these inputs rounded and these nodes' stand-ins.

    `known` holds the float results of some samples. A step of a stream cannot be run by itself.
    """
    indices = [i for i in samples.order[:count] if i in known and not samples.is_stream]
    noises, runner = [], FastRunner(model, (), stand_ins)
    for index in indices:
        inputs: list[Any] = list(samples.samples[index])
        for at, node in enumerate(model.graph.find_nodes(op="placeholder")):
            if qparams := all_qparams.get(node.name):
                inputs[at] = qparams.decode(qparams.encode(inputs[at]))
        results: Sequence[Any] = next(runner.run([inputs]))
        errors = (
            _relative(got - y, y)
            for got, y in zip(results, known[index], strict=True)
            if isinstance(y, torch.Tensor) and y.is_floating_point() and y.numel()
        )
        noises.append(sum(float(each.norm().nan_to_num(0.0, 0.0)) ** 2 for each in errors))
    return noises


def _relative(errors: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """A row's variation counts beside the whole, as it does when accuracy is measured."""
    finite, common = y.detach().nan_to_num(0.0, 0.0, 0.0), errors.mean(-1, True)
    whole = float(finite.norm()) or 1.0
    variation = float((finite - finite.mean(-1, True)).norm()) or whole
    return common / whole + (errors - common) / variation


def _propagate(results: Sequence[object], signs: torch.Generator, count: int) -> None:
    outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    drawn = [torch.randint(2, y.shape, generator=signs) * 2.0 - 1 for y in outputs]
    gradients = [_relative(each, y) / count**0.5 for each, y in zip(drawn, outputs, strict=True)]
    torch.autograd.backward(outputs, gradients)
