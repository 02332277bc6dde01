"""The walk over an FX graph. It goes on past a failure, so that every problem is reported."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tosagen.aten.aliases import WriteBack, inverse_of_view, plan_write_backs
from tosagen.aten.analysis import is_quantized, live_nodes, same_tensor, written_node
from tosagen.aten.operands import is_constant, is_dynamic, map_tensors, tensors_in
from tosagen.aten.signatures import signature
from tosagen.core.debug import DebugHook, target_name
from tosagen.core.graph import TosaGraph
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.integer import dispatch as integer
from tosagen.maths import Value
from tosagen.walk.bridge import Bridge
from tosagen.walk.control_flow import lower_higher_order
from tosagen.walk.dispatch import Dispatcher, Session, infer
from tosagen.walk.report import Problem
from tosagen.walk.visitor_checks import warn_of_near_misses
from tosagen.walk.visitors import get_node_visitors

Values = dict[Node, Any]

UNKNOWN = object()
"""The value of a node that failed, where nothing can stand in for it."""


class Walk:
    """Lowers FX graphs into one `TosaGraph`."""

    def __init__(self, session: Session, graph: TosaGraph) -> None:
        self.session = session
        self.graph = graph
        self.values: Values = {}
        """By node: a Python value, a constant, a `Value`, a `Quantized`, or a list of these."""
        self.dispatcher = Dispatcher(self)
        self.m = self.dispatcher.m
        self.bridge = graph.bridge = Bridge(self)

    @classmethod
    def start(
        cls, program: ExportedProgram, graph: TosaGraph, debug_hook: DebugHook | None = None
    ) -> Walk:
        visitors = get_node_visitors(program, graph.spec, debug_hook)
        warn_of_near_misses(visitors, program.graph)
        return cls(Session(program, visitors, is_quantized(program.graph)), graph)

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """Lower a graph of the user's, and give its outputs. Failures are recorded."""
        values, caller = self.values, self.m.node
        values.update(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        *nodes, output = live_nodes(module.graph)
        write_backs = plan_write_backs(module.graph) or {}
        for node in nodes:
            if node.op != "placeholder":
                self.locate(node)
                values[node] = self._attempt(module, node, write_backs.get(node))
        self.locate(caller)
        return map_arg(output.args[0], values.__getitem__)

    def run_expansion(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """Lower the decomposition of the node in hand. A failure is that node's."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        *nodes, output = live_nodes(module.graph)
        for node in nodes:
            if node.op != "placeholder":
                values[node] = self._evaluate(module, node, values)
        return map_arg(output.args[0], values.__getitem__)

    def locate(self, node: Node) -> None:
        """Attribute the operators that follow to `node`."""
        self.m.node = self.graph.origin = node

    def fail(self, node: Node, error: Exception) -> Any:
        """Record a problem, and give a stand-in with which later nodes can be checked."""
        self.session.problems.setdefault(node, Problem.at(node, error))
        return self._stand_in(node)

    def declare(self, shape: Sequence[int], dtype: torch.dtype, name: str | None = None) -> Value:
        """A value that some operator has yet to write."""
        shape = tuple(shape)
        name = None if name in self.graph.tensors else name
        stored = self.m.stored_shape(shape)
        return Value(self.graph.add_intermediate(stored, self.m.storage(dtype), name), dtype, shape)

    def _attempt(self, module: GraphModule, node: Node, write_back: WriteBack | None) -> Any:
        if self.session.problems and any(self.values[n] is UNKNOWN for n in node.all_input_nodes):
            return self._stand_in(node)
        try:
            result = self.values[node] = self._evaluate(module, node, self.values)
            if write_back:
                self._follow(module, write_back)
            return result
        except ValueError as error:
            return self.fail(node, error)
        except Exception as error:
            error.add_note(f"while lowering {Problem.at(node, error).place}")
            raise

    def _follow(self, module: GraphModule, write_back: WriteBack) -> None:
        """Carry an in-place write to the tensor that owns the memory, and to its other views."""
        values = self.values
        if any(
            values[view.all_input_nodes[0]] is UNKNOWN
            for view in write_back.written + write_back.stale
        ):
            return
        for view in write_back.written:
            viewed = view.all_input_nodes[0]
            if written_node(view):
                values[viewed] = values[view]
            else:
                target, args = inverse_of_view(view, values[viewed], values[view])
                values[viewed] = self.dispatcher.call(target, *args)
        for view in write_back.stale:
            same = written_node(view)
            values[view] = values[same] if same else self._evaluate(module, view, values)

    def _evaluate(self, module: GraphModule, node: Node, values: Values) -> Any:
        target = node.target
        if node.op == "get_attr":
            return operator.attrgetter(str(target))(module)
        args = map_arg(node.args, values.__getitem__)
        kwargs = map_arg(node.kwargs, values.__getitem__) if node.kwargs else {}
        expected = node.meta.get("val")
        if isinstance(target, OpOverload):
            bound = signature(target).bind(args, kwargs)
            if "val" not in node.meta:  # The node was built by hand.
                expected = infer(target, bound)
            result = self.dispatcher.apply(target, bound, expected, node)
            for written in same_tensor(written_node(node)):
                values[written] = result
            return result
        if target is operator.getitem:
            return _pick(node, *args)
        if visitor := self.session.visitor(target_name(target)):
            return self.bridge.run_untyped(visitor, node, args, kwargs)
        if isinstance(target, HigherOrderOperator):
            return lower_higher_order(self, target.name(), args, expected)
        if isinstance(target, OpOverloadPacket):
            overloads = ", ".join(f"{target}.{name}" for name in target.overloads())
            raise TosagenError(f"a node's target must be one overload: {overloads}")
        if callable(target) and all(map(is_constant, tensors_in([*args, *kwargs.values()]))):
            return target(*args, **kwargs)
        raise UnsupportedError(f"{target_name(target)} is not an ATen operator, and has no visitor")

    def _stand_in(self, node: Node) -> Any:
        example: Any = node.meta.get("val")
        if not tensors_in([example]) or is_dynamic(example):
            return UNKNOWN
        try:
            if scaled := self.bridge.quantization_of(node):
                codes = self.declare(example.shape, scaled.dtype)
                return integer.from_codes(codes, scaled.scale, scaled.zero_point)
            floats = any(tensor.dtype.is_floating_point for tensor in tensors_in([example]))
            if floats and self.session.quantized and not self.graph.spec.support_float():
                return UNKNOWN
            return map_tensors(lambda tensor: self.declare(tensor.shape, tensor.dtype), example)
        except TosagenError:
            return UNKNOWN


def _pick(node: Node, results: Any, index: Any) -> Any:
    if results[index] is None and isinstance(node.meta.get("val"), torch.Tensor):
        source = target_name(node.all_input_nodes[0].target)
        raise UnsupportedError(f"result {index} of {source} is used, and has no lowering")
    return results[index]
