"""Cancelling the shift that rounding a layer's weights gives each of its output channels.

Noise averages out in later layers and pools. A shift does not.
"""

import torch
from torch import nn
from torch.fx import GraphModule, Node, map_arg

from tosagen.aten.categories import CONVOLUTIONS
from tosagen.quantizer.editing import (
    Rewriter,
    arguments,
    name,
    replace_parameters,
    value,
    varying_nodes,
)

_LEAST_POSITIONS = 32
"""A mean of fewer outputs says more about the samples than about the layer."""


class _Mean(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total: torch.Tensor | float = 0.0
        self.count = 0

    def forward(self, x: torch.Tensor) -> None:
        if isinstance(self.total, float) or self.total.shape == x.shape:
            self.total, self.count = self.total + x.float(), self.count + 1


class BiasCorrection:
    """Watches a prepared model's layers during calibration. `apply` then adjusts their biases."""

    def __init__(self, model: GraphModule) -> None:
        self._model = model
        self._watchers: dict[Node, Node] = {}
        varying = varying_nodes(model.graph)
        for layer in list(model.graph.nodes):
            if (name(layer) in CONVOLUTIONS or name(layer) == "linear") and _is_plain(
                layer, varying
            ):
                path = f"{layer.name}_mean_input"
                model.add_submodule(path, _Mean())
                with model.graph.inserting_before(layer):
                    self._watchers[layer] = model.graph.call_module(path, layer.args[:1])
        model.recompile()

    def apply(self) -> None:
        for layer, watcher in self._watchers.items():
            mean = self._model.get_submodule(str(watcher.target))
            assert isinstance(mean, _Mean)
            self._model.graph.erase_node(watcher)
            self._model.delete_submodule(str(watcher.target))
            self._correct(layer, mean)
        self._model.recompile()

    def _correct(self, layer: Node, mean: _Mean) -> None:
        given = arguments(layer)
        observed, weight = given["weight"], value(given["weight"].args[0]).float()
        observer = self._model.get_submodule(observed.target)
        shape = [-1 if dim == getattr(observer, "ch_axis", 0) else 1 for dim in range(weight.ndim)]
        scale = observer.calculate_qparams()[0].view(shape)  # type: ignore[operator]
        lost = weight - (weight / scale).round().clamp(-127, 127) * scale
        # A layer is linear, so its mean error is its error on the mean input.
        operands = {layer.args[0]: mean.total / mean.count, observed: lost}
        args, kwargs = map_arg((layer.args, layer.kwargs), operands.get)
        error = layer.target(*args, **kwargs)  # type: ignore[operator]
        channels = -1 if name(layer) == "linear" else 1 - weight.ndim
        error = error.movedim(channels, 0).reshape(error.shape[channels], -1)
        if error.shape[1] * mean.count >= _LEAST_POSITIONS and error.isfinite().all():
            bias = error.mean(1) + (0 if given["bias"] is None else value(given["bias"]))
            replace_parameters(
                layer, observed, Rewriter(layer).constant(bias.to(value(layer).dtype))
            )


def _is_plain(layer: Node, varying: set[Node]) -> bool:
    """Whether a layer has stored weights that are observed, and a stored bias or none."""
    given = arguments(layer)
    weight, bias = given["weight"], given["bias"]
    if weight.op != "call_module" or layer.args[0] not in varying:
        return False
    stored = [weight.args[0], *([] if bias is None else [bias])]
    return (
        all(n.op == "get_attr" and n not in varying for n in stored) and value(stored[0]).ndim > 1
    )
