"""Running the rules. Each defect has one, which is the function of the same name."""

from collections import ChainMap
from collections.abc import Iterable
from functools import wraps

from tosagen.backend.passes.defects import arithmetic, parts, rescales, shapes, tables
from tosagen.backend.passes.rewriter import Rewriter, Rule, Rules
from tosagen.tosa.graph import Operator, TosaGraph
from tosagen.tosa.targets.defects import DEFECTS

_FUNCTIONS = ChainMap(*map(vars, (arithmetic, parts, rescales, shapes, tables)))
RULES: dict[str, Rule] = {name: _FUNCTIONS[name] for name in DEFECTS}
_MAX_ROUNDS = 16


def avoid_defects(block: TosaGraph) -> None:
    """One rewrite can make the pattern of another defect, so they are repeated."""
    assert block.spec.npu is not None
    passes = [Rules(rule) for name, rule in RULES.items() if name in block.spec.npu.defects]
    rewriter, idle = Rewriter(block), 0
    for each in passes * _MAX_ROUNDS:
        # While nothing changes, one rewriter's lists of readers serve all the passes.
        rewriter, idle = (Rewriter(block), 0) if rewriter.run(each) else (rewriter, idle + 1)
        if idle == len(passes):
            break
    if idle < len(passes):
        raise AssertionError("the rules for the compiler's defects do not come to an end")


def find_defects(graph: TosaGraph, names: Iterable[str]) -> list[tuple[Operator, str]]:
    """List the operators at which these defects' rules would apply, and change nothing."""
    found: list[tuple[Operator, str]] = []

    def watching(name: str) -> Rule:
        @wraps(RULES[name])
        def watch(r: Rewriter, operator: Operator) -> None:
            if RULES[name](r, operator) is not None:
                found.append((operator, name))

        return watch

    rules = Rules(*map(watching, names))
    for block in list(graph.walk()):
        rules(block)
    return found
