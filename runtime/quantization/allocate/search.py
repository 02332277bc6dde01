"""Meeting the goal with as little in 16 bits as will do.

Gradients rank the changes by the noise that they remove for their cost, and a few trials find how
many are needed. A wider state costs little, and one step's gradients cannot see what it gains, so
it is simply tried. A trial must pass the goal by a margin, so that the goal holds on other inputs.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from math import isfinite
from statistics import fmean

from torch.fx import GraphModule, Node

from tosagen.pytorch.graphs.analysis import results_of
from tosagen.pytorch.graphs.editing import name
from tosagen.pytorch.graphs.fast_running import StandIns
from tosagen.quantization.allocate.modules import state_modules
from tosagen.quantization.allocate.sources import Source, blame, noise_sources, optimism
from tosagen.quantization.allocate.widening import Step, widening_steps
from tosagen.quantization.judge.measuring import CLEAR_DB, Judge, Verdict, with_float_activations
from tosagen.quantization.observe.attention import as_in_the_file
from tosagen.quantization.observe.sensitivity import Sensitivity
from tosagen.quantization.pipeline import Pipeline
from tosagen.quantization.plan import Plan
from tosagen.quantization.settings import Change, Setting, Settings, Widening, module_of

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
    stand_ins: StandIns
    verdict: Verdict
    has_int4: bool
    optimism: Mapping[str, float]
    """By layer, how many times more noise its weights give new inputs than the judged ones."""


class Search:
    def __init__(self, pipeline: Pipeline, settings: Settings, judge: Judge) -> None:
        self._pipeline, self._settings, self._judge = pipeline, settings, judge
        self._goal, self._graph = judge.goal, pipeline.model.graph

    @cached_property
    def plain(self) -> Trial:
        """With nothing widened. It needs no gradients, so a model that passes pays for none."""
        return self._trial(frozenset())

    def run(self, fixed: Collection[str]) -> Trial:
        """The cheapest trial that meets the goal, or else the best. `fixed` modules stay int8."""
        best, is_allowed = self.plain, partial(self._is_allowed, fixed)
        if best.verdict.likely_db() < self._goal and (state := self._state(is_allowed)):
            trial = self._trial(state)
            if trial.verdict.likely_db() >= min(self._goal, best.verdict.likely_db() + _CLOSE):
                best = trial
        if best.verdict.likely_db(fmean(best.optimism.values() or [1])) >= self._goal:
            return best  # It passes even if all its noise is from the fitted weights.
        plan, sources = self._sources(best)

        def likely_db(trial: Trial) -> float:
            return trial.verdict.likely_db(optimism(sources, trial.widening, trial.optimism))

        if likely_db(best) >= self._goal:
            return best
        if sources and not any(source.noise for source in sources):
            _LOG.warning("The model has no gradient, so its modules are widened by cost alone.")
            sources = [replace(source, noise=1.0) for source in sources]
        costs, total = self._pipeline.costs, sum(source.noise for source in sources)
        allowance = total * _noise(self._goal - likely_db(best))
        steps = widening_steps(plan, sources, costs, is_allowed, allowance)
        found, trials = {0: likely_db(best)}, [self.plain, best]
        while (count := _next_count(steps, total, found, self._goal, costs.total)) is not None:
            trials.append(self._trial(best.widening.union(*(s.changes for s in steps[:count]))))
            found[count] = likely_db(trials[-1])
        return self._pick(trials, likely_db)

    def _pick(self, trials: list[Trial], likely_db: Callable[[Trial], float]) -> Trial:
        """Of the trials that passed, each is cheaper than the one before."""
        if passed := [trial for trial in trials if likely_db(trial) >= self._goal]:
            return passed[-1]
        met = [trial for trial in trials if trial.verdict.sqnr_db >= self._goal]
        if not met:
            return max(trials, key=lambda trial: trial.verdict.sqnr_db)
        # The margin is out of reach, so cycles that hardly bring it nearer are saved.
        most = max(map(likely_db, met))
        best = next(trial for trial in met if likely_db(trial) + _CLOSE >= most)
        if likely_db(best) + _CLOSE / 2 < self._goal:
            _LOG.warning(
                "The samples reach %g dB, but other inputs may have only %.1f. More samples would"
                " narrow that gap.",
                self._goal,
                likely_db(best),
            )
        return best

    def blame(self, trial: Trial) -> Counter[tuple[str, str]]:
        """The noise that is expected at the outputs, by its kind and its module."""
        return blame(self._sources(trial)[1])

    def _is_allowed(self, fixed: Collection[str], change: Change) -> bool:
        """A type that the user chose stays, and so does one that the target needs."""
        if change.field == "activations":
            return change.module not in fixed
        if change.field == "weights":
            return change.module not in fixed and change.module not in self._chosen
        return change.field != "outputs" or change.module not in self._chosen

    @cached_property
    def _chosen(self) -> set[str]:
        computed = (node for node in self._graph.nodes if node.op == "call_function")
        return set(map(module_of, filter(self._settings.is_chosen, computed)))

    def _state(self, is_allowed: Callable[[Change], bool]) -> Widening:
        feedback, results = self._judge.feedback, results_of(self._graph)
        typed = self._pipeline.typed_outputs
        ends = [results[place] for place in feedback.values() if place not in typed]
        modules = state_modules(self._graph, self._settings, feedback)
        changes = [Change("activations", module) for module in modules]
        changes += [
            Change("outputs", module_of(node))
            for node in ends
            if isinstance(node, Node) and name(node)
        ]
        return frozenset(filter(is_allowed, changes))

    @cached_property
    def _sensitivity(self) -> Sensitivity:
        """A few samples often have most of the noise, so it is theirs that must be explained."""
        own = Verdict(each for each in self.plain.verdict if each.case is self._judge.cases[0])
        samples = self._pipeline.samples.starting_with(own.worst.noisiest if own else ())
        return Sensitivity(self._pipeline.model, samples)

    def _sources(self, trial: Trial) -> tuple[Plan, list[Source]]:
        plan, strictness = self._allocate(trial.chosen), dict[int, float]()
        for each in trial.verdict:
            gap = each.accuracy.sqnr_db - each.accuracy.plain_sqnr_db
            ratio = _noise(gap) if isfinite(gap) else 1.0
            strictness[each.place] = max(strictness.get(each.place, 1.0), ratio)
        rounded = None if trial.has_int4 else with_float_activations(trial.model)
        return plan, noise_sources(self._pipeline, plan, self._sensitivity, strictness, rounded)

    def _allocate(self, chosen: Mapping[str, Setting]) -> Plan:
        return self._pipeline.allocate(self._settings.overridden(chosen))

    def _trial(self, widening: Widening) -> Trial:
        plan = self._allocate(chosen := self._settings.widened(self._graph, widening))
        has_int4 = any(site.largest < 127 for site in plan.annotation.weights.values())
        fitted = {} if has_int4 else self._pipeline.rounding.optimism(plan)
        model, stand_ins = self._pipeline.finish(plan), as_in_the_file(plan.coarse)
        verdict = self._judge.measure(model, stand_ins, own_weights=has_int4)
        return Trial(widening, chosen, model, stand_ins, verdict, has_int4, fitted)


def _next_count(
    steps: Sequence[Step], total: float, found: dict[int, float], goal: float, whole: float
) -> int | None:
    """How many steps to try next, given the SQNR that was `found` for some counts.

    `total` is the noise that is expected before any, and `whole` the cost. Once the trials are used
    up, only all the steps together may still be tried.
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
    saved = sum(step.cost for step in steps[count:enough])
    return count if enough is None or saved > _WORTH_A_TRIAL * (len(found) - 1) * whole else None


def _noise(sqnr_db: float) -> float:
    return float(10 ** (-sqnr_db / 10))
