"""Checks of attributes and constant inputs. Each returns the value in its plain form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import INTEGER_RANGES, as_array
from tosagen.tosa.graph import NDArray, Tensor, TosaGraph
from tosagen.tosa.operators.definition import OperatorDefinition
from tosagen.tosa.operators.parameters import Constant, Member
from tosagen.tosa.operators.type_rows import lacking

_UNSIGNED_BITS = {DType.INT8: 8, DType.INT16: 16}


class ValueChecks:
    """One use of an operator. `name` is always the spec's name for the argument."""

    __slots__ = ("definition", "graph", "level")

    def __init__(self, definition: OperatorDefinition, graph: TosaGraph) -> None:
        self.definition = definition
        self.graph = graph
        self.level = graph.spec.level

    def error(self, reason: str) -> TosagenError:
        return TosagenError(f"{self.definition.name}: {reason}")

    def limit(self, what: str, value: int, limit: str) -> None:
        """Check that `value` is at most the level's `limit`."""
        if value > self.level.get(limit, value):
            raise self._over_level(f"{what} is {value}", value, limit)

    def flag(self, name: str, value: object) -> bool:
        if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
            raise self.error(f"{name} must be True or False, not {value!r}")
        return bool(value)

    def text(self, name: str, value: object) -> str:
        if not isinstance(value, str):
            raise self.error(f"{name} must be a string, not {value!r}")
        return value

    def blob(self, name: str, value: object) -> bytes:
        return bytes(value) if isinstance(value, bytes) else self.text(name, value).encode()

    def subgraph(self, name: str, value: object) -> TosaGraph:
        if not isinstance(value, TosaGraph) or value is self.graph:
            raise self.error(f"{name} must be a graph from add_subgraph, not {value!r}")
        if value.spec != self.graph.spec:
            raise self.error(f"{name} is for {value.spec}, not {self.graph.spec}")
        self.limit("the nesting depth", self.graph.depth + 1, "MAX_NESTING")
        return value

    def member(self, name: str, value: object) -> Member:
        """Check a value of an enum, and that the target has the extension that it needs."""
        members = self.definition.parameter(name).members or {}
        member = members.get(value) if isinstance(value, str) else None
        spec = self.graph.spec
        if member is None:
            raise UnsupportedError(
                f"{self.definition.name}: {name} must be one of {', '.join(members)}, not {value}"
            )
        if member.extension and member.extension not in spec.features:
            raise lacking(spec, f"{self.definition.name} with {name} {value}", [member.extension])
        if member.wire is None:
            raise self.unwritable(f"{name} {value}")
        return member

    def dtype(self, name: str, value: Any) -> DType:
        """Check a value of an enum of element types."""
        self.member(name, value)
        return value if isinstance(value, DType) else DType.__members__.get(value, value)

    def unset(self, name: str, value: Any) -> None:
        """Check that an attribute which the file format lacks is left at its default."""
        default = self.definition.parameter(name).default
        if value is not None and (default is None or not np.array_equal(value, default)):
            raise self.unwritable(name)

    def unwritable(self, what: str) -> UnsupportedError:
        wire = self.graph.spec.schema.name
        return UnsupportedError(f"{self.definition.name}: the {wire} file format lacks {what}")

    def data(self, name: str, value: object) -> NDArray:
        """Give the values of a constant, however it was given."""
        if isinstance(value, Tensor):
            if value.data is None:
                raise UnsupportedError(
                    f"{self.definition.name}: {name} must be a constant in {self.graph.spec}"
                )
            return value.data
        try:
            array = np.asarray(value)
        except (TypeError, ValueError):
            array = None
        if array is None or array.dtype.kind in "OSUcmM":
            raise self.error(f"{name} must be numbers that fit in 64 bits, not {value!r}")
        return array

    def fitted(self, name: str, values: NDArray, dtype: DType, shape: tuple[int, ...]) -> NDArray:
        """Hold values in a type and a shape that they must fit."""
        try:
            return as_array(values, dtype, shape)
        except TosagenError as error:
            raise type(error)(f"{self.definition.name}: {name}: {error}") from None

    def integers(self, name: str, value: Any, dtype: DType = DType.INT32) -> list[int]:
        """Give a flat list of integers, each of which fits in `dtype`."""
        if type(value) in (tuple, list) and _fit(value, dtype):
            return list(value)
        array = self.data(name, value)
        storage = dtype if dtype in INTEGER_RANGES else DType.INT64
        items: list[int] = self.fitted(name, array, storage, (array.size,)).tolist()
        return items

    def integer(
        self, name: str, value: object, dtype: DType = DType.INT32, unsigned: bool = False
    ) -> int:
        """Give one integer that fits in `dtype`. If `unsigned`, its bits are read so."""
        if unsigned and dtype in _UNSIGNED_BITS:
            return self._signed(name, value, dtype) % (1 << _UNSIGNED_BITS[dtype])
        low, high = INTEGER_RANGES.get(dtype, (0, 0))
        if type(value) is int and low <= value <= high:
            return value
        items = self.integers(name, value, dtype)
        self.length(name, items, 1)
        return items[0]

    def number(self, name: str, value: object, dtype: DType) -> float:
        """Give one number, rounded to `dtype` if that is a float type."""
        if dtype in INTEGER_RANGES:
            return self.integer(name, value, dtype)
        array = self.data(name, value)
        self.length(name, range(array.size), 1)
        return float(self.fitted(name, array, dtype, ()))

    def length(self, name: str, items: Sequence[object], expected: int) -> None:
        if len(items) != expected:
            raise self.error(f"{name} must have length {expected}, not {len(items)}")

    def constant(self, name: str, value: Constant, dtype: DType, unsigned: bool = False) -> Tensor:
        """Give the tensor for a constant input, adding it if plain values were given."""
        if isinstance(value, Tensor):
            if value.dtype != dtype:
                raise self.error(f"{name} must be {dtype}, not {value.dtype}")
            if value.data is None:
                self._require_constant(name)
            return value
        if unsigned and dtype in _UNSIGNED_BITS:
            value = self._signed(name, value, dtype)
        items: Any = value if isinstance(value, (list, tuple)) else [value]
        if dtype in INTEGER_RANGES and _fit(items, dtype):
            return self.graph.add_integers(tuple(items), dtype)
        if type(value) is int and value == 0:
            return self.graph.add_integers((0,), dtype)
        array = self.data(name, value)
        shape = array.shape or (1,)
        return self.graph.add_const(shape, dtype, self.fitted(name, array, dtype, shape))

    def shape_value(self, name: str, value: Constant) -> Tensor:
        """Give the tensor for a shape input. What shape operators compute counts as constant."""
        if isinstance(value, Tensor) and (value.dtype == DType.SHAPE or value.data is None):
            if value.dtype != DType.SHAPE or value.rank != 1:
                raise self.error(f"{name} must be a shape, not {value.dtype} {list(value.shape)}")
            if value.data is None and value.producer is None:
                self._require_constant(name)
            return value
        items = self.integers(name, value, DType.INT64)
        for extreme in (min(items, default=0), max(items, default=0)):
            bits = (extreme if extreme >= 0 else ~extreme).bit_length()
            if bits > self.level.get("MAX_LOG2_SIZE", bits):
                raise self._over_level(f"{name} holds {extreme}", bits, "MAX_LOG2_SIZE")
        return self.graph.add_integers(tuple(items), DType.SHAPE)

    def shape_values(self, name: str, values: object) -> list[Tensor]:
        if not isinstance(values, list | tuple):
            raise self.error(f"{name} must be a list of shapes, not {values!r}")
        return [self.shape_value(name, value) for value in values]

    def _signed(self, name: str, value: object, dtype: DType) -> int:
        """Give the signed integer with the bits of a value, which may be given either way."""
        number = self.integer(name, value)
        half = 1 << (_UNSIGNED_BITS[dtype] - 1)
        if not -half <= number < 2 * half:
            raise self.error(f"{name} {number} does not fit in unsigned {dtype}")
        return number - 2 * half if number >= half else number

    def _require_constant(self, name: str) -> None:
        parameter, spec = self.definition.parameter(name), self.graph.spec
        if parameter.constant and spec.features.isdisjoint(parameter.constant_unless):
            subject = f"{self.definition.name} with a {name} that is not a constant"
            raise lacking(spec, subject, parameter.constant_unless)

    def _over_level(self, finding: str, value: int, limit: str) -> UnsupportedError:
        spec = self.graph.spec
        facts = spec.backend.facts
        roomier = [
            name for name, limits in facts.levels.items() if value <= limits.get(limit, value)
        ]
        advice = " or ".join(
            (
                f"level {name} (leave out +{spec.level_name})"
                if name == facts.default_level
                else f"level {name} (+{name})"
            )
            for name in roomier
        )
        return UnsupportedError(
            f"{self.definition.name}: {finding}, which is beyond {limit} = {self.level[limit]} "
            f"at level {spec.level_name} of {spec}; "
            + (f"it needs {advice}" if advice else "no level allows it"),
            tuple(f"+{name}" for name in roomier),
        )


def _fit(items: Sequence[Any], dtype: DType) -> bool:
    """Tell whether all are Python's integers, within the type's range. That needs no NumPy."""
    low, high = INTEGER_RANGES.get(dtype, (0, -1))
    return not [item for item in items if type(item) is not int or not low <= item <= high]
