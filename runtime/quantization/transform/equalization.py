"""Giving each product the operand `(x - centre) / factors`, and its other operand the inverse.

That makes an activation's steps finer and the weights' coarser, as in SmoothQuant. The change folds
into the norm or the layer that makes `x`, and into the weights and biases that read it. Where
nothing can take it in, it is a product of its own, whose cycles must pay.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import torch
from torch.fx import Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import (
    Rewriter,
    arguments,
    name,
    value,
)
from tosagen.pytorch.qdq.attention import STEPS
from tosagen.quantization.noise import Costs, LayerNoise, elements, tensor_noise
from tosagen.quantization.observe.statistics import Observed, Statistics
from tosagen.quantization.plan import Techniques
from tosagen.quantization.settings import Settings
from tosagen.quantization.transform.channels import Channels, channel_axis, store, tied_embeddings

_LEVELS = 5
"""So many levels are tried, between the median channel's size and the largest."""


def candidates(sizes: torch.Tensor) -> torch.Tensor:
    """A row of ones, and then rows that bring the channels above a level down to it, or halfway."""
    live = sizes[sizes > 0] if sizes.any() else torch.ones(1)
    levels = live.median() * (live.max() / live.median()) ** (torch.arange(_LEVELS) / _LEVELS)
    whole = (sizes / levels[:, None]).clamp(min=1)
    return torch.cat([torch.ones(1, len(sizes)), whole, whole.sqrt()])


class Equalization:
    """Changes a module's stored tensors, and keeps `observed` true of the layers' inputs."""

    def __init__(
        self, observed: Observed, settings: Settings, costs: Costs, techniques: Techniques
    ) -> None:
        self._observed, self._settings, self._costs = observed, settings, costs
        self._techniques = techniques
        self.products: list[Node] = []
        """Those that it has added to the graph."""

    def fold(self, channels: Channels) -> None:
        """Equalise channels that end in layers."""
        maker = channels.maker
        centres = self._can_centre(channels) and all(name(n) == "linear" for n in channels.readers)
        if chosen := self._choose(channels, centres, _cost_of_folding):
            _divide_outputs(maker, *chosen)
            self._multiply_inputs(channels.readers, *chosen)

    def branch(self, source: Node, users: Mapping[Node, Node]) -> None:
        """Put a product between a norm and some of its users, each of which leads to a layer."""
        count = value(source).shape[-1]
        channels = Channels(source, count, dict.fromkeys(users.values(), torch.arange(count)))
        if chosen := self._choose(channels, False, lambda *_: elements(source)):
            self._multiply_inputs(channels.readers, *chosen)
            product = _add_product(source, users, 1 / chosen[0])
            self.products.append(product)
            if seen := self._observed.pop((source, -1), None):
                self._observed[product, -1] = seen

    def balance(self, queries: Channels, keys: Channels) -> None:
        """Centre attention's keys, which its softmax ignores, and share out each channel's size."""
        of_queries, of_keys = (self._made(each) for each in (queries, keys))
        labels = _tied_labels(queries, keys)
        if not (of_queries and of_keys) or labels is None:
            return
        (product, _), *_ = keys.scores
        centres = self._can_centre(keys) and name(product) == ops.ATTENTION
        centre = of_keys.mean * centres
        count, (at_query, at_key) = len(labels), labels.split([queries.count, keys.count])
        sizes = _gathered(count, at_key, of_keys.size(centre))
        sizes /= _gathered(count, at_query, of_queries.size())
        shared = sizes.nan_to_num(1.0, 1.0).where(sizes > 0, 1) ** (self._techniques.scaling / 2)
        tried, shifts = torch.stack([shared**0, shared]), torch.stack([centre * 0, centre])
        # Each operand's error is multiplied by the other operand.
        powers = of_queries.variance + of_queries.mean**2
        to_queries = _gathered(count, at_key, of_keys.variance, "mean")[at_query]
        to_keys = _gathered(count, at_query, powers, "mean")[at_key] * len(powers) / keys.count
        noise = tensor_noise(of_queries, STEPS, 1 / tried[:, at_query]) @ to_queries
        noise += tensor_noise(of_keys, STEPS, tried[:, at_key], shifts) @ to_keys
        is_free = not (_cost_of_folding(queries, False) or _cost_of_folding(keys, centres))
        if is_free and self._costs.pays(float(noise[0]), float(noise[1]), 0):
            _divide_outputs(queries.maker, 1 / shared[at_query], None)
            _divide_outputs(keys.maker, shared[at_key], centre if centres else None)

    def _can_centre(self, channels: Channels) -> bool:
        has_bias = "bias" in arguments(channels.maker)
        return self._techniques.centring and channels.keeps_offsets and has_bias

    def _made(self, channels: Channels) -> Statistics | None:
        return self._observed.get((channels.maker, channel_axis(channels.maker)))

    def _choose(
        self, channels: Channels, centres: bool, cost: Callable[[Channels, bool], float]
    ) -> tuple[torch.Tensor, torch.Tensor | None] | None:
        """The factors and the centre that leave the least noise, if that pays."""
        layers = []
        for layer, indices in channels.readers.items():
            seen, setting = self._observed.get(input_of(layer)), self._settings.of(layer)
            if seen is None or setting.is_float or not setting.per_channel or channels.ties:
                return None
            default = self._settings.default.activations
            layers.append((LayerNoise.of(layer, seen, setting, default), indices))
        at, count = torch.cat(list(channels.readers.values())), channels.count
        mean = _gathered(count, at, torch.cat([each.seen.mean for each, _ in layers]), "mean")
        made = self._made(channels) if channels.is_mixed else None
        options = []
        for centre in (mean * 0, mean)[: 1 + centres]:
            sizes = _gathered(count, at, torch.cat([n.seen.size(centre[i]) for n, i in layers]))
            tried = candidates(sizes)[: None if self._techniques.scaling else 1]
            noise = torch.stack([_noise(*each, made, tried, centre) for each in layers]).sum(0)
            options.append((noise, tried[noise.argmin()], centre if centre is mean else None))
        plain = float(options[0][0][0])
        for noise, factors, chosen in sorted(options, key=lambda option: float(option[0].min())):
            if self._costs.pays(plain, float(noise.min()), cost(channels, chosen is not None)):
                return factors, chosen
        return None

    def _multiply_inputs(
        self,
        readers: Mapping[Node, torch.Tensor],
        factors: torch.Tensor,
        centre: torch.Tensor | None,
    ) -> None:
        moved = {}
        for layer, indices in readers.items():
            given, own = arguments(layer), factors[indices]
            weight, shift = value(given["weight"]), 0.0 if centre is None else centre[indices]
            if centre is not None:
                add_to_bias(layer, weight @ centre[indices])
            groups = given.get("groups", 1)
            grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
            store(given["weight"], (grouped * own.view(groups, 1, -1, 1)).reshape(weight.shape))
            for embedding in tied_embeddings(layer):  # The table is still stored only once.
                self.products.append(_add_product(embedding, embedding.users, 1 / own))
            moved[input_of(layer)] = self._observed[input_of(layer)].moved(own, shift)
        self._observed |= moved


