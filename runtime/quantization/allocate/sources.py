"""Where the noise at a plan's outputs comes from, and which changes would remove it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch.fx import GraphModule, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.analysis import results_of
from tosagen.pytorch.graphs.editing import name, value
from tosagen.pytorch.graphs.fast_running import StandIns
from tosagen.pytorch.qdq.lookahead import readers
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.allocate.placement import Site
from tosagen.quantization.noise import rounding_noise
from tosagen.quantization.observe.attention import as_in_the_file
from tosagen.quantization.observe.samples import MIN_SAMPLES
from tosagen.quantization.observe.sensitivity import SAMPLES, Sensitivity, measured_noise
from tosagen.quantization.pipeline import Pipeline
from tosagen.quantization.plan import Plan
from tosagen.quantization.rounding.weights import plain_steps
from tosagen.quantization.settings import Change, Widening, module_of

_COMPENSATED = 0.5
"""Compensation removes about this share of the noise of a trained layer's weights."""


@dataclass(frozen=True)
class Source:
    """Noise that goes once all the changes in `needed` are made, and any one in `around`."""

    node: Node
    kind: str
    noise: float
    around: Widening = frozenset()
    needed: Widening = frozenset()

    def is_removed(self, widening: Set[Change]) -> bool:
        return self.needed <= widening and not self.around.isdisjoint(widening)


def noise_sources(
    pipeline: Pipeline,
    plan: Plan,
    found: Sensitivity,
    strictness: Mapping[int, float],
    rounded: GraphModule | None,
) -> list[Source]:
    """`strictness` is how many times its plain noise the judge found in each output, by place.

    Gradients cannot see small channels or rare peaks, so the output's own port is blamed for that.
    `rounded` is the plan's module with only its weights quantised, if all their noise counts.
    """
    return [
        *_of_tensors(pipeline, plan, found, strictness),
        *_measured_weights(pipeline, plan, found, rounded),
        *_of_attention(pipeline, plan, found),
    ]


def optimism(sources: list[Source], widening: Widening, of_layers: Mapping[str, float]) -> float:
    """How many times more noise new inputs have, since some layers were fitted to the samples."""
    left = [source for source in sources if not source.is_removed(widening)]
    seen = _on_the_samples(left, of_layers)
    return 2 * sum(source.noise for source in left) / seen - 1 if seen else 1.0


def _on_the_samples(sources: list[Source], optimism: Mapping[str, float]) -> float:
    """Their noise. Fitted weights have as much less there as they have more on new inputs."""
    times = (optimism.get(s.node.name, 1) if s.kind == "weights" else 1 for s in sources)
    return sum(2 * source.noise / (1 + each) for source, each in zip(sources, times, strict=True))


def blame(sources: list[Source]) -> Counter[tuple[str, str]]:
    """The noise by its kind and its module. An input is quantised as its readers ask."""
    total = Counter[tuple[str, str]]()
    for source in sources:
        node = source.node
        owner = node if node.op == "call_function" else next(iter(node.users), node)
        total.update({(source.kind, module_of(owner)): source.noise})
    return total


