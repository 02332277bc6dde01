"""Tidy a graph in time linear in its size, without changing what it computes."""

from tosagen.core.graph import TosaGraph
from tosagen.simplify.constants import ConstantPool, share_across_shapes
from tosagen.simplify.dead_code import drop_dead_operators, drop_unused_tensors
from tosagen.simplify.fusion import fuse_neighbours
from tosagen.simplify.propagation import propagate_layouts


def simplify(graph: TosaGraph) -> TosaGraph:
    """Simplify `graph` and its subgraphs in place. Ports keep their order, names and shapes."""
    for block in graph.walk():
        origin = block.origin
        pool = ConstantPool()
        drop_dead_operators(block)
        propagate_layouts(block, pool)
        drop_dead_operators(block)
        share_across_shapes(block, pool)
        fuse_neighbours(block, pool)
        drop_dead_operators(block)
        drop_unused_tensors(block)
        block.origin = origin
    return graph
