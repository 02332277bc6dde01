"""Reading and rewriting an FX graph of ATen operators, keeping each node's example value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.node import Argument, map_aggregate
from torch.utils._pytree import tree_map_only

from tosagen.pytorch.aten.categories import CONVOLUTIONS, VIEWS, name_of
from tosagen.pytorch.aten.decomposition import trace
from tosagen.pytorch.aten.operands import gives_floats, is_dynamic, tensors_in
from tosagen.pytorch.aten.signatures import signature

_SIZES = ("sym_size", "sym_numel", "sym_stride", "sym_storage_offset")
_PROVENANCE = ("nn_module_stack", "stack_trace", "source_fn_stack", "torch_fn", "custom")
_ANY_VALUES = {"add", "cat", "linear", "mul", "reshape", "rms_norm", "select", "slice", "stack"}
"""Common operators that give one tensor, whatever values their operands hold."""
_SMALL = 2**16


def name(node: Any) -> str:
    """The name of a node's operator, or "" for anything else."""
    return name_of(node.target) if isinstance(node, Node) and node.op == "call_function" else ""


def schema(node: Node) -> Any:
    return getattr(node.target, "_schema", None)


def arguments(node: Node) -> dict[str, Any]:
    """A node's arguments by their names in the schema, with defaults filled in."""
    declared = signature(node.target)
    return dict(zip(declared.names, declared.bind(node.args, node.kwargs), strict=True))


def value(node: Any) -> Any:
    """A node's result, as tensors that may hold no data."""
    if node.op == "get_attr":
        return operator.attrgetter(str(node.target))(node.graph.owning_module)
    return node.meta.get("val")


def is_float(node: Node) -> bool:
    """Whether any of a node's results is a float tensor."""
    result = value(node)
    return result.is_floating_point() if torch.is_tensor(result) else gives_floats(result)


def is_scalar(node: Node) -> bool:
    return not isinstance(value(node), torch.Tensor) or bool(value(node).numel() == 1)


def mutates(node: Node) -> bool:
    return schema(node) is not None and bool(schema(node).is_mutable)


def varying_nodes(graph: Graph, with_sizes: bool = False) -> set[Node]:
    """The nodes that depend on an input or on state.

    Those that depend on sizes alone are constants in a file, and are left out unless `with_sizes`.
    """
    inputs = graph.find_nodes(op="placeholder")
    varying = {node for node in inputs if with_sizes or not isinstance(value(node), torch.SymInt)}
    written = (node.args[0] for node in graph.nodes if mutates(node))
    varying |= {node for node in written if isinstance(node, Node) and is_state(node)}
    for node in graph.nodes:
        if not varying.isdisjoint(node.all_input_nodes) and (
            with_sizes or name(node) not in _SIZES
        ):
            varying.add(node)
    return varying


def is_state(node: Any) -> bool:
    """Whether a node reads a buffer that the graph overwrites."""
    return node.op == "get_attr" and any(
        name(user) == "copy" and mutates(user) and user.args[0] is node for user in node.users
    )


def is_plain_layer(layer: Node, varying: set[Node]) -> bool:
    """Whether a node applies stored weights, and a stored bias or none, to an activation."""
    if name(layer) not in CONVOLUTIONS and name(layer) != "linear":
        return False
    stored = layer.all_input_nodes[1:]
    if layer.args[0] not in varying or layer.args[1] not in stored:
        return False
    fixed = all(node.op == "get_attr" and node not in varying for node in stored)
    return fixed and value(stored[0]).ndim > 1


def replace_parameters(layer: Node, weight: Node, bias: Node) -> None:
    """Give a convolution or linear layer other weights and another bias."""
    layer.args = (layer.args[0], weight, bias, *layer.args[3:])
    layer.kwargs = {key: item for key, item in layer.kwargs.items() if key != "bias"}


