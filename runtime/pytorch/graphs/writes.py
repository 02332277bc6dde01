"""Making a graph's in-place operators functional, since TOSA's tensors never change."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from tosagen.pytorch.aten.categories import CLAMPS
from tosagen.pytorch.aten.operands import is_dynamic, meta_tensor
from tosagen.pytorch.aten.signatures import functional_twin, signature
from tosagen.pytorch.graphs.analysis import (
    final_writes,
    has_effect,
    owners,
    results_of,
    written_node,
)
from tosagen.pytorch.graphs.editing import Rewriter, arguments, mutates, name, value
from tosagen.pytorch.graphs.slabs import reshaped, run_view, slab_of, stand_in, viewed

aten = torch.ops.aten
IN_PLACE = "tosagen_in_place"
"""The key in `meta` of the operator that a twin replaced, for which a user may have a visitor."""
_KEEP_TYPE = CLAMPS | {"add", "sub", "mul", "div", "silu", "hardswish", "hardsigmoid", "leaky_relu"}


class CannotFollow(Exception):
    """The named node does something that only PyTorch's functionalisation knows."""


def remove_writes(model: GraphModule) -> None:
    """Leave only a last `copy_` into each placeholder that changes. A failure spoils the module.

    PyTorch's own functionalisation traces the whole program again, and so is far slower.
    """
    graph = model.graph
    if not (writes := list(filter(mutates, graph.nodes))):
        return
    owner, memory = owners(graph), _Memory()
    written = {owner[node] for node in writes}
    for node in owner:
        if name(node) == "as_strided":  # It sees strides, which a functional twin can change.
            raise CannotFollow(node.name)
        if owner[node] in written or not written.isdisjoint(map(owner.get, node.all_input_nodes)):
            memory.visit(node, may_be_view=owner[node] in written)
    for node in reversed(list(filter(mutates, writes))):
        graph.erase_node(node)
    holders = (node for node in graph.find_nodes(op="placeholder") if node in memory.latest)
    end_with_writes(graph, {node: memory.latest[node] for node in holders})
    for node in reversed(graph.nodes):
        if not (node.users or node.op == "placeholder" or node.is_impure() or has_effect(node)):
            graph.erase_node(node)


def end_with_writes(graph: Graph, new_values: Mapping[Node, Any]) -> None:
    """Copy new values into placeholders, once what still reads their old memory is safe."""
    if not new_values:
        return
    output, owner = graph.output_node(), owners(graph)

    def own(node: Node) -> Node:
        if owner[node] not in new_values:
            return node
        with graph.inserting_before(next(iter(final_writes(graph).values()), output)):
            clone = graph.call_function(aten.clone.default, (node,))
        clone.meta = dict(node.meta)
        return clone

    output.args = (map_arg(tuple(results_of(graph)), own),)
    for holder, new in [(holder, own(new)) for holder, new in new_values.items()]:
        with graph.inserting_before(output):
            graph.call_function(aten.copy_.default, (holder, new)).meta["val"] = value(holder)


