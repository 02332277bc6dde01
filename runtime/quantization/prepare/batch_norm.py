"""Removing batch norms: into the weights before them, or else as a product and a sum.

The fold is written once, in ATen operators that are applied through a function `call`. Here that
runs them on the stored tensors. For training it adds them to the graph, so that gradients pass.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tosagen.errors import TosagenError
from tosagen.pytorch.aten.categories import BATCH_NORMS, CONVOLUTIONS
from tosagen.pytorch.graphs.editing import (
    Rewriter,
    arguments,
    is_plain_layer,
    name,
    replace_parameters,
    value,
    varying_nodes,
)
from tosagen.quantization.settings import FOLDED, Settings
from tosagen.quantization.transform.channels import channel_axis

aten = torch.ops.aten
_Call = Callable[..., Any]


def remove_batch_norms(model: GraphModule) -> None:
    varying = varying_nodes(model.graph)
    for norm in list(model.graph.nodes):
        if "batch_norm" in name(norm) and arguments(norm).get("training"):
            if arguments(norm).get("running_mean") is not None:
                raise TosagenError(
                    f"the batch norm {norm.name} is in training mode; call eval() before exporting"
                )
        elif name(norm) in BATCH_NORMS and reads_stored(norm, varying):
            layer, new = norm.all_input_nodes[0], Rewriter(norm)
            factor, offset = factor_and_offset(_run, _stored(norm))
            if can_fold(layer, varying):
                result = _fold(layer, factor, offset)
                layer.meta[FOLDED] = norm.meta.get("nn_module_stack", {})
            else:
                shape, dtype = channel_shape(layer), value(layer).dtype
                terms = (new.constant(tensor.to(dtype).view(shape)) for tensor in (factor, offset))
                result = scaled(new, layer, *terms)
            new.finish(result if name(norm) == "batch_norm" else [result])
    model.graph.eliminate_dead_code()
    model.recompile()


def reads_stored(node: Node, varying: set[Node]) -> bool:
    """Whether all of a node's operands but the first are stored tensors."""
    return all(n.op == "get_attr" and n not in varying for n in node.all_input_nodes[1:])


def can_fold(layer: Node, varying: set[Node]) -> bool:
    """Whether a node is a layer that can take in the batch norm which reads it."""
    dense = name(layer) == "linear" and value(layer).ndim == 2
    batched = name(layer) in CONVOLUTIONS and value(layer).ndim == value(layer.args[1]).ndim
    return (dense or batched) and len(layer.users) == 1 and reads_stored(layer, varying)


def fold_channel_scales(model: GraphModule, settings: Settings) -> None:
    """Fold a stored factor for each channel, such as a layer scale, into the layer before it."""
    varying = varying_nodes(model.graph)
    for node in model.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        if len(node.all_input_nodes) != 2:
            continue
        factor, layer = sorted(node.all_input_nodes, key=varying.__contains__)
        if factor in varying or factor.op != "get_attr" or not is_plain_layer(layer, varying):
            continue
        scales, axis = value(factor).detach().double(), channel_axis(layer)
        by_channel = scales.ndim >= -axis and scales.numel() == scales.shape[axis] > 1
        keeps = (value(node).ndim, value(node).dtype) == (value(layer).ndim, value(layer).dtype)
        both = settings.of(layer), settings.of(node)
        free = len(layer.users) == 1 and both[0].per_channel and not any(s.is_float for s in both)
        if by_channel and keeps and free and scales.numel() == value(layer).shape[axis]:
            Rewriter(node).finish(_fold(layer, scales.flatten(), torch.zeros(scales.numel())))
            layer.meta[FOLDED] = layer.meta.get(FOLDED, {}) | node.meta.get("nn_module_stack", {})
    model.graph.eliminate_dead_code()


def factor_and_offset(call: _Call, norm: Mapping[str, Any]) -> tuple[Any, Any]:
    """What a batch norm with these arguments multiplies each channel by, and what it then adds."""
    factor = call(aten.rsqrt.default, call(aten.add.Tensor, norm["running_var"], norm["eps"]))
    if norm["weight"] is not None:
        factor = call(aten.mul.Tensor, factor, norm["weight"])
    return factor, scaled(call, call(aten.neg.default, norm["running_mean"]), factor, norm["bias"])


def folded_parameters(
    call: _Call, layer: Node, given: Mapping[str, Any], factor: Any, offset: Any
) -> tuple[Any, Any]:
    """The weight and bias of `layer * factor + offset`. `given` holds the layer's arguments."""
    shape, groups = list(value(arguments(layer)["weight"]).shape), given.get("groups", 1)
    transposed = given.get("transposed") or "transpose" in name(layer)
    weight = call(aten.reshape.default, given["weight"], [groups, shape[0] // groups, shape[1], -1])
    factors = call(
        aten.reshape.default, factor, [groups, 1, -1, 1] if transposed else [groups, -1, 1, 1]
    )
    weight = call(aten.reshape.default, call(aten.mul.Tensor, weight, factors), shape)
    return weight, offset if given["bias"] is None else scaled(call, given["bias"], factor, offset)


def scaled(call: _Call, x: Any, factor: Any, offset: Any) -> Any:
    product = call(aten.mul.Tensor, x, factor)
    return product if offset is None else call(aten.add.Tensor, product, offset)


def channel_shape(x: Node) -> list[int]:
    """The shape in which a value for each channel broadcasts over `x`."""
    return [-1, *[1] * (value(x).ndim - 2)]


def _run(operator: _Call, *args: Any) -> Any:
    return operator(*args)


def _stored(node: Node, dtype: torch.dtype = torch.float64) -> dict[str, Any]:
    """A node's arguments, with each stored tensor's values."""
    return {
        role: value(x).detach().to(dtype) if isinstance(x, Node) and x.op == "get_attr" else x
        for role, x in arguments(node).items()
    }


def _fold(layer: Node, factor: torch.Tensor, offset: torch.Tensor) -> Node:
    new, dtype = Rewriter(layer), value(layer).dtype
    exact = torch.promote_types(dtype, torch.float32)
    parameters = folded_parameters(_run, layer, _stored(layer, exact), factor.to(exact), offset)
    replace_parameters(layer, *(new.constant(tensor.to(dtype)) for tensor in parameters))
    return layer
