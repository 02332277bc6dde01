"""The in-memory TOSA graph that visitors build and writers serialise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

import numpy.typing as npt

from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import as_array
from tosagen.tosa.graph_text import graph_text
from tosagen.tosa.targets.specification import TosaSpecification, as_specification

if TYPE_CHECKING:
    from tosagen.tosa.operators.definition import OperatorDefinition

Shape = tuple[int, ...]
NDArray = npt.NDArray[Any]

PORTABLE_RANK = 6
"""The highest rank that every level and implementation takes. Nothing introduces a higher one."""

_SHARED_CONSTANT_SIZE = 16
"""Constants of up to this many elements (zero points, shapes) are stored once per graph."""


@dataclass(eq=False, slots=True)
class Tensor:
    """A TOSA tensor, or with `DType.SHAPE` a shape value (whose `shape` is its length)."""

    name: str
    shape: Shape
    dtype: DType
    data: NDArray | None = field(default=None, repr=False)
    """A constant's values, possibly a strided view. Writers emit its CONST or CONST_SHAPE."""
    producer: Operator | None = field(default=None, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(eq=False, slots=True)
class Operator:
    """One operator, both as it was asked for and as the target version encodes it.

    Once checked, it is an instance of its own class in `tosagen.generated.ops`.
    """

    operand_names: ClassVar[tuple[str, ...]] = ()

    op: str
    arguments: dict[str, Any]
    """Inputs and attributes under their version-neutral names, fit for `TosaGraph.emit`."""
    inputs: list[Tensor]
    attributes: dict[str, Any]
    """By wire field: ints, bools, strings, enum member names, lists, bytes and subgraphs."""
    outputs: list[Tensor]
    origin: Any = None
    """The FX node that it came from, if any."""
    location: str | None = None
    """Text for the operator's location in the file."""

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that hold data, without parameters such as shapes and zero points."""
        operands: list[Tensor] = []
        for name in self.operand_names:
            given = self.arguments[name]
            operands += (given,) if isinstance(given, Tensor) else given
        return operands

    @property
    def subgraphs(self) -> dict[str, TosaGraph]:
        """The graphs that it runs, by wire field."""
        return {name: x for name, x in self.attributes.items() if isinstance(x, TosaGraph)}

    @property
    def has_constant_parameters(self) -> bool:
        return all(tensor.data is not None for tensor in self.inputs[len(self.operands) :])


class TosaGraph:
    """One basic block. Every operator enters it through the target version's generated checks."""

    def __init__(
        self, spec: TosaSpecification | str, name: str = "main", parent: TosaGraph | None = None
    ) -> None:
        self.spec = as_specification(spec)
        self.name = name
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.operators: list[Operator] = []
        self.tensors: dict[str, Tensor] = {}
        self.origin: Any = None
        """Recorded on each operator that is added."""
        self.traced_later: bool = parent.traced_later if parent else False
        """Whether the debug hook hears of the operators only once they are simplified."""
        self.depth: int = parent.depth + 1 if parent else 0
        self.variables: dict[str, Tensor] = parent.variables if parent else {}
        """What VARIABLE declared, by name, with any initial value as `data`."""
        self._numbers: Iterator[int] = parent._numbers if parent else count()
        self._small_constants: dict[tuple[str, Shape, bytes], Tensor] = {}
        self._integers: dict[tuple[tuple[int, ...], DType], Tensor] = {}

    def __str__(self) -> str:
        return graph_text(self)

    @contextmanager
    def attributed_to(self, origin: object) -> Iterator[None]:
        """Put the operators that are added meanwhile, and any refusal, down to another node."""
        former, self.origin = self.origin, origin
        try:
            yield
        except TosagenError as error:
            error.origin = error.origin or origin
            raise
        finally:
            self.origin = former

    def add_const(
        self, shape: Sequence[int], dtype: DType, values: object, name: str | None = None
    ) -> Tensor:
        """Add a constant. `values` fill `shape` in row-major order, or are one number."""
        data = as_array(values, dtype, tuple(shape))
        if name is not None or data.size > _SHARED_CONSTANT_SIZE:
            return self._define(name, data.shape, dtype, data)
        key = (dtype, data.shape, data.tobytes())
        if key not in self._small_constants:
            self._small_constants[key] = self._define(None, data.shape, dtype, data)
        return self._small_constants[key]

    def add_integers(self, items: tuple[int, ...], dtype: DType) -> Tensor:
        """Add a constant of rank 1. Converting one again would cost more than its operator."""
        if (tensor := self._integers.get((items, dtype))) is None:
            tensor = self.add_const((len(items),), dtype, items)
            if len(items) <= _SHARED_CONSTANT_SIZE:
                self._integers[items, dtype] = tensor
        return tensor

    def add_intermediate(
        self, shape: Sequence[int], dtype: DType, name: str | None = None
    ) -> Tensor:
        """Declare a tensor that an operator will write."""
        return self._define(name, tuple(shape), dtype, None)

    def add_operator(
        self,
        op: str,
        inputs: Sequence[object],
        outputs: Sequence[object],
        attributes: Mapping[str, object] | None = None,
    ) -> None:
        """Add an operator. Operands are tensors, `TosaArg`s or names, in the spec's order.

        A constant input may be given by name among the `attributes`, as a plain value.
        """
        definition = self.definition(op)
        for role, operands in (("inputs", inputs), ("outputs", outputs)):
            if not isinstance(operands, list | tuple):
                raise TosagenError(f"{op}: the {role} must be a list, not {operands!r}")
        tensors = {name for p in definition.inputs for name in (p.name, p.neutral)}
        named = {
            name: value if isinstance(value, str) and name not in tensors else self._operand(value)
            for name, value in (attributes or {}).items()
        }
        definition.emit(self, definition.bind(self._operand(inputs), named), self._operand(outputs))

    def add_input(self, shape: Sequence[int], dtype: DType, name: str | None = None) -> Tensor:
        """Declare the graph's next input."""
        self.inputs.append(self.add_intermediate(shape, dtype, name))
        return self.inputs[-1]

    def add_subgraph(self, name: str) -> TosaGraph:
        """Start a graph for a control-flow operator of this one."""
        return TosaGraph(self.spec, f"{name}_{next(self._numbers)}", self)

    def definition(self, op: str) -> OperatorDefinition:
        """Find the target version's generated definition of an operator, or refuse."""
        return self.spec.backend.definition(op)

    def class_of(self, op: str) -> type[Operator]:
        """Find an operator's generated class, whose base classes are its traits."""
        return self.spec.backend.classes.get(op, Operator)

    def emit(
        self,
        op: str,
        arguments: Mapping[str, object],
        outputs: Sequence[Tensor | DType | None] | None = None,
    ) -> list[Tensor]:
        """Add an operator from version-neutral arguments, and return its outputs.

        Each output is a declared tensor, which is checked, or a type or None, which is inferred.
        """
        return self.definition(op).emit(self, arguments, outputs)

    def append(
        self,
        op: str,
        arguments: dict[str, Any],
        inputs: list[Tensor],
        attributes: dict[str, Any],
        outputs: list[Tensor],
    ) -> None:
        """Record an operator that has been checked. For generated modules."""
        operator = self.class_of(op)(op, arguments, inputs, attributes, outputs, self.origin)
        for output in outputs:
            output.producer = operator
        self.operators.append(operator)

    def walk(self) -> Iterator[TosaGraph]:
        """Yield this graph, then each graph nested in it, once."""
        seen = {self}
        pending = [self]
        for graph in pending:
            yield graph
            for operator in graph.operators:
                for value in operator.attributes.values():
                    if isinstance(value, TosaGraph) and value not in seen:
                        seen.add(value)
                        pending.append(value)

    def constants(self) -> list[Tensor]:
        """List the constants that an operator or an output uses, in order of first use."""
        used = [tensor for operator in self.operators for tensor in operator.inputs]
        return [t for t in dict.fromkeys(used + self.outputs) if t.data is not None]

    def _define(self, name: str | None, shape: Shape, dtype: DType, data: NDArray | None) -> Tensor:
        if name in self.tensors:
            raise TosagenError(f"the graph already has a tensor named {name!r}")
        while name is None or name in self.tensors:
            name = f"t{next(self._numbers)}"
        tensor = self.tensors[name] = Tensor(name, shape, dtype, data)
        return tensor

    def _operand(self, operand: object) -> Any:
        if isinstance(operand, str):
            if operand not in self.tensors:
                raise TosagenError(f"the graph has no tensor named {operand!r}")
            return self.tensors[operand]
        if isinstance(operand, list | tuple):
            return [self._operand(item) for item in operand]
        return operand.operand() if hasattr(operand, "operand") else operand