class _Memory:
    """Follows what each tensor holds, through the nodes of a graph in order."""

    def __init__(self) -> None:
        self.latest: dict[Node, Node] = {}
        """For a tensor that owns its memory and was written: the node that now gives its value."""
        self._targets: dict[Node, Node] = {}
        """For each in-place operator, the tensor that it wrote to, which is also its result."""
        self._parents: dict[Node, Node] = {}
        self._taken: dict[Node, Node] = {}
        """For each view, its most recent copy."""
        self._written: dict[Node, tuple[Node, Node]] = {}
        """For a view that was written: what its parent then held, and what it held itself."""
        self._unsure: set[Node] = set()
        """Views with dynamic sizes, which cannot be tried out."""

    def visit(self, node: Node, may_be_view: bool) -> None:
        target = written_node(node)
        if isinstance(node.target, OpOverload):
            schema = signature(node.target)
            if schema.aliases and schema.names[0] == "tensors":  # A view of each of several.
                raise CannotFollow(node.name)
        if may_be_view and self._is_view(node):
            parent = node.all_input_nodes[0]
            self._parents[node], self._taken[node] = self._targets.get(parent, parent), node
        if name(node) == "copy" and target and self._are_alike(target, node.all_input_nodes[-1]):
            self._targets[node] = self._targets.get(target, target)  # It ends `y[1:] += x`.
            return
        present = {source: self._present(source, node) for source in node.all_input_nodes}
        if any(now is not source for source, now in present.items()):
            node.args, node.kwargs = map_arg((node.args, node.kwargs), present.__getitem__)
        if not mutates(node):
            return
        if target is None or value(node) is None:
            raise CannotFollow(node.name)
        target = self._targets[node] = self._targets.get(target, target)
        twin = functional_twin(node.target)
        if twin and target not in self._parents and _keeps_type(node):
            node.meta[IN_PLACE], node.target = node.target, twin
            self.latest[target] = node
        elif name(node) != "detach":
            self._write(node, target)

    def _are_alike(self, *tensors: Node) -> bool:
        """Whether two nodes are the same view of the same tensor."""
        first, second = (self._targets.get(node, node) for node in tensors)
        if first is second or first not in self._parents or second not in self._parents:
            return False
        calls = [(self._parents[n], n.target, n.args[1:], n.kwargs) for n in (first, second)]
        return calls[0] == calls[1]

    def _is_view(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self._parents
        if mutates(node) or not isinstance(node.target, OpOverload):
            return False
        if not signature(node.target).aliases:
            return False
        operands = [value(n) for n in node.all_input_nodes]
        if is_dynamic(operands) or not all(map(torch.is_tensor, operands)):
            self._unsure.add(node)
            return True
        # Many operators copy or not, depending on strides, types and their other arguments.
        operand = stand_in(node.all_input_nodes[0])
        return any(_shares(result, operand) for result in tree_leaves(run_view(node, operand)))

    def _present(self, node: Node, reader: Node) -> Node:
        """A node that gives what the tensor holds when `reader` runs."""
        node = self._targets.get(node, node)
        if node not in self._parents:
            return self.latest.get(node, node)
        source, taken = self._present(self._parents[node], reader), self._taken[node]
        if node in self._written and self._written[node][0] is source:
            return self._written[node][1]
        former = taken.all_input_nodes[0]
        if former is not source:
            if node in self._unsure:
                raise CannotFollow(node.name)
            with node.graph.inserting_before(reader):
                self._taken[node] = node.graph.node_copy(
                    taken, lambda n: source if n is former else n
                )
        return self._taken[node]

    def _write(self, write: Node, node: Node) -> None:
        result = _written_value(write)
        while node in self._parents:
            parent = self._parents[node]
            parent = self._parents[parent] if node.target is operator.getitem else parent
            if node in self._unsure or self._parents[node] in self._unsure:
                raise CannotFollow(write.name)
            whole = _put_back(Rewriter(write), node, self._present(parent, write), result)
            self._written[node], node, result = (whole, result), parent, whole
        self.latest[node] = result


def _keeps_type(write: Node) -> bool:
    """Whether the write's twin is known to give its type, without the cost of trying."""
    dtype = value(write).dtype
    alike = all(getattr(value(node), "dtype", None) == dtype for node in write.all_input_nodes)
    return alike and dtype.is_floating_point and name(write) in _KEEP_TYPE


def _written_value(node: Node) -> Node:
    """What an in-place operator leaves in its first argument."""
    assert isinstance(node.target, OpOverload)
    twin, wanted, given = functional_twin(node.target), value(node), arguments(node)
    new = Rewriter(node)
    if name(node) == "fill_diagonal" and wanted.ndim == 2 and not given["wrap"]:
        diagonal = new.constant(torch.eye(*wanted.shape, dtype=torch.bool))
        return new(aten.masked_fill.Scalar, given["self"], diagonal, given["fill_value"])
    if twin is None or torch.Tag.inplace_view in node.target.tags:
        raise CannotFollow(node.name)
    if name(node) in ("zero", "fill", "copy"):
        result = given.get("value", given.get("src", 0))
        if not isinstance(result, Node):
            result = new.constant(torch.full((), result, dtype=wanted.dtype))
        elif not isinstance(value(result), torch.Tensor):
            raise CannotFollow(node.name)
    else:
        result = new(twin, *node.args, **node.kwargs)
        result.name, result.meta[IN_PLACE] = node.name, node.target
    if value(result).dtype != wanted.dtype:
        result = new(aten._to_copy.default, result, dtype=wanted.dtype)
    if str(value(result).shape) != str(wanted.shape):  # Comparing dynamic sizes would fix them.
        if is_dynamic([value(result), wanted]) or value(result).ndim > wanted.ndim:
            raise CannotFollow(node.name)
        result = new(aten.expand.default, result, list(wanted.shape))
    return result


def _put_back(new: Rewriter, view: Node, whole: Node, part: Node) -> Node:
    """`whole`, after what `view` shows of it has become `part`."""
    shape, memory = list(value(whole).shape), meta_tensor(value(viewed(view)))
    shown = run_view(view, memory)
    if not _shares(shown, memory) or shown.dtype != memory.dtype or shown.dtype.is_complex:
        raise CannotFollow(view.name)
    order = sorted(range(shown.ndim), key=shown.stride, reverse=True)
    if shown.numel() == value(whole).numel() and shown.permute(order).is_contiguous():
        moved = order != sorted(order)
        return reshaped(new, new(aten.permute.default, part, order) if moved else part, shape)
    if not shown.numel():
        return whole
    slab = slab_of(view)
    if slab is None:
        raise CannotFollow(view.name)
    shape[slab.dim] = len(range(*slab[1:]))
    return new(aten.slice_scatter.default, whole, reshaped(new, part, shape), *slab)


def _shares(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage()
