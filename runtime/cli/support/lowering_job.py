"""The steps of `tosagen lower`, which `tosagen compile` shares."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass

from torch.export import ExportedProgram

import tosagen
from tosagen.aten.analysis import is_quantized
from tosagen.aten.operands import is_dynamic
from tosagen.aten.specialization import specialized
from tosagen.aten.stored import user_inputs
from tosagen.cli.support.by_products import mlir_text, reference_test
from tosagen.cli.support.calibration import load_calibration
from tosagen.cli.support.model_file import load_program
from tosagen.cli.support.samples import Sample, as_call, example_sample
from tosagen.cli.support.summary import Summary
from tosagen.cli.support.verification import OutputError, verify
from tosagen.core.debug import DebugHook
from tosagen.core.input_shapes import Shapes
from tosagen.core.specification import TosaSpecification
from tosagen.errors import TosagenError
from tosagen.files import write_file
from tosagen.program import Program


@dataclass(frozen=True)
class Model:
    original: ExportedProgram
    exported: ExportedProgram
    """What is to be lowered: `original`, or its quantised form."""
    samples: list[Sample]

    def sample(self) -> Sample:
        return self.samples[0] if self.samples else example_sample(self.original)


@dataclass(frozen=True)
class LoweringJob:
    model: str
    spec: TosaSpecification
    calibration: str | None
    verify: bool
    tolerance: float | None
    shapes: Shapes | None
    channels_last: bool
    mlir: str | None
    trace: str | None
    test_dir: str | None

    def run(self, output: str, begin: Callable[[str], None]) -> Summary:
        """Do the job, telling `begin` of each step. The main file is written last."""
        self.check_paths(output)
        hook = tosagen.DebugHook() if self.trace else None
        model = self.load(begin)
        summary = Summary(output, *self.lower(model, hook, begin))
        if summary.ok:
            begin("Writing")
            self.write_by_products(model, summary.program, hook)
            summary.program.save(output)
        return summary

    def load(self, begin: Callable[[str], None]) -> Model:
        """Load the model, and quantise it if there are samples."""
        original = specialized(load_program(self.model), self.shapes)
        # A dynamic input has no shape to hold samples against. Lowering says what to do.
        if self.calibration is None or is_dynamic(list(user_inputs(original).values())):
            return Model(original, original, [])
        begin("Quantising")
        samples = load_calibration(self.calibration, original, self.channels_last)
        return Model(original, self._quantize(original, samples), samples)

    def lower(
        self, model: Model, hook: DebugHook | None, begin: Callable[[str], None]
    ) -> tuple[Program, list[OutputError]]:
        """Give the program, and its outputs' errors if it is to be verified."""
        begin("Lowering")
        program = tosagen.lower(
            model.exported, self.spec, debug_hook=hook, channels_last=self.channels_last
        )
        if not self.verify and self.tolerance is None:
            return program, []
        begin("Verifying on the reference model")
        samples = model.samples or [model.sample()]
        return program, verify(program, model.original, model.exported, samples, self.tolerance)

    def write_by_products(self, model: Model, program: Program, hook: DebugHook | None) -> None:
        contents = {self.mlir: mlir_text(program)} if self.mlir else {}
        if self.trace and hook:
            contents[self.trace] = hook.serialize().encode()
        if self.test_dir:
            for name, content in reference_test(program, model.sample()).items():
                contents[os.path.join(self.test_dir, name)] = content
            try:
                os.makedirs(self.test_dir, exist_ok=True)
            except OSError as error:
                raise TosagenError(f"cannot create {self.test_dir}: {error.strerror}") from None
        for path, content in contents.items():
            write_file(path, content)

    def _quantize(self, exported: ExportedProgram, samples: list[Sample]) -> ExportedProgram:
        if is_quantized(exported.graph):
            raise TosagenError(f"{self.model} is already quantised, so leave out --calibration")
        calls = [as_call(exported, sample) for sample in samples]
        return tosagen.quantize(exported, calls, self.spec)

    def check_paths(self, *outputs: str) -> None:
        """Refuse at once what would fail, or destroy a file, after all the work."""
        taken = {os.path.realpath(path) for path in (self.model, self.calibration) if path}
        for path in filter(None, (*outputs, self.mlir, self.trace)):
            real = os.path.realpath(path)
            if real in taken:
                raise TosagenError(f"cannot write {path}: the command names that file twice")
            if os.path.isdir(real) or path.endswith(os.sep):
                raise TosagenError(f"cannot write {path}: it is a folder")
            if not os.path.isdir(os.path.dirname(real)):
                raise TosagenError(f"cannot write {path}: its folder does not exist")
            taken.add(real)
