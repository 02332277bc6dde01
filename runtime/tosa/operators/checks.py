"""The checks that generated operator functions are written in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import Any

from tosagen.errors import UnsupportedError
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import bits_of
from tosagen.tosa.graph import Shape, Tensor
from tosagen.tosa.operators.definition import OperatorDefinition
from tosagen.tosa.operators.parameters import Constant, Output
from tosagen.tosa.operators.rules import RULES, OperatorUse
from tosagen.tosa.operators.rules.operands import numbers
from tosagen.tosa.operators.type_rows import NO_SCALES
from tosagen.tosa.operators.value_checks import ValueChecks


class Checker(ValueChecks):
    """Checks the tensors of one use of an operator, and makes its outputs."""

    __slots__ = ()

    def tensor(
        self, name: str, tensor: Tensor, min_rank: int = 0, max_rank: int | None = None
    ) -> None:
        """Check a tensor's rank, and its rank and size against the level."""
        if not isinstance(tensor, Tensor):
            raise self.error(f"{name} must be a tensor, not {tensor!r}")
        shape = tensor.shape
        rank = len(shape)
        if min_rank == max_rank != rank:
            raise self.error(f"{name} must have rank {min_rank}, and has shape {list(shape)}")
        if rank > self.level.get("MAX_RANK", rank):
            raise self._over_level(f"{name} has rank {rank}", rank, "MAX_RANK")
        if rank < min_rank or (max_rank is not None and rank > max_rank):
            bound = f"at least {min_rank}" if rank < min_rank else f"at most {max_rank}"
            raise UnsupportedError(
                f"{self.definition.name}: {name} has rank {rank}, "
                f"and {self.graph.spec} needs a rank of {bound}"
            )
        if shape and min(shape) < 1 and tensor.dtype != DType.SHAPE:
            raise UnsupportedError(
                f"{self.definition.name}: {name} has shape {list(shape)}, "
                "and TOSA needs every dimension to be at least 1"
            )
        size = int(prod(shape)) * (bits_of(tensor.dtype) // 8 or 1)
        if size >> self.level.get("MAX_LOG2_SIZE", size):
            # Before 1.0, the limit is that of one dimension, and a tensor may take twice as much.
            bits = size.bit_length() - (self.graph.spec.version < (1, 0))
            bits = max(bits, int(max(shape, default=0)).bit_length())
            if bits > self.level["MAX_LOG2_SIZE"]:
                raise self._over_level(f"{name} takes {size} bytes", bits, "MAX_LOG2_SIZE")

    def tensors(
        self, name: str, tensors: Sequence[Tensor], min_rank: int = 0, max_rank: int | None = None
    ) -> list[Tensor]:
        if not isinstance(tensors, list | tuple):
            raise self.error(f"{name} must be a list of tensors, not {tensors!r}")
        for index, tensor in enumerate(tensors):
            self.tensor(f"{name}[{index}]", tensor, min_rank, max_rank)
        return list(tensors)

    def shape(self, name: str, shape: Shape, expected: Shape) -> None:
        if shape != expected:
            raise self.error(f"{name} must have shape {list(expected)}, not {list(shape)}")

    def quotient(self, dividend: int, divisor: int) -> int:
        if divisor <= 0:
            raise self.error(f"the divisor of {dividend} must be positive, not {divisor}")
        return dividend // divisor

    def is_known(self, constant: Tensor) -> bool:
        """Tell whether an input has data, or is a shape that follows from constants."""
        return numbers(constant) is not None

    def item(self, constant: Tensor, index: int) -> int:
        """Give one value of an input that `is_known`."""
        return int((numbers(constant) or ())[index])

    def type_of(self, name: str, output: Output) -> DType | None:
        """Give the type that the caller asked of an output, if any."""
        if isinstance(output, Tensor):
            return output.dtype
        if output is not None and not isinstance(output, str):
            raise self.error(f"{name} must be a tensor, a type or None, not {output!r}")
        return output

    def common_type(self, name: str, tensors: Sequence[Tensor]) -> DType:
        dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
        if len(dtypes) != 1:
            got = " and ".join(dtypes) or "none"
            raise self.error(f"{name} must be one or more tensors of one type, and has {got}")
        return tensors[0].dtype

    def scaled_types(self, name: str, tensors: Sequence[Tensor]) -> dict[str, str]:
        """Give the types in a list of values and their optional scales."""
        if len(tensors) not in (1, 2):
            raise self.error(f"{name} must be 1 or 2 tensors, not {len(tensors)}")
        scales = tensors[1].dtype if len(tensors) == 2 else NO_SCALES
        return {name: tensors[0].dtype, f"{name}.scales": scales}

    def types(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Pick the type row that the target has for these argument types."""
        return self.definition.select_types(self.graph.spec, given)

    def rule(
        self, arguments: Mapping[Any, Any], types: Mapping[str, Any], outputs: Sequence[Output]
    ) -> Sequence[Shape | None]:
        """Apply the `ERROR_IF` conditions, and give each output's shape where it follows."""
        op = self.definition.name
        rule = RULES.get(op)
        shapes = None
        if rule is not None:
            if lost := _lost_arguments(self.definition, rule.reads):
                raise UnsupportedError(
                    f"{op} cannot be checked in TOSA {self.graph.spec.backend.facts.label}: its "
                    f"rule uses {lost}, which the operator no longer has; give the new name an "
                    "alias in specs/renames.json, or update the rule"
                )
            declared = [output if isinstance(output, Tensor) else None for output in outputs]
            shapes = rule.apply(OperatorUse(op, self.graph, arguments, types, declared))
        if shapes is None:
            return [None] * len(outputs)
        if len(shapes) != len(outputs):
            raise self.error(f"there must be {len(shapes)} outputs, not {len(outputs)}")
        return shapes

    def output(
        self,
        name: str,
        output: Output,
        dtype: DType | None,
        shape: Shape | None,
        otherwise: Shape | None = None,
    ) -> Tensor:
        """Check a declared output against the rule's `shape`, or else make the output.

        `otherwise` is the shape that the spec's argument table gives, for want of a rule.
        """
        if isinstance(output, Tensor):
            if output.data is not None and all(
                p.kind != "data" for p in self.definition.attributes
            ):
                raise self.error(f"{name} is the constant {output.name!r}, and cannot be written")
            if shape is not None:
                self.shape(name, output.shape, tuple(shape))
            return output
        shape = otherwise if shape is None else shape
        dtype = dtype or output
        if shape is None or dtype is None:
            raise self.error(f"{name} cannot be inferred from the arguments: pass it as a tensor")
        return self.graph.add_intermediate(shape, dtype)

    def output_list(
        self, name: str, outputs: Sequence[Tensor], shapes: Sequence[Shape | None]
    ) -> None:
        for index, (output, shape) in enumerate(zip(outputs, shapes, strict=True)):
            self.output(f"{name}[{index}]", output, None, shape)

    def output_shape(self, name: str, value: Sequence[int] | None, output: Tensor) -> list[int]:
        """Give an attribute that repeats the output's shape."""
        if value is not None:
            self.shape("the output", output.shape, tuple(self.integers(name, value)))
        return list(output.shape)

    def fill(self, name: str, tensor: Tensor, values: Constant) -> None:
        """Make `tensor` a constant."""
        tensor.data = self.fitted(name, self.data(name, values), tensor.dtype, tensor.shape)

    def variable_type(self, name: str) -> DType:
        if name not in self.graph.variables:
            raise self.error(f"no variable named {name!r} has been declared")
        return self.graph.variables[name].dtype

    def declare_variable(
        self, name: str, shape: Sequence[int], dtype: DType, initial: Constant | None
    ) -> None:
        variable = Tensor(name, tuple(shape), dtype)
        self.tensor(name, variable)
        if isinstance(initial, Tensor) and initial.dtype != dtype:
            raise self.error(f"the initial value must be {dtype}, not {initial.dtype}")
        if initial is not None:
            self.fill("the initial value", variable, initial)
        self.graph.variables[name] = variable


@cache
def _lost_arguments(definition: OperatorDefinition, reads: frozenset[str]) -> str:
    """Name the arguments that a rule uses and its operator lacks."""
    known = {parameter.neutral for parameter in definition.parameters}
    return ", ".join(sorted(reads.difference(known, definition.implied)))
