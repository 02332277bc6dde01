"""`--verify`: the reference model against PyTorch."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from tosagen.api.layer_errors import difference
from tosagen.cli.support.samples import Sample, as_call
from tosagen.errors import TosagenError
from tosagen.program import Program

_FLOAT_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
_FP32_TOLERANCE = 1e-4
_QUANTIZED_TOLERANCE = 0.1


@dataclass(frozen=True)
class OutputError:
    output: str
    measure: str
    error: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        verdict = "within" if self.ok else "ABOVE"
        return f"{self.output}: {self.measure} {self.error:.3g}, {verdict} {self.tolerance:g}"


def verify(
    program: Program,
    exported: ExportedProgram,
    sample: Sample,
    quantized: bool,
    tolerance: float | None,
) -> list[OutputError]:
    """Run both on one sample. If `quantized`, the measures are of noise rather than of faults."""
    results = program.run(*sample)
    args, kwargs = as_call(exported, sample)
    try:
        with torch.no_grad():
            leaves = tree_leaves(exported.module()(*args, **kwargs))
    except (RuntimeError, IndexError) as error:
        raise TosagenError(f"PyTorch cannot run the model to verify it: {error}") from None
    expected = [torch.as_tensor(leaf) for leaf in leaves if leaf is not None]
    dtypes = {getattr(node.meta.get("val"), "dtype", None) for node in exported.graph.nodes}
    narrow = [allowed for dtype, allowed in _FLOAT_TOLERANCES.items() if dtype in dtypes]
    errors = []
    for port, got, wanted in zip(program.outputs, results, expected, strict=False):
        off, size = difference(got, wanted), wanted.double().nan_to_num(0.0, 0.0, 0.0)
        allowed = _QUANTIZED_TOLERANCE if quantized else 0.0
        if not wanted.is_floating_point():
            measure, amount = "share of wrong values", float((off != 0).double().mean())
        elif quantized:
            measure, amount = "relative RMS error", float(off.norm()) / (float(size.norm()) or 1)
        else:
            measure, allowed = "largest relative error", max(narrow, default=_FP32_TOLERANCE)
            amount = float(off.abs().max()) / (float(size.abs().max()) or 1)
        errors.append(
            OutputError(port.name, measure, amount, allowed if tolerance is None else tolerance)
        )
    return errors
