"""Delay each RESHAPE and TRANSPOSE until an operator cannot do without it.

Most then meet their inverse and vanish. On the way, no-ops and repeated operators are dropped.
"""

from collections import Counter
from enum import IntEnum
from math import inf, prod

from tosagen.backend.passes.editing import (
    drop_dead_operators,
    drop_unused_tensors,
    replace_inputs,
    trace_to,
)
from tosagen.backend.passes.simplify.constants import LARGE, ConstantPool
from tosagen.backend.passes.simplify.frame import ACTIVE, Frame, frame_of
from tosagen.backend.passes.simplify.layout import steps, transposed
from tosagen.backend.passes.simplify.movable import (
    arguments_in,
    fits,
    operands_of,
    roles_of,
    with_operands,
)
from tosagen.backend.passes.simplify.no_ops import passed_through, undoes_cast
from tosagen.backend.passes.simplify.views import Emitter, View, step_cost
from tosagen.generated import ops
from tosagen.generated.builder import Builder
from tosagen.generated.enums import DType, Op
from tosagen.tosa.graph import Operator, Tensor, TosaGraph

_MAX_FRAMES = 3
"""How many frames are weighed for one operator, so that a wide CONCAT stays linear."""


class _Need(IntEnum):
    """How much of a value's original layout its readers are sure to ask for."""

    NOTHING = 0
    ORDER = 1
    SHAPE = 2


def propagate_layouts(graph: TosaGraph) -> None:
    _Propagation(graph).run()
    drop_dead_operators(graph)
    drop_unused_tensors(graph)


