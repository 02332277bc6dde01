"""What the generated classes in `ops/` are made of: traits, and typed access to arguments.

Each checked operator in a graph is an instance of its own class, such as `ops.Conv2d`. Traits are
base classes. `specs/supplement.json` says which of the specification's groups have each trait, so
a new operator gets them from its group.
"""

from __future__ import annotations

from typing import Any, Generic, TypeVar

import numpy as np

from tosagen.errors import UnsupportedError
from tosagen.tosa.graph import NDArray, Operator, Tensor

T = TypeVar("T")


def known_values(argument: object) -> NDArray | None:
    """Give an argument's values as a flat array, or None if they are computed at run time."""
    data = argument.data if isinstance(argument, Tensor) else np.asarray(argument)
    return None if data is None else data.reshape(-1)


class Attribute(Generic[T]):
    """An argument as it was given. `default` applies in a version that lacks the argument."""

    def __init__(self, name: str, default: Any = None) -> None:
        self._name, self._default = name, default

    def __get__(self, operator: Operator, owner: object = None) -> T:
        value: T = operator.arguments.get(self._name, self._default)
        return value


class Values(Attribute[list[T]]):
    """The numbers in a constant argument, whether the version holds it as an input or not."""

    def __get__(self, operator: Operator, owner: object = None) -> list[T]:
        values: list[T] = _constant(operator, self._name, self._default).tolist()
        return values


class Value(Attribute[T]):
    """The same for an argument that holds one number, such as a zero point."""

    def __get__(self, operator: Operator, owner: object = None) -> T:
        value: T = operator.arguments.get(self._name, self._default)
        return value if type(value) is int else _constant(operator, self._name, value).item(0)


def _constant(operator: Operator, name: str, default: object) -> NDArray:
    """Refuse values that are computed at run time, so that a rule that reads them declines."""
    values = known_values(operator.arguments.get(name, default))
    if values is None:
        raise UnsupportedError(f"{operator.op} needs a constant {name} here")
    return values


class Result:
    """One of an operator's outputs."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, operator: Operator, owner: object = None) -> Tensor:
        return operator.outputs[self._index]


class Size:
    """The size of an axis that the specification names, such as KH."""

    def __init__(self, tensor: str, axis: int) -> None:
        self._tensor, self._axis = tensor, axis

    def __get__(self, operator: Operator, owner: object = None) -> int:
        size: int = getattr(operator, self._tensor).shape[self._axis]
        return size


class Elementwise(Operator):
    """Each element of the result depends only on the operands' elements at the same place."""


class Reduction(Operator):
    """It reduces one axis to size 1."""

    axis = Attribute[int]("axis")


class Movement(Operator):
    """The result holds elements of the operands and nothing else."""


class Signless(Operator):
    """It passes elements on without reading them as numbers."""


class Stateful(Operator):
    """It may read or write state, so two equal calls can give different results."""


class ShapeArithmetic(Operator):
    """It computes or checks shape values."""
