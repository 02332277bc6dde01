"""Folding batch norms into the weights before them."""

import torch
from torch.fx import GraphModule, Node

from tosagen.quantization.annotation.editing import Rewriter, arguments, name, value, varying_nodes
from tosagen.quantization.operators import BATCH_NORMS, CONVOLUTIONS

aten = torch.ops.aten


def fold_batch_norms(model: GraphModule) -> None:
    """Fold those that can be, and hide the rest from torchao.

    torchao folds regardless of whether the weights, or the layer's output, have other users.
    """
    varying = varying_nodes(model.graph)
    for norm in [node for node in model.graph.nodes if name(node) in BATCH_NORMS]:
        layer = norm.args[0]
        if _can_fold(layer, norm, varying):
            _fold(layer, norm)
        else:
            norm.update_arg(0, Rewriter(norm)(aten.alias.default, layer))
    model.graph.eliminate_dead_code()
    model.recompile()


def _can_fold(layer: Node, norm: Node, varying: set[Node]) -> bool:
    if name(layer) not in CONVOLUTIONS and (name(layer) != "linear" or value(layer).ndim != 2):
        return False
    constants = [*layer.all_input_nodes[1:], *norm.all_input_nodes[1:]]
    return (
        len(layer.users) == 1
        and not arguments(norm).get("training")
        and all(node.op == "get_attr" and node not in varying for node in constants)
    )


@torch.no_grad()
def _fold(layer: Node, norm: Node) -> None:
    given, statistics = arguments(layer), arguments(norm)

    def read(node: Node | None, default: float = 0.0) -> torch.Tensor:
        return torch.tensor(default) if node is None else value(node).double()

    gain = read(statistics["weight"], 1.0) * torch.rsqrt(
        read(statistics["running_var"]) + statistics["eps"]
    )
    bias = (read(given["bias"]) - read(statistics["running_mean"])) * gain
    bias += read(statistics["bias"])
    weight = read(given["weight"])
    if given.get("transposed") or "transpose" in name(layer):
        groups = given["groups"]
        gain = gain.view(groups, -1).repeat_interleave(len(weight) // groups, 0)
    weight = weight * gain.view(*gain.shape, *(1,) * (weight.ndim - gain.ndim))

    new, dtype = Rewriter(layer), value(layer).dtype
    folded = (new.constant(tensor.to(dtype)) for tensor in (weight, bias))
    layer.args = (layer.args[0], *folded, *layer.args[3:])
    layer.kwargs = {key: item for key, item in layer.kwargs.items() if key != "bias"}
    Rewriter(norm).finish(layer if name(norm) == "batch_norm" else [layer])
