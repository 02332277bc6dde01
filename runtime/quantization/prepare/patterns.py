"""Recognising operators that models spell out, and that lose accuracy when quantised in steps."""

from math import prod
from typing import Any

import torch
from torch.fx import Graph, Node

from tosagen.pytorch.aten.categories import ATTENTION
from tosagen.pytorch.graphs.editing import (
    Rewriter,
    arguments,
    is_float,
    is_scalar,
    mutates,
    name,
    value,
    varying_nodes,
)
from tosagen.pytorch.graphs.running import constant_value
from tosagen.pytorch.qdq.powers import exponent_of
from tosagen.quantization.prepare.powers import are_equal

aten = torch.ops.aten


def expose_factors(graph: Graph, trains: bool = False) -> None:
    """Write a stored factor or exponent as the number that it is, unless it is to be trained."""
    varying = varying_nodes(graph)
    for node in [n for n in graph.nodes if n in varying and name(n) in ("mul", "div", "pow")]:
        x, factor = node.all_input_nodes[0], node.all_input_nodes[-1]
        x, factor = (factor, x) if name(node) == "mul" and factor in varying else (x, factor)
        if factor in varying or not is_scalar(factor) or not is_float(x) or mutates(node):
            continue
        if (value(x).ndim, value(x).dtype) == (value(node).ndim, value(node).dtype):
            number = constant_value(factor)
            if torch.is_tensor(number) and not (trains and number.requires_grad):
                node.args = (x, number.item())
                node.target = aten.pow.Tensor_Scalar if name(node) == "pow" else node.target


def fuse_norm(node: Node) -> None:
    """Make one `rms_norm` of `x * rsqrt(mean(x**2) + eps)`, in its usual spellings.

    That takes in hand-written layer norms, whose `x` is centred first, and `F.normalize`.
    """
    if name(node) not in ("mul", "div") or node.kwargs or len(node.args) != 2:
        return
    left, right = node.args
    for x, factor in [(left, right), (right, left)][: 1 + (name(node) == "mul")]:
        if not isinstance(x, Node) or not isinstance(factor, Node):
            return
        power = -0.5 if name(node) == "mul" else 0.5
        if exponent_of(factor) == power and _fuse_mean_square(node, x, factor.args[0]):
            return
        if name(node) == "div":
            _fuse_unit_length(node, x, factor)


def _fuse_mean_square(node: Node, x: Node, mean: Any) -> bool:
    eps = 0.0
    if name(mean) == "add" and isinstance(mean.args[1], float) and len(mean.args) == 2:
        mean, eps = mean.args[0], mean.args[1] * mean.kwargs.get("alpha", 1)
    if name(mean) != "mean" or not arguments(mean).get("keepdim"):
        return False
    squares = mean.args[0]
    if exponent_of(squares) != 2 or not are_equal(squares.args[0], x):
        return False
    new = Rewriter(node)
    new.finish(_rms_norm(new, x, arguments(mean)["dim"], eps))
    return True


def _fuse_unit_length(node: Node, x: Node, length: Any) -> None:
    eps = 0.0
    if name(length) in ("expand_as", "expand"):
        length = length.args[0]
    if name(length) == "clamp_min" and isinstance(length.args[1], float):
        length, eps = length.args
    if name(length) not in ("linalg_vector_norm", "norm") or length.args[0] is not x or eps > 1e-6:
        return
    given = arguments(length)
    count = prod(value(x).shape[dim] for dim in given.get("dim") or range(value(x).ndim))
    if given.get("ord", given.get("p")) == 2 and given.get("keepdim") and isinstance(count, int):
        new = Rewriter(node)
        unit = _rms_norm(new, x, given["dim"], eps**2 / count)
        new.finish(new(aten.mul.Tensor, unit, count**-0.5))


def _rms_norm(new: Rewriter, x: Node, dims: list[int] | None, eps: float) -> Node:
    shape = value(x).shape
    reduced = sorted(dim % len(shape) for dim in dims or range(len(shape)))
    order = [dim for dim in range(len(shape)) if dim not in reduced] + reduced
    sizes = [
        shape[dim] if isinstance(shape[dim], int) else new(aten.sym_size.int, x, dim)
        for dim in reduced
    ]
    if order == sorted(order) or 0 in sizes:
        return new(aten.rms_norm.default, x, sizes, None, eps)
    normed = new(aten.rms_norm.default, new(aten.permute.default, x, order), sizes, None, eps)
    return new(aten.permute.default, normed, [order.index(dim) for dim in range(len(shape))])


def expose_linear(node: Node, varying: set[Node]) -> None:
    """Make a `linear` of a product with a constant matrix, so that it is treated as weights."""
    if name(node) == "addmm" and not node.kwargs and len(node.args) == 3:
        bias, x, weight = node.all_input_nodes if len(node.all_input_nodes) == 3 else [node] * 3
        if bias in varying or value(bias).shape != value(node).shape[-1:]:
            return
        operands = [bias]
    elif name(node) in ("matmul", "mm", "bmm"):
        x, weight, operands = node.all_input_nodes[0], node.all_input_nodes[-1], []
    else:
        return
    on_left = x not in varying
    x, weight = (weight, x) if on_left else (x, weight)
    shape = value(weight).shape
    if weight in varying or len(shape) < 2 or any(size != 1 for size in shape[:-2]):
        return
    if value(x).ndim < len(shape) and len(shape) > 2:
        return
    new, turned = Rewriter(node), on_left and value(x).ndim > 1
    weight = new(aten.reshape.default, weight, shape[-2:]) if len(shape) > 2 else weight
    steps = [new(aten.transpose.int, x, -1, -2) if turned else x]
    weight = weight if on_left else new(aten.t.default, weight)
    steps += [new(aten.linear.default, steps[-1], weight, *operands)]
    steps += [new(aten.transpose.int, steps[-1], -1, -2)] if turned else []
    varying.update(steps)
    new.finish(steps[-1])


def share_heads(node: Node) -> None:
    """Have attention read its keys and values once, where the model repeats them for each head."""
    if name(node) != ATTENTION or len(node.args) < 3:
        return
    shared = [_unrepeated(operand) for operand in node.args[1:3]]
    if None not in shared and value(node).ndim == 4:
        node.args = (node.args[0], *shared, *node.args[3:])
        node.kwargs = {**node.kwargs, "enable_gqa": True}


def _unrepeated(node: Any) -> Node | None:
    """`x`, if `node` is `x[:, :, None].expand(...)` with its two head axes then merged."""
    if name(node) not in ("reshape", "view") or name(node.args[0]) != "expand":
        return None
    spread = node.args[0]
    if (
        name(spread.args[0]) != "unsqueeze"
        or spread.args[0].args[1] != 2
        or value(spread).ndim != 5
    ):
        return None
    x: Node = spread.args[0].args[0]
    batch, heads, repeats, *rest = value(spread).shape
    fits = value(x).shape == (batch, heads, *rest)
    return x if fits and value(node).shape == (batch, heads * repeats, *rest) else None
