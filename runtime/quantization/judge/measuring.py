"""Measuring a quantised module against the float one, on the outputs that the user reads."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf, isqrt, log10
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from tosagen.pytorch.accuracy import Accuracy, AccuracyMeter
from tosagen.pytorch.graphs.analysis import results_of
from tosagen.pytorch.graphs.editing import is_float, name, value, varying_nodes
from tosagen.pytorch.graphs.fast_running import FastRunner, StandIns
from tosagen.pytorch.graphs.lifting import copy_of
from tosagen.pytorch.graphs.running import Sample
from tosagen.pytorch.qdq.masks import hidden
from tosagen.pytorch.streams import closed_loop, judged_outputs, stepwise
from tosagen.quantization.observe.hints import Masks
from tosagen.quantization.observe.results import FloatResults
from tosagen.quantization.observe.samples import MIN_SAMPLES, Ordered, progress
from tosagen.quantization.prepare.masks import MaskAnalysis

CLEAR_DB = 6.0
"""A figure this far above the goal is in no doubt: it has a bit to spare."""
_FEW_ROWS = 6
"""With so few results, new inputs have about twice the noise of those that set the scales."""
_MIN_VALUES = 32
"""A first look takes at least this many values of each output."""


@dataclass(frozen=True)
class Case:
    """Samples that must meet the goal by themselves. Each stream starts from the initial state."""

    label: str
    streams: Sequence[Sequence[Sample]]
    outliers: frozenset[int] = frozenset()
    """Samples so large that they would hide the errors of the rest, which must meet it too."""
    stands_in: bool = False
    """Whether these samples set the scales, and no others show how new inputs fare."""


class Finding(NamedTuple):
    place: int
    """The output's index among the graph's results."""
    output: str
    case: Case
    without_outliers: bool
    accuracy: Accuracy
    standard_error_db: float
    rows: int
    """How many results, such as a token's scores, the case has."""
    noisiest: list[int]
    """The samples that were measured, from the one with the most noise to that with the least."""

    def likely_db(self, optimism: float) -> float:
        """What other inputs should reach. Samples flatter the scales and weights that they set."""
        flattery = optimism + min(_FEW_ROWS / self.rows, 1) if self.case.stands_in else 1
        return self.accuracy.sqnr_db - self.standard_error_db - 10 * log10(flattery)

    def __str__(self) -> str:
        which = " other than the outlying ones" * self.without_outliers
        return f"{self.output} has {self.accuracy} on {self.case.label}{which}"


class Verdict(list[Finding]):
    @property
    def worst(self) -> Finding:
        return min(self, key=lambda finding: finding.accuracy.sqnr_db)

    @property
    def sqnr_db(self) -> float:
        """It is infinite if nothing is computed in floats."""
        return self.worst.accuracy.sqnr_db if self else inf

    def likely_db(self, optimism: float = 1.0) -> float:
        """`optimism` is how many times more noise new inputs have, as far as that is known."""
        return min((finding.likely_db(optimism) for finding in self), default=inf)


class Judge:
    """The first case is the calibration samples."""

    def __init__(
        self,
        model: GraphModule,
        cases: Sequence[Case],
        feedback: Mapping[int, int],
        goal: float,
        samples: Ordered,
        floats: FloatResults,
    ) -> None:
        self._samples, self._floats = samples, floats
        self.cases, self.feedback, self.goal, self._model = cases, feedback, goal, model
        results = results_of(model.graph)
        ports = [place for place, y in enumerate(results) if not isinstance(y, str | None)]
        places = [place for place in judged_outputs(len(results), feedback) if place in ports]
        self._names = {place: f"output{ports.index(place)}" for place in places}
        nodes = [node for _, node in _measured(model, places)]
        is_known = not samples.is_stream and all(node in results for node in nodes)
        self._known_places = list(map(results.index, nodes)) if is_known else []

    def measure(
        self, quantized: GraphModule, stand_ins: StandIns, own_weights: bool = False
    ) -> Verdict:
        """`stand_ins` run the nodes that the file computes less exactly than PyTorch does.

        With `own_weights`, the reference has the rounded weights too, so their noise is free.
        """
        reference = with_float_activations(quantized) if own_weights else self._model
        ours = _Run(quantized, stand_ins, list(self._names), self.feedback)
        exact = _Run(reference, {}, list(self._names), self.feedback)
        analysis, tensors = MaskAnalysis(self._model.graph), _measured(self._model, [*self._names])
        masks = [analysis.of(node) for _, node in tensors]
        verdict, peaks = Verdict(), self._floats.peaks
        for case in self.cases if tensors else ():
            tally = _Tally(case, [(place, self._names[place]) for place, _ in tensors], masks)
            for stream in case.streams:
                order, first_look = list(range(len(stream))), len(stream)
                known = self._known() if case is self.cases[0] and not own_weights else {}
                if case is self.cases[0] and not self._samples.is_stream and not case.outliers:
                    largest = max(peaks, key=peaks.__getitem__)
                    order = list(dict.fromkeys([largest, *self._samples.order]))
                    first_look = max(MIN_SAMPLES, isqrt(len(order)))
                got = ours.over(map(stream.__getitem__, order))
                expected = exact.over(stream[index] for index in order if index not in known)
                for count, index in enumerate(progress(order, "Checking accuracy"), 1):
                    tally.add(index, next(got), known.get(index) or next(expected))
                    if count >= first_look and tally.values >= _MIN_VALUES and count < len(order):
                        look = tally.verdict()
                        if min(look.sqnr_db - CLEAR_DB, look.likely_db()) >= self.goal:
                            break
                        first_look *= 2
            verdict += tally.verdict()
        return verdict

    def _known(self) -> dict[int, list[Any]]:
        """The measured tensors of some calibration samples, if all of them are outputs."""
        places, known = self._known_places, self._floats.known
        return {index: [known[index][at] for at in places] for index in known if places}


