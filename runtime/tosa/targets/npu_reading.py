"""Read the files that describe NPUs: those in `specs/npus`, and vendors' own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, get_type_hints

from tosagen.errors import TosagenError
from tosagen.files import about, read_file
from tosagen.json_files import check_names, load_json
from tosagen.tosa.targets.defects import DEFECTS
from tosagen.tosa.targets.npu import MEASURES, Limits, Npu, Tuning

FORMAT = 2
_DEFAULT_TUNING = "ethos-u85-256"


@dataclass(frozen=True)
class _Family:
    """One file. docs/npus.md describes its fields."""

    names: tuple[str, ...]
    tosa: str
    operators: Mapping[str, Limits]
    family: str | None = None
    suffixes: Mapping[str, str] = field(default_factory=dict)
    tuning: Mapping[str, bool | int] = field(default_factory=dict)
    defects: Mapping[str, tuple[str, ...]] | None = None


@cache
def built_in_npus() -> dict[str, Npu]:
    """The NPUs by name, and by the suffixes such as "+u55" that stand for one."""
    npus: dict[str, Npu] = {}
    for file in sorted((files("tosagen.specs") / "npus").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".json"):
            npus |= _npus(load_json(_Family, file.read_bytes(), str(file), FORMAT), None)
    return npus


def npu_families() -> list[Npu]:
    """One NPU of each built-in family. Those of a family differ only in speed."""
    return list({npu.family: npu for npu in built_in_npus().values()}.values())


def default_tuning() -> Tuning:
    """The tuning for a target that names no NPU, and for what a vendor's file leaves out."""
    return built_in_npus()[_DEFAULT_TUNING].tuning


def read_npu(path: str) -> Npu:
    """Read a vendor's file. If it names several NPUs, this is the first."""
    family = load_json(_Family, read_file(path), path, FORMAT)
    with about(path):
        return next(iter(_npus(family, path).values()))


def _npus(given: _Family, path: str | None) -> dict[str, Npu]:
    if not given.names:
        raise TosagenError("names is empty")
    for operator, limits in given.operators.items():
        _check_ranges(limits, f"operators.{operator}")
    tuning = _tuning({**(asdict(default_tuning()) if path else {}), **given.tuning})
    defects = given.defects
    if defects is None:  # Vela compiles a vendor's NPU as the built-in one of its name.
        namesake = built_in_npus().get(given.names[0]) if path else None
        defects = namesake.defects if namesake else {}
    check_names(defects, "defects", DEFECTS)
    family, text = given.family or given.names[0], repr(given)
    npus = {
        name: Npu(name, path or name, family, given.tosa, given.operators, tuning, defects, text)
        for name in given.names
    }
    for suffix, name in given.suffixes.items():
        if name not in given.names:
            raise TosagenError(f"suffixes.{suffix} is {name!r}, which is not among the names")
        npus[f"+{suffix}"] = npus[name]
    return npus


def _check_ranges(limits: Limits, place: str) -> None:
    check_names(limits.most, f"{place}.most", MEASURES)
    for measure, most in limits.most.items():
        if most < 1:
            raise TosagenError(f"{place}.most.{measure} must be at least 1, and is {most}")
    for index, axis in enumerate(limits.axes):
        if axis >= 0:
            raise TosagenError(
                f"{place}.axes[{index}] must be negative, as axes count from the end, and is {axis}"
            )


def _tuning(given: Mapping[str, Any]) -> Tuning:
    kinds = get_type_hints(Tuning)
    check_names(given, "tuning", kinds)
    for name, kind in kinds.items():
        value, most = given.get(name), 20 if name.endswith("_shift") else 2**16
        if kind is bool and type(value) is not bool:
            raise TosagenError(f"tuning.{name} must be true or false")
        if kind is int and not (type(value) is int and 1 <= value <= most):
            raise TosagenError(f"tuning.{name} must be a whole number from 1 to {most}")
    return Tuning(**given)
