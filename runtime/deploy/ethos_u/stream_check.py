"""Checking that a command stream gives the reference model's bytes, and finding where it fails."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tosagen.backend.reference.model import ReferenceModel
from tosagen.backend.wire.read import read
from tosagen.backend.wire.write import encode_for_tools
from tosagen.deploy.ethos_u.stream.errors import StreamError
from tosagen.deploy.ethos_u.vela import NpuProgram, compile_with_vela, needed_inputs
from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import NUMPY_TYPES
from tosagen.tosa.graph import NDArray, Tensor

_MAX_CALLS = 4
_RANDOM_RANGES = ((-(2**15), 2**15 - 1), (0, 1), (0, 0), (1, 1))
"""Each is tried in turn, since an index or a divisor cannot take every value."""


class Call(NamedTuple):
    """The bytes of a file's ports in one run on the reference model."""

    inputs: Sequence[NDArray]
    outputs: Sequence[NDArray]


class Recorder:
    """Runs a file on the reference model, and keeps the first calls, so that none is run twice."""

    def __init__(self, flatbuffer: bytes) -> None:
        self._model = ReferenceModel(flatbuffer)
        self.calls: list[Call] = []

    def __call__(self, inputs: Sequence[NDArray]) -> Sequence[NDArray]:
        outputs = self._model.run(inputs)
        if len(self.calls) < _MAX_CALLS:
            self.calls.append(Call([array.copy() for array in inputs], outputs))
        return outputs


@dataclass(frozen=True)
class StreamCheck:
    """On what a command stream gave the reference model's bytes."""

    calls: int
    is_random: bool

    def __str__(self) -> str:
        inputs = f"{self.calls} sample{'s' * (self.calls > 1)}"
        return (
            "The command stream, executed in software, gives the reference model's bytes on"
            f" {'random codes' if self.is_random else inputs}."
        )


class MiscompilationError(TosagenError):
    """Vela's command stream does not compute what the file does."""


def check_stream(
    compiled: NpuProgram,
    layers: Mapping[str, str],
    calls: Sequence[Call] = (),
    self_test: Call | None = None,
) -> StreamCheck:
    """Execute the stream on the calls, or else on random codes, and raise at any difference.

    `layers` names the module that writes each tensor. A `self_test` is executed too.
    """
    tried = calls or [random_call(compiled.flatbuffer)]
    for seed, call in enumerate([*tried, self_test] if self_test else tried):
        if fault := _fault(compiled, call, seed):
            raise MiscompilationError(
                f"Vela's command stream for {compiled.spec} does not compute what the file does:"
                f" {fault}.\n{_first_wrong_layer(compiled, call, layers)}\nThis is a fault of"
                " Vela's that tosagen does not yet avoid. Change that layer or Vela's options."
            )
    return StreamCheck(len(tried), is_random=not calls)


def random_call(flatbuffer: bytes) -> Call:
    model, random = ReferenceModel(flatbuffer), np.random.default_rng(0)
    ports = read(flatbuffer).inputs
    for low, high in _RANDOM_RANGES:
        inputs = [_random_codes(random, port, low, high) for port in ports]
        try:
            return Call(inputs, model.run(inputs))
        except TosagenError as error:
            failure = error
    raise TosagenError(
        f"the command stream cannot be checked on random codes, because {failure}; give samples,"
        " or pass --no-verify (verify=False)"
    )


def _random_codes(random: np.random.Generator, port: Tensor, low: int, high: int) -> NDArray:
    """A narrow type keeps the low bits, which are as random."""
    values = random.integers(low, high, port.shape, endpoint=True)
    return np.asarray(values & 1 if port.dtype == DType.BOOL else values).astype(
        NUMPY_TYPES[port.dtype]
    )


def _fault(compiled: NpuProgram, call: Call, seed: int = 0) -> str | None:
    try:
        results = compiled.execute(call.inputs, seed)
    except StreamError as error:
        return str(error)
    for index, (got, wanted) in enumerate(zip(results, call.outputs, strict=True)):
        errors = np.abs(got.astype(np.int64) - wanted.astype(np.int64))
        if errors.any():
            return (
                f"{np.count_nonzero(errors):,} of the {errors.size:,} values of output {index}"
                f" differ, by up to {errors.max():,}"
            )
    return None


def _first_wrong_layer(compiled: NpuProgram, call: Call, layers: Mapping[str, str]) -> str:
    """Bisect: compile the file's first operators alone, with all that they pass on as outputs."""
    graph = read(compiled.flatbuffer)
    operators, given = graph.operators, dict(zip(graph.inputs, call.inputs, strict=True))
    cuts = list(_cuts(graph.outputs, [(o.inputs, o.outputs) for o in operators]))[::-1]
    right, wrong = -1, len(cuts) - 1
    while wrong - right > 1:
        middle = (right + wrong) // 2
        count, graph.outputs = cuts[middle]
        graph.operators, graph.inputs = operators[:count], list(given)
        graph.inputs = needed_inputs(graph)
        inputs = [given[tensor] for tensor in graph.inputs]
        try:
            start = encode_for_tools(graph)
            part = compile_with_vela(start, compiled.spec, compiled.options)
            differs = _fault(part, Call(inputs, ReferenceModel(start).run(inputs)))
        except TosagenError:  # Vela does not take this part alone, so it tells nothing.
            del cuts[middle]
            wrong -= 1
            continue
        right, wrong = (right, middle) if differs else (middle, wrong)
    culprit = operators[cuts[wrong][0] - 1]
    tensor = culprit.outputs[0].name
    place = f"the {culprit.op} that writes {tensor!r}"
    layer = f"{layers[tensor]}, at {place}" if tensor in layers else place
    return f"The first layer that differs is {layer}."


def _cuts(
    outputs: Sequence[Tensor], steps: Sequence[tuple[Sequence[Tensor], Sequence[Tensor]]]
) -> Iterator[tuple[int, list[Tensor]]]:
    """From the end, give each number of operators after which ports can hold all that is live."""
    computed = {tensor for _, written in steps for tensor in written}
    live = dict.fromkeys(tensor for tensor in outputs if tensor in computed)
    for count in range(len(steps), 0, -1):
        if count == len(steps) or all(tensor.dtype != DType.INT48 for tensor in live):
            yield count, list(live)
        taken, written = steps[count - 1]
        live = {tensor: None for tensor in live if tensor not in written}
        live |= dict.fromkeys(tensor for tensor in taken if tensor in computed)
