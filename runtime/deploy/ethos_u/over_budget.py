"""Telling why a model does not fit its budget, and what would help."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

from tosagen.backend.wire.read import read
from tosagen.deploy.ethos_u.budget import (
    FLASH,
    SCRATCH,
    SELF_TEST,
    SRAM,
    WEIGHTS,
    itemised,
    total,
)
from tosagen.deploy.ethos_u.costs import Costs
from tosagen.errors import TosagenError
from tosagen.generated.enums import DType, Op
from tosagen.pytorch.program import Program

_LAYERS_SHOWN = 5


def over_budget(costs: Costs, programs: Sequence[Program]) -> TosagenError:
    """`costs` are those of the schedule that came closest."""
    lines = []
    for memory in costs.budget.exceeded_by(costs.needs):
        lines.append(
            f"the model needs at least {total(costs.needs, memory):,} bytes of {memory}"
            f" ({itemised(costs.needs, memory)}), and the budget is"
            f" {costs.budget.limits[memory]:,}"
        )
        held = {need.what for need in costs.needs if need.memory == memory}
        if SCRATCH in held:
            lines += _largest("peak", {name: cost.sram for name, cost in costs.layers.items()})
        if WEIGHTS in held:
            sizes = {name: cost.weights for name, cost in costs.layers.items()}
            lines += _largest("size of the weights", sizes)
        lines += ["  What would help:", *(f"    {r}" for r in _remedies(costs, memory, programs))]
    return TosagenError("\n".join(lines))


def _largest(what: str, sizes: Mapping[str, int]) -> list[str]:
    layers = sorted(filter(sizes.__getitem__, sizes), key=sizes.__getitem__, reverse=True)
    rows = [f"  {sizes[layer]:>13,}  {layer}" for layer in layers[:_LAYERS_SHOWN]]
    return [f"  These layers set the {what}, in bytes:", *rows] if rows else []


def _remedies(costs: Costs, memory: str, programs: Sequence[Program]) -> Iterator[str]:
    sizes = {need.what: need.size for need in costs.needs if need.memory == memory}
    operators = [
        operator for program in programs for operator in read(program.flatbuffer).operators
    ]
    if SCRATCH in sizes:
        inputs = [port for program in programs for port in program.inputs]
        if any(len(port.shape) == 4 for port in inputs) and any(
            operator.op == Op.TRANSPOSE and operator.inputs[0].name in {p.name for p in inputs}
            for operator in operators
        ):
            yield "--channels-last (channels_last=True), which spares the transposed input"
        if any(t.dtype == DType.INT16 for operator in operators for t in operator.outputs):
            yield "int8 in place of int16 in those layers, with --module or a lower --min-sqnr"
        taken = sum(prod(port.shape) * port.dtype.itemsize for port in inputs)
        yield f"a smaller input (it takes {taken:,} bytes), or fewer channels in those layers"
    if WEIGHTS in sizes:
        if memory == SRAM:
            yield f"--memory-mode Shared_Sram, which keeps the weights in {FLASH}"
        if not any(t.dtype == DType.INT4 for operator in operators for t in operator.inputs):
            yield "int4 weights, with --weights int4 or --module LAYER=int4-weights"
        yield "smaller layers, or pruning, since Vela stores zeros in fewer bits"
    if SELF_TEST in sizes:
        yield f"a build without the self-test, which takes {sizes[SELF_TEST]:,} bytes"
