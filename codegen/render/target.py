"""One version as a lowering target: what spec strings call its parts, and what it can write."""

import re
from functools import cached_property

from tosagen.codegen.model import Requirement, Spec
from tosagen.codegen.render.facts import Facts
from tosagen.codegen.render.names import dtype_name, extension_name, profile_name

_BLOCK_SCALED = re.compile(r"BS(\d+)_([A-Z0-9]+)_([A-Z0-9]+)")


class Target:
    def __init__(self, spec: Spec, facts: Facts) -> None:
        self.spec = spec
        self.facts = facts
        self.label = spec.version.label
        self.wire = facts.wire_for(spec.version)
        self.enums = {enum.name: enum for enum in spec.enums}
        self.limits = {name for level in spec.levels for name in level.limits}
        self.notices: list[str] = []

    def notice(self, text: str) -> None:
        self.notices.append(f"TOSA {self.label}: {text}")

    @cached_property
    def profiles(self) -> list[str]:
        """The profiles on offer, integer ones first.

        One that makes inputs of attributes is left out: a file has one form for each operator.
        """
        arguments = [a for operator in self.spec.operators for a in operator.arguments]
        other_form = {profile for argument in arguments for profile in argument.input_in}
        offered = [profile for profile in self.spec.profiles if profile not in other_form]
        return sorted(offered, key=self.is_floating)

    def is_floating(self, profile: str) -> bool:
        types = {dtype_name(t) for _, row in self._rows_of(profile) for t in row if t}
        return any(name.startswith(("FP", "BF")) for name in types)

    def is_integer(self, profile: str) -> bool:
        """Tell whether it has all the rows of a profile without floats (perhaps itself)."""
        return any(
            self._rows_of(other) <= self._rows_of(profile)
            for other in self.profiles
            if not self.is_floating(other)
        )

    def feature(self, name: str) -> str:
        """Give the spec string's word for a profile or an extension."""
        return profile_name(name) if name in self.spec.profiles else extension_name(name)

    def needs(self, requirement: Requirement) -> tuple[str, ...]:
        """Write each alternative that is on offer as in a spec string: "FP+int64"."""
        order = self._order
        alternatives = [
            sorted(order[name] for name in names)
            for names in requirement
            if all(name in order for name in names)
        ]
        return tuple("+".join(word for _, word in words) for words in sorted(alternatives))

    def can_write(self, dtype: str) -> bool:
        dtypes = self.wire.enums["DType"]
        if block := _BLOCK_SCALED.fullmatch(dtype):
            shapes = self.wire.enums.get("BlockShape", frozenset())
            return f"BLOCK_SHAPE_{block[1]}" in shapes and {block[2], block[3]} <= dtypes
        return dtype in dtypes

    @cached_property
    def _order(self) -> dict[str, tuple[int, str]]:
        names = [*self.profiles, *(extension.name for extension in self.spec.extensions)]
        return {name: (index, self.feature(name)) for index, name in enumerate(names)}

    def _rows_of(self, profile: str) -> set[tuple[str, tuple[str | None, ...]]]:
        return {
            (operator.name, row.types)
            for operator in self.spec.operators
            for row in operator.rows
            if (profile,) in row.needs
        }
