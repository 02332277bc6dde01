"""specs/bindings.json: which ATen target is which TOSA operator."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tosagen.codegen.locations import SPECS
from tosagen.codegen.problems import ProblemLog, quoted
from tosagen.codegen.reading.json_text import JsonObject, build, parse_json
from tosagen.codegen.reading.source import read_text

FORMAT = 1

_TARGET = re.compile(r"\w+(\.\w+){1,2}", re.ASCII)


@dataclass(frozen=True)
class Binding:
    target: str
    operator: str
    recipe: str
    arguments: Mapping[str, str]
    """The ATen argument for each version-neutral argument."""
    quantized: str | None = None
    constants: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Fixed version-neutral arguments. The recipe supplies any that is None."""
    source: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)


def load_bindings(path: Path | None = None) -> list[Binding]:
    """Read the bindings, or raise `SpecError` with every problem."""
    path = path or SPECS / "bindings.json"
    log = ProblemLog(str(path))
    document = parse_json(read_text(path, log), log, FORMAT)
    entries = document.get("bindings")
    if set(document) != {"bindings"} or not isinstance(entries, list):
        raise log.fatal(document.line, 'expected a list "bindings", and no other field')
    constants = [_take_constants(entry, log) for entry in entries]
    bindings = build(_Document, document, log).bindings
    first: dict[str, Binding] = {}
    for binding in bindings:
        if not _TARGET.fullmatch(binding.target):
            log.add(binding.line, f"{quoted(binding.target)} is no target like 'aten.mul.Tensor'")
        if (earlier := first.setdefault(binding.target, binding)) is not binding:
            log.add(binding.line, f"{binding.target} is already bound on line {earlier.line}")
    log.raise_any()
    return [
        replace(binding, constants=fixed, source=log.file)
        for binding, fixed in zip(bindings, constants, strict=True)
    ]


@dataclass(frozen=True)
class _Document:
    bindings: tuple[Binding, ...]


def _take_constants(entry: object, log: ProblemLog) -> dict[str, Any]:
    """Constants are of several types, which `build` has no way to say."""
    if not isinstance(entry, JsonObject):
        return {}
    constants = entry.pop("constants", {})
    if not isinstance(constants, dict) or not all(map(_is_plain, constants.values())):
        log.add(entry.line, "'constants' must map names to finite numbers, flags, text or null")
        return {}
    for name in constants:
        if isinstance(entry.get("arguments"), dict) and name in entry["arguments"]:
            log.add(entry.line, f"{quoted(name)} is both an argument and a constant")
    return dict(constants)


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, dict)
