"""Finding what is lost when a file holds int64 as int32, and float64 as float32.

PyTorch runs just the nodes that can show a loss, and those that they depend on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_aggregate

from tosagen.pytorch.aten.categories import CASTS, MERGES, MOVES
from tosagen.pytorch.aten.dtypes import to_float32
from tosagen.pytorch.graphs.analysis import final_writes, is_quantized, live_nodes, needed_for
from tosagen.pytorch.graphs.editing import name, value
from tosagen.pytorch.graphs.running import Runner
from tosagen.pytorch.graphs.stored import placeholders, stored_tensors, user_inputs

_INT32, _FP32, _FP64 = torch.iinfo(torch.int32), torch.finfo(), torch.finfo(torch.float64)
_CANNOT_GROW = MOVES | MERGES | {"getitem", "copy", "embedding"}
_MAX_ERROR = 1e-3
"""Of a result's RMS value, or of the number of its elements if they are not floats."""
_MAX_ERROR_OF_SPREAD = 0.05
"""Timestamps are all large, and so are judged against how much they vary."""
_FLOAT64_NOISE = 1e-13


class Narrowing:
    """The check for one prepared program."""

    def __init__(self, program: ExportedProgram, has_int64: bool) -> None:
        self._program = program
        self._integers: list[Node] = []
        self._floats: list[Node] = []
        graph = program.graph
        if {torch.int64, torch.float64}.isdisjoint(map(_dtype, _nodes_in(program.graph_module))):
            return
        inputs, writes = user_inputs(program), final_writes(graph)
        self.varying = {node for node in graph.nodes if node.name in inputs} | writes.keys()
        rounded: set[Node] = set()
        for node in (live := live_nodes(graph)):
            sources = node.all_input_nodes
            if node not in self.varying and self.varying.isdisjoint(sources):
                continue
            self.varying.add(node)
            inner = [value(n) for n in sources if n.op == "get_attr"]
            nested = [n for module in inner for n in _nodes_in(module)]
            if not has_int64 and any(map(_can_overflow, [node, *nested])):
                self._integers.append(node)
            if torch.float64 in map(_dtype, [node, *nested]) or not rounded.isdisjoint(sources):
                rounded.add(node)
        if not is_quantized(graph):  # Its own rounding is far coarser, and is measured.
            ends = [*live[-1].all_input_nodes, *(w.all_input_nodes[-1] for w in writes.values())]
            self._floats = [node for node in ends if node in rounded]

    def __bool__(self) -> bool:
        return bool(self._integers or self._floats)

    def overflows(self, given: Mapping[str, object]) -> dict[Node, int]:
        """Each int64 node that int32 cannot hold for these placeholders, with a value of it."""
        found: dict[Node, int] = {}

        def watch(node: Node, result: torch.Tensor) -> torch.Tensor:
            if len(outside := result[(result < _INT32.min) | (result > _INT32.max)]):
                found.setdefault(node, int(outside[0]))
            return result

        def after(node: Node) -> Callable[[torch.Tensor], torch.Tensor] | None:
            is_nested = node.graph is not self._program.graph
            watched = _can_overflow(node) and (is_nested or node in self.varying)
            return (lambda result: watch(node, result)) if watched else None

        self._run(self._integers, given, after)
        return found

    def imprecise(self, given: Mapping[str, object]) -> Iterator[tuple[Node, str]]:
        """Each result that float32 changes for these placeholders, with how it does."""

        def after(node: Node) -> Callable[[torch.Tensor], torch.Tensor] | None:
            # Constants are computed in float64, and rounded once.
            is_stored = node.graph is self._program.graph and self.varying.isdisjoint(node.users)
            return _through_float32 if _dtype(node) == torch.float64 and not is_stored else None

        exact = self._run(self._floats, given, lambda node: None)
        rounded = self._run(self._floats, given, after, round_numbers=True)
        for node, got, wanted in zip(self._floats, rounded, exact, strict=True):
            if torch.is_tensor(wanted) and (change := _change(got.flatten(), wanted.flatten())):
                yield node, change

    def _run(
        self,
        wanted: list[Node],
        given: Mapping[str, object],
        after: Callable[[Node], Callable[[torch.Tensor], torch.Tensor] | None],
        round_numbers: bool = False,
    ) -> Any:
        def copy_of(source: GraphModule, results: Any) -> GraphModule:
            root, graph, copies = nn.Module(), Graph(), dict[Node, Node]()
            kept = source.graph.find_nodes(op="placeholder")
            map_arg(results, kept.append)
            for node in needed_for(source.graph, kept):
                made = graph.node_copy(node, copies.__getitem__)
                if node.op == "get_attr":
                    held = value(node)
                    if isinstance(held, GraphModule):
                        held = copy_of(held, held.graph.output_node().args[0])
                    setattr(root, str(node.target), held)
                elif round_numbers and node in self.varying and _dtype(node) == torch.float64:
                    made.args = map_aggregate(made.args, _rounded_number)
                copies[node] = graph.call_function(f, (made,)) if (f := after(node)) else made
            graph.output(map_arg(results, copies.__getitem__))
            return _LazyGraphModule(root, graph)

        if not wanted:
            return ()
        values = stored_tensors(self._program) | dict(given)
        sample = [values[name] for name in placeholders(self._program)]
        with torch.no_grad():
            return next(Runner(copy_of(self._program.graph_module, tuple(wanted))).run([sample]))