class _Propagation:
    def __init__(self, graph: TosaGraph) -> None:
        self.graph = graph
        self.pool = ConstantPool()
        self.emitter = Emitter(graph, self.pool)
        self.uses = Counter([t for o in graph.operators for t in o.inputs] + graph.outputs)
        self.slices = Counter(o.input1 for o in graph.operators if isinstance(o, ops.Slice))
        self.views: dict[Tensor, View] = {}
        """For each tensor of the old graph that the new one does not hold as it was."""
        self.free_types: dict[DType, bool] = {}
        self.movable: dict[Operator, list[Tensor]] = {}
        self.pinned = set(graph.outputs)
        """Tensors that an output or an immovable operator needs as they were."""
        self.needs: dict[Tensor, _Need] = {}

    def run(self) -> None:
        self._look_ahead()
        operators, self.graph.operators = self.graph.operators, []
        for operator in operators:
            view = self._as_view(operator) or self._in_best_frame(operator)
            if view is None:
                self._keep(operator)
            else:
                self.views[operator.outputs[0]] = view
        self._write_outputs()

    def _look_ahead(self) -> None:
        for operator in reversed(self.graph.operators):
            operands = operands_of(operator)
            if operands and all(self._is_free(t.dtype) for t in (*operands, *operator.outputs)):
                self.movable[operator] = operands
                need = self._need(operator.outputs[0])
            elif isinstance(operator, ops.Reshape):
                need = min(self._need(operator.outputs[0]), _Need.ORDER)
            elif isinstance(operator, ops.Transpose):
                need = _Need.NOTHING
            else:
                self.pinned.update(operator.inputs)
                continue
            for tensor in operator.inputs:
                self.needs[tensor] = min(need, self.needs.get(tensor, need))

    def _need(self, tensor: Tensor) -> _Need:
        return _Need.SHAPE if tensor in self.pinned else self.needs[tensor]

    def _is_free(self, dtype: DType) -> bool:
        """Tell whether the target can rearrange tensors of a type."""
        if dtype not in self.free_types:
            self.free_types[dtype] = all(
                self.graph.spec.supports(op, input1=dtype) for op in (Op.RESHAPE, Op.TRANSPOSE)
            )
        return self.free_types[dtype]

    def _view(self, tensor: Tensor) -> View:
        return self.views.get(tensor) or View.of(tensor)

    def _tensor(self, tensor: Tensor) -> Tensor:
        view = self.views.get(tensor)
        return self.pool.share(tensor) if view is None else self.emitter.materialise(view)

    def _keep(self, operator: Operator) -> None:
        replace_inputs(operator, self._tensor)
        for old, new in zip(operator.outputs, self.emitter.keep(operator), strict=True):
            if new is not old:
                self.views[old] = View.of(new)

    def _as_view(self, operator: Operator) -> View | None:
        """Describe the result without an operator, if it only rearranges what is there."""
        copied = passed_through(operator)
        if copied is not None:
            return self._view(copied)
        if not isinstance(operator, (ops.Cast, ops.Reshape, ops.Transpose)):
            return None
        source, output = operator.inputs[0], operator.outputs[0]
        view = self._view(source)
        if isinstance(operator, ops.Cast):
            earlier = view.stored.producer
            if isinstance(earlier, ops.Cast) and undoes_cast(operator, earlier):
                movable = self._is_free(output.dtype) or not view.steps
                return view._replace(stored=earlier.inputs[0]) if movable else None
            return None
        if not self._is_free(source.dtype):
            return None
        if isinstance(operator, ops.Reshape):
            cause = view.cause if len(view.runs) > 1 else operator
            stays_last = view.innermost == source.rank - 1
            innermost = output.rank - 1 if stays_last else None
            return View(view.stored, view.runs, output.shape, innermost, cause)
        data = view.stored.data
        if data is not None and data.size >= LARGE and self.uses[source] > 1:
            return None
        perms = tuple(operator.perms)
        runs = transposed(view.runs, view.shape, perms)
        if runs is None:
            view = View.of(self._tensor(source))
            runs = transposed(view.runs, view.shape, perms)
        innermost = perms.index(view.innermost) if view.innermost in perms else None
        return None if runs is None else View(view.stored, runs, output.shape, innermost, operator)

    def _in_best_frame(self, operator: Operator) -> View | None:
        """Run the operator on operands as they are stored, unless moving them is cheaper."""
        operands = self.movable.get(operator)
        if operands is None:
            return None
        frames = self._frames(operator, operands)
        if not frames:
            return None
        output = operator.outputs[0]
        largest = max(prod(t.shape) for t in (*operands, output))
        costs = [self._cost_in(frame, operands, output, largest) for frame in frames]
        staying = sum(
            # The pieces of a tensor that is split share the cost of moving it.
            self.emitter.cost(self.views[t], largest)
            / (self.uses[t] if self.uses[t] == self.slices[t] else 1)
            for t in dict.fromkeys(operands)
            if t in self.views and t not in self.pinned
        )
        if staying < min(costs):
            return None
        frame = list(frames)[costs.index(min(costs))]
        moved = []
        for tensor in operands:
            view = _entered(frame, self._view(tensor), operator)
            view = view or _entered(frame, View.of(self._tensor(tensor)), operator)
            assert view is not None
            moved.append(self.emitter.materialise(view))
        if changes := arguments_in(frame, operator):
            arguments = with_operands(operator, moved) | changes
            result = self.emitter.emit(operator, operator.op, arguments, output.dtype)
        else:
            result = self.emitter.emit_on(operator, moved)
        return frames[frame]._replace(
            stored=result, runs=frame.leave(output.shape), shape=output.shape
        )

    def _frames(self, operator: Operator, operands: list[Tensor]) -> dict[Frame, View]:
        """Find the frames that operands are stored in, other than the operator's own."""
        views = [self.views[t] for t in operands if t in self.views]
        views = [view for view in views if view.stored.data is None and view.steps]
        if not views:
            return {}
        roles = roles_of(operator, operands)
        frames: dict[Frame, View] = {}
        for view in views:
            if ACTIVE in roles or view.shape == operator.outputs[0].shape:
                frame = frame_of(view.stored.shape, view.runs, view.shape, view.innermost, roles)
                if frame and frame not in frames and fits(operator, frame):
                    frames[frame] = view
                    if len(frames) == _MAX_FRAMES:
                        break
        return frames

    def _cost_in(self, frame: Frame, operands: list[Tensor], output: Tensor, largest: int) -> float:
        cost = 0.0
        for tensor in dict.fromkeys(operands):
            view = self._view(tensor)
            if view.stored.data is None:
                entered = _entered(frame, view, None)
                cost += self.emitter.cost(entered, largest) if entered else inf
        need = self._need(output)
        if need > _Need.NOTHING:
            for step in steps(frame.shape(output.shape), frame.leave(output.shape), output.shape):
                if need == _Need.SHAPE or step[0] == Op.TRANSPOSE:
                    cost += step_cost(step, prod(output.shape), largest)
        return cost

    def _write_outputs(self) -> None:
        """Give each output a tensor that one operator writes for it alone, under its old name."""
        graph = self.graph
        ports = graph.outputs
        results = [self._tensor(port) for port in ports]
        intact = {port for port, result in zip(ports, results, strict=True) if port is result}
        seen: set[Tensor] = set()
        claimed: set[Tensor] = set()
        graph.outputs = []
        for port, result in zip(ports, results, strict=True):
            cause = port.producer
            taken = result in claimed or (result in intact and result is not port)
            if taken or result.producer is None:
                result = Builder(graph).identity(result, output=port.dtype)
                trace_to(cause, graph.operators[-1])
            if cause is not None and port not in seen:
                result.name = port.name
            seen.add(port)
            claimed.add(result)
            graph.outputs.append(result)


def _entered(frame: Frame, view: View, cause: Operator | None) -> View | None:
    runs = frame.enter(view.runs, view.shape)
    return None if runs is None else View(view.stored, runs, frame.shape(view.shape), None, cause)