class Rewriter:
    """Builds the nodes that take the place of `old`, and that seem to come from its module."""

    def __init__(self, old: Node) -> None:
        self.old = old
        fakes = (x for x in tensors_in([value(old)]) if isinstance(x, FakeTensor))
        self._mode: Any = next((x.fake_mode for x in fakes), None) or FakeTensorMode()
        self._results: dict[str, object] = {}

    def __call__(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        with self.old.graph.inserting_before(self.old):
            node = self.old.graph.call_function(target, args, kwargs)
        node.meta.update({key: self.old.meta[key] for key in _PROVENANCE if key in self.old.meta})
        fake_args, fake_kwargs = map_arg((args, kwargs), self._fake)
        # Fake tensors are slow, and an unrolled loop makes the same calls at every step.
        call = repr((target, map_aggregate((fake_args, fake_kwargs), _layout)))
        if call not in self._results:
            self._results[call] = self._example(target, fake_args, fake_kwargs)
        node.meta["val"] = self._results[call]
        return node

    def _example(self, target: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """PyTorch computes a small tensor in far less time than it works out a fake one."""
        kind, tensors = name_of(target), list[Any](tensors_in(args))
        is_plain = kind in _ANY_VALUES and not (kwargs or is_dynamic(args))
        if is_plain and (kind in VIEWS or all(x.numel() <= _SMALL for x in tensors)):
            real = map_aggregate(args, partial(_blank, "meta" if kind in VIEWS else "cpu"))
            return FakeTensor(self._mode, _blank("meta", target(*real)), tensors[0].device)
        with self._mode:
            return target(*args, **kwargs)

    def constant(self, data: torch.Tensor) -> Node:
        """Add a buffer to the module, and read it."""
        module = self.old.graph.owning_module
        assert module is not None
        path = f"{self.old.name}_constant"
        while hasattr(module, path):
            path += "_"
        module.register_buffer(path, data.detach())
        with self.old.graph.inserting_before(self.old):
            node = self.old.graph.get_attr(path)
        node.meta["val"] = self._fake(node)
        return node

    def trace(self, function: Callable[..., Any]) -> GraphModule:
        """The operators that `function` runs on the old node's arguments."""
        operands = self.old.all_input_nodes

        def on_tensors(*tensors: Any) -> Any:
            given = dict(zip(operands, tensors, strict=True))
            args, kwargs = map_arg((self.old.args, self.old.kwargs), given.__getitem__)
            return function(*args, **kwargs)

        # Nodes can share one example value, and tracing would then take them for one operand.
        with self._mode:
            fakes = tree_map_only(torch.Tensor, torch.detach, list(map(self._fake, operands)))
        return trace(
            self.old.target,
            on_tensors,
            fakes,
            tracing_mode="fake",
            _allow_non_fake_inputs=True,
        )

    def inline(self, traced: GraphModule) -> Any:
        """Build what `trace` gave."""
        operands = self.old.all_input_nodes
        copies = dict(zip(traced.graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in traced.graph.nodes:
            if node.op == "get_attr":
                copies[node] = self.constant(value(node))
            elif node.op == "call_function":
                args, kwargs = map_arg((node.args, node.kwargs), copies.__getitem__)
                copies[node] = self(node.target, *args, **kwargs)
        return map_arg(traced.graph.output_node().args[0], copies.__getitem__)

    def finish(self, result: Any) -> None:
        """Send the old node's users to `result`: a node, or a sequence of them."""
        graph = self.old.graph
        if isinstance(result, Node):
            self.old.replace_all_uses_with(result)
        else:
            for user in list(self.old.users):
                user.replace_all_uses_with(result[user.args[1]])
                graph.erase_node(user)
        graph.erase_node(self.old)

    def _fake(self, node: Node) -> Any:
        def fake(tensor: torch.Tensor) -> Any:
            if getattr(tensor, "fake_mode", None) is self._mode:
                return tensor
            return fake_like(self._mode, tensor, tensor.dtype)

        known = value(node)
        return fake(known) if torch.is_tensor(known) else tree_map_only(torch.Tensor, fake, known)


def fake_like(mode: FakeTensorMode, like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A contiguous example value with the shape of `like`."""
    if all(isinstance(size, int) for size in like.shape):
        return FakeTensor(mode, torch.empty(like.shape, dtype=dtype, device="meta"), like.device)
    with mode:
        return torch.empty(like.shape, dtype=dtype, device=like.device)


def _blank(device: str, x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def _layout(argument: Argument) -> Argument:
    if isinstance(argument, torch.Tensor):
        return f"{argument.shape} {argument.stride()} {argument.dtype}"
    return argument
