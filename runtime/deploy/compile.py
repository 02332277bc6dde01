"""`compile`: from a model to the files that a device runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import fields
from inspect import signature
from pathlib import Path
from time import monotonic
from typing import Any, cast

from torch.export import ExportedProgram

from tosagen.backend.wire.paths import is_tosa_file
from tosagen.deploy.compiled import Compiled, VerificationError
from tosagen.deploy.ethos_u.device import Device
from tosagen.deploy.ethos_u.stream_check import Recorder, check_stream
from tosagen.deploy.ethos_u.vela import VelaOptions
from tosagen.deploy.existing_file import retargeted
from tosagen.deploy.packaging import FORMATS, NPU_FORMATS, package
from tosagen.deploy.source_model import SourceModel
from tosagen.errors import SettingError, TosagenError
from tosagen.files import AnyPath
from tosagen.json_files import check_names
from tosagen.lowering.lower import lower
from tosagen.lowering.walk.report import LoweringError
from tosagen.pytorch.files.model_file import load_program
from tosagen.pytorch.program import Program
from tosagen.quantization.quantize import quantize
from tosagen.threads import one_at_a_time
from tosagen.tools import EXECUTORCH, MODEL_CONVERTER, VELA
from tosagen.tosa.debug import DebugHook
from tosagen.tosa.targets.specification import TosaSpecification


@one_at_a_time()
def compile(
    model: ExportedProgram | Program | AnyPath,
    spec: TosaSpecification | str | None = None,
    *,
    board: AnyPath | None = None,
    sram: int | str | None = None,
    flash: int | str | None = None,
    calibration: Iterable[object] | AnyPath | None = None,
    validation: Iterable[object] | AnyPath | None = None,
    verify: bool = True,
    verify_seconds: float | None = None,
    tolerance: float | None = None,
    format: str | None = None,
    name: str | None = None,
    progress: Callable[[str], object] = lambda step: None,
    **settings: Any,
) -> Compiled:
    """Quantise, lower and compile a model, and compare the file with PyTorch. Nothing is written.

    `model` is a float or quantised export, a program, or the path of either. `settings` are the
    keywords of `quantize`, of `lower` and of Vela. The comparison uses `validation`, or else
    samples that are held out of `calibration`; if it fails, the error has it as its `report`.
    For a stateless model it ends after `verify_seconds`, by default as long as the rest took.
    Vela's command stream must then give the file's bytes, on those samples or on random codes.
    `progress` is told of each step.

    A `board` gives the spec, Vela's options, and the budgets `sram` and `flash`, which are met or
    refused. `format` is "c" for a board, and otherwise "raw".
    """
    start = monotonic()
    for_quantize, for_lower, for_vela = _sorted_settings(settings)
    device = Device.of(spec, board, sram, flash, **for_vela)
    spec, format = device.spec, format or ("c" if board else "raw")
    _check_format(
        format, device, for_lower, for_vela | {"sram": sram, "flash": flash, "board": board}
    )
    source = Path(model) if isinstance(model, str | os.PathLike) else None
    name = _checked_name(name, source)
    compiled = Compiled(name, source=source, hook=for_lower.pop("debug_hook", None) or DebugHook())
    job, exported = None, None
    if isinstance(model, Program) or (source and is_tosa_file(source)):
        given: dict[str, Any] = {"calibration": calibration, "validation": validation}
        given |= {"tolerance": tolerance, "verify_seconds": verify_seconds}
        given |= for_quantize | {key: x for key, x in for_lower.items() if x is not False}
        compiled.program = retargeted(source or cast(Program, model), spec, **given)
    else:
        if calibration is None and for_quantize:
            reason = "is for quantising, and so needs --calibration (calibration=)"
            raise SettingError(min(for_quantize), reason)
        if source:
            progress(f"Loading {source}")
            model = load_program(os.fspath(source))
        model = cast(ExportedProgram, model)  # Anything else is refused next.
        job = SourceModel(model, calibration, validation, verify, for_quantize, for_lower)
        compiled.sample = job.sample
        if job.calibration:
            progress("Quantising")
            compiled.quantized, compiled.modules = job.quantize(spec)
        progress("Lowering")
        exported = job.to_lower(compiled.quantized)
        try:
            for_lower.pop("shapes", None)
            compiled.program = lower(exported, spec, debug_hook=compiled.hook, **for_lower)
        except LoweringError:
            if format != "pte":  # ExecuTorch can leave the refused part on the CPU.
                raise
    progress("Compiling")
    package(compiled, exported, device, format, verify)
    if verify:
        seconds = max(monotonic() - start, 1.0) if verify_seconds is None else verify_seconds
        _verify(compiled, job, tolerance, seconds, progress)
    return compiled


def _verify(
    compiled: Compiled,
    job: SourceModel | None,
    tolerance: float | None,
    seconds: float,
    progress: Callable[[str], object],
) -> None:
    """Compare the file with any model that it came from, and then the stream with the file."""
    program, calls = compiled.program, []
    if job:
        progress("Verifying on the reference model")
        if program and compiled.npu:
            recorder = Recorder(program.flatbuffer)
            program, calls = program.running_on(recorder), recorder.calls
        compiled.verification = job.verify(program, compiled.quantized, tolerance, seconds)
    if program and compiled.npu:
        progress("Executing the command stream")
        compiled.stream_check = check_stream(
            compiled.npu, program.layers, calls, compiled.self_test
        )
    if job and (report := compiled.verification) and not report.ok:
        raise VerificationError(compiled, report, job.advice(report))


def _sorted_settings(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Divide the settings among `quantize`, `lower` and Vela."""
    groups = [_keywords(quantize), _keywords(lower), [each.name for each in fields(VelaOptions)]]
    known = [*_keywords(compile), *(keyword for group in groups for keyword in group)]
    check_names(settings, "the settings of compile", known)
    return [{key: settings[key] for key in group if key in settings} for group in groups]


