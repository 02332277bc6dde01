"""The stages from a prepared float module to a quantised one, which always run in one order.

Observing and transforming happen once. Allocating and rounding happen for each set of widths that
the search for a goal tries.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch.fx import Graph, GraphModule

from tosagen.generated.enums import DType
from tosagen.pytorch.graphs.editing import value
from tosagen.pytorch.graphs.lifting import copy_of
from tosagen.pytorch.graphs.running import Runner, Sample, merged
from tosagen.pytorch.qdq.port_settings import PortGroup
from tosagen.quantization.allocate.annotation import Annotation
from tosagen.quantization.allocate.modules import multiplying_modules
from tosagen.quantization.allocate.port_sites import separate_outputs
from tosagen.quantization.allocate.tensors import WideTensors
from tosagen.quantization.noise import Costs
from tosagen.quantization.observe.attention import ALIKE, AttentionLoss, Loss
from tosagen.quantization.observe.calibration import Calibration
from tosagen.quantization.observe.meters import Meters
from tosagen.quantization.observe.ranges import Room
from tosagen.quantization.observe.results import FloatResults
from tosagen.quantization.observe.samples import Ordered
from tosagen.quantization.observe.statistics import ChannelMeter, Observed
from tosagen.quantization.pins import Pins
from tosagen.quantization.plan import Options, Plan
from tosagen.quantization.prepare.stage import prepare
from tosagen.quantization.rounding.bias_correction import BiasCorrection
from tosagen.quantization.rounding.stage import Rounding
from tosagen.quantization.settings import Change, Settings, module_of
from tosagen.quantization.subgraphs import Subgraphs
from tosagen.quantization.transform.projections import separate_projections
from tosagen.quantization.transform.stage import Transform


class Pipeline:
    def __init__(
        self,
        prepared: GraphModule,
        pins: Pins,
        samples: Ordered,
        settings: Settings,
        ports: Sequence[PortGroup],
        options: Options,
        int16_room: Room,
    ) -> None:
        self.samples, self.ports, self.options = samples, ports, options
        self._int16_room, spec, techniques = int16_room, options.spec, options.techniques
        self.model = model = copy_of(prepared)
        self.costs, self._meters = Costs(model.graph, spec), Meters()
        if techniques.splitting:
            separate_projections(model, pins)
        transform = Transform(model.graph, pins, settings, spec, self.costs, techniques)
        transform.observed, self._attention = self._observe(transform)
        self._pins = transform.apply()
        self.rounding = Rounding(model, samples, transform.observed, settings, techniques)

    @property
    def typed_outputs(self) -> set[int]:
        """The places of the outputs whose type the user gave."""
        return {at for group in self.ports if group.setting.dtype for at in group.outputs}

    def _observe(self, transform: Transform) -> tuple[Observed, dict[str, Loss]]:
        meters = {(node, axis): ChannelMeter(axis) for node, axis in transform.watched()}
        attention = AttentionLoss(self.model.graph, self.options.techniques.bias_correction)
        watchers = attention.watchers
        for (node, _), meter in meters.items():
            watchers[node].append(meter.observe)
        count = self.samples.enough_for(meters)
        self.float_results = FloatResults(
            self.samples.run(self.model, watchers, "Observing", count)
        )
        observed = {key: seen for key, meter in meters.items() if (seen := meter.result())}
        return observed, attention.results()

    def allocate(self, settings: Settings) -> Plan:
        """Choose where tensors are quantised, and each one's width and range."""
        model, meters = copy_of(self.model), self._meters
        spec, techniques = self.options.spec, self.options.techniques
        annotation = Annotation(model.graph, settings, spec, self._pins, self.ports)
        calibration, of_ranges = Calibration(annotation, meters), meters.waiting()
        correction = BiasCorrection(model, annotation, meters)
        wide = WideTensors(annotation, calibration, meters, spec)
        if (watchers := merged(of_ranges, meters.waiting())) or not self.float_results.peaks:
            for index, results in self.samples.run(model, watchers, "Calibrating"):
                self.float_results.add(index, results)
        for sample in self.samples.others if of_ranges else ():
            next(Runner(model).run([sample], of_ranges))
        calibration.note_rows()
        room = Room.LIKELY if techniques.headroom else Room.NONE
        all_qparams = calibration.all_qparams(room, self._int16_room, techniques.clipping)
        if techniques.wide_tensors:
            all_qparams |= wide.chosen(all_qparams, self.costs)
        attention = self._plan_attention(model.graph, settings)
        return Plan(model, annotation, all_qparams, correction, settings, *attention)

    def _plan_attention(
        self, graph: Graph, settings: Settings
    ) -> tuple[frozenset[str], dict[str, Loss]]:
        """The attention for which a second byte pays or was asked for, and what the rest loses."""
        second_bytes, coarse, may_widen = set(), {}, self.options.techniques.wide_attention
        for node in (node for node in graph.nodes if node.name in self._attention):
            loss, setting = self._attention[node.name], settings.of(node)
            cost = self.costs.of_second_byte(node)
            pays = may_widen and self.costs.pays(ALIKE * loss.noise, 0.0, cost)
            if pays or setting.probabilities == torch.int16:
                second_bytes.add(node.name)
            elif setting.activations == torch.int8 and value(node.args[0]).ndim > 1:
                coarse[node.name] = loss
        return frozenset(second_bytes), coarse

    def finish(self, plan: Plan) -> GraphModule:
        model = self.rounding.finish(plan)
        self._subgraphs.quantize(model, partial(self._quantize_subgraph, plan.settings))
        return model

    @cached_property
    def _subgraphs(self) -> Subgraphs:
        return Subgraphs(self.model, self.samples.samples, self.options.spec, self.options.complain)

    def _quantize_subgraph(
        self,
        settings: Settings,
        model: GraphModule,
        samples: list[Sample],
        ports: list[PortGroup],
        is_wide: bool,
    ) -> GraphModule:
        spec, graph = self.options.spec, model.graph
        pins, ordered = prepare(model, samples, settings, spec), Ordered(samples, False)
        separate_outputs(graph, ports)
        if is_wide:
            free = {module_of(node) for node in graph.nodes if not settings.is_chosen(node)}
            if not spec.supports("CONV2D", input=DType.INT16):
                free -= multiplying_modules(graph)
            widening = frozenset(Change("activations", module) for module in free)
            settings = settings.overridden(settings.widened(graph, widening))
        room = Room.DOUBLE if is_wide else Room.NONE
        inner = Pipeline(model, pins, ordered, settings, ports, self.options, room)
        return inner.finish(inner.allocate(settings))
