"""Finding the powers that a root or a logarithm reads, however the model spells them."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch.fx import Graph, Node, map_arg

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import Rewriter, arguments, is_float, name, value, varying_nodes
from tosagen.pytorch.qdq.lookahead import readers
from tosagen.pytorch.qdq.powers import (
    FILTERS,
    LOGARITHMS,
    before_roots,
    carries_power,
    exponent_of,
    is_root,
    magnified,
)

aten = torch.ops.aten


def spell_out_length(node: Node) -> None:
    """Write `hypot`, and a Euclidean norm or distance, as the root of a sum of squares."""
    if not all(map(is_float, node.all_input_nodes)):
        return
    if name(node) == "hypot":
        new = Rewriter(node)
        power = new(aten.add.Tensor, *(new(aten.square.default, x) for x in node.args))
    elif name(node) == "linalg_vector_norm" and (given := arguments(node))["ord"] == 2:
        new = Rewriter(node)
        squares = new(aten.square.default, given["self"])
        power = new(aten.sum.dim_IntList, squares, given["dim"], given["keepdim"])
    elif name(node) in ("cdist", "_cdist_forward") and (given := arguments(node))["p"] == 2:
        new = Rewriter(node)
        rows = (new(aten.unsqueeze.default, given[x], at) for x, at in (("x1", -2), ("x2", -3)))
        squares = new(aten.square.default, new(aten.sub.Tensor, *rows))
        power = new(aten.sum.dim_IntList, squares, [-1])
    else:
        return
    new.finish(new(aten.sqrt.default, power))


def spell_out_einsum(node: Node) -> None:
    """Write `einsum("...i,...i->...", z, z)` as a sum of squares."""
    if name(node) == "einsum" and len(operands := arguments(node)["tensors"]) == 2:
        inputs, arrow, output = arguments(node)["equation"].replace(" ", "").partition("->")
        first, second = inputs.split(",")
        if arrow and first == second and are_equal(*operands):
            squares = (new := Rewriter(node))(aten.square.default, operands[0])
            new.finish(new(aten.einsum.default, f"{first}->{output}", [squares]))


def expose_square(node: Node) -> None:
    """Find the squares in `z[0] * z[0]` and `2 * x * x`, and undo what only hides a power."""
    if name(node) == "mul" and isinstance(node.args[1], Node) and exponent_of(node) is None:
        first, second = node.all_input_nodes
        if are_equal(first, second):
            node.args = (first, first)
        elif name(first) == "sign" and name(second) == "relu":  # This is how `lp_pool` ends.
            size = second.all_input_nodes[0]
            if name(size) == "abs" and size.args == first.args:
                Rewriter(node).finish(first.args[0])
        elif name(first) == "mul" and not isinstance(factor := first.args[1], Node):
            new = Rewriter(node)
            if are_equal(first.args[0], second):
                new.finish(new(aten.mul.Tensor, new(aten.square.default, second), factor))
    elif name(node) == "sum" and exponent_of(node.args[0]) == 2:
        _add_pair(node)
    elif exponent_of(node) == 2 and exponent_of(root := node.all_input_nodes[0]) == 0.5:
        Rewriter(node).finish(root.args[0])


def own_floor(node: Node) -> None:
    """Give a root its own copy of a shared offset or floor, which can then join its table."""
    floor = node.all_input_nodes[0]
    if is_root(node) and name(floor) in ops.CLAMPS | {"add"} and len(floor.users) > 1:
        assert callable(floor.target)
        if len(floor.all_input_nodes) == 1:
            node.update_arg(0, Rewriter(node)(floor.target, *floor.args, **floor.kwargs))


def _add_pair(node: Node) -> None:
    """Write a sum over a real and an imaginary part as an addition, so that they stay apart."""
    given, squares = arguments(node), node.all_input_nodes[0]
    dims, shape = given.get("dim") or [], value(squares).shape
    if len(dims) == 1 and shape and str(shape[dims[0]]) == "2" and not given["dtype"]:
        new, x = Rewriter(node), squares.args[0]
        parts = (new(aten.select.int, x, dims[0], at) for at in (0, 1))
        power = new(aten.add.Tensor, *(new(aten.square.default, part) for part in parts))
        new.finish(new(aten.unsqueeze.default, power, dims[0]) if given["keepdim"] else power)


def are_equal(a: object, b: object) -> bool:
    """Whether two nodes take the same views, sums or differences of the same tensors."""
    if a is b or not (isinstance(a, Node) and isinstance(b, Node)):
        return a is b
    if a.target != b.target or name(a) not in ops.VIEWS | ops.SUMS | {"getitem"}:
        return False
    if len(a.all_input_nodes) != len(b.all_input_nodes):
        return False
    twins = dict(zip(a.all_input_nodes, b.all_input_nodes, strict=True))
    alike = map_arg((a.args, a.kwargs), twins.__getitem__) == (b.args, b.kwargs)
    return alike and all(are_equal(*pair) for pair in twins.items())


class Powers:
    """`nodes` holds the powers, and what is summed from them, up to a root or a logarithm."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: set[Node] = set()
        self._summed: set[Node] = set()
        self.logged: set[Node] = set()
        ahead = before_roots(graph)
        self._varying = varying_nodes(graph) if ahead else set()
        for node in graph.nodes:
            computed = node in ahead and node in self._varying and is_float(node)
            if computed and (_is_source(node) or is_made_of(node, self.nodes, self._varying)):
                self.nodes.add(node)
        for node in filter(self.nodes.__contains__, reversed(graph.nodes)):
            if any(map(self._sums, node.users)):
                self._summed.add(node)
            if any(name(user) in LOGARITHMS or user in self.logged for user in node.users):
                self.logged.add(node)

    def stays_wide(self, node: Node, user: Node) -> bool:
        return node in self.nodes and (
            node in magnified(user)
            or (user in self.nodes and carries_power(user))
            or (name(user) in ops.COMPARISONS and len(user.all_input_nodes) == 1)
        )

    def is_amplitude(self, node: Node) -> bool:
        """Whether a tensor's powers are summed for a root, which will show its smallest values."""
        return not self._summed.isdisjoint(_sources_from(node))

    def is_logged(self, node: Node) -> bool:
        """Whether a tensor's powers reach a logarithm, to which a little clipping is nothing."""
        return not self.logged.isdisjoint(_sources_from(node))

    def _sums(self, node: Node) -> bool:
        """Whether a node, or one further on, is more than a function of one element."""
        if node not in self.nodes:
            return False
        operands = self._varying.intersection(node.all_input_nodes)
        alone = len(operands) == 1 and (ops.is_pointwise(node.target) or name(node) in ops.VIEWS)
        return not alone or node in self._summed


