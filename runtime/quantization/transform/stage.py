"""The transform stage: what it needs to have observed, and the order of its changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch.fx import Graph, Node

from tosagen.generated.enums import DType
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import name, value, varying_nodes
from tosagen.quantization.noise import Costs, LayerNoise
from tosagen.quantization.observe.statistics import Observed
from tosagen.quantization.pins import Pins
from tosagen.quantization.plan import Techniques
from tosagen.quantization.prepare.powers import Powers
from tosagen.quantization.settings import Settings
from tosagen.quantization.transform import stream_basis
from tosagen.quantization.transform.channels import (
    Channels,
    channel_axis,
    find_channels,
    is_free,
    is_reader,
    origin_of,
    tied_embeddings,
)
from tosagen.quantization.transform.equalization import Equalization, input_of
from tosagen.quantization.transform.rotation import (
    block_size,
    cost_of_rotating,
    rotate_at_run_time,
    rotate_in_weights,
)
from tosagen.quantization.transform.splitting import hidden_nodes, parts_of, split
from tosagen.quantization.transform.streams import Stream, find_streams
from tosagen.tosa.targets.specification import TosaSpecification


class Transform:
    """Observe what `watched` names, and then `apply`. `observed` stays true of layers' inputs."""

    def __init__(
        self,
        graph: Graph,
        pins: Pins,
        settings: Settings,
        spec: TosaSpecification,
        costs: Costs,
        techniques: Techniques,
    ) -> None:
        self._graph, self._settings, self._costs = graph, settings, costs
        self._techniques, self._powers = techniques, Powers(graph).nodes
        self._rotates = techniques.rotation and spec.supports("CONV2D", input=DType.INT16)
        self._pins = pins
        self.observed: Observed = {}
        self._survey()

    def watched(self) -> Iterator[tuple[Node, int]]:
        yield from map(input_of, self._layers)
        for group in self._groups:
            yield from map(input_of, group.readers)
            if group.is_mixed or group.scores:
                yield group.maker, channel_axis(group.maker)

    def apply(self) -> Pins:
        techniques = self._techniques
        if techniques.splitting and [layer for layer in self._layers if self._split(layer)]:
            self._graph.eliminate_dead_code()
            self._survey()
        equalization = Equalization(self.observed, self._settings, self._costs, techniques)
        queries = {end[0]: g for g in self._groups for end in g.scores if not end[1]}
        for group in self._groups:
            if group.readers:
                equalization.fold(group)
            for product, is_key in group.scores:
                other = queries.get(product)
                if is_key and other and len(other.scores) == len(group.scores) == 1:
                    equalization.balance(other, group)
        for source, users in self._unserved().items():
            equalization.branch(source, users)
        for group in self._groups if techniques.rotation else ():
            self._rotate_values(group)
        seen = [g for g in self._groups if all(input_of(n) in self.observed for n in g.readers)]
        for stream in find_streams(self._graph, varying_nodes(self._graph), seen):
            self._change_basis(stream)
        readers = defaultdict[Node, list[Node]](list)
        for layer in self._layers if self._rotates else ():
            readers[layer.all_input_nodes[0]].append(layer)
        for x, layers in readers.items():
            if self._noise_of_rotating(self._noises(layers))[1] is not None:
                self._pins |= rotate_at_run_time(x, layers)
        self._graph.eliminate_dead_code()
        return self._pins | Pins({}, frozenset(node.name for node in equalization.products))

    def _survey(self) -> None:
        varying = varying_nodes(self._graph)
        layers = (n for n in self._graph.nodes if name(n) == "linear" and is_reader(n, varying))
        self._layers = list(filter(self._may_change, layers))
        groups = find_channels(self._graph)
        self._groups = [
            g for g in groups if all(map(self._may_change, (g.maker, *g.between, *g.readers)))
        ]
        self._served = {layer for group in self._groups for layer in group.readers}
        self._varying = varying

    def _may_change(self, node: Node) -> bool:
        is_fixed = node.name in self._pins.results or node in self._powers
        return not (is_fixed or self._settings.of(node).is_float)

    def _noise(self, layer: Node) -> LayerNoise | None:
        """The noise of int4 weights was accepted to save time and space, so it buys no cycles."""
        seen, settings = self.observed.get(input_of(layer)), self._settings
        setting = replace(settings.of(layer), weights=torch.int8)
        dtype = settings.default.activations
        return LayerNoise.of(layer, seen, setting, dtype) if seen else None

    def _noises(self, layers: Iterable[Node]) -> dict[Node, LayerNoise]:
        return {layer: noise for layer in layers if (noise := self._noise(layer))}

    def _split(self, layer: Node) -> bool:
        hidden = hidden_nodes(layer, self._varying)
        if not (hidden and all(map(self._may_change, hidden)) and (noise := self._noise(layer))):
            return False
        scales = self._techniques.scaling and layer in self._served
        parts = parts_of(noise, layer, scales, self._rotates, self._costs)
        if len(parts) > 1:
            split(layer, hidden, parts, self.observed)
            self._varying = varying_nodes(self._graph)
        return len(parts) > 1

    def _unserved(self) -> dict[Node, dict[Node, Node]]:
        """Each norm whose factors cannot fold, with its users and their layers."""
        found = defaultdict[Node, dict[Node, Node]](dict)
        for layer in self._layers:
            source, user = _source_of(layer)
            is_norm = name(source) in ("layer_norm", "rms_norm") and self._may_change(source)
            if layer not in self._served and is_norm:
                found[source][user] = layer
        return found

    def _rotate_values(self, group: Channels) -> None:
        """Rotate each head of attention's values, if one layer makes them and one reads them."""
        if not group.head_size or len(group.readers) > 1 or name(group.maker) != "linear":
            return
        ((layer, indices),), size = group.readers.items(), group.head_size
        noise = self._noise(layer) if name(layer) == "linear" and is_free(layer) else None
        if noise and not (len(indices) % size or group.count % size):
            heads = indices.view(-1, size)
            in_order = heads.equal(heads[:, :1] // size * size + torch.arange(size))
            if in_order and self._costs.pays(noise.as_it_is(), noise.rotated(size), 0):
                rotate_in_weights(group.maker, layer, size)
                del self.observed[input_of(layer)]

    def _change_basis(self, stream: Stream) -> None:
        """Centre a stream, and rotate it, where that saves cycles and adds no noise, or pays."""
        around = [*stream.writers, *stream.entries, *stream.exits, *stream.readers]
        if not all(map(self._may_change, around)):
            return
        writers = partial(stream_basis.noise_of_writers, stream, self._settings)
        before = writers(torch.clone)
        centres = self._techniques.centring and stream_basis.centring_saves(stream)
        if centres and not self._costs.pays(writers(stream_basis.centred), before, 0):
            stream, pins = stream_basis.centre(stream)
            self._pins |= pins
        if not (self._rotates and stream_basis.can_rotate(stream)):
            return
        after = writers(stream_basis.rotated, spreads=True)
        for group in stream.norms.values():
            noises = self._noises(group.readers)
            after += sum(stream_basis.noise_once_rotated(group, *pair) for pair in noises.items())
            as_it_is, rotated = self._noise_of_rotating(noises)
            before += as_it_is if rotated is None else rotated
        cost = stream_basis.net_cost(stream, self._costs)
        if self._costs.pays(before, after, cost) if cost > 0 else after < before:
            self._pins |= stream_basis.rotate(stream)
            for layer in (layer for group in stream.norms.values() for layer in group.readers):
                self.observed.pop(input_of(layer), None)

    def _noise_of_rotating(self, noises: dict[Node, LayerNoise]) -> tuple[float, float | None]:
        """Of layers with one input: as they are, and with a rotation at run time if that pays."""
        if not noises:
            return 0.0, None
        first, before = next(iter(noises)), sum(noise.as_it_is() for noise in noises.values())
        source, width = origin_of(first.all_input_nodes[0]), value(first.args[0]).shape[-1]
        is_function = ops.is_pointwise(source.target) or name(source) in ops.NORMS
        if not (self._rotates and is_function and self._may_change(source)):
            return before, None
        block, products = block_size(width), 1 + sum(map(len, map(tied_embeddings, noises)))
        cost = products * cost_of_rotating(first, width, block, self._costs)
        after = sum(noise.rotated(block) for noise in noises.values())
        return before, after if self._costs.pays(before, after, cost) else None


def _source_of(layer: Node) -> tuple[Node, Node]:
    """What computes a layer's input, past reshapes that keep its rows, and the next node."""
    user, source = layer, layer.all_input_nodes[0]
    while name(source) == "reshape" and len(source.users) == 1:
        if value(source.args[0]).shape[-1:] != value(source).shape[-1:]:
            break
        user, source = source, source.all_input_nodes[0]
    return source, user