class _Run:
    """Runs a module in closed loop, and gives the tensors that are measured."""

    def __init__(
        self,
        model: GraphModule,
        stand_ins: StandIns,
        places: list[int],
        feedback: Mapping[int, int],
    ) -> None:
        self._model, self._stand_ins, self._feedback = model, stand_ins, feedback
        self._nodes = [node for _, node in _measured(model, places)]

    @cached_property
    def _runner(self) -> FastRunner:
        return FastRunner(self._model, self._nodes, self._stand_ins)

    def over(self, samples: Iterator[Sample]) -> Iterator[list[torch.Tensor]]:
        seen: dict[Node, torch.Tensor] = {}
        watchers = {node: [partial(seen.__setitem__, node)] for node in self._nodes}
        step = stepwise(partial(self._runner.run, watchers=watchers))
        for _ in closed_loop(step, samples, self._feedback):
            yield [seen[node] for node in self._nodes]


class _Tally:
    """One case's meters."""

    def __init__(
        self, case: Case, outputs: Sequence[tuple[int, str]], masks: Sequence[Masks | None]
    ) -> None:
        self._case, self._outputs, self._masks = case, outputs, masks
        self._meters = defaultdict[tuple[int, bool], AccuracyMeter](AccuracyMeter)
        self._noises = defaultdict[tuple[int, bool], Counter[int]](Counter)
        self._rows = [1] * len(outputs)
        """How many results, such as a token's scores, each output has for one sample."""
        self.values = 0

    def add(self, index: int, got: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
        self.values += min(y.numel() for y in expected)
        for at, (z, y, masks) in enumerate(zip(got, expected, self._masks, strict=True)):
            if masks and (masked := hidden(y, masks.least)) is not None:
                y = y.masked_fill(masked & (y * masks.sign > 0), masks.sign * inf)
            self._rows[at] = max(self._rows[at], y.shape[:-1].numel())
            is_usual = bool(self._case.outliers) and index not in self._case.outliers
            for key in ((at, False), (at, True))[: 1 + is_usual]:
                self._meters[key].add(z, y)
                self._noises[key].update({index: self._meters[key].last_noise})

    def verdict(self) -> Verdict:
        results = {key: meter.result() for key, meter in self._meters.items()}
        return Verdict(
            Finding(
                *self._outputs[at],
                self._case,
                without_outliers,
                accuracy,
                self._meters[at, without_outliers].standard_error_db(),
                self._rows[at] * sum(map(len, self._case.streams)),
                [index for index, _ in self._noises[at, without_outliers].most_common()],
            )
            for (at, without_outliers), accuracy in results.items()
            # A detector's probabilities are rightly near zero for all but the outliers.
            if not without_outliers or results[at, False].max_value > 1
        )


def _measured(model: GraphModule, places: Sequence[int]) -> list[tuple[int, Node]]:
    """Each float output, and the floats from which any other output is decided.

    A decision such as an argmax flips at a near tie however small the error is, so its scores are
    measured in its place.
    """
    results, varying, found = results_of(model.graph), varying_nodes(model.graph), []
    for place in places:
        pending, seen = [results[place]], set[Node]()
        for node in pending:
            if not isinstance(node, Node):
                continue
            if isinstance(value(node), torch.Tensor) and is_float(node):
                found.append((place, node))
            elif node not in seen:
                seen.add(node)
                operands = tree_leaves((node.args, node.kwargs))
                pending += [x for x in operands if isinstance(x, Node) and x in varying]
    return found


def with_float_activations(quantized: GraphModule) -> GraphModule:
    model = copy_of(quantized)
    for node in list(model.graph.nodes):
        if name(node) == "dequantize_per_tensor" and name(node.args[0]) == "quantize_per_tensor":
            node.replace_all_uses_with(node.args[0].args[0])
    model.graph.eliminate_dead_code()
    return model
