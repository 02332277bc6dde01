"""Making the files of each format from a lowered program."""

from torch.export import ExportedProgram

from tosagen.deploy.compiled import Compiled
from tosagen.deploy.ethos_u.c_sources import c_needs, c_sources
from tosagen.deploy.ethos_u.device import Device
from tosagen.deploy.ethos_u.fitting import Measure, fit
from tosagen.deploy.ethos_u.over_budget import over_budget
from tosagen.deploy.ethos_u.self_test import self_test_call
from tosagen.deploy.ethos_u.tflite import arena_size, tflite_model, tflite_needs
from tosagen.deploy.vgf import compile_vgf

NPU_FORMATS: dict[str, Measure] = {
    "raw": lambda program, npu: npu.needs,
    "c": c_needs,
    "tflite": tflite_needs,
}
"""The formats that hold one command stream, and what each needs of the memories."""
FORMATS = (*NPU_FORMATS, "vgf", "pte", "tosa")


def package(
    compiled: Compiled, exported: ExportedProgram | None, device: Device, format: str, verify: bool
) -> None:
    """Add the format's files, and Vela's estimate."""
    if format == "pte":
        _for_executorch(compiled, exported, device, verify)
    elif format in NPU_FORMATS:
        _for_npu(compiled, device, format)
    if compiled.program:
        flatbuffer = compiled.program.flatbuffer
        compiled.files = {f"{compiled.name}.tosa": flatbuffer, **compiled.files}
        if format == "vgf":
            compiled.files[f"{compiled.name}.vgf"] = compile_vgf(flatbuffer)


def _for_npu(compiled: Compiled, device: Device, format: str) -> None:
    assert compiled.program
    schedule = fit(compiled.program, device, NPU_FORMATS[format])
    program, npu, name = schedule.program, schedule.npu, compiled.name
    compiled.program, compiled.npu, compiled.costs = program, npu, schedule.costs
    compiled.files[f"{name}_vela.npz"] = npu.archive
    if format == "tflite":
        compiled.files[f"{name}_vela.tflite"] = tflite_model(program, npu)
        compiled.arena = arena_size(program, npu)
    elif format == "c":
        compiled.self_test = self_test_call(program)
        compiled.files |= c_sources(name, program, npu, compiled.self_test)


def _for_executorch(
    compiled: Compiled, exported: ExportedProgram | None, device: Device, verify: bool
) -> None:
    """Delegates are checked as they are made."""
    from tosagen.deploy.executorch.programs import partitioned_program, wrapping_program

    if exported:
        content, compiled.partitioning = partitioned_program(exported, device, verify)
        costs, programs = compiled.partitioning.costs, compiled.partitioning.partitions
    else:
        assert compiled.program
        content, costs = wrapping_program(compiled.program, device, verify)
        programs = (compiled.program,)
    compiled.files[f"{compiled.name}.pte"] = content
    if costs:
        compiled.costs = costs = costs.stored_in(content)
        if costs.budget.exceeded_by(costs.needs):
            raise over_budget(costs, programs)
