"""Sums and means."""

from __future__ import annotations

from math import prod
from typing import Any

import torch

from tosagen.maths.reductions import axes
from tosagen.quantization.integer.arithmetic import total
from tosagen.quantization.integer.constants import settle
from tosagen.quantization.integer.fixed import Fixed
from tosagen.quantization.recipes.base import Call, recipe
from tosagen.quantization.recipes.pooling import average_planes


@recipe("sum", "mean")
def reduce(call: Call, x: Any, *_: Any) -> Any:
    m = call.m
    if not m.result.is_floating_point():
        return NotImplemented
    x = settle(m, x)
    dims = axes(call.named("dim") or None, x.ndim)
    if call.name == "mean" and x.ndim == 4 and dims == [2, 3]:
        y = average_planes(m, x, call.destination)
    else:
        count = prod(x.shape[dim] for dim in dims) if call.name == "mean" else 1
        y = total(m, x, dims).times(1 / count)
    return y.moved(m.reshape(y.data, m.result.shape))


@recipe("cumsum")
def cumulative_sum(call: Call, x: Any, dim: int, *_: Any) -> Any:
    m = call.m
    if not m.result.is_floating_point():
        return NotImplemented
    x = settle(m, x)
    count = x.shape[dim] if x.shape else 1
    x = x.at(m, x.scale * max(count * x.peak / 2**30, 1))
    sums = m.call(torch.ops.aten.cumsum.default, x.data, dim, dtype=torch.int32)
    return Fixed(m.value(sums), x.scale, 0, count * min(x.low, 0), count * max(x.high, 0))
