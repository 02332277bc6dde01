"""Whether 16 bits can hold what a norm reads.

A norm brings every row to one size, so the smallest row needs as many codes as the largest. In
trained language models they differ by thousands of times. Only data can tell, so calibration notes
the smallest row on each norm's node. A norm with no such note gets 32 bits.
"""

from math import inf

from torch.fx import Graph, Node

from tosagen.aten import categories as ops
from tosagen.aten.categories import name_of

_MARK = "tosagen_smallest_row"
_LEAST_STEPS = 64
"""A row's deviations must span this many steps, or rounding their squares would bias their sum."""
_CARRIERS = ops.VIEWS | ops.SUMS | {"getitem"}


def note_smallest_row(norm: Node, size: float) -> None:
    """`size` is the least that the norm divides a row by. Export and saving keep the note."""
    norm.meta["custom"] = {**norm.meta.get("custom", {}), _MARK: size}


def coarsest_steps(graph: Graph) -> dict[Node, float]:
    """For each node whose result reaches a norm unrounded, the coarsest step that will do."""
    steps: dict[Node, float] = {}
    for node in reversed(graph.nodes):
        name = name_of(node.target)
        if name in ops.NORMS:
            wanted, sources = (
                node.meta.get("custom", {}).get(_MARK, 0) / _LEAST_STEPS,
                node.args[:1],
            )
        elif name in _CARRIERS and node in steps:
            wanted, sources = steps[node], node.args
        else:
            continue
        for source in sources:
            if isinstance(source, Node):
                steps[source] = min(steps.get(source, inf), wanted)
    return steps
