"""Between the walk's values and the `TosaArg`s that users' visitors work with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from tosagen.aten.categories import CLAMPS, name_of
from tosagen.aten.decomposition import DATA_DEPENDENT
from tosagen.aten.operands import is_dynamic, map_tensors, meta_tensor, tensors_in
from tosagen.aten.signatures import CONVOLUTIONS, functional_twin, signature
from tosagen.aten.stored import stored_tensors
from tosagen.core.argument import TosaArg
from tosagen.core.debug import target_name
from tosagen.core.visitor import BuiltInVisitor, NodeVisitor, OperatorVisitor, is_users
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.integer import dispatch as integer
from tosagen.integer.fixed_point.constants import QuantizedConstant
from tosagen.maths import Quantized, Value
from tosagen.walk.visitor_checks import check_wiring

if TYPE_CHECKING:
    from tosagen.walk.walk import Walk


class Scaling(NamedTuple):
    scale: float
    zero_point: int
    dtype: torch.dtype


class Bridge:
    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self._defined: dict[tuple[Node, bool], TosaArg] = {}

    def quantization_of(self, node: Node) -> Scaling | None:
        """How the Q nodes that use a node's value store it: the widest, if they differ.

        None if there are none, or if the target can give other users the floats.
        """
        spec = self.walk.graph.spec
        if not (self.walk.session.quantized and spec.support_integer()):
            return None
        found = _users_scalings(node)
        scalings = [scaling for scaling in found if scaling]
        if not scalings or (len(scalings) < len(found) and spec.support_float()):
            return None
        return max(scalings, key=lambda scaling: scaling.scale * 256**scaling.dtype.itemsize)

    def run_visitor(
        self,
        visitor: NodeVisitor,
        target: OpOverload[..., Any],
        args: list[Any],
        expected: Any,
        node: Node | None,
    ) -> Any:
        """Lower a call of a PyTorch operator with a user's visitor."""
        if node is None or node is not self.walk.m.node:
            node = self._scratch_node(target, args, expected)
        return self._define_node(visitor, node, args[: len(node.args)], expected)

    def run_untyped(
        self, visitor: NodeVisitor, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Lower a node whose target is a plain callable, known to the registry by its name."""
        expected = node.meta.get("val")
        if isinstance(visitor, OperatorVisitor) and not is_users(visitor):
            given = {**{str(index): arg for index, arg in enumerate(args)}, **kwargs}
            name = target_name(node.target)
            return self.walk.dispatcher.apply_untyped(visitor, name, given, expected)
        return self._define_node(visitor, node, args, expected)

    def run_built_in(
        self, visitor: BuiltInVisitor, node: Node, inputs: Sequence[TosaArg], output: TosaArg
    ) -> None:
        """`define_node` of a built-in visitor, which a user's visitor can call."""
        walk = self.walk
        if not isinstance(node.target, OpOverload):
            raise TosagenError(f"{type(visitor).__name__} cannot lower {node.target}")
        walk.locate(walk.m.node or node)
        target = functional_twin(node.target) or node.target
        keywords = torch.fx.node.map_arg(node.kwargs, lambda n: self._defined_value(n)._source)
        args = signature(target).bind([argument._source for argument in inputs], keywords)
        result = walk.dispatcher.apply(target, args, node.meta.get("val"), node, visitor)
        outputs = output.special or [output]
        for value, declared in zip(tensors_in([result]), outputs, strict=True):
            if isinstance(declared._source, Quantized):
                codes, scale, zero_point = declared._source.codes(walk.m)
                value = quantize(walk, value, Scaling(scale, zero_point, codes.dtype))
            tensor = walk.m.tensor(walk.dispatcher.dequantize(value))
            walk.m.builder.identity(tensor, output=declared.operand())

    def define_tensor(self, node: Node, swap_nc: bool, output_index: int | None) -> TosaArg:
        argument = self._defined_value(node)
        if output_index is not None and argument.special is not None:
            argument = argument.special[output_index]
        elif output_index:
            raise TosagenError(f"{node.name} has one output, so none with index {output_index}")
        if swap_nc:
            if (node, True) not in self._defined:
                self._defined[node, True] = self._swapped(node, argument)
            argument = self._defined[node, True]
        argument.operand()
        return argument

    def _swapped(self, node: Node, argument: TosaArg) -> TosaArg:
        tensor = argument.operand()
        if getattr(tensor, "data", None) is None or tensor.rank < 2:
            raise TosagenError(f"{node.name} is not a constant with two axes to swap")
        data = tensor.data.swapaxes(0, 1)
        swapped = self.walk.graph.add_const(data.shape, tensor.dtype, data)
        axis = argument.channel_axis
        axis = 1 - axis if axis in (0, 1) else axis
        return replace(
            argument, shape=data.shape, channel_axis=axis, _source=None, _define=lambda: swapped
        )

    def _defined_value(self, node: Node) -> TosaArg:
        values, known = self.walk.values, self._defined.get((node, False))
        if node not in values:
            stored = stored_tensors(self.walk.session.program).get(node.name)
            values[node] = self._declare(node, node.meta["val"]) if stored is None else stored
        if known is None or known._source is not values[node]:  # It can change in place.
            self._defined[node, False] = self._argument(values[node])
            self._defined.pop((node, True), None)
        return self._defined[node, False]

    def _define_node(
        self, visitor: NodeVisitor, node: Node, args: Sequence[Any], expected: Any
    ) -> Any:
        if is_dynamic(expected):
            raise UnsupportedError(DATA_DEPENDENT)
        walk = self.walk
        inputs = [
            (
                self._defined_value(given)
                if isinstance(given, Node) and walk.values.get(given) is value
                else self._argument(value)
            )
            for given, value in zip(node.args, args, strict=True)
        ]
        on_floats = any(
            t.dtype.is_floating_point and isinstance(t, Value) for t in tensors_in(args)
        )
        if expected is None and "val" not in node.meta:
            raise TosagenError('the node needs an example of its result, as meta["val"]')
        first_tensor, first_operator = len(walk.graph.tensors), len(walk.graph.operators)
        result = walk.values[node] = self._declare(node, expected, quantizable=not on_floats)
        output = self._defined_value(node)
        visitor.define_node(node, walk.graph, inputs, output)
        walk.locate(walk.m.node)
        outputs = [declared.operand() for declared in output.special or [output]]
        added = islice(
            reversed(walk.graph.tensors.values()), len(walk.graph.tensors) - first_tensor
        )
        check_wiring(visitor, walk.graph.operators[first_operator:], added, outputs)
        return result

    def _declare(self, node: Node, expected: Any, quantizable: bool = True) -> Any:
        walk = self.walk
        if quantizable and (scaling := self._result_scaling(node)):
            codes = walk.declare(expected.shape, scaling.dtype, node.name)
            return integer.from_codes(codes, scaling.scale, scaling.zero_point)
        return map_tensors(lambda t: walk.declare(t.shape, t.dtype, node.name), expected)

    def _result_scaling(self, node: Node) -> Scaling | None:
        """As `quantization_of`, and through a clamp, which quantisers leave before the Q node."""
        whole = self.walk.m.node
        if whole and _base_name(node) == "convolution" and _base_name(whole) in CONVOLUTIONS:
            node = whole
        while len(node.users) == 1 and _is_fixed_clamp(user := next(iter(node.users))):
            node = user
        return self.quantization_of(node)

    def _stored_argument(self, source: QuantizedConstant) -> TosaArg | None:
        """A quantised constant with its own codes. None if scales vary along several axes."""
        m, parameters = self.walk.m, torch.broadcast_tensors(source.scale, source.zero_point)
        sizes = enumerate(parameters[0].shape, len(source.shape) - parameters[0].ndim)
        axes = [axis for axis, size in sizes if size > 1]
        if len(axes) > 1:
            return None
        scales, zero_points = (
            parameters[0].flatten().tolist(),
            parameters[1].flatten().long().tolist(),
        )
        return TosaArg(
            m.stored_shape(source.shape),
            m.storage(source.data.dtype),
            tuple(scales) if axes else scales[0],
            tuple(zero_points) if axes else zero_points[0],
            channel_axis=axes[0] if axes else None,
            _source=source,
            _define=cache(lambda: m.tensor(source.data)),
        )

    def _argument(self, source: Any) -> TosaArg:
        m = self.walk.m
        if isinstance(source, int | float):
            return TosaArg(number=source, _source=source)
        if not tensors_in([source]):
            special = list(source) if isinstance(source, list | tuple) else source
            return TosaArg(special=special, _source=source)
        if isinstance(source, list | tuple):
            return TosaArg(special=[self._argument(item) for item in source], _source=source)
        if isinstance(source, QuantizedConstant) and (stored := self._stored_argument(source)):
            return stored
        quantized = isinstance(source, Quantized)
        value, scale, zero_point = source.codes(m) if quantized else (source, None, None)
        dtype = value.tensor.dtype if isinstance(value, Value) else m.storage(value.dtype)
        define = cache(lambda: m.tensor(value))
        shape = m.stored_shape(value.shape)
        return TosaArg(shape, dtype, scale, zero_point, _source=source, _define=define)

    def _scratch_node(self, target: OpOverload[..., Any], args: list[Any], expected: Any) -> Node:
        """An FX node for a call that a lowering or a decomposition makes."""
        graph = Graph()

        def placeholder(value: Any) -> Node:
            node = graph.placeholder("operand")
            node.meta["val"] = meta_tensor(value)
            self.walk.values[node] = value
            return node

        positional, keywords = signature(target).split(map_tensors(placeholder, args))
        node = graph.call_function(target, tuple(positional), keywords)
        node.meta = {**self.walk.m.node.meta, "val": expected}
        return node


def quantize(walk: Walk, value: Any, scaling: Scaling) -> Any:
    """The integer codes of a value."""
    limits = torch.iinfo(scaling.dtype)
    target = torch.ops.quantized_decomposed.quantize_per_tensor.default
    arguments = (scaling.scale, scaling.zero_point, limits.min, limits.max, scaling.dtype)
    return walk.m.call(target, value, *arguments)


def _base_name(node: Node) -> str | None:
    return signature(node.target).base_name if isinstance(node.target, OpOverload) else None


def _is_fixed_clamp(node: Node) -> bool:
    return name_of(node.target) in CLAMPS and len(node.all_input_nodes) == 1


def _users_scalings(node: Node) -> list[Scaling | None]:
    found: list[Scaling | None] = []
    for user in node.users:
        own = signature(user.target) if isinstance(user.target, OpOverload) else None
        if own and own.name == "quantized_decomposed.quantize_per_tensor.default":
            _, scale, zero_point, _, _, dtype = own.bind(user.args, user.kwargs)
            unsigned = dtype == torch.uint8
            found.append(
                Scaling(scale, zero_point - 128 * unsigned, torch.int8 if unsigned else dtype)
            )
        elif own and own.aliases and not own.written and own.base_name != "to":
            found += _users_scalings(user)
        elif user.users or user.op == "output":
            found.append(None)
    return found
