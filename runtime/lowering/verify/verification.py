"""`verify`: a written file, on Arm's reference model, against PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from random import Random
from time import monotonic
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from tqdm.auto import tqdm

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.files import AnyPath
from tosagen.lowering.lower import at_shapes
from tosagen.lowering.verify.report import OutputError, Verification
from tosagen.pytorch.accuracy import DEFAULT_GOAL_DB, Accuracy, AccuracyMeter
from tosagen.pytorch.aten.operands import is_dynamic
from tosagen.pytorch.graphs.analysis import is_quantized
from tosagen.pytorch.graphs.running import Sample, run_program
from tosagen.pytorch.graphs.stored import user_inputs
from tosagen.pytorch.program import Port, Program
from tosagen.pytorch.qdq.port_settings import PortSetting
from tosagen.pytorch.samples import example_sample, read_samples, tensors_of
from tosagen.pytorch.streams import closed_loop, judged_outputs, stepwise
from tosagen.threads import one_at_a_time

_FLOAT_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
_FP32_TOLERANCE = 1e-4
_ROUNDING_TOLERANCE = 0.2
"""The file and the quantised program each round in their own way, so their errors add up."""
_NUDGE_FACTOR = 8
"""A float file may be this many times as far off as one rounding of the inputs moves PyTorch."""
_CLEAR_FAILURE = 3
"""An error of this many tolerances is not bad luck in the choice of samples."""

_Step = Callable[[Sequence[Any]], Sequence[torch.Tensor]]


@one_at_a_time()
def verify(
    program: Program,
    exported: ExportedProgram,
    samples: Iterable[object] | AnyPath | None = None,
    *,
    min_sqnr_db: float | None = DEFAULT_GOAL_DB,
    tolerance: float | None = None,
) -> Verification:
    """Compare each output of `program` with PyTorch running `exported`. A poor result is no error.

    `samples` has the forms of `quantize`'s, and is by default the export's example. A stateful
    program runs them as one stream, and keeps its own state. A quantised one must reach
    `min_sqnr_db`. `tolerance` replaces that and every other limit.
    """
    if not isinstance(program, Program):
        raise TosagenError(f"expected what lower or load gives, got {type(program).__name__}")
    comparison = Comparison(program, exported, None, min_sqnr_db, tolerance)
    if samples is None:
        return comparison.on_example()
    ports = {p.name: PortSetting(p.dtype, p.qparams) for p in program.inputs if p.qparams}
    nhwc = any(port.channels_last for port in program.inputs)
    given = read_samples(comparison.exported, samples, ports, role="validation", channels_last=nhwc)
    return comparison.on(given, "given samples")


@dataclass
class Comparison:
    program: Program
    exported: ExportedProgram
    quantized: ExportedProgram | None
    """What was lowered, if that was made from `exported` by quantising."""
    min_sqnr_db: float | None
    tolerance: float | None

    def __post_init__(self) -> None:
        self.exported = self._at_ports(self.exported)
        self.quantized = self.quantized and self._at_ports(self.quantized)
        program, names = self.program, list(user_inputs(self.exported))
        self._outputs = program.outputs[: len(program.outputs) - len(program.initial_state)]
        places = [port.name for port in self._outputs]
        self._feedback = {
            names.index(name): places.index(output)
            for name, output in program.feedback.items()
            if name in names
        }
        self._judged = judged_outputs(len(self._outputs), self._feedback)
        graphs = (
            m.graph for m in self.exported.graph_module.modules() if isinstance(m, GraphModule)
        )
        values = (node.meta.get("val") for graph in graphs for node in graph.nodes)
        floats = {x.dtype for x in values if isinstance(x, torch.Tensor) and x.is_floating_point()}
        self._float_tolerance = max(
            [_FP32_TOLERANCE, *(_FLOAT_TOLERANCES.get(t, 0) for t in floats)]
        )
        # A model with 8-bit floats rounds as coarsely as a quantised one.
        self._rounds = is_quantized(self.exported.graph) or any(t.itemsize == 1 for t in floats)
        self._is_exact = not (self._rounds or self.quantized) and (
            not any(port.qparams for port in program.inputs + program.outputs)
            and (program.spec.support_float() or not floats)
        )

    def on_example(self) -> Verification:
        """Without real inputs, only an exact file on a varied example can be found wrong."""
        sample, saved = example_sample(self.exported), bool(self.exported.example_inputs)
        inputs = "the example saved with the program" if saved else "noise"
        floats = [x for x in tensors_of(sample) if x.is_floating_point() and x.numel() > 1]
        is_blank = bool(floats) and all(x.min() == x.max() for x in floats)
        try:
            results = next(run_program(self.exported, [sample]))
            report = replace(self.on([sample], inputs), inputs=inputs)
        except TosagenError as error:
            return Verification(inputs, problem=str(error), conclusive=False)
        is_sound = saved and not is_blank and not any(y.float().isnan().any() for y in results)
        telling = self.tolerance is not None or (self._is_exact and is_sound)
        return replace(report, conclusive=report.conclusive and telling)

    def on(self, samples: Sequence[Sample], kind: str, seconds: float = inf) -> Verification:
        """A stateless program stops after about `seconds`, if it has had two samples by then."""
        is_stream, start = bool(self._feedback or self.program.buffers), monotonic()
        order = list(range(len(samples)))
        if not is_stream and seconds < inf:
            Random(0).shuffle(order)  # Data sets are often sorted by class.
        program = self.program.fresh()
        steps: list[_Step] = [lambda inputs: program.run(*tensors_of(inputs))]
        steps += [_stepper(self.exported), *self._second_reference()]
        file, *references = (
            closed_loop(step, map(samples.__getitem__, order), self._feedback) for step in steps
        )
        meters = {place: _Meters() for place in self._judged}
        count, problem, conclusive = 0, None, True
        with tqdm(total=len(order), desc="Verifying", disable=None, leave=False) as progress:
            for expected in zip(*references, strict=True):
                self._check_outputs(expected[0])
                try:
                    got = next(file)
                except TosagenError as error:
                    problem = f"sample {order[count]} cannot be run: {error}"
                    conclusive = not isinstance(error, UnsupportedError)
                    break
                for place, meter in meters.items():
                    meter.add(got[place], *(results[place] for results in expected))
                count += 1
                progress.update()
                late = count >= 2 and (monotonic() - start) * (count + 1) / count > seconds
                if late and not is_stream and _is_settled(self._errors(meters)):
                    break
        errors = self._errors(meters) if count else []
        inputs = f"{count} of the {len(order)} {kind}" if count < len(order) else f"{count} {kind}"
        compare = self.program.compare_layers
        return Verification(
            inputs + ", as one stream" * is_stream,
            tuple(errors[: len(meters)]),
            tuple(errors[len(meters) :]),
            problem,
            conclusive,
            partial(compare, tensors_of(samples[0])) if compare else list,
        )

    def _at_ports(self, exported: ExportedProgram) -> ExportedProgram:
        """Give a dynamic program the file's shapes."""
        exported, ports = at_shapes(exported, None), {p.name: p for p in self.program.inputs}
        names = [n for n, example in user_inputs(exported).items() if is_dynamic(example)]
        shapes = {name: ports[name].model_shape for name in names if name in ports}
        return at_shapes(exported, shapes) if shapes else exported

    def _second_reference(self) -> list[_Step]:
        """One whose distance from the first shows how much error rounding alone explains."""
        if self.quantized:
            return [_stepper(self.quantized)]
        if not self._is_exact or self.tolerance is not None:
            return []
        step = _stepper(self.exported)
        return [lambda inputs: step([_nudged(x) for x in inputs])]

    def _check_outputs(self, expected: Sequence[torch.Tensor]) -> None:
        shapes = [port.model_shape for port in self._outputs]
        if [y.numel() for y in expected] != [torch.Size(shape).numel() for shape in shapes]:
            raise TosagenError(
                f"the file is not of this model: its outputs have shapes {shapes}, and the model's"
                f" {[tuple(y.shape) for y in expected]}"
            )

    def _errors(self, meters: dict[int, _Meters]) -> list[OutputError]:
        rows = [self._judge(self._outputs[place], each) for place, each in meters.items()]
        return [error for column in zip(*rows, strict=True) for error in column]

    def _judge(self, port: Port, meters: _Meters) -> Iterator[OutputError]:
        found, floor = meters.first.result(), meters.between.result()
        against = "quantised program" if self._rounds else "float model"
        allowed: float | None
        if self._is_exact:
            measure, error = _exact_error(found, meters.is_float)
            limit = self._float_tolerance if meters.is_float else 0.0
            explained = _NUDGE_FACTOR * _exact_error(floor, meters.is_float)[1]
            allowed = explained if limit < explained < inf else limit
        else:
            measure, error = _noise(found, meters.is_float, plain=self._rounds)
            allowed = None if self.min_sqnr_db is None else 10 ** (-self.min_sqnr_db / 20)
            allowed = _ROUNDING_TOLERANCE if self._rounds else allowed
        allowed = allowed if self.tolerance is None else self.tolerance
        yield OutputError(port.name, against, found, measure, error, allowed)
        if self.quantized:
            found = meters.second.result()
            measure, error = _noise(found, meters.is_float, plain=True)
            allowed = max(_ROUNDING_TOLERANCE, 2 * _noise(floor, meters.is_float, plain=True)[1])
            allowed = allowed if self.tolerance is None else 2 * self.tolerance
            yield OutputError(port.name, "quantised program", found, measure, error, allowed)


