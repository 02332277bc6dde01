"""The partitioner.

All the work is done before ExecuTorch decomposes the program. Only then are the weights at hand,
and layers such as attention still whole, so a partition gives the file that `tosagen.lower` would.
"""

from __future__ import annotations

import logging
from dataclasses import fields
from typing import Any

import executorch.kernels.quantized  # noqa: F401 (it defines the CPU's Q and DQ kernels)
from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.delegate import executorch_call_delegate
from torch.export import ExportedProgram

from tosagen.deploy.ethos_u.budget import Budget
from tosagen.deploy.ethos_u.costs import Costs
from tosagen.deploy.ethos_u.device import Device
from tosagen.deploy.ethos_u.over_budget import over_budget
from tosagen.deploy.ethos_u.vela import VelaOptions
from tosagen.deploy.executorch.delegates import delegate
from tosagen.deploy.partition.host import host_program
from tosagen.deploy.partition.partitions import Partitioning
from tosagen.deploy.partition.report import PartitionReport
from tosagen.errors import TosagenError
from tosagen.files import AnyPath
from tosagen.json_files import check_names
from tosagen.tosa.targets.specification import TosaSpecification

_logger = logging.getLogger("tosagen")


class TosagenPartitioner(Partitioner):  # type: ignore[misc]
    """Delegates all that `spec` takes: to Ethos-U if it names an NPU, and otherwise as VGF.

    With `verify`, each command stream must give the reference model's bytes on random codes. The
    other arguments are those of `compile`. `report` tells what became of the last program.
    """

    def __init__(
        self,
        spec: TosaSpecification | str | None = None,
        *,
        board: AnyPath | None = None,
        sram: int | str | None = None,
        flash: int | str | None = None,
        verify: bool = True,
        **vela: Any,
    ) -> None:
        super().__init__()
        check_names(vela, "Vela's options", [each.name for each in fields(VelaOptions)])
        self.device = device = Device.of(spec, board, sram, flash, **vela)
        if not device.spec.npu and (device.vela, device.budget) != (VelaOptions(), Budget()):
            raise TosagenError(f"Vela's options need the name of an NPU, not {device.spec}")
        self._verify = verify
        self.report: PartitionReport | None = None

    def transform_for_pre_decomposition(self, exported_program: ExportedProgram) -> ExportedProgram:
        spec = self.device.spec
        partitioning = Partitioning(exported_program, spec)
        modules, files = {}, []
        for index, partition in partitioning.partitions.items():
            modules[index], schedule = delegate(partition.program, self.device, self._verify)
            files += [(schedule.npu, schedule.program)] if schedule else []
        programs = tuple(partition.program for partition in partitioning.partitions.values())
        costs = Costs.of(files, self.device) if files else None
        if costs and costs.budget.exceeded_by(costs.needs):
            raise over_budget(costs, programs)
        self.report = PartitionReport(str(spec), programs, tuple(partitioning.problems()), costs)
        if not modules:
            _logger.warning("nothing was delegated to %s; see the partitioner's report", spec)
            return exported_program
        return host_program(partitioning, executorch_call_delegate, modules)

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        if self.report is None:
            raise TosagenError(
                "TosagenPartitioner needs the program before it is decomposed;"
                " pass it to to_edge_transform_and_lower, not to to_backend"
            )
        # ExecuTorch would otherwise leave the first value of a changing buffer undefined.
        signature = exported_program.graph_signature
        for node in exported_program.graph.find_nodes(op="placeholder"):
            if signature.inputs_to_buffers.get(node.name) in signature.buffers_to_mutate.values():
                node.meta["et_init_buffer"] = True
        return PartitionResult(exported_program, {})
