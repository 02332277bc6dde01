"""The order of the changes toward a goal: first those that remove the most noise for their cost."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import torch

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import name
from tosagen.quantization.allocate.sources import Source
from tosagen.quantization.noise import Costs, elements
from tosagen.quantization.plan import Plan
from tosagen.quantization.settings import Change, Widening, module_of

_UNCOMPENSATED, _UNWIDENED = 1 / 64, 1 / 4
"""The quietest weights are those that together have such shares of the allowed noise."""


@dataclass(frozen=True)
class Step:
    changes: Widening
    noise: float
    """How much of the noise at the outputs it is expected to remove."""
    cost: float


def widening_steps(
    plan: Plan,
    sources: list[Source],
    estimates: Costs,
    is_allowed: Callable[[Change], bool],
    allowance: float,
) -> list[Step]:
    """Steps that together make every allowed change. The goal leaves an `allowance` of noise.

    Compensation costs no cycles, and so comes first. Wider weights take space, so those that seem
    quiet come last.
    """
    costs = defaultdict[Change, float](float)
    for node in plan.annotation.placement.nodes:
        module, cost = module_of(node), estimates.of(node)
        if not plan.annotation.placement.is_quantized(node):
            continue
        if plan.settings.of(node).activations == torch.int8:
            costs[Change("activations", module)] += cost
        if name(node) in ops.MULTIPLIERS | {"embedding"}:
            costs[Change("weights", module)] += estimates.of_wide_weights(node)
        if node.name in plan.coarse:
            costs[Change("probabilities", module)] += estimates.of_second_byte(node)
    for source in sources:
        ports = (change for change in source.around if change.field == "outputs")
        costs.update(dict.fromkeys(ports, 1 + elements(source.node)))
    careful = frozenset(_noisiest(sources, "compensated", allowance * _UNCOMPENSATED))
    removed = sum(source.noise for source in sources if source.around & careful)
    steps = [Step(careful, removed, 0.0)] if careful else []
    allowed = {change: cost for change, cost in costs.items() if is_allowed(change)}
    noisy = _noisiest(sources, "weights", allowance * _UNWIDENED)
    first = {c: cost for c, cost in allowed.items() if c.field != "weights" or c in noisy}
    for changes in (first, allowed):
        made = {change for step in steps for change in step.changes}
        usable = (
            replace(source, around=source.around.intersection(changes))
            for source in sources
            if not source.is_removed(made) and source.needed <= changes.keys()
        )
        steps += _greedy([source for source in usable if source.around], changes, made)
        rest = (
            change for change in changes if change.field == "activations" and change not in made
        )
        steps += [Step(frozenset([change]), 0.0, changes[change]) for change in rest]
    return steps


def _noisiest(sources: list[Source], field: str, most: float) -> set[Change]:
    """The fewest changes of one kind, if the others may leave so much noise."""
    noises = Counter[Change]()
    for source in sources:
        noises.update({change: source.noise for change in source.around if change.field == field})
    rising = noises.most_common()[::-1]
    totals = zip(rising, accumulate(noise for _, noise in rising), strict=True)
    return {change for (change, _), total in totals if total > most}


def _greedy(sources: list[Source], costs: Mapping[Change, float], made: set[Change]) -> list[Step]:
    """The steps' changes are added to `made`."""
    touched = defaultdict[Change, list[Source]](list)
    for source in sources:
        for change in sorted(source.needed | source.around):
            touched[change].append(source)
    steps = []

    def step(changes: Widening) -> tuple[float, Step]:
        after = made | changes
        near = {id(s): s for change in sorted(changes) for s in touched[change]}.values()
        noise = sum(s.noise for s in near if s.is_removed(after) and not s.is_removed(made))
        cost = sum(costs[change] for change in sorted(changes))
        return noise / cost, Step(changes, noise, cost)

    moves = dict.fromkeys(s.needed | {change} for s in sources for change in sorted(s.around))
    rated = {move: step(move - made) for move in moves}
    while rated and (best := max(rated.values(), key=lambda pair: pair[0])[1]).noise > 0:
        steps.append(best)
        made.update(best.changes)
        changed = {c for one in best.changes for s in touched[one] for c in s.needed | s.around}
        for move in [move for move in rated if not changed.isdisjoint(move)]:
            if move <= made:
                del rated[move]
            else:
                rated[move] = step(move - made)
    return steps