class _Meters:
    """For one output: the file against each reference, and the second against the first."""

    def __init__(self) -> None:
        self.first, self.second, self.between = AccuracyMeter(), AccuracyMeter(), AccuracyMeter()
        self.is_float = True

    def add(
        self, got: torch.Tensor, first: torch.Tensor, second: torch.Tensor | None = None
    ) -> None:
        self.is_float = first.is_floating_point()
        self.first.add(got, first)
        if second is not None:
            self.second.add(got, second)
            self.between.add(second, first)


def _exact_error(accuracy: Accuracy, is_float: bool) -> tuple[str, float]:
    if is_float:
        return "largest relative error", accuracy.max_error / (accuracy.max_value or 1)
    return "share of wrong values", 0.0 if accuracy.agreement is None else 1 - accuracy.agreement


def _noise(accuracy: Accuracy, is_float: bool, plain: bool) -> tuple[str, float]:
    """An integer output is either a decision or an amount, so the kinder measure is its own."""
    decibels = accuracy.plain_sqnr_db if plain else accuracy.sqnr_db
    noise = "relative RMS error", float(10 ** (-decibels / 20))
    return noise if is_float else min(_exact_error(accuracy, False), noise, key=lambda e: e[1])


def _is_settled(errors: Sequence[OutputError]) -> bool:
    """A narrow failure on a few samples is no reason to refuse a file, so more are tried."""
    clear = (e.error > _CLEAR_FAILURE * e.tolerance for e in errors if e.tolerance is not None)
    return all(each.ok for each in errors) or any(clear)


def _stepper(exported: ExportedProgram) -> _Step:
    return stepwise(partial(run_program, exported))


def _nudged(value: object) -> object:
    """Move each float to a neighbour, up or down at random."""
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    up = torch.rand(value.shape, generator=torch.Generator().manual_seed(0)) < 0.5
    is_whole = value == value.round()  # Such values are often exact, as in a mask.
    return value.where(is_whole, value.nextafter(torch.where(up, inf, -inf).to(value.dtype)))
