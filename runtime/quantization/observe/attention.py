"""Measuring what attention loses if its probabilities have 8 bits, in which small ones are zero."""

from __future__ import annotations

import sys
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.signatures import signature
from tosagen.pytorch.graphs.editing import arguments, name, varying_nodes
from tosagen.pytorch.graphs.running import Watcher
from tosagen.pytorch.qdq.attention import STEPS
from tosagen.quantization.observe.statistics import MIN_ROWS, usual_mean


class Loss(NamedTuple):
    error: float
    """The power of the errors in attention's result."""
    noise: float
    """The same, relative to the result's usual power."""


class AttentionLoss:
    """Its `watchers` measure a few rows of each attention, whole or written out."""

    def __init__(self, graph: Graph) -> None:
        self.watchers = defaultdict[Node, list[Watcher]](list)
        self._varying = varying_nodes(graph)
        self._operands = defaultdict[Node, dict[Node, torch.Tensor]](dict)
        self._powers = defaultdict[Node, torch.Tensor](lambda: torch.zeros(3))
        for node in graph.nodes:
            weighs = name(node) in ops.PRODUCTS and name(node.args[0]) in ops.SOFTMAXES
            if node in self._varying and (weighs or name(node) == ops.ATTENTION):
                self.watchers[node].append(partial(self._measure, node))
                for source in node.all_input_nodes:
                    self.watchers[source].append(partial(self._operands[node].__setitem__, source))

    def results(self) -> dict[str, Loss]:
        """By the name of the node."""
        return {
            node.name: Loss(float(error / count), float(error / signal))
            for node, (error, signal, count) in self._powers.items()
        }

    def _measure(self, node: Node, result: torch.Tensor) -> None:
        operands = self._operands[node]
        if result.numel():
            given = map_arg(list(arguments(node).values()), operands.get)
            weights, values = _factors(
                node, dict(zip(arguments(node), given, strict=True)), MIN_ROWS
            )
            error = (_rounded(weights) - weights) @ values
            signal = usual_mean((weights @ values).square().flatten())
            self._powers[node] += torch.tensor([error.square().mean(), signal, 1])
        for source in self._varying.intersection(operands):
            del operands[source]


def attend_coarsely(node: Node, *args: Any, **kwargs: Any) -> torch.Tensor:
    """What the node gives in the file, if its probabilities have one byte."""
    declared = signature(node.target)
    given = dict(zip(declared.names, declared.bind(args, kwargs), strict=True))
    weights, values = _factors(node, given, sys.maxsize)
    return _rounded(weights) @ values


def _rounded(weights: torch.Tensor) -> torch.Tensor:
    terms = (weights / weights.amax(-1, keepdim=True) * STEPS).round_()
    return terms.div_(terms.sum(-1, keepdim=True)).nan_to_num_()


def _factors(node: Node, given: dict[str, Any], rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """About so many rows of the probabilities, and the values."""
    first, second, *_ = given.values()
    some = slice(None, None, max(first.shape[-2] // rows, 1) if first.ndim > 1 else 1)
    if name(node) != ops.ATTENTION:
        return torch.atleast_2d(first)[..., some, :], second
    shape, mask = (first.shape[-2], second.shape[-2]), given["attn_mask"]
    mask = torch.ones(shape, dtype=torch.bool).tril() if given["is_causal"] else mask
    if mask is not None:
        mask = mask.expand(*mask.shape[:-2], *shape)[..., some, :]
        mask = torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask
    given |= {"query": first[..., some, :], "attn_mask": mask, "is_causal": False}
    _, weights = torch.ops.aten._scaled_dot_product_attention_math(**given)
    values = given["value"]
    if given["enable_gqa"]:
        values = values.repeat_interleave(weights.shape[-3] // values.shape[-3], -3)
    return weights, values
