"""What a model is compiled for: a spec, Vela's options and a budget, from a board or one by one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tosagen.deploy.ethos_u.boards import find_board
from tosagen.deploy.ethos_u.budget import Budget
from tosagen.deploy.ethos_u.vela import VelaOptions
from tosagen.errors import SettingError, TosagenError
from tosagen.files import AnyPath
from tosagen.tosa.targets.specification import TosaSpecification, as_specification


@dataclass(frozen=True)
class Device:
    spec: TosaSpecification
    vela: VelaOptions
    budget: Budget
    board: str | None = None

    @classmethod
    def of(
        cls,
        spec: TosaSpecification | str | None,
        board: AnyPath | None = None,
        sram: int | str | None = None,
        flash: int | str | None = None,
        **vela: Any,
    ) -> Device:
        """What is given beside a board replaces the board's own setting."""
        vela = {key: value for key, value in vela.items() if value is not None}
        if board is None:
            if spec is None:
                raise SettingError("spec", "must be given, such as ethos-u55-128, or else a board")
            return cls(as_specification(spec), VelaOptions(**vela), Budget.of(sram, flash))
        found = find_board(board)
        target = as_specification(spec or found.npu)
        if not target.npu or target.npu.name != found.npu:
            raise TosagenError(
                f"the board {found.name} has an {found.npu}, not {target}; leave out the spec"
            )
        own = VelaOptions(system_config=found.system_config, memory_mode=found.memory_mode)
        budget = Budget.of(
            found.sram if sram is None else sram, found.flash if flash is None else flash
        )
        return cls(target, replace(own, **vela), budget, found.name)
