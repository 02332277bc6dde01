"""Meeting the goal with as little in 16 bits as will do.

Wider output ports and wider state cost little, and gradients cannot see what they gain, so they are
simply tried. Gradients then rank the modules, and a few trials find how many of them are needed.
A trial must pass the goal by a margin, so that the goal holds on other inputs.
If none does, the noisiest weights get 16 bits too, and the search starts again.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch.fx import GraphModule, Node

from tosagen.pytorch.graphs.analysis import results_of
from tosagen.quantization.allocate.widening import Step, state_modules, widening_steps
from tosagen.quantization.judge.measuring import CLEAR_DB, Judge, Verdict
from tosagen.quantization.noise import rounding_noise
from tosagen.quantization.observe.sensitivity import noise_of_inputs
from tosagen.quantization.pipeline import Pipeline
from tosagen.quantization.plan import Plan
from tosagen.quantization.settings import Setting, Settings, Widening, module_of

_LOG = logging.getLogger("tosagen")
_MARGIN = 0.3
"""A trial aims this many dB above the goal, and twice as far after each that falls short."""
_CLOSE = 1.0
"""Figures within this many dB are as good as equal."""
_MAX_TRIALS = 6
_WORTH_A_TRIAL = 0.01
"""Another trial must be able to save this share of the cycles, for each one that went before."""
_MAX_CUT = 16
"""The estimates are rough, so one trial cuts the noise that can be removed by at most this."""


@dataclass(frozen=True)
class Trial:
    """One whole quantisation, and what the judge found."""

    widening: Widening
    chosen: dict[str, Setting]
    model: GraphModule
    verdict: Verdict
    has_int4: bool


class Search:
    def __init__(self, pipeline: Pipeline, settings: Settings, judge: Judge) -> None:
        self._pipeline, self._settings, self._judge = pipeline, settings, judge
        self._goal, self._graph = judge.goal, pipeline.model.graph

    @cached_property
    def plain(self) -> Trial:
        """With nothing widened. It needs no gradients, so a model that passes pays for none."""
        return self._trial(Widening())

    def run(self, fixed: Collection[str]) -> Trial:
        """The cheapest trial that meets the goal, or else the best. `fixed` modules stay int8."""
        best = self._widened(self.plain, fixed)
        if best.verdict.sqnr_db < self._goal and (layers := self._noisy_weights(best, fixed)):
            other = self._widened(self._trial(Widening(weights=layers)), fixed)
            best = max(best, other, key=lambda each: each.verdict.likely_db)
        return best

    def _noisy_weights(self, trial: Trial, fixed: Collection[str]) -> frozenset[str]:
        """The fewest modules without whose weights' noise the rest of it is well below the goal."""
        noises = Counter[str]()
        for layer, noise in self._noise(self._allocate(trial.widening))[1].items():
            is_free = module_of(layer) not in fixed and not self._settings.is_chosen(layer)
            if is_free and self._settings.of(layer).weights == torch.int8:
                noises.update({module_of(layer): noise})
        rising = noises.most_common()[::-1]
        totals = zip(rising, accumulate(noise for _, noise in rising), strict=True)
        return frozenset(path for (path, _), left in totals if left > _noise(self._goal + CLEAR_DB))

    def _widened(self, best: Trial, fixed: Collection[str]) -> Trial:
        """Widen activations, starting from a trial."""
        unhelpful = Widening()
        for extra in self._cheap_widenings(fixed):
            if best.verdict.likely_db < self._goal and extra - best.widening:
                trial = self._trial(best.widening | extra)
                if trial.verdict.likely_db >= min(self._goal, best.verdict.likely_db + _CLOSE):
                    best = trial
                else:
                    unhelpful |= extra
        if best.verdict.likely_db >= self._goal:
            return best
        start = best.widening
        plan = self._allocate(start)
        noise, weight_noise = self._noise(plan)
        total = sum(noise.values()) + sum(weight_noise.values())
        if noise and not any(noise.values()):
            _LOG.warning("The model has no gradient, so its modules are widened by cost alone.")
            noise = dict.fromkeys(noise, 1.0)
        settings = self._settings.overridden(best.chosen)
        steps = widening_steps(plan.annotation, settings, self._pipeline.costs, noise, fixed)
        found, trials = {0: best.verdict.likely_db}, [self.plain, best]
        while (count := _next_count(steps, total, found, self._goal)) is not None:
            modules = frozenset(module for step in steps[:count] for module in step.modules)
            trial = self._trial(start | Widening(modules))
            found[count] = trial.verdict.likely_db
            trials.append(trial)
            best = trial if found[count] >= min(self._goal, best.verdict.likely_db) else best
        if best.verdict.likely_db < self._goal and steps and unhelpful - best.widening:
            # A second cause may have hidden what these gain.
            trial = self._trial(best.widening | unhelpful)
            best = max(best, trial, key=lambda each: each.verdict.likely_db)
        if best.verdict.likely_db < self._goal:
            # The margin is out of reach, so cycles that hardly bring it nearer are saved.
            near = (t for t in trials if t.verdict.likely_db + _CLOSE >= best.verdict.likely_db)
            return next((trial for trial in near if trial.verdict.sqnr_db >= self._goal), best)
        return best

    def blame(self, trial: Trial) -> Counter[tuple[str, str]]:
        """The noise that is expected at the outputs, by its kind and its module."""
        noises = self._noise(self._allocate(trial.widening))
        blame = Counter[tuple[str, str]]()
        for part, noise in zip(("activations", "weights"), noises, strict=True):
            for node, amount in noise.items():
                # An input is quantised as its readers ask.
                owner = node if node.op == "call_function" else next(iter(node.users), node)
                blame.update({(part, module_of(owner)): amount})
        return blame

    def _noise(self, plan: Plan) -> tuple[dict[Node, float], dict[Node, float]]:
        """The noise that is expected at the outputs from each tensor and each layer's weights."""
        found, of_tensors, of_weights = self._pipeline.sensitivity, dict[Node, float](), {}
        for node, site in plan.annotation.sites():
            if not site.hint.masks:
                noise = rounding_noise(plan.all_qparams[site.group].scale)
                of_tensors[node] = max(of_tensors.get(node, 0.0), found.tensors[node.name] * noise)
        inputs = {node: noise for node, noise in of_tensors.items() if node.op == "placeholder"}
        if expected := sum(inputs.values()):
            factor = max(self._measured(inputs, plan) / expected, 1.0)
            of_tensors |= {node: noise * factor for node, noise in inputs.items()}
        for (_, layer), rounded in self._pipeline.rounding.weights(plan).items():
            factors, each = found.weights[layer.name], rounding_noise(rounded.scales.flatten())
            each = each if each.shape == factors.shape else each.mean()
            of_weights[layer] = float((factors * each).sum())
        return of_tensors, of_weights

    def _measured(self, inputs: Collection[Node], plan: Plan) -> float:
        """The noise from rounding these inputs. A step of a stream cannot be run by itself."""
        pipeline, sites = self._pipeline, plan.annotation.outputs
        all_qparams = {n.name: plan.all_qparams[sites[n].group] for n in inputs if n in sites}
        known = {} if pipeline.samples.is_stream else pipeline.float_results.known
        return noise_of_inputs(pipeline.model, pipeline.samples, known, all_qparams)

    def _cheap_widenings(self, fixed: Collection[str]) -> Iterator[Widening]:
        """The state, and then the ports of the outputs that miss the goal."""
        feedback, verdict = self._judge.feedback, self.plain.verdict
        if verdict.likely_db < self._goal:
            modules = state_modules(self._graph, self._settings, feedback).difference(fixed)
            yield Widening(modules, self._port_modules(feedback.values()))
            short = (each.place for each in verdict if each.likely_db < self._goal)
            yield Widening(ports=self._port_modules(set(short)))

    def _port_modules(self, places: Collection[int]) -> frozenset[str]:
        """The modules that compute these outputs, where their type is the quantiser's to choose."""
        settings, results = self._settings, results_of(self._graph)
        typed = {
            at for group in self._pipeline.ports if group.setting.dtype for at in group.outputs
        }
        return frozenset(
            module_of(node)
            for place in places
            if isinstance(node := results[place], Node) and node.op == "call_function"
            if place not in typed and not settings.is_chosen(node)
            if settings.of(node).activations == torch.int8
        )

    def _allocate(self, widening: Widening) -> Plan:
        chosen = self._settings.widened(self._graph, widening)
        return self._pipeline.allocate(self._settings.overridden(chosen))

    def _trial(self, widening: Widening) -> Trial:
        plan = self._allocate(widening)
        has_int4 = any(site.largest < 127 for site in plan.annotation.weights.values())
        model = self._pipeline.finish(plan)
        verdict = self._judge.measure(model, own_weights=has_int4)
        chosen = self._settings.widened(self._graph, widening)
        return Trial(widening, chosen, model, verdict, has_int4)


