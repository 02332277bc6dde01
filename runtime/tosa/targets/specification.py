"""A lowering target: a TOSA version with its profiles, extensions and level, or an NPU."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from tosagen.errors import TosagenError, suggestion
from tosagen.files import about
from tosagen.json_files import check_names
from tosagen.tosa.targets.npu import Npu, Tuning
from tosagen.tosa.targets.npu_files import check_limits
from tosagen.tosa.targets.npu_reading import built_in_npus, default_tuning, read_npu
from tosagen.tosa.targets.schema import Schema
from tosagen.tosa.targets.versions import Backend, VersionFacts, backend_for, backends

T = TypeVar("T")

_SPEC_STRING = re.compile(r"TOSA-(\d{1,9})\.(\d{1,9})(?:\.\d+)?((?:\+[\w-]+)*)", re.I | re.A)
_SHORT_FORMS = {"cf": "controlflow", "var": "variable"}


@dataclass(frozen=True, repr=False)
class TosaSpecification:
    """A target, such as `TOSA-1.0+INT+int16+8k`. Make one with `create_from_string`."""

    version: tuple[int, int]
    profiles: tuple[str, ...]
    extensions: tuple[str, ...]
    level_name: str
    npu: Npu | None = None
    """The NPU whose limits hold as well, if the spec names one."""
    features: frozenset[str] = field(init=False, compare=False)
    """The profiles and extensions together."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", frozenset(self.profiles + self.extensions))

    @classmethod
    def create_from_string(cls, text: str) -> TosaSpecification:
        """Parse a spec string, whose parts may come in any order and letter case.

        It may also be the name of an NPU, or the path of a JSON file that describes one.
        """
        if isinstance(text, str) and text.lower().endswith(".json"):
            return _of_vendor(text)
        words = text.strip().split("+") if isinstance(text, str) else []
        names = [f"+{word.lower()}" if len(words) > 1 else word.lower() for word in words]
        for at, name in enumerate(names):
            if name in built_in_npus():
                return _of_npu(built_in_npus()[name], "+".join(words[:at] + words[at + 1 :]))
        words.sort(key=lambda word: not word.upper().startswith("TOSA-"))
        match = _SPEC_STRING.fullmatch("+".join(words))
        if match is None:
            npus = _listed(name for name in built_in_npus() if not name.startswith("+"))
            raise TosagenError(
                f"{text!r} is not a TOSA spec string, such as 'TOSA-1.0+INT+8k', nor an NPU's"
                f" .json file, nor the name of an NPU: {npus}"
            )
        try:
            facts = _facts_of((int(match[1]), int(match[2])))
            return _assemble(facts, {_part(facts, word) for word in match[3].split("+")[1:]})
        except TosagenError as error:
            raise TosagenError(f"{text!r}: {error}") from None

    @classmethod
    def all_versions_and_profiles(cls) -> list[TosaSpecification]:
        """List each version with each one of its profiles."""
        return [
            _assemble(backend.facts, {profile})
            for backend in backends().values()
            for profile in backend.facts.profiles
        ]

    @classmethod
    def all_versions_for_profile(cls, profile: str) -> list[TosaSpecification]:
        """List each version that has a profile of this name, with that profile."""
        specs = cls.all_versions_and_profiles()
        found = [spec for spec in specs if _fold(spec.profiles[0]) == _fold(profile)]
        if not found:
            known = ", ".join(dict.fromkeys(spec.profiles[0] for spec in specs))
            raise TosagenError(f"no TOSA version has a profile {profile!r}; there are {known}")
        return found

    def support_integer(self) -> bool:
        """Tell whether a profile offers quantised integer arithmetic."""
        return any(p.integer for n, p in self.backend.facts.profiles.items() if n in self.profiles)

    def support_float(self) -> bool:
        """Tell whether a profile offers floating-point arithmetic."""
        return any(p.floating for n, p in self.backend.facts.profiles.items() if n in self.profiles)

    def support_extension(self, extension: str) -> bool:
        """Tell whether the extension ("int16", "cf", "EXT-BF16") is part of this target."""
        return _fold(extension) in map(_fold, self.extensions)

    def supports(self, op: str, /, **arguments: Any) -> bool:
        """Tell whether an operator can be written with these types and enum values.

        Keys are version-neutral argument names: `supports("CAST", input=..., output=...)`.
        For an NPU, this is whether it has the operator so. Its limits on sizes play no part.
        """
        backend = self.backend
        key = (self.features, self.npu, op, *arguments.items())
        answer = backend.answers.get(key)
        if answer is None:
            definition = backend.definitions.get(op)
            answer = definition is not None and definition.supports(self, arguments)
            if answer and self.npu:
                answer = self._npu_has(self.npu, op, arguments)
            backend.answers[key] = answer
        return answer

    def _npu_has(self, npu: Npu, op: str, arguments: Mapping[str, object]) -> bool:
        limits = npu.operators.get(op)
        variables = {p.neutral: p.variable for p in self.backend.definitions[op].parameters}
        types = {variables.get(name) or name: value for name, value in arguments.items()}
        return limits is not None and limits.has_types(types) and limits.has_form(arguments)

    @property
    def tuning(self) -> Tuning:
        """What runs fast on the target. Without an NPU, this is what does on Ethos-U85."""
        return self.npu.tuning if self.npu else default_tuning()

    @property
    def backend(self) -> Backend:
        """The generated package in force for this version."""
        return backend_for(self.version)

    @property
    def draft(self) -> bool:
        return self.backend.facts.draft

    @property
    def schema(self) -> Schema:
        return self.backend.schema

    @property
    def level(self) -> Mapping[str, int]:
        """The level's limits by name, such as "MAX_RANK"."""
        try:
            return self.backend.facts.levels[self.level_name]
        except KeyError:
            raise TosagenError(f"{self.backend.package} has no level {self.level_name}") from None

    def __str__(self) -> str:
        if self.npu:
            return self.npu.source
        facts = self.backend.facts
        level = [] if self.level_name == facts.default_level else [self.level_name]
        return "+".join([f"TOSA-{facts.label}", *self.profiles, *self.extensions, *level])

    def __repr__(self) -> str:
        return f"TosaSpecification.create_from_string({str(self)!r})"


