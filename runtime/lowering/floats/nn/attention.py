"""Scaled dot-product attention, and PyTorch's fused transformer layers."""

from collections.abc import Sequence
from functools import reduce
from math import inf

import torch

from tosagen.lowering.call import Call
from tosagen.lowering.floats.nn.activations import gelu, scaled
from tosagen.lowering.floats.nn.norms import layer_norm
from tosagen.lowering.floats.nn.products import linear, matrix_multiply
from tosagen.lowering.floats.nn.softmax import safe_softmax, softmax
from tosagen.lowering.maths import Array, Maths
from tosagen.lowering.maths.value import collapse
from tosagen.lowering.registration import lowering

_KEY_PADDING = 1
"""The `mask_type` of a [batch, keys] mask."""
_LARGE_MASK = 2**16
"""A constant mask with more elements is turned into floats at run time, to keep the file small."""


def _as_bias(m: Maths, mask: Array) -> Array:
    if mask.dtype != torch.bool:
        return m.widen(mask)
    return m.where(m.value(mask) if mask.numel() > _LARGE_MASK else mask, 0.0, -inf)


def _score_bias(m: Maths, mask: Array | None, causal: bool, rows: int, keys: int) -> Array | None:
    """What the masks add to the scores, unless that is nothing."""
    biases = []
    if isinstance(mask, torch.Tensor):
        mask = collapse(mask)
        mask = None if (mask if mask.dtype == torch.bool else mask == 0).all() else mask
    if mask is not None:
        biases.append(_as_bias(m, mask))
    if causal:
        queries = torch.arange(rows, dtype=torch.float32)[:, None]
        latest = m.value(queries) if rows * keys > _LARGE_MASK else queries
        biases.append(_as_bias(m, latest >= torch.arange(keys, dtype=torch.float32)))
    return reduce(m.add, biases) if biases else None


def _may_hide_a_row(mask: Array | None, causal: bool) -> bool:
    if not isinstance(mask, torch.Tensor):
        return mask is not None
    hidden = ~collapse(mask) if mask.dtype == torch.bool else collapse(mask).isneginf()
    # Causality leaves every row its first key.
    return bool((hidden[..., :1] if causal else hidden).all(-1).any())


def _shares_heads(queries: Sequence[int], keys: Sequence[int]) -> bool:
    return min(len(queries), len(keys)) >= 3 and 1 < keys[-3] < queries[-3]


def group_heads(m: Maths, a: Array, other: Sequence[int]) -> Array:
    """Stack the rows of those heads of `a` that share a head of the `other` factor."""
    if not _shares_heads(a.shape, other):
        return a
    return m.reshape(a, (*a.shape[:-3], other[-3], -1, a.shape[-1]))


def ungroup_heads(m: Maths, product: Array, shape: Sequence[int], other: Sequence[int]) -> Array:
    """Undo `group_heads` in the product of a factor that had `shape`."""
    if not _shares_heads(shape, other):
        return product
    return m.reshape(product, (*product.shape[:-3], *shape[-3:-1], other[-1]))


def _by_shared_head(m: Maths, a: Array, b: Array) -> Array:
    """`a @ b`, where a head of `b` may serve several neighbouring heads of `a`."""
    return ungroup_heads(m, matrix_multiply(m, group_heads(m, a, b.shape), b), a.shape, b.shape)


def _scores(m: Maths, query: Array, key: Array, bias: Array | None, scale: float | None) -> Array:
    depth, keys = query.shape[-1], key.shape[-2]
    scale = depth**-0.5 if scale is None else scale
    # Scale the smaller tensor, unless that would round a narrow float.
    if depth <= keys and query.dtype.itemsize >= 4:
        query, scale = scaled(m, query, scale), 1
    scores = scaled(m, _by_shared_head(m, query, m.movedim(key, -1, -2)), scale)
    return scores if bias is None else scores + bias


@lowering(
    "aten.scaled_dot_product_attention.default",
    "aten._scaled_dot_product_flash_attention_for_cpu.default",
)
def attention(
    m: Maths,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None,
    is_causal: bool,
    scale: float | None,
) -> Array:
    bias = _score_bias(m, attn_mask, is_causal, query.shape[-2], key.shape[-2])
    scores = _scores(m, query, key, bias, scale)
    weights = (safe_softmax if _may_hide_a_row(attn_mask, is_causal) else softmax)(m, scores, -1)
    return _by_shared_head(m, m.cast(weights, value.dtype), value)


@lowering("aten._native_multi_head_attention.default")
def multi_head_attention(
    m: Maths,
    query: Array,
    key: Array,
    value: Array,
    embed_dim: int,
    num_head: int,
    qkv_weight: Array,
    qkv_bias: Array,
    proj_weight: Array,
    proj_bias: Array,
    mask: Array | None,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> tuple[Array, Array | None]:
    def split_heads(x: Array, third: int) -> Array:
        weight, bias = (
            m.narrow(p, 0, third * embed_dim, embed_dim) for p in (qkv_weight, qkv_bias)
        )
        projected = m.reshape(linear(m, x, weight, bias), (*x.shape[:2], num_head, -1))
        return m.permute(projected, (0, 2, 1, 3))

    scores = _scores(m, split_heads(query, 0), split_heads(key, 1), None, None)
    if mask is not None:
        if mask_type == _KEY_PADDING and mask.ndim == 2:
            mask = m.reshape(mask, (mask.shape[0], 1, 1, -1))
        scores = m.where(mask, -inf, scores)
    weights = softmax(m, scores, -1)
    mixed = matrix_multiply(m, m.cast(weights, value.dtype), split_heads(value, 2))
    joined = m.reshape(m.permute(m.cast(mixed, value.dtype), (0, 2, 1, 3)), query.shape)
    y = linear(m, joined, proj_weight, proj_bias)
    if not need_weights:
        return y, None
    return y, m.mean(weights, 1, False) if average_attn_weights else weights


@lowering("aten._transformer_encoder_layer_fwd.default")
def encoder_layer(
    call: Call,
    x: Array,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    mask: Array | None,
    mask_type: int | None,
) -> Array:
    m, width, heads = call.m, call.named("embed_dim"), call.named("num_heads")
    inward, outward, norm_1, norm_2, expansion, contraction = (
        (call.named(name.format("weight")), call.named(name.format("bias")))
        for name in ("qkv_{}", "proj_{}", "norm_{}_1", "norm_{}_2", "ffn_{}_1", "ffn_{}_2")
    )

    def attend(x: Array) -> Array:
        layer = (width, heads, *inward, *outward)
        return multi_head_attention(m, x, x, x, *layer, mask, False, False, mask_type)[0]

    def feed_forward(x: Array) -> Array:
        x = linear(m, x, *expansion)
        x = m.cast(gelu(m, x, "none"), x.dtype) if use_gelu else m.clamp(x, low=0)
        return linear(m, x, *contraction)

    def normalize(x: Array, weight: Array, bias: Array) -> Array:
        return m.cast(layer_norm(m, x, [width], weight, bias, eps)[0], x.dtype)

    for block, norm in ((attend, norm_1), (feed_forward, norm_2)):
        x = x + block(normalize(x, *norm)) if norm_first else normalize(x + block(x), *norm)
    return x
