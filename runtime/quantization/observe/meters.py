"""Keeping what the samples have shown, since each trial of the search asks for much the same."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Any, Protocol, TypeVar

import torch
from torch.fx import Node

from tosagen.pytorch.graphs.running import Watcher


class Meter(Protocol):
    def observe(self, x: torch.Tensor, /) -> None: ...


_Meter = TypeVar("_Meter", bound=Meter)


class Meters:
    """For copies of one module, whose nodes have the same names."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._waiting: dict[Node, list[Watcher]] = {}

    def find(
        self, nodes: Collection[Node], kind: Callable[..., _Meter], *args: Hashable
    ) -> _Meter | None:
        return self._made.get((frozenset(map(str, nodes)), kind, args))

    def of(self, nodes: Collection[Node], kind: Callable[..., _Meter], *args: Hashable) -> _Meter:
        """The one `kind(*args)` that observes all these nodes' tensors."""
        if (meter := self.find(nodes, kind, *args)) is None:
            meter = self._made[frozenset(map(str, nodes)), kind, args] = kind(*args)
            for node in nodes:
                self._waiting.setdefault(node, []).append(meter.observe)
        return meter

    def waiting(self) -> dict[Node, list[Watcher]]:
        """The watchers of the meters that were made since the last call. They need the samples."""
        waiting, self._waiting = self._waiting, {}
        return waiting
