"""The rounding stage: the weights' codes, the corrected biases, and the Q and DQ nodes."""

from __future__ import annotations

from math import prod

import torch
from torch.fx import GraphModule, Node

from tosagen.errors import TosagenError
from tosagen.pytorch.graphs.editing import arguments, is_plain_layer, name, value, varying_nodes
from tosagen.pytorch.graphs.running import Watcher
from tosagen.pytorch.qdq.attention import note_least_weight, note_small_weights
from tosagen.pytorch.qdq.lookahead import destination
from tosagen.pytorch.qdq.rows import note_coarsest_step
from tosagen.quantization.allocate.annotation import Edge, WeightSite
from tosagen.quantization.noise import NOTICEABLE, LayerNoise, elements
from tosagen.quantization.observe.samples import Ordered, progress
from tosagen.quantization.observe.statistics import Observed
from tosagen.quantization.plan import Plan, Techniques
from tosagen.quantization.prepare.powers import Powers
from tosagen.quantization.rounding.compensation import Moments
from tosagen.quantization.rounding.insertion import insert_nodes
from tosagen.quantization.rounding.weights import Rounded, round_weights
from tosagen.quantization.settings import INT4, Settings
from tosagen.quantization.transform.channels import is_reader

_Inputs = tuple[tuple[Node, ...], int, tuple[int, ...], tuple[int, ...]]
"""The tensors that some weights are applied to, and the arguments of their `Moments`."""


class Rounding:
    """Carries out plans for one module, and keeps the weights' codes from one to the next."""

    def __init__(
        self,
        model: GraphModule,
        samples: Ordered,
        observed: Observed,
        settings: Settings,
        techniques: Techniques,
    ) -> None:
        self._samples, self._techniques = samples, techniques
        self._rounded: dict[tuple[str, WeightSite, bool], Rounded] = {}
        self._is_noisy: dict[str, bool] = {}
        """For each layer that can be compensated."""
        varying, powers = varying_nodes(model.graph), Powers(model.graph).nodes
        for layer in model.graph.nodes if techniques.compensation else ():
            if is_plain_layer(layer, varying) and layer not in powers:
                if name(layer) == "linear":
                    seen, setting = observed.get((layer.args[0], -1)), settings.of(layer)
                    noise = seen and LayerNoise.of(layer, seen, setting, torch.int8)
                    plain = noise.of_weights(torch.ones(1, len(noise.sensitivity))) if noise else 0
                    self._is_noisy[layer.name] = (
                        setting.weights == INT4 or float(plain) > NOTICEABLE
                    )
                elif is_reader(layer, varying) and arguments(layer)["groups"] == 1:
                    self._is_noisy[layer.name] = False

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
            if node.name in plan.second_bytes:
                note_small_weights(node)
            elif node.name in plan.coarse:
                note_least_weight(node, plan.coarse[node.name].least_weight)
        return plan.model

    def weights(self, plan: Plan) -> dict[Edge, Rounded]:
        known, keys, inputs = self._rounded, dict[Edge, tuple[str, WeightSite, bool]](), {}
        for (weight, site), calls in _calls(plan).items():
            key = weight.name, site, self._compensates(calls, site, plan.settings)
            keys |= {(weight, layer): key for layer in calls}
            if key not in known and key[2]:
                inputs[weight, site] = _inputs(calls)
            elif key not in known:
                known[key] = round_weights(value(weight), site)
        moments = self._moments(plan.model, set(inputs.values()))
        for weight, site in progress(list(inputs), "Rounding weights", "layer"):
            seen, data = moments[inputs[weight, site]], value(weight)
            nearest = round_weights(data, site, seen.powers().view(data.shape[1:]))
            known[weight.name, site, True] = seen.round(data, nearest, site.largest)
        return {edge: known[key] for edge, key in keys.items()}

    def optimism(self, plan: Plan) -> dict[str, float]:
        """That of each layer whose weights are compensated, by its name."""
        layers = ((layer, each.optimism) for (_, layer), each in self.weights(plan).items())
        return {layer.name: times for layer, times in layers if times > 1}

    def compensation(self, plan: Plan) -> dict[Edge, bool]:
        """Whether the plan compensates each of the weights for which that is possible."""
        return {
            (weight, layer): does
            for (weight, site), calls in _calls(plan).items()
            if (does := self._compensates(calls, site, plan.settings)) or self._has_rows(calls)
            for layer in calls
        }

    def _compensates(self, calls: list[Node], site: WeightSite, settings: Settings) -> bool:
        """That takes time, so it is for noisy weights, and those that make a layer's only noise."""
        if site.largest > 127:
            return False
        own = [settings.of(layer) for layer in calls]
        asked = any(each.compensated or each.activations == torch.int16 for each in own)
        if (asked or site.largest < 127) and self._has_rows(calls):
            return True
        return all(self._is_noisy.get(layer.name) for layer in calls) and _are_alike(calls)

    def _has_rows(self, calls: list[Node]) -> bool:
        """Whether the samples give enough inputs to tell their correlations."""
        if not (all(layer.name in self._is_noisy for layer in calls) and _are_alike(calls)):
            return False
        count, *others = value(calls[0].args[1]).shape
        return bool(sum(map(elements, calls)) * len(self._samples.order) >= count * prod(others))

    def _moments(self, model: GraphModule, inputs: set[_Inputs]) -> dict[_Inputs, Moments]:
        moments = {key: Moments(*key[1:]) for key in inputs}
        watchers: dict[Node, list[Watcher]] = {}
        for (nodes, *_), seen in moments.items():
            for node in nodes:
                watchers.setdefault(node, []).append(seen.observe)
        for _ in self._samples.run(model, watchers, "Correlating inputs") if moments else ():
            pass
        return moments


def _calls(plan: Plan) -> dict[tuple[Node, WeightSite], list[Node]]:
    """The layers that apply each tensor of weights."""
    layers: dict[tuple[Node, WeightSite], list[Node]] = {}
    for (weight, layer), site in plan.annotation.weights.items():
        if weight.op != "get_attr":
            raise TosagenError(f"the weights {weight.name} are random; export after eval()")
        layers.setdefault((weight, site), []).append(layer)
    return layers


def _are_alike(calls: list[Node]) -> bool:
    return len({_inputs([layer])[1:] for layer in calls}) == 1


def _inputs(calls: list[Node]) -> _Inputs:
    _, channels, *kernel = value(calls[0].args[1]).shape
    dilation = tuple(arguments(calls[0]).get("dilation", ()))
    return tuple(layer.all_input_nodes[0] for layer in calls), channels, tuple(kernel), dilation
