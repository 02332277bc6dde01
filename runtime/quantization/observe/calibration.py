"""Watching the samples run, to find a quantisation for every activation's site."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod

import torch
from torch.fx import Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import name, value
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.pytorch.qdq.rows import note_smallest_row
from tosagen.quantization.allocate.annotation import Annotation
from tosagen.quantization.allocate.placement import Site
from tosagen.quantization.observe.meters import Meters
from tosagen.quantization.observe.ranges import Range, Room
from tosagen.quantization.observe.rows import SmallestRow
from tosagen.quantization.transform.channels import example_shape

_PROBABILITIES = ops.SOFTMAXES | {"hardsigmoid", "sigmoid"}
_PATCH = 16
"""A peak passes a range in about four neighbouring pixels, whose errors add up in step."""


class Calibration:
    """Asks `meters` for the range of each group of sites, and for the smallest row of each norm."""

    def __init__(self, annotation: Annotation, meters: Meters) -> None:
        sites = annotation.sites()
        self.leaders = _leaders(sites)
        members = defaultdict[Site, set[Node]](set)
        self._reach, reach = defaultdict[Site, _Reach](_Reach), _reaches(annotation.placement.nodes)
        self._spare, self._tight = set[Site](), set[Site]()
        for node, site in sites:
            leader = self.leaders[site.group]
            members[leader].add(node)
            self._reach[leader] |= reach[node]
            if annotation.has_spare_bits(node):
                self._spare.add(leader)
            if node.op == "call_function" and annotation.placement.powers.is_logged(node):
                self._tight.add(leader)  # Each bit of room would cost its quietest 6 dB.
        self._most = {
            leader: 1.0 if _PROBABILITIES.issuperset(map(name, nodes)) else inf
            for leader, nodes in members.items()
        }
        self.ranges = {
            leader: meters.find(nodes, Range, leader.hint, True)
            or meters.of(nodes, Range, leader.hint, leader.dtype == torch.int8)
            for leader, nodes in members.items()
        }
        for node, site in annotation.outputs.items():
            if name(node) in ops.LOG_SOFTMAXES:
                scores = annotation.placement.site_of(node.all_input_nodes[0], node)
                if scores and (of_scores := self.leaders.get(scores.group)):
                    self.ranges[self.leaders[site.group]].scores = self.ranges[of_scores]
        norms = (node for node in annotation.placement.nodes if name(node) in ops.NORMS)
        self._rows = {norm: SmallestRow.of(norm, meters) for norm in norms}

    def note_rows(self) -> None:
        for norm, row in self._rows.items():
            note_smallest_row(norm, row.size)

    def all_qparams(self, room: Room, int16_room: Room, clips: bool) -> dict[str, QParams]:
        """Quantise each group. Every range gets at least `room`, unless it is tight."""
        chosen = {}
        for leader, seen in self.ranges.items():
            if leader in self._tight:
                own = Room.NONE
            elif leader.dtype == torch.int8:
                own = room
            else:
                own = Room.DOUBLE if leader in self._spare else max(room, int16_room)
            reach, most = self._reach[leader], self._most[leader]
            weight = reach.tokens if clips else inf
            chosen[leader] = leader.fixed or seen.qparams(
                leader.dtype, own, weight, most, reach.patch
            )
        return {group: chosen[leader] for group, leader in self.leaders.items()}


@dataclass(frozen=True)
class _Reach:
    tokens: float = 1
    """How many times it counts to clip a value that was seen."""
    patch: int = 1
    """How many times it counts if a new input's peak passes the range."""

    def __or__(self, other: _Reach) -> _Reach:
        return _Reach(max(self.tokens, other.tokens), max(self.patch, other.patch))


def _reaches(nodes: Sequence[Node]) -> defaultdict[Node, _Reach]:
    """For each node, from the products that come next.

    One token can decide a model's output, so its clipping is weighed as if all rows had it. The
    pixels of a convolution are alike, and their errors average out. After the last product nothing
    is clipped, since a model's answer is often its largest score.
    """
    reach = defaultdict[Node, _Reach](_Reach)
    for node in reversed(nodes):
        reach[node] = _Reach(inf if node.op == "output" else 1)
        for user in node.users:
            if name(user) not in ops.MULTIPLIERS:
                reach[node] |= reach[user]
            elif name(user) in ops.CONVOLUTIONS:
                pixels = example_shape(user)[2 - value(user.args[1]).ndim :]
                reach[node] |= _Reach(patch=min(prod(pixels), _PATCH))
            else:
                reach[node] |= _Reach(prod(example_shape(user)[:-1]))
    return reach


def _leaders(sites: list[tuple[Node, Site]]) -> dict[str, Site]:
    """Map each group to the site whose scale it shares. A tensor has one scale in each type."""
    leaders: dict[str, Site] = {}
    by_tensor: dict[tuple[Node, torch.dtype, QParams | None], str] = {}
    for node, site in sites:
        own = leaders.setdefault(site.group, site)
        other = leaders[by_tensor.setdefault((node, site.dtype, site.fixed), site.group)]
        if own is site and own is not other:
            leaders[site.group] = other
        elif own is not other:
            leaders.update({group: own for group, leader in leaders.items() if leader is other})
    return leaders
