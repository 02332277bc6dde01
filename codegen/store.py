"""The facts in `specs/`, and how they are laid out so that they diff well."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from tosagen.codegen.locations import SPECS
from tosagen.codegen.model import Spec
from tosagen.codegen.problems import Problem, SpecError, gathering
from tosagen.codegen.reading import SPEC_FORMAT, read_spec


def spec_path(label: str) -> Path:
    """Each version has one file, so that a patch release replaces the one before it."""
    return SPECS / f"tosa-{label}.json"


def wire_path(label: str) -> Path:
    return SPECS / "wire" / f"{label}.json"


def stored_paths() -> list[Path]:
    return sorted(SPECS.glob("tosa-*.json"))


def read_specs(paths: list[Path]) -> list[Spec]:
    """Read one file for each version, oldest first, and report the problems of all at once."""
    specs: dict[str, Spec] = {}
    problems: list[Problem] = []
    for path in paths:
        with gathering(problems):
            spec = read_spec(path)
            if (first := specs.setdefault(spec.version.label, spec)) != spec:
                cause = f"version {spec.version.label} is also given by {first.source}"
                problems.append(Problem(spec.source, spec.line, cause))
    if problems:
        raise SpecError(problems)
    return sorted(specs.values(), key=lambda spec: spec.version)


def find_specs(names: Sequence[str]) -> list[Spec]:
    """Read each of `names`: a file, or a stored version such as "1.0"."""
    specs: list[Spec] = []
    problems: list[Problem] = []
    for name in names:
        with gathering(problems):
            specs.append(_find_spec(name))
    if problems:
        raise SpecError(problems)
    return specs


def _find_spec(name: str) -> Spec:
    version = re.fullmatch(r"(?:TOSA-|v)?([0-9]+)[._]([0-9]+)(?:\.([0-9]+))?", name, re.IGNORECASE)
    if not version or os.path.isfile(name):
        return read_spec(name)
    path = spec_path(f"{version[1]}.{version[2]}")
    if path not in stored_paths():
        stored = ", ".join(each.stem.removeprefix("tosa-") for each in stored_paths())
        raise SpecError([Problem(name, None, f"neither a file nor a stored version ({stored})")])
    spec = read_spec(path)
    if version[3] not in (None, str(spec.version.patch)):
        cause = f"the stored release is {spec.version}; give this one as a file"
        raise SpecError([Problem(name, None, cause)])
    return spec


def spec_json(spec: Spec) -> str:
    """Write a type row, an argument or an enum value to a line."""
    document = {"format": SPEC_FORMAT, **_plain(spec)}
    return _layout(document, 0, one_line=_is_spec_item) + "\n"


def wire_json(facts: dict[str, Any]) -> str:
    """Write a field or a member to a line."""
    return _layout(facts, 0, one_line=_is_wire_item) + "\n"


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        stored = ((field, getattr(value, field.name)) for field in fields(value) if field.compare)
        return {field.name: _plain(each) for field, each in stored if each != field.default}
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def _is_spec_item(value: Any, depth: int) -> bool:
    if isinstance(value, list):
        return not any(isinstance(each, dict) for each in value)
    return depth > 0 and not value.keys() & {"rows", "values"} and not _is_level(value)


def _is_level(value: dict[str, Any]) -> bool:
    return isinstance(value.get("limits"), dict) or all(key.isupper() for key in value)


def _is_wire_item(value: Any, depth: int) -> bool:
    return depth > 2 and "slot" in value


def _layout(value: Any, depth: int, one_line: Callable[[Any, int], bool]) -> str:
    if not value or not isinstance(value, dict | list) or one_line(value, depth):
        return json.dumps(value)
    if isinstance(value, dict):
        brackets, items = "{}", [(f"{json.dumps(key)}: ", each) for key, each in value.items()]
    else:
        brackets, items = "[]", [("", each) for each in value]
    indent = "  " * depth
    lines = (f"{indent}  {key}{_layout(each, depth + 1, one_line)}" for key, each in items)
    return brackets[0] + "\n" + ",\n".join(lines) + f"\n{indent}{brackets[1]}"
