"""Running large layers directly on oneDNN, as Inductor does. Images then have channels last."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tosagen.pytorch.aten.signatures import signature
from tosagen.pytorch.graphs.editing import arguments, is_state, name, value

aten = torch.ops.aten
_MIN_PRODUCTS = 2**17
"""With fewer, a layer takes less time than the call does."""
_NO_FUNCTION: tuple[Any, ...] = ("none", [], "")


def fast_layer(node: Node) -> Callable[..., object] | None:
    """What to call in place of a node, if it is such a layer and has stored float32 weights."""
    if node.target not in (aten.linear.default, aten.conv2d.default):
        return None
    source, bias = map(arguments(node).__getitem__, ("weight", "bias"))
    stored = source.args[0] if name(source).startswith("dequantize") else source
    weight, result = value(source), value(node)
    if stored.op != "get_attr" or is_state(stored) or result.dtype != torch.float32:
        return None
    if optimization_hint(result.numel()) * weight.shape[1:].numel() < _MIN_PRODUCTS:
        return None
    if node.target is aten.conv2d.default:
        return _Convolution() if result.ndim == 4 else None
    is_usual = bias is None or value(bias).shape == weight.shape[:1]
    return _linear if weight.ndim == 2 <= result.ndim and is_usual else None


def products_of_rows(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b.T`, for large float32 matrices."""
    result: torch.Tensor = _linear(a, b) if torch.backends.mkldnn.is_available() else a @ b.T
    return result


def _linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    """PyTorch's own goes through MKL, which on AMD's processors takes twice as long."""
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(input.contiguous(), weight, bias, *_NO_FUNCTION)


class _Convolution:
    """PyTorch's own lays out the weights anew for every sample, and the image for every layer."""

    _weight: torch.Tensor | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        declared = signature(aten.conv2d.default)
        x, weight, bias, *pairs, groups = declared.bind(args, kwargs)
        stride, padding, dilation = ([*pair, *pair][:2] for pair in pairs)
        geometry = padding, stride, dilation, groups
        if self._weight is None:
            weight = weight.contiguous(memory_format=torch.channels_last)
            self._weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
        bias = None if bias is None else bias.contiguous()
        x = x.contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise(
            x, self._weight, bias, *geometry, *_NO_FUNCTION
        )