def input_of(layer: Node) -> tuple[Node, int]:
    return layer.all_input_nodes[0], channel_axis(layer)


def _noise(
    layer: LayerNoise,
    indices: torch.Tensor,
    made: Statistics | None,
    tried: torch.Tensor,
    centre: torch.Tensor,
) -> torch.Tensor:
    """A layer's noise for each row of factors. `made` is an earlier tensor that is rounded too."""
    noise = layer.of_input(tried[:, indices], centre[indices]) + layer.of_weights(tried[:, indices])
    if made is not None:
        relative = (tensor_noise(made, layer.steps, tried, centre) / made.variance).nan_to_num(0, 0)
        noise += relative[:, indices] @ (layer.sensitivity * layer.seen.variance)
    return noise


def _cost_of_folding(channels: Channels, centres: bool) -> float:
    """It is free, unless a norm needed no product or no sum before, or an embedding needs one."""
    maker, given = channels.maker, arguments(channels.maker)
    cost = sum(elements(n) for layer in channels.readers for n in tied_embeddings(layer))
    if name(maker) in ops.NORMS:
        has_sum = given.get("bias") is not None and value(given["bias"]).any()
        passes = bool((value(given["weight"]) == 1).all()) + (centres and not has_sum)
        cost += passes * elements(maker)
    return cost


def _tied_labels(queries: Channels, keys: Channels) -> torch.Tensor | None:
    """A number for each channel of the queries and then the keys. Equal ones need one factor."""
    (at_query,), (at_key,) = queries.scores.values(), keys.scores.values()
    if at_key.ndim != at_query.ndim or at_query.shape[-3] % at_key.shape[-3]:
        return None
    at_key = at_key.repeat_interleave(at_query.shape[-3] // at_key.shape[-3], -3)
    met = torch.stack(torch.broadcast_tensors(at_query, at_key + queries.count)).flatten(1)
    pairs = torch.cat([met, *queries.ties, *(tie + queries.count for tie in keys.ties)], 1)
    labels = torch.arange(queries.count + keys.count)
    while not labels[pairs[0]].equal(labels[pairs[1]]):
        labels.scatter_reduce_(0, pairs.flatten(), labels[pairs.flip(0).flatten()], "amin")
    return labels


def _gathered(count: int, at: torch.Tensor, x: torch.Tensor, how: str = "amax") -> torch.Tensor:
    return torch.zeros(count).scatter_reduce(0, at, x, how, include_self=False)


def _divide_outputs(maker: Node, factors: torch.Tensor, centre: torch.Tensor | None) -> None:
    if centre is not None:
        add_to_bias(maker, -centre)
    for parameter in (node for node in maker.all_input_nodes if node.op == "get_attr"):
        data = value(parameter)
        store(parameter, data / factors.view(-1, *[1] * (data.ndim - 1)))


def add_to_bias(node: Node, offsets: torch.Tensor) -> None:
    given = arguments(node)
    bias = offsets if given["bias"] is None else value(given["bias"]) + offsets
    given["bias"] = Rewriter(node).constant(bias)
    node.args, node.kwargs = tuple(given.values()), {}


def _add_product(source: Node, users: Iterable[Node], factors: torch.Tensor) -> Node:
    users, new = list(users), Rewriter(source)
    product = new(torch.ops.aten.mul.Tensor, source, new.constant(factors))
    source.append(product)
    for user in users:
        user.replace_input_with(source, product)
    return product
