"""An exported program as the input of `compile`: which samples calibrate it, and which judge it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import ceil
from typing import Any

import torch
from torch.export import ExportedProgram

from tosagen.errors import TosagenError
from tosagen.files import AnyPath
from tosagen.lowering.lower import at_shapes
from tosagen.lowering.verify.report import Verification
from tosagen.lowering.verify.verification import Comparison
from tosagen.pytorch.accuracy import DEFAULT_GOAL_DB
from tosagen.pytorch.aten.operands import is_dynamic, tensors_in
from tosagen.pytorch.graphs.analysis import is_quantized
from tosagen.pytorch.graphs.editing import is_state
from tosagen.pytorch.graphs.lifting import unlift
from tosagen.pytorch.graphs.running import Sample
from tosagen.pytorch.graphs.stored import user_inputs
from tosagen.pytorch.program import Program
from tosagen.pytorch.qdq.port_settings import Ports
from tosagen.pytorch.qdq.records import CHOSEN_MODULES, record
from tosagen.pytorch.samples import Samples, example_sample, read_samples, tensors_of
from tosagen.quantization.quantize import chosen_modules, quantize
from tosagen.quantization.settings import INT4
from tosagen.tosa.targets.specification import TosaSpecification

_HELD_OUT_SHARE = 5
"""One sample in so many is held out of calibration."""
_MAX_HELD_OUT = 64
_MIN_VALUES = 24
"""An SQNR over fewer values of an output is mostly chance, so then nothing is held out."""


class SourceModel:
    def __init__(
        self,
        exported: ExportedProgram,
        calibration: Iterable[object] | AnyPath | None,
        validation: Iterable[object] | AnyPath | None,
        will_verify: bool,
        for_quantize: Mapping[str, Any],
        for_lower: Mapping[str, Any],
    ) -> None:
        self._settings, self._shapes = for_quantize, for_lower.get("shapes")
        self._static = at_shapes(exported, self._shapes)
        self._exported = exported if for_quantize.get("dynamic") else self._static
        if calibration is not None and is_quantized(exported.graph):
            raise TosagenError("the model is already quantised, so leave out the calibration")
        self.calibration: Samples | None = None
        self._validation: Samples | None = None
        self._kind, self._is_stream = "validation samples", False
        if is_dynamic(list(user_inputs(self._static).values())):
            return  # There is no shape to hold samples against. Lowering says what to do.
        get = for_quantize.get
        ports = Ports(self._exported, get("ports"), get("feedback"), get("activations", torch.int8))
        self.calibration, self._validation = (
            (
                read_samples(
                    self._exported,
                    given,
                    ports.settings,
                    role=role,
                    channels_last=for_lower.get("channels_last", False),
                )
                if given is not None
                else None
            )
            for role, given in (("calibration", calibration), ("validation", validation))
        )
        if self.calibration:
            stored = unlift(self._static).graph.find_nodes(op="get_attr")
            self._is_stream = bool(ports.feedback) or any(map(is_state, stored))
            if will_verify and not (self._validation or self._is_stream):
                self._hold_out(self.calibration)

    def sample(self) -> Sample:
        samples, _ = self._to_judge()
        return samples[0] if samples else example_sample(self._static)

    def quantize(self, spec: TosaSpecification) -> tuple[ExportedProgram, Mapping[str, object]]:
        """Give the quantised program, and the settings that were chosen to reach the goal."""
        assert self.calibration
        unseen = self._validation
        if unseen and not self._is_stream:
            unseen = unseen[:: ceil(len(unseen) / _MAX_HELD_OUT)]
        quantized = quantize(
            self._exported, self.calibration, spec, validation=unseen, **self._settings
        )
        return quantized, chosen_modules(quantized) if record(quantized, CHOSEN_MODULES) else {}

    def to_lower(self, quantized: ExportedProgram | None) -> ExportedProgram:
        if quantized is None:
            return self._static
        return at_shapes(quantized, self._shapes if self._settings.get("dynamic") else None)

    def verify(
        self,
        program: Program | None,
        quantized: ExportedProgram | None,
        tolerance: float | None,
        seconds: float,
    ) -> Verification:
        if program is None:
            problem = "a part of the model runs on the CPU, so no one file stands for it"
            return Verification("nothing", problem=problem, conclusive=False)
        comparison = Comparison(program, self._static, quantized, self._floor(), tolerance)
        samples, kind = self._to_judge()
        return comparison.on(samples, kind, seconds) if samples else comparison.on_example()

    def advice(self, report: Verification) -> str:
        if self.calibration and not report.problem and all(e.ok for e in report.against_quantized):
            return (
                "The loss comes from quantising. Calibrate on more samples like these, or ask for"
                " more with --min-sqnr (min_sqnr_db=), or accept the loss with a lower figure."
            )
        return "To keep the file as it is, pass --tolerance or --no-verify (verify=False)."

    def _floor(self) -> float | None:
        """The SQNR below which the file is refused. The noise of int4 weights was asked for."""
        parts = [self._settings, *(self._settings.get("modules") or {}).values()]
        has_int4 = any(isinstance(p, Mapping) and p.get("weights") == INT4 for p in parts)
        goal = self._settings.get("min_sqnr_db", DEFAULT_GOAL_DB)
        return None if goal is None or has_int4 else min(goal, DEFAULT_GOAL_DB)

    def _to_judge(self) -> tuple[Samples | None, str]:
        """The best samples that have the file's shapes, and what they are."""
        shapes = [x.shape for x in tensors_of(list(user_inputs(self._static).values()))]
        for samples, kind in (
            (self._validation, self._kind),
            (self.calibration, "calibration samples"),
        ):
            if samples and self._exported is not self._static:
                sizes = ([x.shape for x in tensors_of(sample)] for sample in samples)
                samples = samples.take(at for at, own in enumerate(sizes) if own == shapes)
            if samples:
                return samples, kind
        return None, ""

    def _hold_out(self, samples: Samples) -> None:
        """Keep some samples for the check, unless there are too few."""
        count = min(len(samples) // _HELD_OUT_SHARE, _MAX_HELD_OUT)
        nodes = self._static.graph.output_node().all_input_nodes
        results = tensors_in(node.meta.get("val") for node in nodes)
        values = count * min((int(y.numel()) for y in results), default=0)
        if count < 2 or values < _MIN_VALUES:
            return
        extremes = _extremes(samples)
        usual = [at for at in range(len(samples)) if at not in extremes]
        held = {usual[(2 * k + 1) * len(usual) // (2 * count)] for k in range(count) if usual}
        self.calibration = samples.take(at for at in range(len(samples)) if at not in held)
        self._validation, self._kind = (
            samples.take(sorted(held)),
            "samples that calibration did not use",
        )


def _extremes(samples: Samples) -> set[int]:
    """The samples with an input's least or greatest value, which calibration must see."""
    rows = [
        [
            float(end)
            for x in tensors_of(sample)
            if x.numel()
            for end in (-x.float().min(), x.float().max())
        ]
        for sample in samples
    ]
    return set(torch.tensor(rows).argmax(0).tolist())