def is_made_of(node: Node, powers: set[Node], varying: set[Node]) -> bool:
    """Whether a node computes from `powers`, and from constants that are not negative."""
    operands = {n for n in node.all_input_nodes if n in varying and is_float(n)}
    if not carries_power(node) or not operands or not operands <= powers:
        return False
    if name(node) in FILTERS | {"mul", "div"} and len(varying & {*node.all_input_nodes}) > 1:
        return False
    if name(node) in FILTERS | {"div"} and node.args[0] not in operands:
        return False
    if name(node) in ops.MOVES or name(node) == "getitem":
        return True
    constants = [n for n in node.all_input_nodes if n not in operands and is_float(n)]
    given = [x for role, x in arguments(node).items() if role in ops.MERGED]
    given += (*node.args, *node.kwargs.values()) if ops.is_pointwise(node.target) else ()
    positive = all(x >= 0 for x in given if isinstance(x, int | float))
    return positive and all(n.op == "get_attr" and (value(n) >= 0).all() for n in constants)


def _sources_from(node: Node) -> Iterator[Node]:
    ends = readers(node, lambda user: name(user) in ops.VIEWS or name(user) == "getitem")
    return (user for _, user in ends if _is_source(user))


def _is_source(node: Node) -> bool:
    """Whether a node is a square, a variance or a magnitude."""
    return exponent_of(node) in (2, 0.5) or name(node) in ("abs", "var", "std")