def _of_tensors(
    pipeline: Pipeline, plan: Plan, found: Sensitivity, strictness: Mapping[int, float]
) -> Iterator[Source]:
    annotation, graph = plan.annotation, plan.model.graph
    coarsest: dict[Node, Site] = {}
    for node, site in sorted(annotation.sites(), key=lambda x: plan.all_qparams[x[1].group].scale):
        coarsest[node] = site
    noises = {
        node: found.tensors[node.name] * rounding_noise(plan.all_qparams[site.group].scale)
        for node, site in coarsest.items()
    }
    inputs = [node for node in noises if node.op == "placeholder" and not coarsest[node].hint.masks]
    all_qparams = {node.name: plan.all_qparams[coarsest[node].group] for node in inputs}
    expected = sum(noises[node] for node in inputs)
    times = _excess(expected, pipeline, found, pipeline.model, all_qparams, {})
    noises |= {node: noises[node] * times for node in inputs}
    typed = pipeline.typed_outputs
    ports = {
        port.group: (Change("outputs", module_of(y)), strictness[place])
        for place, y in enumerate(results_of(graph))
        if place in strictness and place not in typed and isinstance(y, Node) and name(y)
        if (port := annotation.placement.site_of(y, graph.output_node()))
    }

    def changes(*nodes: Node) -> Widening:
        computed = filter(annotation.placement.is_quantized, nodes)
        narrow = (n for n in computed if plan.settings.of(n).activations == torch.int8)
        return frozenset(Change("activations", module_of(n)) for n in narrow)

    for node, site in coarsest.items():
        source = Source(node, "activations", 0.0 if site.hint.masks else noises[node])
        if plan.all_qparams[site.group].dtype == torch.int8:
            ends = (user for _, user in readers(node, annotation.shows_codes))
            needed = changes(*(user for user in ends if name(user) in ops.MULTIPLIERS))
            source = replace(source, around=changes(node, *node.users), needed=needed)
            if site.group in ports:
                wider, factor = ports[site.group]
                source = replace(
                    source, around=source.around | {wider}, noise=source.noise * factor
                )
        yield source


def _of_weights(pipeline: Pipeline, plan: Plan, found: Sensitivity) -> Iterator[Source]:
    """The noise of int4 weights was accepted, and does not count."""
    compensated = pipeline.rounding.compensation(plan)
    for edge, site in plan.annotation.weights.items():
        (weight, layer), module = edge, module_of(edge[1])
        factors = found.weights[layer.name]
        if site.largest < 127 or not factors.any():
            continue
        each = rounding_noise(plain_steps(value(weight), site).flatten())
        noise = float((factors * (each if each.shape == factors.shape else each.mean())).sum())
        wider = frozenset([Change("weights", module)] * (site.largest == 127))
        if compensated.get(edge) is False:
            careful = {Change("compensated", module), Change("activations", module)}
            yield Source(layer, "weights", noise * _COMPENSATED, wider | careful)
        yield Source(layer, "weights", noise * (1 - _COMPENSATED * (edge in compensated)), wider)


def _measured_weights(
    pipeline: Pipeline, plan: Plan, found: Sensitivity, rounded: GraphModule | None
) -> list[Source]:
    sources = list(_of_weights(pipeline, plan, found))
    seen = _on_the_samples(sources, pipeline.rounding.optimism(plan))
    times = _excess(seen, pipeline, found, rounded, {}, {}) if rounded else 1
    return [replace(source, noise=source.noise * times) for source in sources]


def _of_attention(pipeline: Pipeline, plan: Plan, found: Sensitivity) -> Iterator[Source]:
    nodes = [node for node in plan.model.graph.nodes if node.name in plan.coarse]
    noises = {node: found.tensors[node.name] * plan.coarse[node.name].error for node in nodes}
    expected = sum(noises.values()) if (stand_ins := as_in_the_file(plan.coarse)) else 0.0
    times = _excess(expected, pipeline, found, pipeline.model, {}, stand_ins)
    for node, noise in noises.items():
        around = {Change("activations", module_of(node))}
        if pipeline.options.techniques.wide_attention:
            around.add(Change("probabilities", module_of(node)))
        yield Source(node, "activations", noise * times, frozenset(around))


def _excess(
    expected: float,
    pipeline: Pipeline,
    found: Sensitivity,
    model: GraphModule,
    all_qparams: Mapping[str, QParams],
    stand_ins: StandIns,
) -> float:
    """How many times the expected noise a model shows, when it is run with those errors alone.

    Gradients take errors to be independent. But all the pixels of a smooth region have one error,
    similar rows get one error from the weights, and many rows of attention lose the same keys.
    """
    if not expected:
        return 1.0
    # What a port loses differs by 20 dB and more from one input to the next, so the worst counts.
    count, summary = (MIN_SAMPLES, max) if all_qparams else (SAMPLES, fmean)
    known = pipeline.float_results.known
    noises = measured_noise(model, found.samples, known, all_qparams, stand_ins, count)
    return max(summary(noises) / expected, 1.0) if noises else 1.0
