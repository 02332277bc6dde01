"""Remove the channels that are constant or unread, with the weights that write and read them.

Training with weight decay leaves many channels whose weights are too small to change a code. What
such a channel adds to the next layer moves into that layer's bias, so results stay exact.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from tosagen.backend.passes.layers import Planar, centred_weights
from tosagen.backend.passes.rewriter import Rewriter, Rules
from tosagen.backend.passes.tune.ranges import Ranges, is_channelwise, is_dense
from tosagen.generated import ops
from tosagen.tosa.dtypes import INTEGER_RANGES
from tosagen.tosa.graph import NDArray, Operator, Tensor, TosaGraph


@dataclass(eq=False)
class _Group:
    """Tensors that channelwise operators join, and that so keep the same channels."""

    tensors: list[Tensor] = field(default_factory=list)


def drop_idle_channels(graph: TosaGraph) -> None:
    groups = _free_groups(graph)
    if not groups:
        return
    ranges = Ranges(graph.operators)
    kept = _needed_channels(graph, groups, ranges)
    for tensor, mask in kept.items():
        tensor.shape = (*tensor.shape[:-1], int(mask.sum()))

    def narrowed(r: Rewriter, operator: Operator) -> Tensor:
        reads, writes = kept.get(operator.inputs[0]), kept.get(operator.outputs[0])
        if is_dense(operator):
            return _narrowed_dense(r, operator, ranges, reads, writes)
        return _narrowed_channelwise(r, operator, kept[operator.outputs[0]])

    Rules(narrowed, where=lambda _, o: not kept.keys().isdisjoint(o.inputs + o.outputs))(graph)


def _free_groups(graph: TosaGraph) -> dict[Tensor, _Group]:
    """Find the groups that only convolutions write and read, which can do without a channel."""
    groups: dict[Tensor, _Group] = {}
    fixed = {*graph.inputs, *graph.outputs}
    for operator in graph.operators:
        if is_dense(operator):
            groups[operator.outputs[0]] = _Group([operator.outputs[0]])
        elif is_channelwise(operator):
            joined = [t for t in operator.inputs + operator.outputs if t.data is None]
            found = {groups.setdefault(t, _Group([t])) for t in joined}
            largest = max(found, key=lambda group: len(group.tensors))
            for tensor in [t for group in found - {largest} for t in group.tensors]:
                groups[tensor] = largest
                largest.tensors.append(tensor)
        else:
            fixed.update(operator.inputs + operator.outputs)
    bound = {groups[tensor] for tensor in fixed if tensor in groups}
    return {tensor: group for tensor, group in groups.items() if group not in bound}


def _needed_channels(
    graph: TosaGraph, groups: dict[Tensor, _Group], ranges: Ranges
) -> dict[Tensor, NDArray]:
    """Give the channels to keep, for each tensor that has others."""
    readers = [o for o in graph.operators if is_dense(o) and o.inputs[0] in groups]
    waiting: defaultdict[_Group, int] = defaultdict(int)
    for operator in readers:
        waiting[groups[operator.inputs[0]]] += 1
    needed = {group: np.zeros(group.tensors[0].shape[-1], bool) for group in waiting}
    for operator in reversed(readers):
        steps, (low, high) = centred_weights(operator), ranges.read_by(operator)
        written = groups.get(operator.outputs[0])
        if written in needed and not waiting[written]:
            steps = steps[needed[written]]
        group = groups[operator.inputs[0]]
        needed[group] |= (low != high) & steps.any(0).any((0, 1))
        if not _bias_has_room(operator, ranges):
            needed[group][:] = True
        waiting[group] -= 1
        needed[group][0] |= not waiting[group] and not needed[group].any()
    return {t: mask for group, mask in needed.items() if not mask.all() for t in group.tensors}


def _bias_has_room(operator: Operator, ranges: Ranges) -> bool:
    least, most = INTEGER_RANGES[operator.outputs[0].dtype]
    low, high = ranges.of(operator.outputs[0])
    return bool(least < low.min() and high.max() < most)


def _narrowed_dense(
    r: Rewriter, layer: ops.Conv2d, ranges: Ranges, reads: NDArray | None, writes: NDArray | None
) -> Tensor:
    weight, bias = parameters(layer, layer.OC)
    if reads is not None:
        # A channel that goes is constant, or else its weights are zero for the outputs that stay.
        low, high = ranges.read_by(layer)
        values = np.where(low == high, low, 0)[~reads]
        bias = bias + centred_weights(layer)[..., ~reads].sum((1, 2), dtype=np.int64) @ values
        weight = weight[..., reads]
    if writes is not None:
        weight, bias = weight[writes], bias[writes]
    return with_parameters(r, layer, weight, bias)


def _narrowed_channelwise(r: Rewriter, operator: Operator, kept: NDArray) -> Tensor:
    match operator:
        case ops.DepthwiseConv2d():
            weight, bias = parameters(operator, len(kept))
            weight = weight.compress(kept, operator.weight_axes.index("C"))
            return with_parameters(r, operator, weight, bias[kept])
        case ops.Rescale(per_channel=True):
            multiplier, shift = np.array([operator.multiplier, operator.shift])[:, kept]
            return r.again(operator, multiplier=multiplier, shift=shift)
        case ops.Reshape():
            return r.again(operator, shape=operator.output.shape)
        case ops.Slice():
            return r.again(operator, size=operator.output.shape)
    return r.again(operator)


def parameters(layer: Planar, channels: int) -> tuple[NDArray, NDArray]:
    assert layer.weight.data is not None and layer.bias.data is not None
    return layer.weight.data, np.broadcast_to(layer.bias.data.astype(np.int64), channels)


def with_parameters(r: Rewriter, layer: Planar, weight: NDArray, bias: NDArray) -> Tensor:
    kernel, offsets = r.constant(weight, layer.weight.dtype), r.constant(bias, layer.bias.dtype)
    return r.again(layer, weight=kernel, bias=offsets)
