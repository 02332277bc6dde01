"""The noise model: what rounding costs in accuracy, and what avoiding that costs in cycles.

Noise is a power, relative to the usual power of the tensor that it falls on, so 0.001 is 30 dB. It
is taken to reach the outputs unchanged. Only the search for a goal measures how it really does.
"Usual" leaves out the few channels and rows that are far larger than the rest: they set a tensor's
range, but the rest carry its meaning.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import arguments, name, value
from tosagen.quantization.observe.statistics import Statistics, usual_mean
from tosagen.quantization.settings import LARGEST_CODES, Setting
from tosagen.tosa.targets.specification import TosaSpecification

PRICE = 7e-4
"""The noise that a change must remove to be worth any cycles, and again for each layer's worth."""
NOTICEABLE = PRICE / 5
"""Less noise than this is not worth the time to measure or remove it, even for no cycles."""
_SLIGHT = 1 / 32
_FREE_SHARE = 0.7
"""A change that costs no cycles must leave at most this share of the noise, as estimates err."""
_CREST = 4.5
"""Sums of many random terms stay within about this many times their RMS."""
_SOFTMAX_PASSES, _TRANSPOSES = 4, 6
"""What Vela estimates on Ethos-U85 for a softmax, and for attention's transposes."""
_MAX_ROWS = 256
"""A layer's noise is estimated from about this many of its output channels."""

_Step = TypeVar("_Step", float, torch.Tensor)


def rounding_noise(step: _Step) -> _Step:
    return step**2 / 12


