"""Moving an MLP's outlying hidden channels into a narrow MLP of their own, beside the rest.

In a trained transformer, a few hidden channels are thousands of times larger for a few tokens. No
factor helps, since it only moves that range into the weights. Apart, both their activations and
their weights have scales of their own, for the cost of one more sum.
"""

from __future__ import annotations

from typing import Any, cast

import torch
from torch.fx import Node, map_arg

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import Rewriter, is_plain_layer, is_scalar, name, value
from tosagen.quantization.noise import Costs, LayerNoise, elements
from tosagen.quantization.observe.statistics import Observed
from tosagen.quantization.transform.channels import is_free
from tosagen.quantization.transform.equalization import candidates
from tosagen.quantization.transform.projections import with_outputs
from tosagen.quantization.transform.rotation import block_size, cost_of_rotating

aten = torch.ops.aten
_PASSES = 3
"""A part's result is written, read and added, each of which is a pass over the MLP's output."""


def hidden_nodes(layer: Node, varying: set[Node]) -> list[Node]:
    """The linear layers that only `layer` reads, and the nodes between, which mix no channels."""
    if name(layer) != "linear" or not is_plain_layer(layer, varying) or not is_free(layer):
        return []
    nodes = layer.all_input_nodes[:1]
    width = value(layer.args[1]).shape[1]
    inputs = set[Node]()
    for node in nodes:
        if not torch.is_tensor(value(node)) or value(node).shape[-1:] != (width,):
            return []
        if name(node) == "linear" and is_plain_layer(node, varying) and is_free(node):
            inputs.add(node.all_input_nodes[0])
            continue
        if name(node) != "reshape" and not ops.is_pointwise(node.target):
            return []
        operands = (n for n in node.all_input_nodes if n in varying or not is_scalar(n))
        nodes += [n for n in operands if n not in nodes]
    is_closed = all({layer, *nodes}.issuperset(node.users) for node in nodes)
    return sorted(nodes) if is_closed and inputs.isdisjoint(nodes) else []


def parts_of(
    noise: LayerNoise, layer: Node, scales: bool, rotates: bool, costs: Costs
) -> list[torch.Tensor]:
    """The channels of each part that pays. A part may then be equalised, or rotated."""

    def least(channels: torch.Tensor) -> float:
        part = noise.part(channels)
        tried = candidates(part.seen.size()) if scales else torch.ones(1, len(channels))
        plain = float((part.of_input(tried) + part.of_weights(tried)).min())
        if not rotates:
            return plain
        block = min(len(channels), block_size(len(noise.sensitivity)))
        price = costs.price(cost_of_rotating(layer, len(channels), block, costs))
        return min(plain, part.rotated(block) + price)

    def divided(channels: torch.Tensor) -> list[torch.Tensor]:
        whole, cost = least(channels), _PASSES * elements(layer)
        if len(channels) < 2 or not costs.pays(whole, 0.0, cost):
            return [channels]
        counts = [2**power for power in range(len(channels).bit_length() - 1)]
        left, count = min((least(channels[:n]) + least(channels[n:]), n) for n in counts)
        if not costs.pays(whole, left, cost):
            return [channels]
        return divided(channels[count:]) + divided(channels[:count])

    ranked = noise.seen.size().argsort(descending=True, stable=True)
    return [part.sort().values for part in divided(ranked)]


def split(layer: Node, hidden: list[Node], parts: list[torch.Tensor], observed: Observed) -> None:
    """Build the MLP once for each part, and add the results. The first part keeps the names."""
    after = [layer]  # A sum that directly meets a residual stream stays wide, so reshapes go first.
    while len(after[-1].users) == 1 and name(user := next(iter(after[-1].users))) == "reshape":
        after.append(user)
    built = [_part(hidden, after, channels, channels is parts[0], observed) for channels in parts]
    new, total = Rewriter(after[-1]), built[-1][after[-1]]
    for copies in reversed(built[:-1]):
        total = new(aten.add.Tensor, copies[after[-1]], total)
    total.meta = layer.meta | {"val": total.meta["val"]}
    after[-1].replace_all_uses_with(total)
    for node in reversed([*hidden, *after]):
        layer.graph.erase_node(node)
        built[0][node].name = node.name


def _part(
    hidden: list[Node],
    after: list[Node],
    channels: torch.Tensor,
    is_first: bool,
    observed: Observed,
) -> dict[Node, Node]:
    # The first part repeats a channel, with weights of zero, to keep the blocks of the whole.
    block, count = block_size(value(hidden[-1]).shape[-1]), len(channels)
    channels = torch.cat([channels, channels[:1].repeat(-count % block * is_first)])
    is_own = torch.arange(len(channels)) < count
    copies: dict[Node, Node] = {}
    for node in (*hidden, *after):
        new = Rewriter(node)
        args, kwargs = map_arg((node.args, node.kwargs), lambda n: copies.get(n, n))
        if node is after[0]:
            weight = new.constant(value(args[1])[:, channels] * is_own)
            bias = node.all_input_nodes[2:] if is_first else []
            copies[node] = new(aten.linear.default, args[0], weight, *bias)
        elif name(node) == "linear":
            copies[node] = with_outputs(node, channels)
        else:
            narrows = name(node) == "reshape" and node in hidden
            args = (args[0], [*cast(list[Any], args[1])[:-1], len(channels)]) if narrows else args
            assert callable(node.target)
            copies[node] = new(node.target, *args, **kwargs)
        copies[node].meta = node.meta | copies[node].meta
        if node in hidden and (node, -1) in observed:
            observed[copies[node], -1] = observed[node, -1][channels]
    return copies
