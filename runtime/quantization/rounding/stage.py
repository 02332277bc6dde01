"""The rounding stage: the weights' codes, the corrected biases, and the Q and DQ nodes."""

from __future__ import annotations

import torch
from torch.fx import GraphModule, Node

from tosagen.errors import TosagenError
from tosagen.pytorch.graphs.editing import is_plain_layer, name, value, varying_nodes
from tosagen.pytorch.graphs.running import Watcher
from tosagen.pytorch.qdq.lookahead import destination
from tosagen.pytorch.qdq.rows import note_coarsest_step
from tosagen.quantization.allocate.annotation import Edge, WeightSite
from tosagen.quantization.noise import PRICE, LayerNoise
from tosagen.quantization.observe.samples import Ordered, progress
from tosagen.quantization.observe.statistics import Observed
from tosagen.quantization.plan import Plan, Techniques
from tosagen.quantization.prepare.powers import Powers
from tosagen.quantization.rounding.compensation import Moments
from tosagen.quantization.rounding.insertion import insert_nodes
from tosagen.quantization.rounding.weights import Rounded, round_weights
from tosagen.quantization.settings import INT4, Settings

_WORTH_TIME = PRICE / 5
"""Compensation costs no cycles but some time. Beside int8 activations, it takes this much noise."""


class Rounding:
    """Carries out plans for one module. No width changes a weight's codes, so they are kept."""

    def __init__(
        self,
        model: GraphModule,
        samples: Ordered,
        observed: Observed,
        settings: Settings,
        techniques: Techniques,
    ) -> None:
        self._samples, self._techniques = samples, techniques
        self._rounded: dict[tuple[str, WeightSite], Rounded] = {}
        varying, self._compensated = varying_nodes(model.graph), set[str]()
        powers = Powers(model.graph).nodes
        least = _WORTH_TIME if settings.default.activations == torch.int8 else 0.0
        for layer in model.graph.nodes if techniques.compensation else ():
            if name(layer) == "linear" and is_plain_layer(layer, varying) and layer not in powers:
                seen, setting = observed.get((layer.args[0], -1)), settings.of(layer)
                noise = seen and LayerNoise.of(layer, seen, setting, torch.int8)
                plain = noise.of_weights(torch.ones(1, len(noise.gains))) if noise else 0
                if setting.weights == INT4 or plain > least:
                    self._compensated.add(layer.name)

    def finish(self, plan: Plan) -> GraphModule:
        """Edit the plan's module into the quantised one."""
        rounded = self.weights(plan)
        if self._techniques.bias_correction:
            plan.correction.apply(rounded)
        insert_nodes(plan.model, plan.annotation, plan.all_qparams, rounded)
        exact_readers = plan.annotation.placement.pins.exact_readers
        for node in plan.model.graph.nodes:
            if node.name in exact_readers and (qparams := destination(node)):
                note_coarsest_step(node, qparams.scale / 2)
        return plan.model

    def weights(self, plan: Plan) -> dict[Edge, Rounded]:
        sites, known = plan.annotation.weights, self._rounded
        layers: dict[tuple[Node, WeightSite], list[Node]] = {}
        for (weight, layer), site in sites.items():
            if weight.op != "get_attr":
                raise TosagenError(f"the weights {weight.name} are random; export after eval()")
            if (weight.name, site) not in known:
                layers.setdefault((weight, site), []).append(layer)
        sources = {
            key: tuple(layer.all_input_nodes[0] for layer in calls)
            for key, calls in layers.items()
            if all(layer.name in self._compensated for layer in calls)
        }
        for weight, site in layers.keys() - sources.keys():
            known[weight.name, site] = round_weights(value(weight), site)
        moments = self._moments(plan.model, set(sources.values()))
        for weight, site in progress(list(sources), "Rounding weights", "layer"):
            seen = moments[sources[weight, site]]
            nearest = round_weights(value(weight), site, seen.powers())
            known[weight.name, site] = seen.round(value(weight), nearest, site.largest)
        return {edge: known[edge[0].name, site] for edge, site in sites.items()}

    def _moments(
        self, model: GraphModule, inputs: set[tuple[Node, ...]]
    ) -> dict[tuple[Node, ...], Moments]:
        moments = {nodes: Moments(value(nodes[0]).shape[-1]) for nodes in inputs}
        watchers: dict[Node, list[Watcher]] = {}
        for nodes, seen in moments.items():
            for node in nodes:
                watchers.setdefault(node, []).append(seen.observe)
        for _ in self._samples.run(model, watchers, "Correlating inputs") if moments else ():
            pass
        return moments
