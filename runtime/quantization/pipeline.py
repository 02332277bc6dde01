"""The stages from a prepared float module to a quantised one, which always run in one order.

Observing and transforming happen once. Allocating and rounding happen for each set of widths that
the search for a goal tries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from torch.fx import GraphModule, Node

from tosagen.generated.enums import DType
from tosagen.pytorch.graphs.editing import value
from tosagen.pytorch.graphs.lifting import copy_of
from tosagen.pytorch.graphs.running import Runner, Sample, merged
from tosagen.pytorch.qdq.attention import note_small_weights
from tosagen.pytorch.qdq.port_settings import PortGroup
from tosagen.quantization.allocate.annotation import Annotation
from tosagen.quantization.allocate.port_sites import separate_outputs
from tosagen.quantization.allocate.tensors import WideTensors
from tosagen.quantization.allocate.widening import multiplying_modules
from tosagen.quantization.noise import NOTICEABLE, Costs
from tosagen.quantization.observe.attention import COARSE, AttentionLoss
from tosagen.quantization.observe.calibration import Calibration
from tosagen.quantization.observe.meters import Meters
from tosagen.quantization.observe.results import FloatResults
from tosagen.quantization.observe.samples import Ordered
from tosagen.quantization.observe.sensitivity import Sensitivity
from tosagen.quantization.observe.statistics import ChannelMeter, Observed
from tosagen.quantization.pins import Pins
from tosagen.quantization.plan import Plan, Techniques
from tosagen.quantization.prepare.stage import prepare
from tosagen.quantization.rounding.bias_correction import BiasCorrection
from tosagen.quantization.rounding.stage import Rounding
from tosagen.quantization.settings import Settings, Widening, module_of
from tosagen.quantization.subgraphs import Subgraphs
from tosagen.quantization.transform.projections import separate_projections
from tosagen.quantization.transform.stage import Transform
from tosagen.tosa.targets.specification import TosaSpecification

_WORTH_BESIDE_INT16 = 4
"""Once anything has int16, the noise of attention's weights counts so many times."""


class Pipeline:
    def __init__(
        self,
        prepared: GraphModule,
        pins: Pins,
        samples: Ordered,
        settings: Settings,
        spec: TosaSpecification,
        ports: Sequence[PortGroup],
        techniques: Techniques,
        complain: Callable[[str], None],
        others: Sequence[Sample] = (),
        has_unseen: bool = False,
    ) -> None:
        """The ranges also cover `others`, each of which is run from the initial state.

        `complain` is told where the samples show too little.
        """
        self._complain = complain
        self.samples, self.spec, self.ports = samples, spec, ports
        self._techniques, self._others, self._has_unseen = techniques, others, has_unseen
        self.model = model = copy_of(prepared)
        self.costs, self._meters = Costs(model.graph, spec), Meters()
        if techniques.splitting:
            separate_projections(model, pins)
        transform = Transform(model.graph, pins, settings, spec, self.costs, techniques)
        transform.observed, self._attention = self._observe(transform)
        self._pins = transform.apply()
        self.rounding = Rounding(model, samples, transform.observed, settings, techniques)

    def _observe(self, transform: Transform) -> tuple[Observed, dict[Node, float]]:
        meters = {(node, axis): ChannelMeter(axis) for node, axis in transform.watched()}
        attention = AttentionLoss(self.model.graph)
        watchers = attention.watchers
        for (node, _), meter in meters.items():
            watchers[node].append(meter.observe)
        count = self.samples.enough_for(meters)
        self.float_results = FloatResults(
            self.samples.run(self.model, watchers, "Observing", count)
        )
        observed = {key: seen for key, meter in meters.items() if (seen := meter.result())}
        return observed, attention.noise()

    def allocate(self, settings: Settings) -> Plan:
        """Choose where tensors are quantised, and each one's width and range."""
        model, techniques, meters = copy_of(self.model), self._techniques, self._meters
        annotation = Annotation(model.graph, settings, self.spec, self._pins, self.ports)
        calibration, of_ranges = Calibration(annotation, meters), meters.waiting()
        correction = BiasCorrection(model, annotation, meters)
        wide = WideTensors(annotation, calibration, meters, self.spec)
        if (watchers := merged(of_ranges, meters.waiting())) or not self.float_results.peaks:
            for index, results in self.samples.run(model, watchers, "Calibrating"):
                self.float_results.add(index, results)
        for sample in self._others if of_ranges else ():
            next(Runner(model).run([sample], of_ranges))
        calibration.note_rows()
        all_qparams = calibration.all_qparams(
            self._has_unseen, techniques.clipping, techniques.headroom
        )
        if techniques.wide_tensors:
            all_qparams |= wide.chosen(all_qparams, self.costs)
        self._plan_attention(model, settings)
        return Plan(model, annotation, all_qparams, correction, settings)

    def _plan_attention(self, model: GraphModule, settings: Settings) -> None:
        """Give a second byte where it pays. That is the cheapest way to a goal that was missed."""
        noises = {node.name: noise for node, noise in self._attention.items()}
        for node in (node for node in model.graph.nodes if node.name in noises):
            noise, cost = noises[node.name], self.costs.of_second_byte(node)
            worth = noise * (_WORTH_BESIDE_INT16 if settings.has_int16 else 1)
            if self._techniques.wide_attention and self.costs.pays(worth, 0.0, cost):
                note_small_weights(node)
            elif noise > NOTICEABLE and settings.of(node).activations == torch.int8:
                node.meta |= {COARSE: True} if value(node.args[0]).ndim > 1 else {}

    def finish(self, plan: Plan) -> GraphModule:
        model = self.rounding.finish(plan)
        self._subgraphs.quantize(model, partial(self._quantize_subgraph, plan.settings))
        return model

    @cached_property
    def _subgraphs(self) -> Subgraphs:
        return Subgraphs(self.model, self.samples.samples, self.spec, self._complain)

    def _quantize_subgraph(
        self,
        settings: Settings,
        model: GraphModule,
        samples: list[Sample],
        ports: list[PortGroup],
        is_wide: bool,
    ) -> GraphModule:
        spec, graph = self.spec, model.graph
        pins, ordered = prepare(model, samples, settings, spec), Ordered(samples, False)
        separate_outputs(graph, ports)
        if is_wide:
            free = {module_of(node) for node in graph.nodes if not settings.is_chosen(node)}
            if not spec.supports("CONV2D", input=DType.INT16):
                free -= multiplying_modules(graph)
            settings = settings.overridden(settings.widened(graph, Widening(frozenset(free))))
        inner = Pipeline(
            model,
            pins,
            ordered,
            settings,
            spec,
            ports,
            self._techniques,
            self._complain,
            (),
            is_wide,
        )
        return inner.finish(inner.allocate(settings))

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return Sensitivity(self.model, self.samples)