def as_specification(spec: str | TosaSpecification) -> TosaSpecification:
    if isinstance(spec, TosaSpecification):
        return spec
    if isinstance(spec, os.PathLike):
        return _of_vendor(os.fspath(spec))
    return TosaSpecification.create_from_string(spec)


class TosaSpecMapping(Generic[T]):
    """Values by version and profile. Levels and extensions play no part in a look-up."""

    def __init__(self) -> None:
        self._values: dict[tuple[tuple[int, int], str], list[T]] = {}

    def add(self, spec: str | TosaSpecification, value: T) -> None:
        """Add a value for the spec's version and each of its profiles."""
        spec = as_specification(spec)
        if spec.extensions:
            raise TosagenError(f"values are kept by version and profile, and {spec} has extensions")
        for profile in spec.profiles:
            self._values.setdefault((spec.version, profile), []).append(value)

    def get(self, spec: str | TosaSpecification) -> list[T]:
        """List the values of each of the spec's profiles, once each. `KeyError` if none."""
        spec = as_specification(spec)
        found: list[T] = []
        for profile in spec.profiles:
            earlier = set(map(id, found))
            values = self._values.get((spec.version, profile), [])
            found += [value for value in values if id(value) not in earlier]
        if not found:
            raise KeyError(f"no values for {spec}")
        return found


def _of_npu(npu: Npu, beside: str = "") -> TosaSpecification:
    """`beside` is the rest of a spec string such as "TOSA-1.0+INT+u55"."""
    spec = TosaSpecification.create_from_string(npu.tosa)
    if beside:
        asked = TosaSpecification.create_from_string(beside)
        if asked.version != spec.version or not asked.features <= spec.features:
            raise TosagenError(f"{npu.family} takes {npu.tosa}, which does not include {beside}")
    return replace(spec, npu=npu)


def _of_vendor(path: str) -> TosaSpecification:
    npu = read_npu(path)
    with about(path):
        if not _SPEC_STRING.fullmatch(npu.tosa):
            raise TosagenError(f"tosa must be a string such as 'TOSA-1.0+INT', not {npu.tosa!r}")
        spec = _of_npu(npu)
        check_names(npu.operators, "operators", spec.backend.definitions)
        for op, limits in npu.operators.items():
            check_limits(limits, spec.backend.definitions[op])
    return spec


def _facts_of(version: tuple[int, int]) -> VersionFacts:
    offered = backends()
    if not offered:
        raise TosagenError("no backend has been generated; run `tosagen generate`")
    if version not in offered:
        labels = _listed(backend.facts.label for backend in offered.values())
        raise TosagenError(f"there is no backend for this version; there are {labels}")
    return offered[version].facts


def _fold(word: str) -> str:
    word = re.sub(r"^(pro|ext)-", "", word.lower().replace("_", "-"))
    return _SHORT_FORMS.get(word, word)


def _part(facts: VersionFacts, word: str) -> str:
    """Give the proper spelling of one part of a spec string."""
    parts = {_fold(name): name for name in (*facts.levels, *facts.extensions, *facts.profiles)}
    if _fold(word) in parts:
        return parts[_fold(word)]
    hint = suggestion(_fold(word), parts) or "."
    raise TosagenError(
        f"TOSA {facts.label} has no {word!r}{hint} Profiles: {_listed(facts.profiles)}. "
        f"Extensions: {_listed(facts.extensions)}. Levels: {_listed(facts.levels)}."
    )


def _assemble(facts: VersionFacts, parts: set[str]) -> TosaSpecification:
    profiles = tuple(name for name in facts.profiles if name in parts)
    extensions = tuple(name for name in facts.extensions if name in parts)
    levels = [name for name in facts.levels if name in parts] or [facts.default_level]
    if not profiles:
        raise TosagenError(f"a profile is needed: {' or '.join('+' + p for p in facts.profiles)}")
    if len(levels) > 1:
        raise TosagenError(f"only one level can be given, not {_listed(levels)}")
    for extension in extensions:
        extended = facts.extensions[extension]
        if extended and parts.isdisjoint(extended):
            raise TosagenError(f"extension {extension} needs profile {' or '.join(extended)}")
    return TosaSpecification(facts.version, profiles, extensions, levels[0])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
