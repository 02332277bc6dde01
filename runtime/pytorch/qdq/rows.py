"""Whether 16 bits can hold what a norm reads.

A norm brings every row to one size, so the smallest row needs as many codes as the largest. In
trained language models they differ by thousands of times. Only data can tell, so calibration notes
the smallest row on each norm's node. A norm with no such note gets 32 bits.
"""

from math import inf

from torch.fx import Graph, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.categories import name_of
from tosagen.pytorch.qdq.notes import add_note

_MARK = "tosagen_coarsest_step"
_CENTRED = "tosagen_centred"
_MIN_STEPS = 64
"""A row's deviations must span this many steps, or rounding their squares would bias their sum."""
_MIN_STEPS_IN_STREAM = 128
"""Where a norm's result is the residual stream, as in BERT, the layers' biases add up."""
_CARRIERS = ops.VIEWS | ops.SUMS | {"getitem"}


def note_smallest_row(norm: Node, size: float) -> None:
    """`size` is the least that the norm divides a row by."""
    in_stream = any(name_of(user.target) in ops.SUMS for user in norm.users)
    note_coarsest_step(norm, size / (_MIN_STEPS_IN_STREAM if in_stream else _MIN_STEPS))


def note_coarsest_step(node: Node, step: float) -> None:
    """The node needs its first operand at least so finely. Export and saving keep the note."""
    add_note(node, _MARK, step)


def note_centred(norm: Node) -> None:
    """The rows that this layer norm reads have a mean of zero already."""
    add_note(norm, _CENTRED, True)


def is_centred(norm: Node) -> bool:
    return _CENTRED in norm.meta.get("custom", ())


def has_coarsest_step(node: Node) -> bool:
    return _MARK in node.meta.get("custom", ())


def coarsest_steps(graph: Graph) -> dict[Node, float]:
    """For each node whose result reaches such a note unrounded, the coarsest step that will do."""
    steps: dict[Node, float] = {}
    for node in reversed(graph.nodes):
        name, notes = name_of(node.target), node.meta.get("custom", {})
        if name in ops.NORMS or _MARK in notes:
            wanted, sources = notes.get(_MARK, 0), node.args[:1]
        elif name in _CARRIERS and node in steps:
            wanted, sources = steps[node], node.args
        else:
            continue
        for source in sources:
            if isinstance(source, Node):
                steps[source] = min(steps.get(source, inf), wanted)
    return steps
