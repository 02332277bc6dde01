"""Powers on their way to a root or a logarithm, for the quantiser and the lowering alike.

A square has twice the bits of its operand, and a root, a logarithm or a division brings the lower
half back into view. So a power gets no Q/DQ pair on that way, and is lowered in 32 bits.
"""

from torch.fx import Graph, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.categories import name_of

FILTERS = ops.CONVOLUTIONS | {"linear"}
_POOLS = {f"{kind}avg_pool{rank}d" for kind in ("", "adaptive_", "_adaptive_") for rank in "123"}
LOGARITHMS = {"log", "log2", "log10", "log1p", "asinh"}
_ON_THE_WAY = {
    *(ops.MOVES | ops.MERGES | ops.CLAMPS | FILTERS | _POOLS),
    *("getitem", "abs", "add", "mul", "div", "maximum", "minimum", "sum", "mean", "cumsum"),
}


def exponent_of(node: object) -> float | None:
    """The number to which a node raises its first operand, if that is what it does."""
    if not isinstance(node, Node):
        return None
    name = name_of(node.target)
    if name == "pow" and isinstance(node.args[1], int | float):
        return node.args[1]
    if name == "mul" and node.args[0] is node.args[1]:
        return 2
    return {"rsqrt": -0.5, "sqrt": 0.5, "square": 2}.get(name)


def is_root(node: Node) -> bool:
    """Whether a node is a root or a logarithm."""
    return name_of(node.target) in LOGARITHMS or 0 < abs(exponent_of(node) or 0) < 1


def magnified(node: Node) -> list[Node]:
    """The operand whose smallest values a node shows: that of a root, or a divisor."""
    if is_root(node) or name_of(node.target) == "reciprocal" or (exponent_of(node) or 0) < 0:
        return node.all_input_nodes
    divisor = node.args[1] if name_of(node.target) == "div" and not node.kwargs else None
    return [divisor] if isinstance(divisor, Node) else []


def carries_power(node: Node) -> bool:
    """Whether a node can add up, weigh or move powers, and keep all their bits."""
    plain = exponent_of(node) is None and not node.kwargs.get("rounding_mode")
    return plain and name_of(node.target) in _ON_THE_WAY


def before_roots(graph: Graph) -> set[Node]:
    """The nodes whose results reach a root, a logarithm or a divisor without being rounded."""
    squares: set[Node] = set()  # A divisor that is a root or a magnitude needs no more bits.
    for node in graph.nodes:
        is_sum = carries_power(node) and not squares.isdisjoint(node.all_input_nodes)
        if is_sum or exponent_of(node) == 2 or name_of(node.target) == "var":
            squares.add(node)
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        if is_root(node) or (node in found and carries_power(node)):
            found.update(node.all_input_nodes)
        found.update(squares.intersection(magnified(node)))
    return found