def _keywords(function: Callable[..., object]) -> list[str]:
    return [p.name for p in signature(function).parameters.values() if p.kind == p.KEYWORD_ONLY]


def _check_format(
    format: str, device: Device, for_lower: dict[str, Any], for_vela: dict[str, Any]
) -> None:
    """Refuse at once what would do nothing, or would fail after all the work."""
    spec = device.spec
    if format not in FORMATS:
        raise TosagenError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if format in NPU_FORMATS and not spec.npu:
        raise SettingError(
            "format",
            f"{format} is for an Ethos-U NPU, so the spec must name one, such as ethos-u55-128;"
            f" {spec} takes vgf or pte, or can be lowered to a .tosa file",
        )
    uses_vela = spec.npu and format not in ("vgf", "tosa")
    if not uses_vela and (given := [key for key, x in for_vela.items() if x is not None]):
        raise SettingError(given[0], "is Vela's, which this format and spec do not use")
    if device.vela.separate_io_regions and format in ("c", "tflite"):
        raise SettingError(
            "separate_io_regions",
            "is for Linux's driver, and so for the format 'pte' or 'raw'; the core driver, which"
            f" runs the format {format!r}, does not take such a stream",
        )
    if format == "pte":
        if given := [key for key in ("channels_last", "unsigned_ports") if for_lower.get(key)]:
            raise SettingError(given[0], "is not for a .pte file, which has the model's ports")
        EXECUTORCH.require()
    if format != "tosa":
        (VELA if uses_vela else MODEL_CONVERTER).require()
    if uses_vela:
        device.vela.configuration()


def _checked_name(name: str | None, source: Path | None) -> str:
    if name is None:
        return source.stem if source else "model"
    if not isinstance(name, str) or not name or {os.sep, "\0"} & set(name):
        raise TosagenError(f"name starts the files' names, so it cannot be {name!r}")
    return name
