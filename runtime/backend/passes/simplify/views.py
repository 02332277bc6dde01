"""Values whose RESHAPEs and TRANSPOSEs are pending, and the graph that they are written into."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import NamedTuple

from tosagen.backend.passes.editing import replace_inputs, trace_to
from tosagen.backend.passes.simplify.constants import ConstantPool
from tosagen.backend.passes.simplify.layout import Runs, Step, in_order, steps
from tosagen.backend.passes.simplify.movable import with_operands
from tosagen.generated import ops
from tosagen.generated.enums import DType, Op
from tosagen.tosa.graph import Operator, Shape, Tensor, TosaGraph
from tosagen.tosa.operators.views import Stateful


class View(NamedTuple):
    """The elements of `stored`, read in the order of `runs`, as a tensor of `shape`."""

    stored: Tensor
    runs: Runs
    shape: Shape
    innermost: int | None
    """The axis that is stored last, if known. The runs cannot tell that of an axis of size 1."""
    cause: Operator | None = None
    """The operator to which the pending ones are traced."""

    @staticmethod
    def of(tensor: Tensor) -> "View":
        return View(tensor, in_order(tensor.shape), tensor.shape, tensor.rank - 1)

    @property
    def steps(self) -> tuple[Step, ...]:
        return steps(self.stored.shape, self.runs, self.shape)


def step_cost(step: Step, size: int, largest: int) -> float:
    """Weigh an operator on `size` elements: any TRANSPOSE is worse than two RESHAPEs."""
    return 3 + size / largest if step[0] == Op.TRANSPOSE else 1


class Emitter:
    """Appends operators to a graph, unless an equal one is there already."""

    def __init__(self, graph: TosaGraph, pool: ConstantPool) -> None:
        self._graph = graph
        self._pool = pool
        self._operators: dict[Hashable, Operator] = {}
        self._checked: dict[Hashable, Shape] = {}
        self._steps: dict[tuple[Tensor, Step], Tensor] = {}

    def keep(self, operator: Operator) -> list[Tensor]:
        """Append an operator that was checked before, and give the tensors with its results."""
        if operator.outputs and not isinstance(operator, Stateful):
            key = (
                operator.op,
                operator.outputs[0].dtype,
                operator.outputs[0].shape,
                *operator.inputs,
                *[tuple(v) if isinstance(v, list) else v for v in operator.attributes.values()],
            )
            earlier = self._operators.setdefault(key, operator)
            if earlier is not operator:
                return earlier.outputs
        self._graph.operators.append(operator)
        return operator.outputs

    def emit(
        self, cause: Operator | None, op: str, arguments: Mapping[str, object], dtype: DType
    ) -> Tensor:
        self._graph.emit(op, arguments, [dtype])
        return self._keep_last(cause)

    def emit_on(self, operator: Operator, operands: list[Tensor]) -> Tensor:
        """Run an elementwise operator on its operands in another frame.

        Its values have passed the checks, so each set of shapes and types needs them only once.
        """
        dtype, inputs = operator.outputs[0].dtype, [*operands, *operator.inputs[len(operands) :]]
        key = (operator.op, dtype, *[(tensor.shape, tensor.dtype) for tensor in inputs])
        arguments = with_operands(operator, operands)
        if key not in self._checked:
            result = self.emit(operator, operator.op, arguments, dtype)
            self._checked[key] = result.shape
            return result
        result = self._graph.add_intermediate(self._checked[key], dtype)
        self._graph.append(operator.op, arguments, inputs, operator.attributes, [result])
        return self._keep_last(operator)

    def _keep_last(self, cause: Operator | None) -> Tensor:
        operator = trace_to(cause, self._graph.operators.pop())
        replace_inputs(operator, self._pool.share)
        return self.keep(operator)[0]

    def materialise(self, view: View) -> Tensor:
        """Carry out what is pending: with operators, or for a constant as a NumPy view."""
        tensor = view.stored
        for step in view.steps:
            tensor = self._moved(tensor, step, view.cause)
        return self._pool.share(tensor)

    def cost(self, view: View, largest: int) -> float:
        """Weigh the operators that `materialise` would add."""
        if view.stored.data is not None:
            return 0
        tensor, pending = view.stored, list(view.steps)
        while pending and (tensor, pending[0]) in self._steps:
            tensor = self._steps[tensor, pending.pop(0)]
        return sum(step_cost(step, prod(view.shape), largest) for step in pending)

    def _moved(self, tensor: Tensor, step: Step, cause: Operator | None) -> Tensor:
        if (tensor, step) not in self._steps:
            self._steps[tensor, step] = self._apply(step, tensor, cause)
        return self._steps[tensor, step]

    def _apply(self, step: Step, tensor: Tensor, cause: Operator | None) -> Tensor:
        op, values = step
        if tensor.data is not None:
            data = (
                tensor.data.reshape(values) if op == Op.RESHAPE else tensor.data.transpose(values)
            )
            return self._graph.add_const(data.shape, tensor.dtype, data)
        producer = tensor.producer
        if isinstance(producer, ops.Rescale) and _widens(producer):
            # Move the narrow values. Vela also fuses a RESCALE only with its direct reader.
            narrow = ops.Arguments(input=self._moved(producer.input, step, cause))
            return self.emit(producer, Op.RESCALE, {**producer.arguments, **narrow}, tensor.dtype)
        arguments = ops.Arguments(input1=tensor)
        arguments["shape" if op == Op.RESHAPE else "perms"] = values
        return self.emit(cause, op, arguments, tensor.dtype)


def _widens(rescale: ops.Rescale) -> bool:
    narrow = rescale.input.dtype in (DType.INT8, DType.INT16)
    return narrow and rescale.output.dtype == DType.INT32 and not rescale.per_channel
