"""Running the samples, to find a coding for every activation's site."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch.fx import GraphModule, Node

from tosagen.qdq.coding import Coding
from tosagen.quantizer.annotation import Annotation
from tosagen.quantizer.placement import Site
from tosagen.quantizer.ranges import Range
from tosagen.quantizer.running import Runner, Sample, Watchers


def calibrate(
    model: GraphModule, annotation: Annotation, samples: Iterable[Sample], others: Watchers
) -> dict[str, Coding]:
    """The coding of each group of sites. The same run serves the `others` that watch."""
    sites = annotation.sites()
    leaders = _leaders(sites)
    ranges: dict[Site, Range] = {}
    watchers: defaultdict[Node, list[Callable[[torch.Tensor], object]]] = defaultdict(list)
    for node, leader in dict.fromkeys((node, leaders[site.group]) for node, site in sites):
        if leader not in ranges:
            ranges[leader] = Range(leader.hint, clips=leader.dtype == torch.int8)
        watchers[node].append(ranges[leader].observe)
    for node, more in others.items():
        watchers[node].extend(more)
    for _ in Runner(model).run(samples, watchers):
        pass
    codings = {leader: seen.coding(leader.dtype) for leader, seen in ranges.items()}
    return {group: codings[leader] for group, leader in leaders.items()}


def _leaders(sites: list[tuple[Node, Site]]) -> dict[str, Site]:
    """For each group, the site whose coding it takes. A tensor has one coding in each type."""
    leaders: dict[str, Site] = {}
    by_tensor: dict[tuple[Node, torch.dtype], str] = {}
    for node, site in sites:
        own = leaders.setdefault(site.group, site)
        other = leaders[by_tensor.setdefault((node, site.dtype), site.group)]
        if own is site and own is not other:
            leaders[site.group] = other
        elif own is not other:
            leaders.update({group: own for group, leader in leaders.items() if leader is other})
    return leaders
