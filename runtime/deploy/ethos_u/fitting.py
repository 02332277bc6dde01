"""Finding the schedule that takes the fewest cycles within a budget.

Vela trades SRAM for cycles when it is given a target, but it may miss that on either side, and
does not count what the firmware keeps beside the scratch memory. So several targets are tried, and
each result is measured. Where Vela cannot fit the model, its largest layers are cut into strips.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tosagen.deploy.ethos_u.budget import FAST_SCRATCH, SCRATCH, SRAM, Need, total
from tosagen.deploy.ethos_u.costs import Costs
from tosagen.deploy.ethos_u.device import Device
from tosagen.deploy.ethos_u.over_budget import over_budget
from tosagen.deploy.ethos_u.strips import program_in_strips
from tosagen.deploy.ethos_u.vela import NpuProgram, compile_with_vela
from tosagen.errors import TosagenError
from tosagen.pytorch.program import Program

Measure = Callable[[Program, NpuProgram], list[Need]]
"""All that a model needs in one format."""

_MAX_TARGETS = 5
_STRIP_TARGETS = (1.0, 0.95, 0.9, 0.8, 0.65, 0.5)
"""The shares of a budget that strips aim at, since their memory is only estimated."""
_NEGLIGIBLE = 1.001
"""A schedule within this factor of the one without a budget ends the search."""


@dataclass(frozen=True)
class Schedule:
    program: Program
    npu: NpuProgram
    costs: Costs

    @property
    def sram(self) -> int:
        return total(self.costs.needs, SRAM)


def fit(program: Program, device: Device, measure: Measure = lambda _, npu: npu.needs) -> Schedule:
    """Compile with the user's options, or else with those that are fastest within the budget."""
    search, budget = _Search(device, measure), device.budget
    first = search.compile(program)
    if not budget.exceeded_by(first.costs.needs):
        return first
    search.attempt(program, optimise="Size", arena_cache_size=None)
    floors = list(search.tried)
    if budget.sram is not None and first.sram > budget.sram:
        search.aim(program, budget.sram, first)
        if not search.within_sram():
            floors += search.attempt(program, optimise="Performance", arena_cache_size=0)
        if not search.within_sram():
            floors += search.try_strips(program, budget.sram, first)
    if fitting := [each for each in search.tried if not budget.exceeded_by(each.costs.needs)]:
        return min(fitting, key=lambda each: each.costs.cycles)
    # The error names a size that is tried under any budget, so asking for that size succeeds.
    if within := search.within_sram():
        least = min(within, key=lambda each: each.costs.memory["flash"])
    else:
        least = min(floors, key=lambda each: each.sram)
    raise over_budget(least.costs, [program])


class _Search:
    def __init__(self, device: Device, measure: Measure) -> None:
        self._device, self._measure = device, measure
        self.tried: list[Schedule] = []

    def compile(self, program: Program, **changes: Any) -> Schedule:
        options = replace(self._device.vela, **changes)
        npu = compile_with_vela(program.flatbuffer, self._device.spec, options)
        costs = Costs.of([(npu, program)], self._device, self._measure(program, npu))
        self.tried.append(Schedule(program, npu, costs))
        return self.tried[-1]

    def attempt(self, program: Program, **changes: Any) -> list[Schedule]:
        """Give no schedule where Vela fails, as it does if fast scratch misses its target."""
        try:
            return [self.compile(program, **changes)]
        except TosagenError:
            return []

    def within_sram(self) -> list[Schedule]:
        return [s for s in self.tried if SRAM not in self._device.budget.exceeded_by(s.costs.needs)]

    def try_strips(self, program: Program, sram: int, unbounded: Schedule) -> list[Schedule]:
        """Cut layers into ever more strips. If nothing fits, give the schedules with the most."""
        room, files = _room(sram, unbounded), {program.flatbuffer}
        for share in _STRIP_TARGETS:
            cut = program_in_strips(program, self._device.spec, int(room * share))
            if cut and cut.flatbuffer not in files:
                files.add(cut.flatbuffer)
                fitted = self.within_sram()
                self.aim(cut, sram, unbounded)
                if fitted:  # One more was worth trying, as it leaves Vela more room.
                    break
        if self.within_sram() or not (cut := program_in_strips(program, self._device.spec, 0)):
            return []
        return self.attempt(cut, optimise="Size", arena_cache_size=None)

    def aim(self, program: Program, sram: int, unbounded: Schedule) -> None:
        """Move Vela's target until one result fits and one does not, and then bisect."""
        target, below, above = _room(sram, unbounded), None, None
        for step in range(_MAX_TARGETS):
            if target < 0:
                return
            found = self.attempt(program, optimise="Performance", arena_cache_size=target)
            spare = sram - found[0].sram if found else -sram // 32
            if not self.within_sram() and -spare > sram // 8:
                return  # Vela could not come near.
            if spare >= 0 and found[0].costs.cycles <= unbounded.costs.cycles * _NEGLIGIBLE:
                return
            below, above = (target, above) if spare >= 0 else (below, target)
            if below is not None and above is not None:
                target = (below + above) // 2
            elif spare:
                target += spare * 2**step
            else:
                return


def _room(sram: int, schedule: Schedule) -> int:
    """What a budget leaves for the memory that Vela plans."""
    fixed = [need for need in schedule.costs.needs if need.what not in (SCRATCH, FAST_SCRATCH)]
    return sram - total(fixed, SRAM)
