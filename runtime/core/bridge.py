"""What a visitor's methods need of the walk, which lies in a higher layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import Node

    from tosagen.core.argument import TosaArg
    from tosagen.core.graph import TosaGraph
    from tosagen.core.visitor import BuiltInVisitor


class Bridge(Protocol):
    """Joins the visitors of one `TosaGraph` to the values of an FX graph."""

    def define_tensor(self, node: Node, swap_nc: bool, output_index: int | None) -> TosaArg: ...

    def run_built_in(
        self, visitor: BuiltInVisitor, node: Node, inputs: Sequence[TosaArg], output: TosaArg
    ) -> None: ...


start: Callable[[ExportedProgram | None, TosaGraph], Bridge]
"""Makes the bridge of a graph that a user builds by hand. The `tosagen` package sets it."""
