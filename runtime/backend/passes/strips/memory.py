"""An estimate of the memory that an NPU's compiler needs for a graph's activations.

It need only find the peak and rank the ways to lower it. The compiler gives the true figure.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

from tosagen.backend.passes.editing import has_side_effects
from tosagen.backend.passes.layers import Convolution, Windowed, kernel_of
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import bits_of
from tosagen.tosa.graph import Operator, Shape, Tensor, TosaGraph
from tosagen.tosa.operators.views import Elementwise

_Scaled = Convolution | Windowed | ops.Matmul | ops.Add | ops.Sub | ops.Mul
"""These can rescale their results as they write them."""


class Step(NamedTuple):
    """Operators that run as one. Only the last one's result is stored."""

    operators: list[Operator]
    reads: list[Tensor]

    @property
    def result(self) -> Tensor:
        return self.operators[-1].outputs[0]


class Peak(NamedTuple):
    size: int
    step: int


class Memory:
    """With `cascades`, a tensor between two windowed layers may be held a few rows at a time."""

    def __init__(self, graph: TosaGraph, cascades: bool) -> None:
        self._lanes, self._cascades = graph.spec.tuning.output_lanes, cascades
        self._readers: defaultdict[Tensor, list[Operator]] = defaultdict(list)
        for operator in graph.operators:
            for tensor in operator.operands:
                self._readers[tensor].append(operator)
        self._ports = {*graph.inputs, *graph.outputs}
        self.steps: list[Step] = []
        pending: dict[Tensor, Step] = {}
        for operator in graph.operators:
            parts = [pending.get(x, Step([], [x])) for x in operator.operands if x.data is None]
            step = Step(
                [*dict.fromkeys(o for part in parts for o in part.operators), operator],
                [*dict.fromkeys(x for part in parts for x in part.reads)],
            )
            if self._is_stored(step.result):
                self.steps.append(step)
            else:
                pending[step.result] = step
        self.last_read = {x: at for at, step in enumerate(self.steps) for x in step.reads}
        self.last_read |= dict.fromkeys(graph.outputs, len(self.steps))
        inputs = [(x, -1, self.size(x)) for x in graph.inputs]
        results = [(s.result, at, self.size(s.result)) for at, s in enumerate(self.steps)]
        self.before = self._live([*inputs, *results], 0, len(self.steps))
        """The bytes that are live before each step, and after the last."""

    def size(self, x: Tensor, shape: Shape | None = None) -> int:
        """Channels are padded to whole groups, except in ports and in what is reshaped."""
        *others, channels = shape or x.shape or (1,)
        if x not in self._ports and not any(isinstance(o, ops.Reshape) for o in self._readers[x]):
            channels += -channels % self._lanes
        if any(isinstance(reader, ops.Argmax) for reader in self._readers[x]):
            channels *= 2  # It may be copied, with each element's index beside it.
        return prod(others) * channels * bits_of(x.dtype) // 8

    def peak(self, first: int, stop: int) -> Peak:
        """For the steps from `first` up to `stop`, as they are."""
        results = [step.result for step in self.steps[first:stop]]
        return self._peak(first, self.before[first:], [(self.size(x), x.shape) for x in results])

    def peak_in_strips(self, first: int, stop: int, shapes: Mapping[Tensor, Shape]) -> int:
        """Their operands and their result stay whole, and the other tensors have these shapes."""
        *inner, result = (step.result for step in self.steps[first:stop])
        parts = [
            (self.size(x, shapes[x]), shapes[x]) if x in shapes else (0, x.shape) for x in inner
        ]
        written = [(x, first + at, parts[at][0]) for at, x in enumerate(inner)]
        live = self._live(written, first, stop)
        # The parts of an int16 result are joined in int32.
        held = self.before[first] + self.size(result) * (3 if result.dtype == DType.INT16 else 1)
        # The last step writes into the whole result, and so is in no cascade.
        return held + max(self._peak(first, live, parts).size, live[-2])

    def _live(self, tensors: Sequence[tuple[Tensor, int, int]], first: int, stop: int) -> list[int]:
        changes = [0] * (stop - first + 2)
        for tensor, written, size in tensors:
            changes[written + 1 - first] += size
            changes[self.last_read.get(tensor, written) + 1 - first] -= size
        return list(accumulate(changes))[:-1]

    def _peak(
        self, first: int, before: Sequence[int], results: Sequence[tuple[int, Shape]]
    ) -> Peak:
        """Group the steps into the cascades that give the lowest peak."""
        best = [Peak(0, first)]
        for last, (size, _) in enumerate(results):
            added = 0 if self._overwrites_an_operand(first + last) else size
            choices, rolling = [max(best[last], Peak(before[last] + added, first + last))], []
            for start in reversed(range(last)):
                if not (rows := self._rolling_rows(first + start)):
                    break
                whole, shape = results[start]
                rolling.append((min(whole * rows // shape[1], whole), first + start))
                total = before[start] + sum(size for size, _ in rolling) + size
                choices.append(max(best[start], Peak(total, max(rolling)[1])))
            best.append(min(choices))
        return best[-1]

    def _overwrites_an_operand(self, at: int) -> bool:
        step = self.steps[at]
        form = step.result.shape, step.result.dtype
        return all(isinstance(operator, Elementwise) for operator in step.operators) and any(
            self.last_read[x] == at and (x.shape, x.dtype) == form for x in step.reads
        )

    def _rolling_rows(self, at: int) -> int:
        """The rows of a step's result that are held if the next step reads it as it is written."""
        writer, reader = self.steps[at], self.steps[at + 1].operators[0]
        if not (self._cascades and isinstance(reader, Windowed)):
            return 0
        is_layer = any(isinstance(operator, Windowed) for operator in writer.operators)
        if not is_layer or self._readers[writer.result] != [reader] or writer.result in self._ports:
            return 0
        return 2 * kernel_of(reader)[0]

    def _is_stored(self, x: Tensor) -> bool:
        producer, readers = x.producer, self._readers[x]
        if x in self._ports or isinstance(producer, ops.Slice | ops.Reshape):
            return x in self._ports
        reader = readers[0] if len(readers) == 1 else None
        is_wide = x.dtype in (DType.INT32, DType.INT48)
        if isinstance(producer, ops.Rescale):
            return not isinstance(reader, ops.Add | ops.Sub if is_wide else ops.Clamp | ops.Table)
        return not (is_wide and isinstance(producer, _Scaled) and isinstance(reader, ops.Rescale))


def is_plain(graph: TosaGraph) -> bool:
    """Tell whether `Memory` can estimate a graph."""
    return all(len(each.outputs) == 1 and not has_side_effects(each) for each in graph.operators)


def spare_bytes(graph: TosaGraph, runs: Sequence[Sequence[Operator]]) -> list[int]:
    """Give how much more each run could hold, from its start to its end, within the same peak."""
    if not runs or not is_plain(graph):
        return [0] * len(runs)
    memory = Memory(graph, cascades=False)
    places = {operator: at for at, step in enumerate(memory.steps) for operator in step.operators}
    most, spans = memory.peak(0, len(memory.steps)).size, ([places[o] for o in r] for r in runs)
    return [most - memory.peak(min(span), max(span) + 1).size for span in spans]
