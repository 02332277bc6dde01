"""The steps of `tosagen lower`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass

from torch.export import ExportedProgram

import tosagen
from tosagen.aten.analysis import is_quantized
from tosagen.aten.operands import is_dynamic
from tosagen.aten.stored import user_inputs
from tosagen.cli.support.by_products import mlir_text, reference_test
from tosagen.cli.support.model_file import load_program
from tosagen.cli.support.samples import Sample, as_call, example_sample, load_calibration
from tosagen.cli.support.summary import Summary
from tosagen.cli.support.verification import verify
from tosagen.core.specification import TosaSpecification
from tosagen.errors import TosagenError
from tosagen.files import write_file


@dataclass(frozen=True)
class LoweringJob:
    model: str
    spec: TosaSpecification
    output: str
    calibration: str | None
    verify: bool
    tolerance: float | None
    channels_last: bool
    mlir: str | None
    trace: str | None
    test_dir: str | None

    def run(self, begin: Callable[[str], None]) -> Summary:
        """Do the job, telling `begin` of each step. The main file is written last."""
        self._check_paths()
        original = exported = load_program(self.model)
        samples: list[Sample] = []
        # A dynamic input has no shape to hold samples against. Lowering says what to do.
        if self.calibration is not None and not is_dynamic(list(user_inputs(original).values())):
            begin("Quantising")
            samples = load_calibration(self.calibration, original)
            exported = self._quantize(original, samples)

        begin("Lowering")
        hook = tosagen.DebugHook() if self.trace else None
        program = tosagen.lower(
            exported, self.spec, debug_hook=hook, channels_last=self.channels_last
        )
        sample = samples[0] if samples else example_sample(original)
        errors = []
        if self.verify:
            begin("Verifying on the reference model")
            errors = verify(program, original, sample, is_quantized(exported.graph), self.tolerance)
        summary = Summary(self.output, program, errors)
        if not summary.ok:
            return summary

        begin("Writing")
        contents = {self.mlir: mlir_text(program)} if self.mlir else {}
        if self.trace and hook:
            contents[self.trace] = hook.serialize().encode()
        if self.test_dir:
            for name, content in reference_test(program, sample).items():
                contents[os.path.join(self.test_dir, name)] = content
            try:
                os.makedirs(self.test_dir, exist_ok=True)
            except OSError as error:
                raise TosagenError(f"cannot create {self.test_dir}: {error.strerror}") from None
        for path, content in contents.items():
            write_file(path, content)
        program.save(self.output)
        return summary

    def _quantize(self, exported: ExportedProgram, samples: list[Sample]) -> ExportedProgram:
        if is_quantized(exported.graph):
            raise TosagenError(f"{self.model} is already quantised, so leave out --calibration")
        calls = [as_call(exported, sample) for sample in samples]
        return tosagen.quantize(exported, calls, self.spec)

    def _check_paths(self) -> None:
        """Refuse at once what would fail, or destroy a file, after all the work."""
        taken = {os.path.realpath(path) for path in (self.model, self.calibration) if path}
        for path in filter(None, (self.output, self.mlir, self.trace)):
            real = os.path.realpath(path)
            if real in taken:
                raise TosagenError(f"cannot write {path}: the command names that file twice")
            if os.path.isdir(real) or path.endswith(os.sep):
                raise TosagenError(f"cannot write {path}: it is a folder")
            if not os.path.isdir(os.path.dirname(real)):
                raise TosagenError(f"cannot write {path}: its folder does not exist")
            taken.add(real)
