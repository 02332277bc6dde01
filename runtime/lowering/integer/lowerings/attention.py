"""Attention, whole or spelt out, and the matrix products that it is made of."""

from __future__ import annotations

from dataclasses import replace

import torch

from tosagen.errors import UnsupportedError
from tosagen.lowering.call import Call, Outcome
from tosagen.lowering.floats.nn.attention import group_heads, ungroup_heads
from tosagen.lowering.integer.fixed_point.arithmetic import combine, multiply, scaled
from tosagen.lowering.integer.fixed_point.constants import QuantizedConstant, reals_of
from tosagen.lowering.integer.fixed_point.fixed import Fixed, Quantized, RealTensor
from tosagen.lowering.integer.fixed_point.powers import inverse_root
from tosagen.lowering.integer.lowerings.layers import (
    matrix_product,
    operand,
    product_of,
    unquantized,
)
from tosagen.lowering.integer.lowerings.masks import additive_mask, sum_of_scores, visible_blocks
from tosagen.lowering.integer.lowerings.softmax import Softmax
from tosagen.lowering.maths import Array, Maths, Value
from tosagen.lowering.maths.value import collapse
from tosagen.lowering.registration import integer_lowering
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.qdq.attention import has_small_weights, least_weight
from tosagen.pytorch.qdq.lookahead import SoftmaxAhead

_COARSEST_SCORE = 1 / 8
_ROOM_OF_SCORES = 8
"""A mask and then the row's maximum are taken from scores, with no RESCALE if they have room."""


def weighted_sum(
    call: Call, weights: Softmax, values: Quantized, alive: Array | None = None
) -> Fixed:
    """`weights @ values`, with zeros in the rows that are not `alive`.

    Dividing last lets each row's weights use every code, however flat or peaked the row is.
    """
    m = call.m
    values = operand(m, values)
    precise = values.width != torch.int8
    with m.graph.attributed_to(weights.origin):
        fine, least = has_small_weights(call.origin), least_weight(call.origin)
        parts = [weights.terms_16(m)] if precise else weights.terms_8(m, fine, least)
    mixed, *rest = (replace(_by_shared_head(m, p, values), fits_int16=False) for p in parts)
    for remainders in rest:
        mixed = combine(m, "ADD", mixed, remainders, mixed.scale)
    with m.graph.attributed_to(weights.origin):
        inverse = inverse_root(m, weights.sums(m, *parts), 1, precise, mixed, call.destination)
    if alive is not None:
        inverse = inverse.moved(inverse.data * m.cast(alive, torch.int32))
    result = multiply(m, mixed, inverse, reach=1.02 * values.peak * values.scale)
    return replace(result, fits_int16=values.fits_int16)


def _by_shared_head(m: Maths, a: Fixed, b: Fixed, room: int = 1) -> Fixed:
    """`a @ b`, where a head of `b` may serve several neighbouring heads of `a`."""
    y = matrix_product(m, a.moved(group_heads(m, a.data, b.shape)), b, None, room)
    return y.moved(ungroup_heads(m, y.data, a.shape, b.shape))


@integer_lowering(*ops.PRODUCTS)
def matmul(call: Call, a: RealTensor, b: RealTensor, /) -> Outcome:
    if (
        isinstance(a, Softmax)
        and isinstance(b, Fixed | QuantizedConstant)
        and min(a.ndim, b.ndim) > 1
        and a.dim in (-1, a.ndim - 1)
    ):
        return weighted_sum(call, a, b)
    if call.softmax_ahead and isinstance(a, Fixed) and isinstance(b, Fixed):
        scores = matrix_product(call.m, a, b, call.destination, _ROOM_OF_SCORES)
        return _as_scores(scores, call.softmax_ahead.gain)
    product = product_of(call.m, a, b, None, call.destination)
    if isinstance(product, Fixed) and call.softmax_ahead:
        return _as_scores(product, call.softmax_ahead.gain)
    return product


def _as_scores(scores: Fixed, gain: float = 1.0) -> Fixed:
    """Scores keep 32 bits if they can be so large that 16 would visibly change their softmax."""
    coarse = scores.peak * scores.scale * gain / 2**15 > _COARSEST_SCORE
    return replace(scores, fits_int16=False) if coarse else scores


@integer_lowering(ops.ATTENTION)
def attention(
    call: Call,
    query: RealTensor,
    key: RealTensor,
    value: RealTensor,
    attn_mask: RealTensor | None,
    is_causal: bool,
    scale: float | None,
) -> Outcome:
    m = call.m
    if not (
        isinstance(query, Quantized) and isinstance(key, Quantized) and isinstance(value, Quantized)
    ):
        return unquantized(m)
    if is_causal and attn_mask is not None:
        raise UnsupportedError("attention takes is_causal or a mask, not both")
    q, k, v = (operand(m, x) for x in (query, key, value))
    if is_causal:
        attn_mask = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    to, scale = call.destination, q.shape[-1] ** -0.5 if scale is None else scale
    blocks = visible_blocks(m, attn_mask, q, k) if to else []
    if not to or len(blocks) < 2:
        return _attend(call, q, k, v, attn_mask, scale)

    def part(x: Fixed, rows: slice) -> Fixed:
        return x.moved(m.narrow(x.data, x.ndim - 2, rows.start, rows.stop - rows.start))

    results = [
        _attend(call, part(q, rows), part(k, keys), part(v, keys), mask, scale).quantize(m, to).data
        for rows, keys, mask in blocks
    ]
    return Fixed(m.value(m.cat(results, -2)), to)


def _attend(
    call: Call, query: Fixed, key: Fixed, value: Fixed, attn_mask: RealTensor | None, scale: float
) -> Fixed:
    m = call.m
    scores = _by_shared_head(m, query, key.moved(m.movedim(key.data, -1, -2)), _ROOM_OF_SCORES)
    scores = _as_scores(scaled(m, scores, scale))
    if attn_mask is not None:
        bias = (
            additive_mask(m, attn_mask)
            if isinstance(attn_mask, Array) and attn_mask.dtype == torch.bool
            else attn_mask
        )
        reals = reals_of(bias)
        if reals is None or collapse(reals).any():
            scores = sum_of_scores(m, "ADD", (scores, bias), SoftmaxAhead())
    return weighted_sum(call, Softmax(scores, -1, call.origin), value, _rows_alive(m, attn_mask))


def _rows_alive(m: Maths, mask: RealTensor | None) -> Array | None:
    """Which rows attend to anything, unless all do. PyTorch gives zeros for the others."""
    if isinstance(mask, Value):
        return m.any(mask, -1, True)
    reals = reals_of(mask)
    if reals is None:
        return None
    is_bool = mask is not None and mask.dtype == torch.bool
    alive = (collapse(reals) != (0 if is_bool else -torch.inf)).any(-1, True)
    return None if alive.all() else alive
