"""Cancelling the shift that rounding a layer's weights gives each of its output channels.

Noise averages out in later layers and pools. A shift does not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch.fx import GraphModule, Node, map_arg

from tosagen.pytorch.graphs.editing import (
    Rewriter,
    arguments,
    is_plain_layer,
    name,
    replace_parameters,
    value,
    varying_nodes,
)
from tosagen.quantization.allocate.annotation import Annotation, Edge
from tosagen.quantization.observe.meters import Meters
from tosagen.quantization.rounding.weights import Rounded

_MIN_POSITIONS = 32
"""A mean of fewer outputs says more about the samples than about the layer."""


class _Mean:
    """A layer's mean input. That of a linear layer is one row."""

    def __init__(self, rows: bool) -> None:
        self.total: torch.Tensor | None = None
        self.count, self._rows = 0, rows
        self.biases: dict[tuple[str, int], torch.Tensor | None] = {}
        """By the layer, and by the identity of its codes, which all of a search's trials share."""

    def observe(self, x: torch.Tensor) -> None:
        count = x.shape[:-1].numel() if self._rows else 1
        x = x.reshape(count, x.shape[-1]).sum(0) if self._rows else x
        if self.total is None:
            self.total, self.count = x.clone(), count
        elif self.total.shape == x.shape:
            self.total, self.count = self.total.add_(x), self.count + count


class BiasCorrection:
    """Asks `meters` for the means of the layers' inputs. `apply` then adjusts the biases."""

    def __init__(self, model: GraphModule, annotation: Annotation, meters: Meters) -> None:
        varying = varying_nodes(model.graph)
        # The calls of one layer, as at each step of a recurrent one, go on sharing their bias.
        self._calls: defaultdict[object, list[Node]] = defaultdict(list)
        for weight, layer in annotation.weights:
            # A bias would swamp the quiet frames that a logarithm is about to magnify.
            if is_plain_layer(layer, varying) and layer not in annotation.placement.powers.nodes:
                site = annotation.weights[weight, layer]
                self._calls[layer.target, layer.args[1:], layer.kwargs, site].append(layer)
        self._means = [
            meters.of([n.all_input_nodes[0] for n in calls], _Mean, name(calls[0]) == "linear")
            for calls in self._calls.values()
        ]

    def apply(self, rounded: Mapping[Edge, Rounded]) -> None:
        for calls, mean in zip(self._calls.values(), self._means, strict=True):
            layer, weight = calls[0], calls[0].all_input_nodes[1]
            if (key := (layer.name, id(rounded[weight, layer]))) not in mean.biases:
                mean.biases[key] = _corrected(layer, rounded[weight, layer], mean)
            if (bias := mean.biases[key]) is not None:
                stored = Rewriter(layer).constant(bias)
                for call in calls:
                    replace_parameters(call, weight, stored)


def _corrected(layer: Node, rounded: Rounded, mean: _Mean) -> torch.Tensor | None:
    if mean.total is None or not mean.count:
        return None
    given = arguments(layer)
    excess = rounded.reals().sub_(value(given["weight"]))
    # A layer is linear, so its mean error is its error on the mean input.
    operands = {layer.args[0]: mean.total / mean.count, given["weight"]: excess}
    args, kwargs = map_arg((layer.args, layer.kwargs), operands.get)
    error = layer.target(*args, **kwargs)  # type: ignore[operator]
    channels = -1 if name(layer) == "linear" else 1 - excess.ndim
    error = error.movedim(channels, 0).reshape(error.shape[channels], -1)
    bias: torch.Tensor = (0 if given["bias"] is None else value(given["bias"])) - error.mean(1)
    return bias if error.shape[1] * mean.count >= _MIN_POSITIONS and bias.isfinite().all() else None
