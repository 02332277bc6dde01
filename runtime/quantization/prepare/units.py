"""Bringing values in unlike units to one size before they are joined, and not after.

The constants that follow a join show the units: a norm's factors, or a layer's weights, are far
larger for the part whose values are far smaller.
"""

from __future__ import annotations

import torch
from torch.fx import GraphModule, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.aten.operands import is_dynamic
from tosagen.pytorch.graphs.editing import (
    Rewriter,
    arguments,
    is_float,
    is_plain_layer,
    name,
    value,
    varying_nodes,
)
from tosagen.quantization.prepare.joins import CATS, Parts, read_from_parts
from tosagen.quantization.settings import Settings

aten = torch.ops.aten
_UNLIKE = 4
"""Parts are in unlike units if one scale would cost one of them more than this factor: two bits."""


def separate_units(model: GraphModule, settings: Settings) -> None:
    """The module's constants must have been folded."""
    graph = model.graph
    if any(name(node) in ("index", "index_put") for node in graph.nodes):
        for node in list(graph.nodes):
            _as_slice(node)
        read_from_parts(graph)
    if any(name(node) in CATS for node in graph.nodes):
        varying = varying_nodes(graph)
        fixed = set(graph.nodes) - varying
        for node in [n for n in graph.nodes if n in varying and not settings.of(n).is_float]:
            if is_plain_layer(node, varying):
                _scale_before_layer(node, fixed)
            elif name(node) in ("mul", "div", "instance_norm") and is_float(node):
                _normalize_parts(node, fixed)
    graph.eliminate_dead_code()


def _normalize_parts(node: Node, fixed: set[Node]) -> None:
    """Apply unlike factors, and the offset after them, to each part of the join before them."""
    stored = [value(x) for x in node.all_input_nodes if x.op == "get_attr" and x in fixed]
    if name(node) != "instance_norm" and (len(stored) != 1 or is_dynamic(value(node))):
        return
    last, (user, *others) = node, node.users or [node]
    if not others and name(user) in ops.SUMS and fixed.issuperset({*user.all_input_nodes} - {node}):
        last = user if value(user).shape == value(node).shape else node
    parts = Parts(last, fixed)
    for dim in range(value(node).ndim):
        if len(spans := parts.spans(last, dim)) < 2:
            continue
        if name(node) == "instance_norm" or _are_unlike(
            _sizes(stored[0].expand(value(node).shape), dim, spans)
        ):
            pieces = [parts.slice(last, dim, span) for span in spans]
            return parts.new.finish(parts.new(aten.cat.default, pieces, dim))


def _scale_before_layer(layer: Node, fixed: set[Node]) -> None:
    """Move the size of each part's weights into a factor on the part, which its scale absorbs."""
    given, parts = arguments(layer), Parts(layer, fixed)
    x, weight = given["input"], value(given["weight"])
    if given.get("groups", 1) != 1 or given.get("transposed") or "transpose" in name(layer):
        return
    dim = value(x).ndim - (weight.ndim - 1)
    if len(spans := parts.spans(x, dim)) < 2 or not _are_unlike(sizes := _sizes(weight, 1, spans)):
        return
    new, factors = parts.new, [size / max(sizes) for size in sizes]
    pairs = list(zip(spans, factors, strict=True))
    pieces = [new(aten.mul.Tensor, parts.slice(x, dim, span), factor) for span, factor in pairs]
    weights = [weight[:, span.start : span.stop] / factor for span, factor in pairs]
    joined = new(aten.cat.default, pieces, dim)
    layer.args = (joined, new.constant(torch.cat(weights, 1)), *layer.args[2:])


def _sizes(factors: torch.Tensor, dim: int, spans: list[range]) -> list[float]:
    """The RMS of the factors that each part meets."""
    parts = (factors.detach().narrow(dim, span.start, len(span)).double() for span in spans)
    return [float(part.square().mean().sqrt()) for part in parts]


def _are_unlike(sizes: list[float]) -> bool:
    return 0 < _UNLIKE * min(sizes) < max(sizes) < torch.inf


def _as_slice(node: Node) -> None:
    """Read or write `y[..., [0, 2]]` as the slice that it is."""
    if name(node) not in ("index", "index_put") or not is_float(node):
        return
    given = arguments(node)
    if is_dynamic([value(node), value(given["self"])]):
        return
    indices = [(dim, x) for dim, x in enumerate(given["indices"]) if x is not None]
    if given.get("accumulate") or len(indices) != 1 or indices[0][1].op != "get_attr":
        return
    dim, places = indices[0][0], value(indices[0][1])
    shape = list(value(given["self"]).shape)
    if places.ndim != 1 or places.dtype != torch.int64 or not len(places):
        return
    places = (places % shape[dim]).tolist()
    span = range(places[0], places[-1] + 1, max(places[1] - places[0], 1) if places[1:] else 1)
    if list(span) != places:
        return
    new, slab, shape[dim] = Rewriter(node), (dim, span.start, span.stop, span.step), len(span)
    if name(node) == "index":
        new.finish(new(aten.slice.Tensor, given["self"], *slab))
    elif value(given["values"]).ndim <= len(shape):
        part = new(aten.expand.default, given["values"], shape)
        new.finish(new(aten.slice_scatter.default, given["self"], part, *slab))
