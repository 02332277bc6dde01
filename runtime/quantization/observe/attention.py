"""Measuring what attention loses if its probabilities have 8 bits, in which small ones are zero."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.signatures import signature
from tosagen.pytorch.graphs.editing import arguments, name, varying_nodes
from tosagen.pytorch.graphs.fast_running import StandIns
from tosagen.pytorch.graphs.running import Watcher
from tosagen.pytorch.qdq.attention import STEPS, whole_steps
from tosagen.quantization.noise import NOTICEABLE
from tosagen.quantization.observe.statistics import MIN_ROWS, usual_mean

_LEAST_WEIGHTS = (0.5, 0.44, 0.38, 0.32)
"""Those that are tried. Long rows need a low one, since all their errors would have one sign."""
ALIKE = 4
"""Many rows lose the same keys. That did 3 to 6 times the harm of random noise in three models."""


class Loss(NamedTuple):
    error: float
    """The power of the errors in attention's result."""
    noise: float
    """The same, relative to the result's usual power."""
    least_weight: float
    """The one that loses least."""


class AttentionLoss:
    """Its `watchers` measure a few rows of each attention, whole or written out."""

    def __init__(self, graph: Graph, corrects_bias: bool) -> None:
        self._tried = _LEAST_WEIGHTS if corrects_bias else _LEAST_WEIGHTS[:1]
        self.watchers = defaultdict[Node, list[Watcher]](list)
        self._varying = varying_nodes(graph)
        self._operands = defaultdict[Node, dict[Node, torch.Tensor]](dict)
        self._errors = defaultdict[Node, list[torch.Tensor]](list)
        self._signals = defaultdict[Node, list[torch.Tensor]](list)
        for node in graph.nodes:
            weighs = name(node) in ops.PRODUCTS and name(node.args[0]) in ops.SOFTMAXES
            if node in self._varying and (weighs or name(node) == ops.ATTENTION):
                self.watchers[node].append(partial(self._measure, node))
                for source in node.all_input_nodes:
                    self.watchers[source].append(partial(self._operands[node].__setitem__, source))

    def results(self) -> dict[str, Loss]:
        """By the name of the node."""
        losses = {}
        for node, errors in self._errors.items():
            error, best = torch.stack(errors).mean(0).min(0)
            noise = error / torch.stack(self._signals[node]).mean()
            losses[node.name] = Loss(float(error), float(noise), self._tried[best])
        return losses

    def _measure(self, node: Node, result: torch.Tensor) -> None:
        operands = self._operands[node]
        if result.numel():
            given = map_arg(list(arguments(node).values()), operands.get)
            weights, values = _factors(
                node, dict(zip(arguments(node), given, strict=True)), MIN_ROWS
            )
            exact = weights @ values
            least = torch.tensor(self._tried).view(-1, *[1] * exact.ndim)
            errors = _weighed(weights, values, least) - exact
            self._errors[node].append(errors.square().flatten(1).mean(1))
            self._signals[node].append(usual_mean(exact.square().flatten()))
        for source in self._varying.intersection(operands):
            del operands[source]


def as_in_the_file(losses: Mapping[str, Loss]) -> StandIns:
    """For the attention that loses enough to matter, functions that round its probabilities."""
    noisy = (key for key, loss in losses.items() if loss.noise > NOTICEABLE)
    return {key: partial(_attend, losses[key].least_weight) for key in noisy}


def _attend(least: float, node: Node, *args: Any, **kwargs: Any) -> torch.Tensor:
    declared = signature(node.target)
    given = dict(zip(declared.names, declared.bind(args, kwargs), strict=True))
    weights, values = _factors(node, given, sys.maxsize)
    return _weighed(weights, values, least)


def _weighed(
    weights: torch.Tensor, values: torch.Tensor, least: float | torch.Tensor
) -> torch.Tensor:
    terms = whole_steps(weights * (STEPS / weights.amax(-1, keepdim=True)), least)
    return terms.div_(terms.sum(-1, keepdim=True)).nan_to_num_() @ values


def _factors(node: Node, given: dict[str, Any], rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """About so many rows of the probabilities, and the values."""
    first, second, *_ = given.values()
    some = slice(None, None, max(first.shape[-2] // rows, 1) if first.ndim > 1 else 1)
    if name(node) != ops.ATTENTION:
        return torch.atleast_2d(first)[..., some, :], second
    shape, mask, values = (first.shape[-2], second.shape[-2]), given["attn_mask"], given["value"]
    if given["enable_gqa"]:
        heads = first.shape[-3]
        second, values = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (second, values))
    scale = first.shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
    scores = first[..., some, :] * scale @ second.mT
    mask = torch.ones(shape, dtype=torch.bool).tril() if given["is_causal"] else mask
    if mask is not None:
        mask = mask.expand(*mask.shape[:-2], *shape)[..., some, :]
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1).nan_to_num_(0.0), values
