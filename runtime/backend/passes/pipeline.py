"""The backend's passes, in order. Each leaves a whole, valid graph that computes the same."""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tosagen.backend.passes.defects.rules import avoid_defects
from tosagen.backend.passes.editing import drop_dead_operators
from tosagen.backend.passes.legalize.logic import booleans_as_int8
from tosagen.backend.passes.legalize.movement import stored_weights
from tosagen.backend.passes.legalize.rules import LEGALIZE
from tosagen.backend.passes.rewriter import Rules
from tosagen.backend.passes.simplify.constants import share_across_shapes, spread_parameters
from tosagen.backend.passes.simplify.fusion import fuse_neighbours
from tosagen.backend.passes.simplify.propagation import propagate_layouts
from tosagen.backend.passes.strips.planning import shrink_swellings
from tosagen.backend.passes.tune.channels import drop_idle_channels
from tosagen.backend.passes.tune.orientation import column_as_row, turn_images
from tosagen.backend.passes.tune.planes import sum_planes
from tosagen.backend.passes.tune.rules import (
    cast_as_product,
    lone_rescale,
    rows_as_batch,
    slow_strides,
    thin_depthwise,
    vector_as_column,
    whole_strides,
)
from tosagen.backend.passes.tune.sequences import join_steps_in_reverse
from tosagen.backend.passes.tune.shuffles import depth_to_space
from tosagen.backend.passes.tune.sums import sums_as_layers
from tosagen.backend.passes.tune.thin_inputs import fill_input_lanes
from tosagen.backend.passes.tune.unread import unread_rows
from tosagen.errors import TosagenError
from tosagen.tosa.graph import TosaGraph

AfterPass = Callable[[str, TosaGraph], object]


class Pass(NamedTuple):
    name: str
    run: Callable[[TosaGraph], bool | None]
    """Rewrites one block in place. If a later pass depends on it, it tells whether it did."""
    npu_only: bool = False
    on_files: bool = False
    """Whether it also runs on a graph from a file, whose operators otherwise stay as they are."""
    after: tuple[str, ...] = ()
    """If any passes are named, it runs only when one of them changed the graph."""


def _simplify_again(block: TosaGraph) -> None:
    for each in SIMPLIFY:
        each.run(block)


SIMPLIFY = (
    Pass("dead-code", drop_dead_operators),
    Pass("layouts", propagate_layouts),
    Pass("tied-constants", share_across_shapes),
    Pass("fusion", fuse_neighbours),
)
_RESHAPING = ("unread-rows", "strides", "shuffles", "columns", "thin-inputs", "orientation")
TUNE = (
    Pass("lone-rescales", Rules(lone_rescale)),
    Pass("unread-rows", Rules(unread_rows), npu_only=True),
    Pass("idle-channels", drop_idle_channels, npu_only=True),
    Pass("strides", Rules(slow_strides, whole_strides), npu_only=True),
    Pass("shuffles", Rules(depth_to_space), npu_only=True),
    Pass("columns", Rules(column_as_row), npu_only=True),
    Pass("thin-inputs", Rules(fill_input_lanes, thin_depthwise), npu_only=True),
    Pass("orientation", turn_images, npu_only=True),
    Pass("simplify-tuned", _simplify_again, after=_RESHAPING),
    Pass("planes", Rules(sum_planes)),
    Pass("sums", sums_as_layers, npu_only=True),
)
_REWRITES = ("booleans", "legalize", "products")
FIT_TO_NPU = (
    Pass("stored-weights", Rules(stored_weights), npu_only=True, on_files=True),
    Pass("booleans", booleans_as_int8, npu_only=True, on_files=True),
    Pass("legalize", LEGALIZE, npu_only=True, on_files=True),
    Pass("products", Rules(vector_as_column, rows_as_batch), npu_only=True),
    # Simplifying merges the new moves with their neighbours, and may exceed a limit again.
    Pass("simplify-legalized", _simplify_again, on_files=True, after=_REWRITES),
    Pass("strips", shrink_swellings, npu_only=True),
    Pass("legalize-again", LEGALIZE, on_files=True, after=(*_REWRITES, "strips")),
    Pass("sequences", join_steps_in_reverse, npu_only=True),
    Pass("casts", Rules(cast_as_product), npu_only=True),
    Pass("defects", avoid_defects, npu_only=True, on_files=True),
    Pass("parameters", spread_parameters, npu_only=True, on_files=True),
)
PASSES = (*SIMPLIFY, *TUNE, *FIT_TO_NPU)
PASS_NAMES = tuple(each.name for each in PASSES)


def run_passes(
    graph: TosaGraph,
    passes: Sequence[Pass] = PASSES,
    *,
    from_file: bool = False,
    after_pass: AfterPass | None = None,
) -> TosaGraph:
    """Rewrite a graph and its subgraphs in place. Ports keep their order, names and shapes.

    `after_pass` is called at each place in the list, whether or not that pass had to run.
    """
    blocks, changed = list(graph.walk()), set[str]()
    for each in passes:
        applies = (each.on_files or not from_file) and (graph.spec.npu or not each.npu_only)
        if applies and (not each.after or changed.intersection(each.after)):
            try:
                changed.update(each.name for block in blocks if each.run(block))
            except Exception as error:
                error.add_note(f"in the backend's pass {each.name!r}")
                raise
        if after_pass:
            after_pass(each.name, graph)
    return graph


def printer(print_after: str | Sequence[str]) -> AfterPass:
    """Make an `after_pass` that prints the graph to stderr after the named passes, or "all"."""
    names = list(print_after) if isinstance(print_after, list | tuple) else [print_after]
    for name in names:
        if name not in (*PASS_NAMES, "all"):
            raise TosagenError(f"there is no pass {name!r}; choose all, {', '.join(PASS_NAMES)}")

    def after_pass(name: str, graph: TosaGraph) -> None:
        if name in names or "all" in names:
            print(f"# after {name}\n{graph}\n", file=sys.stderr)

    return after_pass
