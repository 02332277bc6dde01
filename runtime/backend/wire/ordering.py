"""Put a file's operators, which may come in any order, into an order that can run."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from tosagen.backend.wire.tables import CorruptFileError
from tosagen.tosa.graph import Tensor, TosaGraph


def sort_operators(graph: TosaGraph) -> None:
    """Keep the file's order where it is sound, and always among accesses to variables."""
    given = set(graph.inputs)
    writers: dict[Tensor, int] = {}
    for index, operator in enumerate(graph.operators):
        for tensor in operator.outputs:
            if tensor in writers or tensor in given or tensor.data is not None:
                raise CorruptFileError(f"the tensor {tensor.name!r} is written twice")
            writers[tensor] = index
            tensor.producer = operator

    def sources(tensors: list[Tensor]) -> set[int]:
        for tensor in tensors:
            if tensor not in writers and tensor not in given and tensor.data is None:
                raise CorruptFileError(f"nothing writes the tensor {tensor.name!r}")
        return {writers[tensor] for tensor in tensors if tensor in writers}

    sources(graph.outputs)
    waiting = [sources(operator.inputs) for operator in graph.operators]
    stateful = [i for i, o in enumerate(graph.operators) if o.subgraphs or "VARIABLE" in o.op]
    for earlier, later in zip(stateful, stateful[1:] if graph.variables else (), strict=False):
        waiting[later].add(earlier)
    graph.operators = [graph.operators[index] for index in _earliest_first(waiting)]


def _earliest_first(waiting: list[set[int]]) -> Iterator[int]:
    sorter, ready = TopologicalSorter(dict(enumerate(waiting))), list[int]()
    try:
        sorter.prepare()
    except CycleError:
        raise CorruptFileError("its operators form a cycle") from None
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        yield ready[0]
        sorter.done(heappop(ready))
