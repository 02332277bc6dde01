"""Judging the file itself, where it can be far worse than the quantised program in PyTorch.

There, a power on its way to a logarithm is a float. In the file it has 32 bits, and loses its
quietest values.
"""

from __future__ import annotations

from collections.abc import Sequence

from torch.export import ExportedProgram

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.lowering.lower import lower
from tosagen.lowering.verify.verification import Comparison
from tosagen.pytorch.graphs.running import Sample
from tosagen.quantization.dynamic import shapes_of
from tosagen.quantization.judge.measuring import CLEAR_DB
from tosagen.tosa.targets.specification import TosaSpecification


def check_file(
    quantized: ExportedProgram,
    exported: ExportedProgram,
    spec: TosaSpecification,
    samples: Sequence[Sample],
    goal: float,
    reached: float,
) -> None:
    """Refuse a file that misses the goal, and has lost more than some samples do by chance."""
    shapes = shapes_of(quantized, samples[0])
    try:
        program = lower(quantized, spec, shapes=shapes or None)
    except UnsupportedError:  # The user's own call reports this, or leaves those nodes to the host.
        return
    alike = [sample for sample in samples if shapes_of(quantized, sample) == shapes]
    reals = {port.name for port in program.outputs if port.qparams}
    for error in Comparison(program, exported, None, goal, None).on(alike, "samples").outputs:
        if error.output in reals and error.sqnr_db < min(goal, reached - CLEAR_DB / 2):
            raise TosagenError(
                f"{goal:g} dB is out of reach on {spec}: the quantised program has {reached:.1f} dB"
                f" in PyTorch, but in the file {error.output} has {error.accuracy}. Before a"
                " logarithm, the file holds powers only down to about 90 dB below the largest that"
                " they could be. Raise the model's floor, or lower min_sqnr_db (--min-sqnr)."
            )
