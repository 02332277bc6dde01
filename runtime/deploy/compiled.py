"""What `compile` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch.export import ExportedProgram

from tosagen.deploy.by_products import ByProducts
from tosagen.deploy.ethos_u.costs import Costs
from tosagen.deploy.ethos_u.stream_check import Call, StreamCheck
from tosagen.deploy.ethos_u.vela import NpuProgram
from tosagen.deploy.output_folder import write_folder
from tosagen.deploy.partition.report import PartitionReport
from tosagen.deploy.report import report_page
from tosagen.errors import SettingError, TosagenError
from tosagen.files import AnyPath
from tosagen.lowering.verify.report import Verification
from tosagen.pytorch.graphs.running import Sample
from tosagen.pytorch.program import Program
from tosagen.tosa.debug import DebugHook


@dataclass(frozen=True)
class Layer:
    """One module of the model, or one node of its own `forward`."""

    module: str
    cycles: int
    sram: int
    """The most SRAM that is in use while it runs, in bytes."""
    weights: int
    """The bytes of its weights as Vela encoded them, without their biases and scales."""
    verification: Verification | None = field(repr=False, compare=False)

    @property
    def sqnr_db(self) -> float | None:
        """After this layer and against float, earlier layers' errors included. None if unknown."""
        errors = self.verification.layers if self.verification else []
        for error in reversed(errors):
            if self.module in (error.module or error.node, *error.fused):
                return error.sqnr_db if error.float_sqnr_db is None else error.float_sqnr_db
        return None


@dataclass(repr=False)
class Compiled:
    """A model's files, what they are expected to cost, and how they were checked."""

    name: str
    program: Program | None = None
    """None for a .pte file that leaves a part of the model on the CPU."""
    files: dict[str, bytes] = field(default_factory=dict)
    """What `save` writes, by name."""
    verification: Verification | None = None
    stream_check: StreamCheck | None = None
    """On what the command stream was found to give the file's bytes."""
    quantized: ExportedProgram | None = None
    """What `quantize` gave, if there were calibration samples."""
    modules: Mapping[str, object] = field(default_factory=dict)
    """The settings that `quantize` chose to reach its goal."""
    costs: Costs | None = None
    partitioning: PartitionReport | None = None
    npu: NpuProgram | None = None
    self_test: Call | None = None
    """The bytes with which the C sources test themselves."""
    arena: int | None = None
    """The bytes that TFLite Micro's tensor arena must have, for that format."""
    source: Path | None = None
    hook: DebugHook = field(default_factory=DebugHook)
    sample: Callable[[], Sample] | None = None
    """Gives inputs for a test. None if there is no model to lower."""

    def __repr__(self) -> str:
        return f"<Compiled {self.name!r}: {', '.join(self.files)}>"

    @property
    def cycles(self) -> int | None:
        """Vela's estimate for one inference. This and the memories are None without Vela."""
        return self.costs.cycles if self.costs else None

    @property
    def sram(self) -> int | None:
        return self.costs.memory["sram"] if self.costs else None

    @property
    def flash(self) -> int | None:
        return self.costs.memory["flash"] if self.costs else None

    @cached_property
    def layers(self) -> list[Layer]:
        """In the order in which they start to run."""
        costs = self.costs.layers.items() if self.costs else ()
        return [Layer(module, *cost, self.verification) for module, cost in costs]

    def run(
        self, /, *tensors: torch.Tensor | Mapping[str, object], **named: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """As `program.run`, but execute the command stream, with a state of its own."""
        return self._on_npu.run(*tensors, on_layer=None, **named)

    def reset(self) -> None:
        """Return the state that `run` carries to its initial values."""
        self._on_npu.reset()

    @cached_property
    def _on_npu(self) -> Program:
        if self.program is None or self.npu is None:
            raise TosagenError(
                "there is no single command stream to execute; compile for an Ethos-U NPU, in the"
                " format 'raw', 'c' or 'tflite'"
            )
        return self.program.running_on(self.npu.execute)

    def save(
        self,
        folder: AnyPath,
        *,
        mlir: AnyPath | None = None,
        trace: AnyPath | None = None,
        test_dir: AnyPath | None = None,
        report: AnyPath | None = None,
    ) -> list[Path]:
        """Write `files` and any by-products, all or none, and give the paths of the former.

        Files that an earlier call wrote under this name are replaced or removed, and no others.
        """
        asked = ByProducts(mlir, trace, test_dir, report)
        asked.check(*(Path(folder, name) for name in self.files))
        others = self.by_products(asked)
        return write_folder(Path(folder), self.name, self.files, others, self.source)

    def by_products(self, asked: ByProducts) -> dict[Path, bytes]:
        page = {Path(asked.report): report_page(self)} if asked.report else {}
        if asked == ByProducts(report=asked.report):
            return page
        if self.program is None or self.sample is None:
            first = next(name for name, path in vars(asked).items() if path)
            raise SettingError(first, "needs an exported program that lowers whole")
        return page | asked.contents(self.program, self.hook, self.sample)


class VerificationError(TosagenError):
    """The file does not compute what the model does."""

    def __init__(self, compiled: Compiled, report: Verification, advice: str) -> None:
        super().__init__(f"the outputs are not PyTorch's. {report}\n{advice}")
        self.compiled, self.report, self.advice = compiled, report, advice