class Costs:
    """Estimates of a graph's cycles, in units of one pass over one element."""

    def __init__(self, graph: Graph, spec: TosaSpecification) -> None:
        self._lanes = spec.tuning.input_lanes
        self._products_at_once = self._lanes * spec.tuning.output_lanes
        layers = [self.of(node) for node in graph.nodes if name(node) in ops.MULTIPLIERS]
        self._graph = graph
        self._layer = sum(layers) / len(layers) if layers else 0.0

    @property
    def total(self) -> float:
        return 1 + sum(self.of(node) for node in self._graph.nodes if node.op == "call_function")

    def of(self, node: Node) -> float:
        """How long a node takes, which is also about how much longer it takes in 16 bits."""
        kind = name(node)
        if kind in ops.VIEWS or not isinstance(value(node), torch.Tensor):
            return 1
        if kind == ops.ATTENTION:
            products = 2 * self.of_products(_scores(node), _size(value(node).shape[-1:]))
            return products + _scores(node) + _TRANSPOSES * elements(node)
        if kind in ops.CONVOLUTIONS or kind == "linear":
            channels, *taps = value(node.args[1]).shape[1:] or [1]
            lanes = -(-optimization_hint(channels) // self._lanes) * self._lanes  # Some may idle.
            return self.of_products(elements(node), lanes * _size(taps))
        if kind in ops.PRODUCTS:
            return self.of_products(elements(node), _size(value(node.args[0]).shape[-1:]))
        return 1 + elements(node) * (_SOFTMAX_PASSES if kind in ops.SOFTMAXES else 1)

    def of_second_byte(self, attention: Node) -> float:
        """Two passes of tables over its scores, and another product with its values."""
        scores = _scores(attention)
        return 2 * scores + self.of_products(scores, _size(value(attention).shape[-1:]))

    def of_wide_weights(self, layer: Node) -> float:
        """It runs again, perhaps in 16 bits, and the two sums are added.

        An embedding takes hardly longer, and is charged a pass over its table for the space.
        """
        if name(layer) == "embedding":
            return elements(layer.all_input_nodes[0])
        return 2 * self.of(layer) + elements(layer)

    def of_products(self, count: int, depth: int) -> float:
        return 1 + count * (1 + depth / self._products_at_once)

    def price(self, cost: float) -> float:
        """The noise that a cost is worth. Only one that is slight beside a layer's is cheap."""
        layers = cost / (self._layer or cost)
        return PRICE * (min(layers / _SLIGHT, 1.0) + layers)

    def pays(self, before: float, after: float, cost: float) -> bool:
        """Whether lowering the noise from `before` to `after` is worth a cost."""
        return before - after > self.price(cost) if cost else after < _FREE_SHARE * before


def elements(node: Node) -> int:
    return _size(value(node).shape)


def _scores(attention: Node) -> int:
    return _size(value(attention).shape[:-1]) * _size(value(attention.args[1]).shape[-2:-1])


def _size(shape: Collection[int]) -> int:
    return prod(map(optimization_hint, shape))


@dataclass(frozen=True)
class LayerNoise:
    """The noise at a layer's output, if its input `x` is replaced by `(x - centre) / factors`.

    `factors` has a row for each candidate, and so each result has an entry for each.
    """

    seen: Statistics
    sizes: torch.Tensor
    """The largest of the weights' taps, by group, sampled output channel and input channel."""
    sensitivity: torch.Tensor
    """The relative noise at the output, for noise of power 1 in each input channel."""
    weight_sensitivity: float
    steps: int
    largest_code: int

    @classmethod
    def of(cls, layer: Node, seen: Statistics, setting: Setting, dtype: torch.dtype) -> LayerNoise:
        weight, groups = value(layer.args[1]), arguments(layer).get("groups", 1)
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        some = some_rows(grouped.transpose(0, 1)).transpose(0, 1)
        powers = some.square().sum(1).sum(2).flatten()
        signal = usual_mean(powers * seen.variance) * len(powers)
        return cls(
            seen,
            some.abs().amax(3) if some.shape[3] > 1 else some[..., 0].abs(),
            powers / signal,
            float(grouped.shape[3] / signal),
            steps=256 ** min(dtype.itemsize, 2) - 1,
            largest_code=LARGEST_CODES[setting.weights],
        )

    def part(self, channels: torch.Tensor) -> LayerNoise:
        """What some inputs of a linear layer add to its noise, as a layer of their own."""
        sizes, own = self.sizes[..., channels], self.sensitivity[channels]
        return replace(self, seen=self.seen[channels], sizes=sizes, sensitivity=own)

    def of_input(self, factors: torch.Tensor, centre: torch.Tensor | float = 0.0) -> torch.Tensor:
        return tensor_noise(self.seen, self.steps, factors, centre) @ self.sensitivity

    def of_weights(self, factors: torch.Tensor) -> torch.Tensor:
        """The inputs' means do not count, since the bias is corrected for them."""
        by_group = factors.view(len(factors), len(self.sizes), 1, -1)
        steps = torch.stack([(self.sizes * row).amax(2) for row in by_group]) / self.largest_code
        powers = (self.seen.variance.view(by_group.shape[1:]) / by_group**2).sum(3)
        return (rounding_noise(steps) * powers).sum((1, 2)) * self.weight_sensitivity

    def as_it_is(self) -> float:
        ones = torch.ones(1, len(self.sensitivity))
        return float(self.of_input(ones) + self.of_weights(ones))

    def rotated(self, block: int) -> float:
        """The noise of a linear layer's input and weights, once they are rotated in blocks."""
        seen, (sizes,) = self.seen, self.sizes
        steps = _reach(sizes.amax(1), sizes.square().mean(1), block) / self.largest_code
        of_weights = rounding_noise(steps).sum() * seen.variance.sum() * self.weight_sensitivity
        return float(self._of_rotated(seen, block) * self.sensitivity.sum() + of_weights)

    def in_basis(self, rows: torch.Tensor, seen: Statistics, block: int) -> float:
        """The same for a norm's rows, `seen` before its factors, and weights that are rotated."""
        of_input = self._of_rotated(seen, block) * rows.square().sum()
        steps = rows.abs().amax(1) / self.largest_code
        of_weights = rounding_noise(steps).sum() * seen.variance.sum()
        return float(of_input + of_weights) * self.weight_sensitivity

    def _of_rotated(self, seen: Statistics, block: int) -> torch.Tensor:
        peak, power = seen.high.maximum(-seen.low).max(), seen.largest_row.square().mean()
        return rounding_noise(2 * _reach(peak, power, block) / self.steps)


def _reach(peak: torch.Tensor, power: torch.Tensor, block: int) -> torch.Tensor:
    """The largest value that a row of this peak and this mean power has once it is rotated."""
    return (2 * peak**2 / block).maximum(_CREST**2 * power).sqrt()


def some_rows(weight: torch.Tensor) -> torch.Tensor:
    return weight[:: max(len(weight) // _MAX_ROWS, 1)]


def tensor_noise(
    seen: Statistics, steps: int, factors: torch.Tensor, centre: torch.Tensor | float = 0.0
) -> torch.Tensor:
    """The power of each channel's error in its own units, for each row of `factors`."""
    high, low = ((end - centre) / factors for end in (seen.high, seen.low))
    step = (high.amax(1, True).clamp(min=0) - low.amin(1, True).clamp(max=0)) / steps
    # At worst, a channel is rounded to zero.
    return rounding_noise(step * factors).minimum(seen.variance + (seen.mean - centre) ** 2)
