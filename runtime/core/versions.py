"""The TOSA versions on offer, as generated packages declare them on import."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from tosagen.errors import TosagenError, UnsupportedError

if TYPE_CHECKING:
    from tosagen.core.definition import OperatorDefinition

BUILT_IN = "tosagen.generated"


@dataclass(frozen=True)
class Profile:
    """The kinds of arithmetic that a profile is for."""

    integer: bool
    floating: bool


@dataclass(frozen=True)
class VersionFacts:
    """All that a spec string can say about one version. Names are those of spec strings."""

    version: tuple[int, int]
    draft: bool
    profiles: Mapping[str, Profile]
    extensions: Mapping[str, tuple[str, ...]]
    """The profiles that each extension can extend."""
    levels: Mapping[str, Mapping[str, int]]
    default_level: str
    wire: str
    """The name of the wire-format facts in `tosagen.specs`."""
    header: tuple[int, int, int]
    """The version that a file states."""

    @property
    def label(self) -> str:
        return "{}.{}".format(*self.version)


class Backend:
    """One version of one generated package. Its operators are imported on first use."""

    def __init__(self, root: str, facts: VersionFacts) -> None:
        self.facts = facts
        self._root = root
        self.answers: dict[object, bool] = {}
        """What `TosaSpecification.supports` found. It goes when the backend is replaced."""

    @cached_property
    def package(self) -> str:
        """The name of the version's package, which is imported and has registered its visitors."""
        name = "{}.v{}_{}".format(self._root, *self.facts.version)
        try:
            return import_module(name).__name__
        except (ImportError, SyntaxError) as error:
            raise TosagenError(f"{name} is broken: {error}; run `tosagen generate`") from error

    @cached_property
    def definitions(self) -> dict[str, OperatorDefinition]:
        return {operator.name: operator for operator in import_module(self.package).OPERATORS}

    def definition(self, op: str) -> OperatorDefinition:
        try:
            return self.definitions[op]
        except KeyError:
            raise UnsupportedError(f"TOSA {self.facts.label} has no operator {op}") from None


_backends: dict[tuple[int, int], Backend] = {}


def declare_versions(root: str, versions: Iterable[VersionFacts]) -> None:
    """Offer a generated package's versions. Any other package's replace the built-in ones."""
    for facts in versions:
        if root != BUILT_IN or facts.version not in _backends:
            _backends[facts.version] = Backend(root, facts)


def backends() -> dict[tuple[int, int], Backend]:
    """Give the backend in force for each version, oldest first."""
    import_module(BUILT_IN)
    return dict(sorted(_backends.items()))


def backend_for(version: tuple[int, int]) -> Backend:
    return _backends.get(version) or backends()[version]
