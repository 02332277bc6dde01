"""Running the samples in an order that depends only on their values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from statistics import median
from typing import TypeVar
from zlib import crc32

import torch
from torch.fx import GraphModule, Node
from tqdm.auto import tqdm

from tosagen.errors import TosagenError
from tosagen.pytorch.graphs.fast_running import FastRunner
from tosagen.pytorch.graphs.running import Sample, Watchers
from tosagen.quantization.transform.channels import example_shape

_Item = TypeVar("_Item")
MIN_SAMPLES = 4
"""No estimate rests on fewer samples than this, if there are so many."""
_ROWS = 512
"""So many values of a channel tell its size well enough."""


class Ordered:
    """Any beginning of `order` spans small and large inputs. A stream keeps the order it has."""

    def __init__(
        self, samples: Sequence[Sample], is_stream: bool, others: Sequence[Sample] = ()
    ) -> None:
        self.others = others
        """The ranges also cover these, each of which is run from the initial state."""
        self.samples, self.is_stream, self.order = samples, is_stream, list(range(len(samples)))
        if not is_stream and len(samples) > 1:
            ranked = sorted(self.order, key=lambda index: _key(samples[index]), reverse=True)
            rest = len(ranked) - 1
            # Counting with the bits reversed visits the start, the middle, the quarters, and so on.
            places = sorted(range(rest), key=lambda place: f"{place:0{rest.bit_length()}b}"[::-1])
            self.order = [ranked[place] for place in (0, rest, *places[1:])]

    def starting_with(self, indices: Sequence[int]) -> Ordered:
        other = copy(self)
        other.order = self.order if self.is_stream else [*dict.fromkeys([*indices, *self.order])]
        return other

    def enough_for(self, tensors: Collection[tuple[Node, int]]) -> int:
        """How many samples show the channels of most of these tensors, each along its axis."""
        shapes = [(torch.Size(example_shape(node)), axis) for node, axis in tensors]
        rows = median([shape.numel() / max(shape[axis], 1) for shape, axis in shapes] or [_ROWS])
        return (
            len(self.order)
            if self.is_stream and shapes
            else max(MIN_SAMPLES, int(_ROWS / max(rows, 1)))
        )

    def run(
        self, model: GraphModule, watchers: Watchers, task: str, count: int | None = None
    ) -> Iterator[tuple[int, Sequence[object]]]:
        """The index and the results of the first `count` samples, or of all."""
        some, runner = self.order[:count], FastRunner(model, watchers)
        try:
            results = runner.run(map(self.samples.__getitem__, progress(some, task)), watchers)
            yield from zip(some, results, strict=True)
        except TosagenError:
            for _ in runner.run(self.samples):  # This names the sample by the user's own count.
                pass
            raise


def progress(items: Sequence[_Item], task: str, unit: str = "sample") -> Iterable[_Item]:
    """A bar, which shows only on a terminal or in a notebook."""
    return tqdm(items, task, unit=unit, disable=None, leave=False) if items else items


def _key(sample: Sample) -> tuple[float, list[int]]:
    tensors = [torch.as_tensor(x) for x in sample if isinstance(x, torch.Tensor | int | float)]
    flat = [x.detach().resolve_conj().flatten().contiguous() for x in tensors if x.numel()]
    size = sum(float(x.norm().nan_to_num(0.0)) for x in flat if x.is_floating_point())
    return size, [crc32(x.view(torch.uint8).numpy().data) for x in flat]
