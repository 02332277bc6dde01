"""Post-training quantisation, from a float program to one with Q/DQ nodes."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from itertools import chain

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.lowering.lower import check, lower
from tosagen.pytorch.accuracy import DEFAULT_GOAL_DB, Accuracy
from tosagen.pytorch.graphs.editing import is_state
from tosagen.pytorch.graphs.lifting import copy_of, lift, unlift
from tosagen.pytorch.graphs.written_constants import written_constants_as_buffers
from tosagen.pytorch.qdq.port_settings import Ports
from tosagen.pytorch.qdq.records import CHOSEN_MODULES, FEEDBACK, UNSIGNED_PORTS, add_records
from tosagen.pytorch.samples import read_samples
from tosagen.quantization.allocate.modules import multiplying_modules, with_neighbours
from tosagen.quantization.allocate.port_sites import separate_outputs
from tosagen.quantization.allocate.search import Search, Trial
from tosagen.quantization.dynamic import limits_in_words, shapes_of, with_final_sizes, working_copy
from tosagen.quantization.judge.data import checked_outliers, constant_data
from tosagen.quantization.judge.explaining import Shortfall, what_was_widened
from tosagen.quantization.judge.measuring import Case, Judge
from tosagen.quantization.judge.ports import checked_ports
from tosagen.quantization.judge.written_file import check_file
from tosagen.quantization.observe.feedback import as_stream, feedback_places
from tosagen.quantization.observe.ranges import Room
from tosagen.quantization.observe.samples import Ordered
from tosagen.quantization.observe.sizes import Extremes, extreme_samples
from tosagen.quantization.pipeline import Pipeline
from tosagen.quantization.plan import Options, Techniques
from tosagen.quantization.prepare.powers import Powers
from tosagen.quantization.prepare.stage import prepare
from tosagen.quantization.settings import Settings, module_of
from tosagen.tosa.targets.specification import TosaSpecification

_LOG = logging.getLogger("tosagen")
_MAX_SAMPLES, _MAX_WORK = 16, 1e8
"""The reference model is slow. It runs a file only for so many samples, and about ten seconds."""


class PostTraining:
    """A program that is ready to be calibrated, with samples that have been checked."""

    def __init__(
        self,
        exported: ExportedProgram,
        calibration: Iterable[object],
        validation: Iterable[object] | None,
        spec: TosaSpecification,
        settings: Settings,
        ports: Ports,
        dynamic: bool,
        techniques: Techniques,
        goal: float | None,
    ) -> None:
        self._exported, self._settings, self._ports = exported, settings, ports
        self._dynamic, self._spec, self._goal = dynamic, spec, goal
        self._samples = samples = read_samples(exported, calibration, ports.settings)
        unseen = []
        if validation is not None:
            unseen.append(read_samples(exported, validation, ports.settings, role="validation"))
        self.example = samples[0]
        self._source = working_copy(
            written_constants_as_buffers(exported), chain(samples, *unseen), dynamic
        )
        model = unlift(self._source)
        names = settings.mark_nodes(model.graph)
        pins = prepare(model, samples, settings, spec)
        settings.check_all_apply(model.graph, names)
        separate_outputs(model.graph, ports.groups)

        self._feedback = feedback_places(model.graph, ports.groups)
        outliers = checked_outliers(model.graph, samples, self._feedback)
        stream, others = as_stream(model, samples, self._feedback)
        made, self._limits = (
            extreme_samples(exported, model, samples) if dynamic else Extremes({}, {})
        )
        self._cases = [Case("the calibration samples", [stream], outliers, not unseen)]
        self._cases += [Case("the validation samples", [each]) for each in unseen]
        for label, group in made.items():
            self._cases.append(Case(label, [[sample] for sample in group]))
            others += group
        self._model = model
        is_stream = bool(self._feedback) or any(map(is_state, model.graph.nodes))
        ordered = Ordered(stream, is_stream, others)
        options = Options(spec, techniques, self._complain)
        room = Room.DOUBLE if unseen else Room.NONE  # Validation samples must not be clipped.
        self._pipeline = Pipeline(model, pins, ordered, settings, ports.groups, options, room)

    def quantize(self) -> ExportedProgram:
        pipeline, samples, goal = self._pipeline, self._pipeline.samples, self._goal
        if fault := constant_data(self._model.graph, self._samples, self._feedback):
            self._complain(f"{fault}; calibrate with real inputs")
        least_db = DEFAULT_GOAL_DB if goal is None else min(goal, DEFAULT_GOAL_DB)
        fixed_scales = checked_ports(self._model, samples.samples, pipeline.ports, least_db)
        if goal is None:
            program = self._program(pipeline.finish(pipeline.allocate(self._settings)))
        else:
            known = pipeline.float_results
            judge = Judge(self._model, self._cases, self._feedback, goal, samples, known)
            program = self._reach(judge, fixed_scales)
        for text in limits_in_words(self._exported, self._limits):
            _LOG.warning("%s", text)
        return program

    def _complain(self, fault: str) -> None:
        """Samples that cannot show the ranges serve only where no accuracy is asked for."""
        if self._goal is not None:
            raise TosagenError(
                f"{fault}. To see only what the model costs, pass min_sqnr_db=None"
                " (--min-sqnr off)."
            )
        _LOG.warning("%s. Other inputs will give wrong values.", fault)

    def _reach(self, judge: Judge, fixed_scales: Mapping[str, Accuracy]) -> ExportedProgram:
        """Widen until the goal is met, leaving out what the target turns out to refuse."""
        settings, graph = self._settings, self._pipeline.model.graph
        search, unsupported = Search(self._pipeline, settings, judge), set[str]()
        plain = search.plain
        chosen_int8 = {
            module_of(node)
            for node in graph.nodes
            if node.op == "call_function" and settings.is_chosen(node)
            if settings.of(node).activations == torch.int8
        }
        has_int16 = self._spec.supports("CONV2D", input=DType.INT16)
        fixed = chosen_int8 | (set() if has_int16 else multiplying_modules(graph))
        while (
            best := search.run(fixed | unsupported)
        ).widening and best.verdict.sqnr_db >= judge.goal:
            refused = self._refused_modules(best)
            blamed = with_neighbours(graph, refused and refused - self._refused_modules(plain))
            if blamed.isdisjoint(
                path for field, path in best.widening if field in ("activations", "weights")
            ):
                break
            unsupported |= blamed
        if best.verdict.sqnr_db < judge.goal:
            # What cannot be lowered at all, such as dropout in training mode, is the real fault.
            program = self._program(copy_of(plain.model))
            lower(program, self._spec, shapes=shapes_of(program, self.example) or None)
            shortfall = Shortfall(
                best,
                search.blame(best),
                judge,
                self._spec,
                self._samples,
                self._ports.groups,
                fixed_scales,
                chosen_int8,
                unsupported,
                settings.default.per_channel,
            )
            raise TosagenError(str(shortfall))
        if widened := what_was_widened(plain, best, judge.goal):
            _LOG.warning("%s", widened)
        if best.has_int4 and (verdict := judge.measure(best.model, best.stand_ins)):
            _LOG.warning("With the noise of its int4 weights, %s.", verdict.worst)
        program = self._program(best.model)
        chosen = {path: setting.changes(settings.default) for path, setting in best.chosen.items()}
        add_records(program, {CHOSEN_MODULES: chosen})
        count = min(int(_MAX_WORK / self._pipeline.costs.total), _MAX_SAMPLES)
        if count and not best.has_int4 and Powers(graph).logged:
            ordered = self._pipeline.samples
            some = [ordered.samples[index] for index in ordered.order[:count]]
            check_file(program, self._exported, self._spec, some, judge.goal, best.verdict.sqnr_db)
        return program

    def _refused_modules(self, trial: Trial) -> set[str]:
        program = self._program(copy_of(trial.model))
        report = check(program, self._spec, shapes=shapes_of(program, self.example) or None)
        return {problem.module or "" for problem in report}

    def _program(self, model: GraphModule) -> ExportedProgram:
        lifted = lift(model, self._source, self.example)
        program = with_final_sizes(
            lifted, self._exported, self.example, self._dynamic, self._limits
        )
        if self._ports.unsigned:
            add_records(program, {UNSIGNED_PORTS: self._ports.unsigned})
        if self._ports.feedback:
            add_records(program, {FEEDBACK: self._ports.feedback})
        return program
