"""Run a `.tosa` file of any version on the reference model, with NumPy values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tosagen.backend.passes.conversion.graphs import convert_graph
from tosagen.backend.reference.executable import execute
from tosagen.backend.reference.ranks import flatten_high_ranks, has_high_ranks
from tosagen.backend.reference.variables import expose_variables
from tosagen.backend.reference.versions import runnable
from tosagen.backend.wire.read import read
from tosagen.backend.wire.write import encode_for_tools
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import BLOCK_SCALED, NUMPY_TYPES
from tosagen.tosa.graph import NDArray, TosaGraph

PACKED_TYPES = {*BLOCK_SCALED, *(each for each in NUMPY_TYPES if each.startswith(("FP4", "FP6")))}
"""The model's files do not hold these as NumPy does."""
LOOP_FAILURE = (
    "a quantised while_loop left the range of its calibration, or its rounded values never end it;"
    " calibrate with such inputs, or use +FP, which keeps loops in float"
)


def _signed(dtype: DTypeLike) -> DTypeLike:
    """From 1.0 on, a port that is read as unsigned is INT8 like any other."""
    return np.int8 if dtype == np.uint8 else dtype


def _guards_a_loop(graph: TosaGraph) -> bool:
    """The quantiser makes a loop fail by dividing its count of turns by a boolean."""
    operators = (each for block in graph.walk() if block is not graph for each in block.operators)
    divisors = (each.inputs[1].producer for each in operators if each.op == "INTDIV")
    return any(x and x.op == "CAST" and x.inputs[0].dtype == DType.BOOL for x in divisors)


class ReferenceModel:
    """One file, whose variables keep their values from run to run."""

    def __init__(self, flatbuffer: bytes) -> None:
        graph = read(flatbuffer)
        self._inputs, self._outputs = list(graph.inputs), list(graph.outputs)
        for port in self._inputs + self._outputs:
            if port.dtype in PACKED_TYPES:
                raise UnsupportedError(
                    f"cannot run a graph whose port {port.name!r} is of the packed or block-scaled "
                    f"type {port.dtype}: CAST it inside the graph"
                )
        if not graph.spec.backend.facts.written_by_tools:
            flatbuffer = runnable(flatbuffer)
            graph = read(flatbuffer)
        self._declared = dict(graph.variables)
        if graph.variables:
            expose_variables(graph)
            flatbuffer = encode_for_tools(graph)
        if has_high_ranks(graph):
            graph = convert_graph(read(flatbuffer), graph.spec)
            flatten_high_ranks(graph)
            flatbuffer = encode_for_tools(graph)
        self._flatbuffer, self._graph = flatbuffer, graph
        self.reset()

    def reset(self) -> None:
        """Return the variables to their initial values."""
        self.variables: dict[str, NDArray] = {
            name: np.zeros(v.shape, NUMPY_TYPES[v.dtype]) if v.data is None else v.data
            for name, v in self._declared.items()
        }

    def assign(self, name: str, values: NDArray) -> None:
        """Give a variable a copy of some values, in its own type and shape."""
        former = self.variables[name]
        self.variables[name] = values.astype(former.dtype).reshape(former.shape)

    def run(self, inputs: Sequence[NDArray]) -> list[NDArray]:
        """Give the outputs for `inputs`, which have exactly the file's shapes and types."""
        if len(inputs) != len(self._inputs):
            raise TosagenError(f"expected {len(self._inputs)} inputs, got {len(inputs)}")
        # Rank 0 is stored as [1] in 0.80, which cannot reshape it.
        pairs = zip(self._inputs, inputs, strict=True)
        inputs = [
            array.reshape(1) if (array.shape, t.shape) == ((), (1,)) else array
            for t, array in pairs
        ]
        for tensor, array in zip(self._inputs, inputs, strict=True):
            if (array.shape, _signed(array.dtype)) != (
                tensor.shape,
                _signed(NUMPY_TYPES[tensor.dtype]),
            ):
                raise TosagenError(
                    f"the input {tensor.name!r} is {tensor.dtype}{list(tensor.shape)}, "
                    f"got {array.dtype}{list(array.shape)}"
                )
        # The views matter for 0.80's unsigned ports, whose bits 1.0 carries as signed.
        given = zip(self._graph.inputs, [*inputs, *self.variables.values()], strict=True)
        arrays = [(t, array.view(NUMPY_TYPES[t.dtype]).reshape(t.shape)) for t, array in given]
        try:
            results = execute(self._flatbuffer, arrays, self._graph.outputs)
        except TosagenError as error:
            if "divisor must be non-zero" in str(error) and _guards_a_loop(self._graph):
                raise TosagenError(f"the program divided by zero, as when {LOOP_FAILURE}") from None
            raise
        latest = zip(self._declared.items(), results[len(self._outputs) :], strict=True)
        self.variables = {name: array.reshape(v.shape) for (name, v), array in latest}
        pairs = zip(self._outputs, results, strict=False)
        return [array.view(NUMPY_TYPES[t.dtype]).reshape(t.shape) for t, array in pairs]
