"""Operators that only move or pick elements. Their ordinary lowerings run on the codes."""

from __future__ import annotations

from dataclasses import replace
from math import inf
from typing import Any

import torch

from tosagen.maths import Maths, Value
from tosagen.maths.value import collapse
from tosagen.quantization import operators as ops
from tosagen.quantization.integer.arithmetic import combine, multiply
from tosagen.quantization.integer.constants import Stored, extremes, quantize, reals_of, settle
from tosagen.quantization.integer.fixed import Coding, Fixed, Held, power_above
from tosagen.quantization.integer.mapped import Mapped
from tosagen.quantization.recipes.base import Call, leaves, recipe
from tosagen.quantization.recipes.masks import INFINITE, finite_bounds, is_mask, soften

aten = torch.ops.aten
_ORDERINGS = ("argmax", "argmin", "argsort")
_SCALAR_DATA = ("value", "self", "other")
"""The arguments in which a merging operator can take a number in place of a tensor."""


@recipe(*ops.MOVES, *_ORDERINGS)
def move(call: Call, x: Any, *rest: Any) -> Any:
    m = call.m
    # Operators such as view_as take a second tensor for its shape alone.
    rest = tuple(torch.empty(()).expand(y.shape) if isinstance(y, Held) else y for y in rest)
    if call.name in ops.DROPOUTS and not call.named("train"):
        return x
    if not isinstance(x, Held):
        return call.again([x, *rest]) if isinstance(x, Value) else _pick(call, x, rest)
    if isinstance(x, Stored):
        return _view_constant(call, x, rest) if call.name in ops.VIEWS else _pick(call, x, rest)
    if isinstance(x, Mapped) and call.name in ops.VIEWS and call.destination is None:
        moved = call.again([x.source.data, *rest])
        return _rewrap(m, moved, lambda data: replace(x, source=x.source.moved(data)))
    if not isinstance(x, Fixed) and call.destination and isinstance(m.result, torch.Tensor):
        x = x.quantize(m, call.destination)
    fixed = x.settle(m).compact(m)
    moved = call.again([fixed.data, *rest])
    return _rewrap(m, moved, lambda data: fixed if data is fixed.data else fixed.moved(data))


def _rewrap(m: Maths, codes: Any, wrap: Any) -> Any:
    """Wrap the results that stand for floats. Others are indices."""

    def restore(data: Any, expected: torch.Tensor) -> Any:
        floats = data is not None and expected.is_floating_point() and expected.numel()
        return wrap(m.value(data)) if floats else data

    if isinstance(codes, list | tuple):
        return [restore(*pair) for pair in zip(codes, m.result, strict=True)]
    return restore(codes, m.result)


def _view_constant(call: Call, x: Stored, rest: tuple[Any, ...]) -> Any:
    def view(part: torch.Tensor) -> list[torch.Tensor]:
        viewed = call.again([part.expand(x.shape), *rest])
        return [viewed] if isinstance(viewed, torch.Tensor) else list(viewed)

    def view_parameter(part: torch.Tensor, count: int) -> list[torch.Tensor]:
        return [part.reshape(())] * count if part.numel() == 1 else list(map(collapse, view(part)))

    data = view(x.data)
    scales, zeros = (view_parameter(part, len(data)) for part in (x.scale, x.zero_point))
    results = [Stored(*parts) for parts in zip(data, scales, zeros, strict=True)]
    return results[0] if isinstance(call.m.result, torch.Tensor) else results


def _pick(call: Call, table: Any, rest: tuple[Any, ...]) -> Any:
    """Index a constant by indices that are computed."""
    fixed = settle(call.m, table)
    return _rewrap(call.m, call.again([fixed.data, *rest]), fixed.moved)


@recipe("embedding")
def embedding(call: Call, table: Any, *rest: Any) -> Any:
    m = call.m
    by_row = isinstance(table, Stored) and table.scale.numel() > 1 and table.data.itemsize == 1
    if not by_row or table.scale.shape != (table.shape[0], 1):
        return move(call, table, *rest)
    rows = settle(m, call.again([table.data, *rest]))
    if table.zero_point.any():
        rows = combine(m, "SUB", rows, _pick(call, table.zero_point.expand_as(table.scale), rest))
    scales = settle(m, table.scale)
    picked = scales.moved(call.again([scales.data, *rest]))
    # Sixteen bits hold the result only if a typical row is within a fair factor of the largest.
    alike = bool(table.scale.median() * 16 >= table.scale.max())
    return replace(multiply(m, rows, picked), coarse=alike)


