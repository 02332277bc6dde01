"""Choosing the runs of layers to compute in strips, and how many strips."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import NamedTuple

from tosagen.backend.passes.layers import Convolution, Windowed, kernel_of
from tosagen.backend.passes.rewriter import Rewriter, Rules
from tosagen.backend.passes.strips.memory import Memory, is_plain
from tosagen.backend.passes.strips.parts import Strip, even_parts
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.graph import Operator, Shape, Tensor, TosaGraph

_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32)
_MAX_ENDS, _NARROWER = 10, 0.85
"""How many places are tried for an end of a run, and how much less each must hold."""
_WORTHWHILE = 1.05
"""Where a limit cannot be met, more work must lower the peak by this factor."""
_SWELLING, _OVER_ACTIVATION, _SMALL = 16, 2, 2**16
_PRODUCTS_PER_CYCLE, _TAPS_PER_CYCLE, _CYCLES_TO_START = 128, 12, 200


class _Run(NamedTuple):
    first: int
    stop: int
    operators: list[Operator]
    axis: int
    strips: int
    peak: int
    extra_work: float


def in_strips(graph: TosaGraph, most_bytes: int) -> bool:
    """Bring the activations within `most_bytes` for the least work, or else as low as they go."""
    return is_plain(graph) and _Planner(graph, Memory(graph, True), lambda *_: True).run(most_bytes)


def shrink_swellings(graph: TosaGraph) -> bool:
    """Use strips where they cost little, and tensors swell only to be reduced again.

    A resize that an argmax reads is such a run: it has no weights to read again, and little to
    recompute. It aims at twice the graph's largest int8 tensor.
    """
    if not is_plain(graph):
        return False
    memory = Memory(graph, cascades=False)
    largest = max((prod(x.shape) for x in memory.last_read if x.dtype == DType.INT8), default=0)

    def swells(first: int, stop: int, operators: list[Operator]) -> bool:
        ends = prod(operators[-1].outputs[0].shape) + memory.before[first]
        multiplies = any(isinstance(each, ops.Conv2d | ops.Matmul) for each in operators)
        return not multiplies and memory.peak(first, stop).size > _SWELLING * ends

    return _Planner(graph, memory, swells).run(max(_OVER_ACTIVATION * largest, _SMALL))


class _Planner:
    def __init__(
        self, graph: TosaGraph, memory: Memory, allows: Callable[[int, int, list[Operator]], bool]
    ) -> None:
        self._graph, self._memory, self._allows = graph, memory, allows
        self._order = {operator: at for at, operator in enumerate(graph.operators)}

    def run(self, limit: int) -> bool:
        runs, reached = self._plan(limit)
        if runs and reached > limit:  # The earlier runs need not go lower than that.
            runs, _ = self._plan(reached)
        if runs:
            self._rewrite(runs)
        return bool(runs)

    def _plan(self, limit: int) -> tuple[list[_Run], int]:
        """Lower the highest peak in turn. One that stays above the limit becomes the limit."""
        memory, runs = self._memory, []
        gaps = {(0, len(memory.steps)): memory.peak(0, len(memory.steps))}
        while (peak := max(gaps.values())).size > limit:
            first, stop = gap = max(gaps, key=gaps.__getitem__)
            run = self._best(first, peak.step, stop, limit)
            if run is None or run.peak > max(limit, peak.size / _WORTHWHILE):
                break
            runs.append(run)
            limit = max(limit, run.peak)
            del gaps[gap]
            gaps |= {ends: memory.peak(*ends) for ends in ((first, run.first), (run.stop, stop))}
        return runs, max(limit, peak.size)

    def _best(self, low: int, step: int, high: int, limit: int) -> _Run | None:
        """A run around the step. It starts and ends where less is live than anywhere nearer."""
        runs = [
            run
            for first in self._narrowing(range(step, low - 1, -1))
            for stop in self._narrowing(range(step + 1, high + 1))
            for run in self._runs(first, stop, limit)
        ]
        least = min((run.peak for run in runs), default=0)
        enough = limit if least <= limit else least * _WORTHWHILE
        return min((r for r in runs if r.peak <= enough), key=lambda r: r.extra_work, default=None)

    def _narrowing(self, places: Iterable[int]) -> list[int]:
        before, found = self._memory.before, list[int]()
        for place in places:
            if not found or before[place] < _NARROWER * before[found[-1]]:
                found.append(place)
        return found[:_MAX_ENDS]

    def _runs(self, first: int, stop: int, limit: int) -> Iterator[_Run]:
        """Along each axis, ever more strips until they fit."""
        memory, steps = self._memory, self._memory.steps[first:stop]
        if any(memory.last_read.get(step.result, 0) >= stop for step in steps[:-1]):
            return
        operators = sorted(
            {o for step in steps for o in step.operators}, key=self._order.__getitem__
        )
        inside = {step.result for step in steps}
        for operator in operators:  # Reshaping an operand whole is free, and its slices' is not.
            if not isinstance(operator, ops.Reshape) or operator.input1 in inside:
                inside.add(operator.outputs[0])
        operators = [operator for operator in operators if operator.outputs[0] in inside]
        if len(steps) < 2 or not self._allows(first, stop, operators):
            return
        result, whole = steps[-1].result, sum(_work(o, o.outputs[0].shape) for o in operators)
        for axis, size in enumerate(result.shape):
            for count in (count for count in _COUNTS if count <= size):
                parts = list(even_parts(result, axis, count))
                middle = Strip(operators, max(parts[1:-1] or parts, key=lambda p: p.stop - p.start))
                if not (shapes := middle.shapes()):
                    break
                peak = memory.peak_in_strips(first, stop, shapes)
                work = count * sum(_work(o, shapes[o.outputs[0]]) for o in middle.recipes)
                yield _Run(first, stop, operators, axis, count, peak, work - whole)
                if peak <= limit:
                    break

    def _rewrite(self, runs: list[_Run]) -> None:
        ends = {run.operators[-1]: run for run in runs}

        def joined_strips(r: Rewriter, last: Operator) -> Tensor | None:
            run = ends[last]
            parts = even_parts(last.outputs[0], run.axis, run.strips)
            strips = [Strip(run.operators, part) for part in parts]
            if not all(strip.recipes for strip in strips):
                return None
            return r.concat([strip.emit(r) for strip in strips], run.axis)

        Rules(joined_strips, where=lambda _, operator: operator in ends)(self._graph)


def _work(operator: Operator, shape: Shape) -> float:
    """Roughly the cycles of a small NPU, which reads a byte of weights in each."""
    elements = prod(shape)
    if isinstance(operator, ops.Slice | ops.Reshape | ops.Rescale):
        return 0
    cycles: float = elements
    if isinstance(operator, ops.Conv2d):
        cycles = elements * prod(operator.weight.shape[1:]) / _PRODUCTS_PER_CYCLE
    elif isinstance(operator, Windowed):
        cycles = elements * prod(kernel_of(operator)) / _TAPS_PER_CYCLE
    weights = prod(operator.weight.shape) if isinstance(operator, Convolution) else 0
    return _CYCLES_TO_START + max(cycles, weights)
