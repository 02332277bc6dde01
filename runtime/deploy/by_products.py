"""What can be written beside a `.tosa` file: MLIR, a trace, a reference test and a report."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tosagen.backend.reference.executable import folder_contents
from tosagen.backend.reference.versions import runnable
from tosagen.backend.wire.read import read
from tosagen.files import AnyPath, check_distinct, check_output
from tosagen.pytorch.aten.dtypes import to_numpy
from tosagen.pytorch.graphs.running import Sample
from tosagen.pytorch.program import Program
from tosagen.pytorch.program.ports import encode
from tosagen.pytorch.samples import tensors_of
from tosagen.tools import TOSA_TRANSLATE, run_tool
from tosagen.tosa.debug import DebugHook


@dataclass(frozen=True)
class ByProducts:
    """Where each is to go, if anywhere."""

    mlir: AnyPath | None = None
    trace: AnyPath | None = None
    test_dir: AnyPath | None = None
    report: AnyPath | None = None

    def check(self, *others: AnyPath) -> None:
        """Refuse a path that cannot be written, that holds something else, or that `others` has."""
        named = [path for path in (*others, self.mlir, self.trace, self.report) if path]
        for index, path in enumerate(named):
            check_distinct(path, named[:index])
        if self.mlir:
            check_output(self.mlir, "TOSA MLIR", _starts_with(rb"module\b.*\s+func\.func @main"))
        if self.trace:
            check_output(self.trace, "a trace", _starts_with(rb'\[\s*(\]|\{\s*"operator")'))
        if self.report:
            is_report = _starts_with(rb"<!DOCTYPE html>\s*<html [^>]*data-tosagen-report=")
            check_output(self.report, "a report of tosagen's", is_report)

    def contents(
        self, program: Program, hook: DebugHook, sample: Callable[[], Sample]
    ) -> dict[Path, bytes]:
        contents = {Path(self.mlir): _mlir_text(program)} if self.mlir else {}
        if self.trace:
            contents[Path(self.trace)] = hook.serialize().encode()
        if self.test_dir:
            contents |= _reference_test(program, sample(), Path(self.test_dir))
        return contents


def _starts_with(pattern: bytes) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(4096)) is not None

    return matches


def _mlir_text(program: Program) -> bytes:
    """The graph as TOSA MLIR, by tosa-translate. That reads only 1.x, so 0.80 is converted."""
    executable = TOSA_TRANSLATE.executable("bin/tosa-translate")
    command = [executable, "--deserialize", "graph.tosa", "-o", "graph.mlir"]
    inputs = {"graph.tosa": runnable(program.flatbuffer)}
    with run_tool(TOSA_TRANSLATE, command, inputs, ["graph.mlir"]) as folder:
        return (folder / "graph.mlir").read_bytes()


def _reference_test(program: Program, sample: Sample, folder: Path) -> dict[Path, bytes]:
    """The files for `tosa_reference_model --test_desc desc.json`. They replace only a test's."""
    flatbuffer = runnable(program.flatbuffer)
    graph = read(flatbuffer)
    codes = map(encode, program.inputs, tensors_of(sample) + program.initial_state)
    inputs = [(t, to_numpy(x).reshape(t.shape)) for t, x in zip(graph.inputs, codes, strict=True)]
    files = folder_contents(flatbuffer, inputs, graph.outputs, list(graph.variables))

    def is_of_a_test(path: Path) -> bool:
        described = json.loads((folder / "desc.json").read_bytes())
        return path.name in ("desc.json", described["tosa_file"], *described["ifm_file"])

    for name in files if folder.is_dir() else ():
        check_output(folder / name, "part of an earlier test", is_of_a_test)
    return {folder / name: content for name, content in files.items()}
