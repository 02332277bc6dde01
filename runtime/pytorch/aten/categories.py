"""ATen operators by what they do to quantised data. The quantiser and the lowering share these."""

from functools import cache

import torch


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CONVOLUTIONS = _names("""
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
""")
PRODUCTS = _names("matmul mm bmm mv dot")
SUMS = _names("add sub rsub")
COMPARISONS = _names("eq ne gt ge lt le")
CLAMPS = _names("relu relu6 hardtanh clamp clip clamp_min clamp_max")
SOFTMAXES = _names("softmax _softmax _safe_softmax")
LOG_SOFTMAXES = _names("log_softmax _log_softmax")
BATCH_NORMS = _names("batch_norm _native_batch_norm_legit_no_training")
NORMS = _names("layer_norm native_layer_norm rms_norm group_norm native_group_norm instance_norm")
CASTS = _names("to _to_copy type_as")
DROPOUTS = _names("dropout feature_dropout alpha_dropout feature_alpha_dropout")
ATTENTION = "scaled_dot_product_attention"
MULTIPLIERS = CONVOLUTIONS | PRODUCTS | {"addmm", "linear", ATTENTION}

VIEWS = DROPOUTS | _names("""
    alias atleast_1d atleast_2d atleast_3d broadcast_to chunk clone contiguous detach expand
    expand_as flatten lift_fresh mT moveaxis movedim narrow numpy_T permute ravel reshape reshape_as
    select slice split split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind
    unflatten unsafe_chunk unsafe_split unsqueeze view view_as _unsafe_view
""")
"""They rearrange their first operand at little cost, whatever its width."""

STRIDED_VIEWS = _names("as_strided diagonal unfold")
"""Views in PyTorch, for which TOSA has to gather the elements."""

MOVES = VIEWS | STRIDED_VIEWS | _names("""
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d amax amin channel_shuffle
    cummax cummin kthvalue median
    flip fliplr flipud gather index index_select max_pool1d max_pool1d_with_indices
    max_pool2d max_pool2d_with_indices max_pool3d max_pool3d_with_indices pixel_shuffle
    pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave
    replication_pad1d replication_pad2d replication_pad3d roll rot90 sort take take_along_dim tile
    topk upsample_nearest1d upsample_nearest2d upsample_nearest3d _unsafe_index
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
""")
"""Each float that they give is an element of their first operand, so its codes serve."""

MERGES = _names("""
    as_strided_scatter cat concat concatenate constant_pad_nd diagonal_scatter hstack index_copy
    index_fill index_put masked_fill pad scatter select_scatter slice_scatter stack vstack where
""")
"""Each float that they give is an element of some operand."""
MERGED = _names("input other self source src tensors value values")
"""The arguments of those that supply the elements, even if they are numbers or integers."""

# Composite operators do not all carry PyTorch's pointwise tag.
_POINTWISE = CLAMPS | _names("""
    celu elu gelu hardshrink hardsigmoid hardswish leaky_relu log_sigmoid mish prelu rsub selu silu
    softplus softshrink special_expit square threshold true_divide
""")
_SYNONYMS = {"multiply": "mul", "subtract": "sub", "divide": "div", "true_divide": "div"}


@cache
def name_of(target: object) -> str:
    """An operator's name without its overload, the same for its in-place and copying twins."""
    if not isinstance(target, torch._ops.OpOverload):
        return "getitem" if getattr(target, "__name__", "") == "getitem" else ""
    if target.namespace not in ("aten", "quantized_decomposed"):
        return str(target)
    name: str = target._opname.removesuffix("_")
    if name in ("max", "min"):
        return f"{name}imum" if target._overloadname == "other" else f"a{name}"
    if torch.Tag.view_copy in target.tags:
        return name.removesuffix("_copy")
    return _SYNONYMS.get(name, name)


@cache
def is_pointwise(target: object) -> bool:
    """Whether each element of the result depends only on the operands' elements at its place."""
    name = name_of(target)
    if not isinstance(target, torch._ops.OpOverload) or name in MOVES | MERGES | {"copy"}:
        return False
    return name in _POINTWISE or torch.Tag.pointwise in target.tags
