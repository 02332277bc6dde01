"""The registry's visitors, with every hand-written lowering among them."""

from torch.export import ExportedProgram

import tosagen.lowerings.families  # noqa: F401
from tosagen.core.debug import DebugHook
from tosagen.core.registry import make_visitors
from tosagen.core.specification import TosaSpecification, as_specification
from tosagen.core.visitor import NodeVisitor
from tosagen.garbage_collection import collector_paused


@collector_paused()
def get_node_visitors(
    exported_program: ExportedProgram | None,
    tosa_spec: TosaSpecification | str | None = None,
    debug_hook: DebugHook | None = None,
) -> dict[str, NodeVisitor]:
    """Make the visitors of one specification, by target. Only that version is imported."""
    if tosa_spec is None:
        raise RuntimeError("get_node_visitors needs a specification, such as 'TOSA-1.0+FP'")
    return make_visitors(exported_program, as_specification(tosa_spec), debug_hook)