@recipe("copy")
def copy(call: Call, _: Any, source: Any, *__: Any) -> Any:
    m, (shape, dtype) = call.m, (call.m.result.shape, call.m.result.dtype)
    return m.call(aten.expand.default, m.call(aten._to_copy.default, source, dtype=dtype), shape)


@recipe("tril", "triu")
def triangle(call: Call, x: Any, diagonal: int) -> Any:
    keep = call.evaluate([torch.ones(x.shape[-2:], dtype=torch.bool), diagonal])
    return call.m.call(aten.where.ScalarOther, keep, x, 0.0)


@recipe(*ops.MERGES)
def merge(call: Call, *_: Any) -> Any:
    """Bring every operand that supplies elements to one coding."""
    m = call.m
    if call.named("accumulate") or call.named("reduce"):
        return NotImplemented
    if call.name == "pad" and call.named("mode") != "constant":
        return move(call, *call.args)
    names = (argument.name for argument in call.target._schema.arguments)
    numbers = [at for at, name in enumerate(names) if name in _SCALAR_DATA]
    args = list(call.args)
    for at in numbers:
        if not isinstance(args[at], Held | Value):
            number = isinstance(args[at], int | float | None)
            args[at] = torch.tensor(args[at] or 0, dtype=torch.float64) if number else args[at]
    data = [x for x in leaves(args) if _is_real(x) and 0 not in x.shape]
    data += [args[at] for at in numbers if not _is_real(args[at])]
    finite = dict(zip(map(id, data), _without_masks(call, data), strict=True))
    coding = _common_coding(call, list(finite.values()))
    parts = {key: quantize(m, x, coding) for key, x in finite.items()}

    def codes(x: Any) -> Any:
        if id(x) not in parts:
            return x.to(coding.dtype) if _is_real(x) else x
        reals = reals_of(finite[id(x)])
        if reals is None:
            return parts[id(x)].data
        return coding.encode(collapse(reals)).expand(reals.shape)

    coded = Call(m, call.target, args).map(codes)
    for at in numbers:
        if isinstance(call.args[at], int | float | None):
            coded[at] = int(coded[at])
    result = m.cast(call.again(coded), coding.dtype)
    low, high = min(x.low for x in parts.values()), max(x.high for x in parts.values())
    coarse = all(parts[key].coarse for key, x in finite.items() if reals_of(x) is None)
    return Fixed(m.value(result), coding.scale, coding.zero_point, low, high, coarse)


def _is_real(x: Any) -> bool:
    return isinstance(x, Held) or (isinstance(x, torch.Tensor) and x.is_floating_point())


def _without_masks(call: Call, operands: list[Any]) -> list[Any]:
    m = call.m
    if not call.softmax_gain or not any(is_mask(m, x) for x in operands):
        return operands
    if all(is_mask(m, x) or finite_bounds(m, x) == (0, 0) for x in operands):
        # This builds a mask, and how deep it must be is not known before it meets the scores.
        reals = map(reals_of, operands)
        return [
            x if r is None else r.clamp(min=-INFINITE) for x, r in zip(operands, reals, strict=True)
        ]
    floor = min(finite_bounds(m, x)[0] for x in operands)
    if call.named("other") is not None and all(reals_of(x) is not None for x in operands):
        floor -= 1e3
    return [soften(m, x, floor, call.softmax_gain) if is_mask(m, x) else x for x in operands]


def _common_coding(call: Call, operands: list[Any]) -> Coding:
    if call.destination is not None:
        return call.destination
    m = call.m
    held = [settle(m, x) for x in operands if reals_of(x) is None]
    constants = [extremes(reals) for reals in map(reals_of, operands) if reals is not None]
    if len({(x.width, x.scale, x.zero_point) for x in held}) == 1 and not any(map(any, constants)):
        return Coding.of(held[0].width, held[0].scale, held[0].zero_point)
    bounds = [*(x.bounds for x in held), *constants]
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    if not held and all(end in (0, low) for ends in constants for end in ends) and low > -inf:
        return (
            Coding.covering(torch.int8, low, high) if _are_scalars(operands) else _wide(low, high)
        )
    if not all(x.coarse for x in held):
        return _wide(low, high)
    coding = Coding.covering(torch.int16, low, high)
    if not held:
        return coding
    return coding._replace(scale=held[0].scale * power_above(coding.scale / held[0].scale))


def _are_scalars(operands: list[Any]) -> bool:
    return all(
        collapse(reals).numel() == 1 for reals in map(reals_of, operands) if reals is not None
    )


def _wide(low: float, high: float) -> Coding:
    return Coding.covering(torch.int32, low, high)
