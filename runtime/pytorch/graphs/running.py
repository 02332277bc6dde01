"""Running a module's graph node by node, so that its tensors can be watched."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg

from tosagen.errors import TosagenError
from tosagen.pytorch.aten.signatures import signature
from tosagen.pytorch.graphs.analysis import final_writes, needed_for, results_of
from tosagen.pytorch.graphs.editing import Rewriter, is_state, value, varying_nodes
from tosagen.pytorch.graphs.lifting import unlift

Sample = Sequence[object]
"""One call's inputs, flattened, in the order of the placeholders."""
Watcher = Callable[[torch.Tensor], object]
Watchers = Mapping[Node, Sequence[Watcher]]
_Values = dict[Node, Any]
_Function = Callable[..., object]


class Runner:
    """Runs a module from `lifting.unlift`, and changes none of its tensors.

    What depends on no input is computed once. State is carried from one sample to the next.
    """

    def __init__(self, model: GraphModule) -> None:
        graph, varying = model.graph, varying_nodes(model.graph, with_sizes=True)
        self._inputs = graph.find_nodes(op="placeholder")
        self._results = tuple(results_of(graph))
        self._writes = {write: state for state, write in final_writes(graph).items()}
        self._state = list(self._writes.values())
        calls = (node for node in graph.nodes if node.op == "call_function" and node in varying)
        self._steps = {node: self._function(node) for node in calls}
        fixed = (node for node in graph.nodes if node not in varying or is_state(node))
        self._constants = _evaluated(fixed, self._function)
        last_reader = {source: node for node in self._steps for source in node.all_input_nodes}
        kept = {*graph.output_node().all_input_nodes, *self._writes}
        self._freed: dict[Node, list[Node]] = {}
        for source, reader in last_reader.items():
            if source not in kept:
                self._freed.setdefault(reader, []).append(source)

    def run(
        self, samples: Iterable[Sample], watchers: Watchers | None = None
    ) -> Iterator[Sequence[object]]:
        """Give each sample's results, and show each node's tensor to its watchers."""
        constants, watchers = dict(self._constants), watchers or {}
        for node in constants.keys() - self._state:
            _show(node, constants, watchers)
        for index, sample in enumerate(samples):
            values: _Values = constants | dict(zip(self._inputs, sample, strict=True))
            for node in (*self._inputs, *self._state):
                _show(node, values, watchers)
            for node, function in self._steps.items():
                try:
                    values[node] = _call(function, node, values)
                except (AssertionError, IndexError, RuntimeError) as error:
                    raise TosagenError(
                        f"sample {index} does not fit the exported program: {error}"
                    ) from error
                _show(node, values, watchers)
                for source in self._freed.get(node, ()):
                    del values[source]
            constants |= {state: values[write].detach() for write, state in self._writes.items()}
            yield map_arg(self._results, values.__getitem__)

    def _function(self, node: Node) -> _Function:
        return torch.ops.aten.copy.default if node in self._writes else _function(node)


@torch.no_grad()
def run_program(
    exported: ExportedProgram, samples: Iterable[Sample]
) -> Iterator[tuple[torch.Tensor, ...]]:
    """PyTorch's value of each output port, for each sample in turn."""
    for results in Runner(unlift(exported)).run(samples):
        yield tuple(torch.as_tensor(x) for x in results if not isinstance(x, str | None))


def merged(first: Watchers, second: Watchers) -> dict[Node, list[Watcher]]:
    return {node: [*first.get(node, ()), *second.get(node, ())] for node in (*first, *second)}


def fold_constants(model: GraphModule) -> None:
    """Store what the graph computes from stored tensors alone."""
    graph, varying = model.graph, varying_nodes(model.graph, with_sizes=True)
    fixed: dict[Node, None] = {}
    for node in graph.nodes:
        is_fixed = node not in varying and not _is_random(node)
        if is_fixed and all(n in fixed for n in node.all_input_nodes):
            fixed[node] = None
    fixed.pop(graph.output_node(), None)
    for node, result in _evaluated(fixed).items():
        if node.op == "call_function" and isinstance(result, torch.Tensor):
            if all(user in fixed for user in node.users):
                continue
            new = Rewriter(node)
            new.finish(new.constant(result.clone(memory_format=torch.contiguous_format)))
    for node in reversed(graph.nodes):
        if node in fixed and not node.users and not node.is_impure():
            graph.erase_node(node)


def constant_value(node: Node) -> torch.Tensor | None:
    """A node's result, if that depends on no input, state, size or chance."""
    needed = needed_for(node.graph, [node])
    if any(each.op == "placeholder" or is_state(each) or _is_random(each) for each in needed):
        return None
    result: torch.Tensor = _evaluated(needed)[node]
    return result


def _is_random(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and signature(node.target).random


def _function(node: Node) -> _Function:
    # Removing a write can change strides, on which only `view` insists.
    aten = torch.ops.aten
    target = aten.reshape.default if node.target is aten.view.default else node.target
    assert callable(target)
    return target


def _evaluated(nodes: Iterable[Node], function: Callable[[Node], _Function] = _function) -> _Values:
    values: _Values = {}
    for node in nodes:
        if node.op == "get_attr":
            values[node] = value(node)
        elif node.op != "output":
            values[node] = _call(function(node), node, values)
    return values


def _call(function: _Function, node: Node, values: _Values) -> object:
    kwargs = map_arg(node.kwargs, values.__getitem__) if node.kwargs else {}
    return function(*map_arg(node.args, values.__getitem__), **kwargs)


def _show(node: Node, values: _Values, watchers: Watchers) -> None:
    for watcher in watchers.get(node, ()):
        watcher(values[node])
