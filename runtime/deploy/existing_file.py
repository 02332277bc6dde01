"""A `.tosa` file or a program as the input of `compile`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from tosagen.backend.wire.record import with_record
from tosagen.errors import SettingError, TosagenError
from tosagen.files import about, read_file
from tosagen.json_files import check_names
from tosagen.pytorch.program import Port, Program
from tosagen.pytorch.program.conversion import convert
from tosagen.pytorch.program.loading import program_of
from tosagen.pytorch.program.records import record_of
from tosagen.pytorch.qdq.port_settings import Feedback, PortSettings, port_setting
from tosagen.tosa.input_shapes import Shapes
from tosagen.tosa.targets.specification import TosaSpecification


def retargeted(
    model: Program | Path,
    spec: TosaSpecification,
    *,
    shapes: Shapes | None = None,
    ports: PortSettings | None = None,
    feedback: Feedback | None = None,
    print_after: str | Sequence[str] = (),
    **unusable: object,
) -> Program:
    """The program for `spec`. `ports` and `feedback` supply what its file does not record."""
    for name, value in unusable.items():
        if value is not None:
            raise SettingError(name, "is for an exported program, and this one is already lowered")
    as_it_is = not shapes and not print_after
    if isinstance(model, Program) and model.spec == spec and model.compare_layers and as_it_is:
        program = model.fresh()
    else:
        flatbuffer = model.flatbuffer if isinstance(model, Program) else read_file(model)
        with about(model) if isinstance(model, Path) else nullcontext():
            converted = convert(flatbuffer, spec, shapes=shapes, print_after=print_after)
            program = program_of(converted.flatbuffer, spec)
    if not ports and not feedback:
        return program
    names = [port.name for port in program.inputs + program.outputs]
    check_names(ports or {}, "ports", names)
    program.inputs, program.outputs = (
        tuple(_with_scale(port, (ports or {}).get(port.name)) for port in side)
        for side in (program.inputs, program.outputs)
    )
    program.feedback |= {
        name: _returned(program, name, key) for name, key in (feedback or {}).items()
    }
    return program_of(with_record(program.flatbuffer, record_of(program)), spec)


def _with_scale(port: Port, asked: Mapping[str, Any] | None) -> Port:
    if asked is None:
        return port
    setting = port_setting(port.dtype, **asked)
    if setting.dtype not in (None, port.dtype):
        raise TosagenError(f"the port {port.name} is {port.dtype} in the file, not {setting.dtype}")
    if setting.qparams is None or setting.qparams.dtype != port.dtype:
        raise TosagenError(f"the port {port.name} needs a scale, and must be of 8 or 16 bits")
    if port.qparams and port.qparams != setting.qparams:
        raise TosagenError(
            f"the file gives {port.name} the scale {port.scale!r} and the zero point"
            f" {port.zero_point}; only quantising the model again can change them"
        )
    return replace(port, qparams=setting.qparams)


def _returned(program: Program, name: str, key: int | str) -> str:
    """The name of the output that returns to an input, whose bytes must mean the same."""
    inputs = {port.name: port for port in program.inputs}
    outputs: dict[int | str, Port] = {port.name: port for port in program.outputs}
    check_names([name], "feedback", inputs)
    outputs |= dict(enumerate(program.outputs * 2, -len(program.outputs)))
    if key not in outputs or (isinstance(key, int) and key >= len(program.outputs)):
        raise TosagenError(f"the file has no output {key!r} to feed back into {name}")
    before, after = inputs[name], outputs[key]
    if (before.shape, before.dtype, before.qparams) != (after.shape, after.dtype, after.qparams):
        raise TosagenError(f"{after.name} and {name} differ in shape, type or scale")
    return after.name