def _through_float32(x: torch.Tensor) -> torch.Tensor:
    return to_float32(x).double()


def _rounded_number(argument: Any) -> Any:
    is_float = isinstance(argument, float)
    return to_float32(torch.tensor(argument, dtype=torch.float64)).item() if is_float else argument


def _change(got: torch.Tensor, wanted: torch.Tensor) -> str | None:
    is_float, got, wanted = wanted.is_floating_point(), got.real.double(), wanted.real.double()
    masks = (wanted.abs() > _FP64.max / 1e8) & (got * wanted.sign() > _FP32.max / 1e8)
    compared = ~(masks | (got.isnan() & wanted.isnan()))
    got, wanted = got[compared], wanted[compared]
    if torch.equal(got, wanted):
        return None
    errors = got - wanted
    if is_float:
        size, spread = wanted.norm(), (wanted - wanted.mean()).norm()
        allowed = _MAX_ERROR * size
        if spread > _FLOAT64_NOISE * size:
            allowed = allowed.minimum(_MAX_ERROR_OF_SPREAD * spread)
        harmless = errors.isfinite().all() and errors.norm() <= allowed
    else:
        harmless = errors.count_nonzero() <= _MAX_ERROR * len(errors)
    worst = errors.abs().nan_to_num(torch.inf).argmax()
    return None if harmless else f"{got[worst]:.12g} in place of {wanted[worst]:.12g}"


def _dtype(node: Node) -> object:
    return getattr(node.meta.get("val"), "dtype", None)


def _can_overflow(node: Node) -> bool:
    """Indices that PyTorch finds, and counts of booleans, are always small."""
    if _dtype(node) != torch.int64 or name(node) in _CANNOT_GROW or node.op == "get_attr":
        return False
    if node.op == "placeholder":
        return bool(node.users)
    if name(node).startswith("tosa."):  # Its int64 stands for int48, which is not narrowed.
        return False
    types = [dtype for n in node.all_input_nodes if isinstance(dtype := _dtype(n), torch.dtype)]
    if name(node) in CASTS:
        return types[0].is_floating_point
    if set(types) == {torch.bool}:
        return name(node) not in ("sum", "cumsum")
    return not all(dtype.is_floating_point for dtype in types)


def _nodes_in(held: object) -> Iterator[Node]:
    for module in held.modules() if isinstance(held, GraphModule) else ():
        yield from module.graph.nodes if isinstance(module, GraphModule) else ()