def _next_count(
    steps: Sequence[Step], total: float, found: dict[int, float], goal: float
) -> int | None:
    """How many steps to try next, given the SQNR that was `found` for some counts.

    `total` is the noise that is expected before any. Once the trials are used up, only all the
    steps together may still be tried.
    """
    enough = min((count for count, sqnr in found.items() if sqnr >= goal), default=None)
    if enough is not None and len(found) >= _MAX_TRIALS:
        return None
    short = sorted(count for count in found if enough is None or count < enough)
    last = len(steps) if enough is None else enough - 1
    if not short or short[-1] >= last:
        return None
    if len(found) >= _MAX_TRIALS:
        return last
    if enough is not None and found[enough] > goal + CLEAR_DB:
        return (short[-1] + enough) // 2  # The estimates were far off, so bisect.
    # The noise that is measured is taken to be linear in the noise that is expected to be left.
    left = list(accumulate((step.noise for step in reversed(steps)), initial=0.0))[::-1]
    x0, y0 = left[short[-1]], _noise(found[short[-1]])
    floor = max(total - left[0], 0.0)
    x1, y1 = (-floor, 0.0) if enough is None else (left[enough], _noise(found[enough]))
    margin = _MARGIN * (2 ** (len(short) - 1) if enough is None else 1)
    wanted = x0 + (_noise(goal + margin) - y0) * (x0 - x1) / (y0 - y1)
    wanted = max(wanted, x0 / _MAX_CUT) if enough is None else wanted
    count = next((n for n in range(short[-1] + 1, len(steps)) if left[n] <= wanted), len(steps))
    saved, whole = (sum(step.cost for step in some) for some in (steps[count:enough], steps))
    return count if enough is None or saved > _WORTH_A_TRIAL * (len(found) - 1) * whole else None


def _noise(sqnr_db: float) -> float:
    return float(10 ** (-sqnr_db / 10))
