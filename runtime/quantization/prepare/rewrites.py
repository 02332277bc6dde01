"""Bringing a float graph to operators that have integer lowerings, before it is calibrated."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from tosagen.errors import UnsupportedError
from tosagen.generated.enums import DType
from tosagen.lowering.integer.dispatch import has_integer_lowering
from tosagen.pytorch.aten.categories import CASTS, DROPOUTS, MERGED, MERGES, is_pointwise
from tosagen.pytorch.aten.decomposition import decomposition_of
from tosagen.pytorch.graphs.editing import (
    Rewriter,
    arguments,
    is_float,
    is_scalar,
    mutates,
    name,
    schema,
    value,
    varying_nodes,
)
from tosagen.quantization.pins import Pin, Pins
from tosagen.quantization.prepare import complex_parts, domains, joins, patterns, powers, recurrent
from tosagen.quantization.settings import Settings
from tosagen.tosa.targets.specification import TosaSpecification

_INDEX_TYPES = {torch.int32, torch.int64}
_INTEGER_TYPES = {*_INDEX_TYPES, torch.bool, torch.uint8, torch.int8, torch.int16}
_ROUNDS = 8
"""Decompositions nest no deeper than this, unless they go in circles."""


def rewrite(model: GraphModule, settings: Settings, spec: TosaSpecification) -> Pins:
    graph, pins = model.graph, dict[Node, Pin]()
    _drop_identities(graph)
    if not spec.supports("RFFT2D"):
        complex_parts.split_complex(graph, settings)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        new = Rewriter(node)  # A rewrite may change the strides on which a view relies.
        new.finish(new(torch.ops.aten.reshape.default, *node.args, **node.kwargs))
    for node in _quantized(graph, settings):
        patterns.share_heads(node)
        patterns.fuse_norm(node)
        powers.spell_out_einsum(node)
    graph.eliminate_dead_code()
    for _ in range(_ROUNDS):
        varying = varying_nodes(graph)
        for node in _quantized(graph, settings):
            patterns.expose_linear(node, varying)
            powers.spell_out_length(node)
        varying = varying_nodes(graph)
        expanded = [_expand(node, varying, spec, pins) for node in _quantized(graph, settings)]
        if not any(expanded):
            break
        _drop_identities(graph)
    for node in _quantized(graph, settings):
        _cast_integer_operands(node)
        powers.expose_square(node)
    for node in _quantized(graph, settings):
        powers.own_floor(node)
        domains.clamp_to_domain(node)
    joins.read_from_parts(graph)
    graph.eliminate_dead_code()
    model.recompile()
    return Pins({node.name: pins[node] for node in graph.nodes if node in pins})


def _quantized(graph: Graph, settings: Settings) -> list[Node]:
    varying = varying_nodes(graph)
    return [
        node
        for node in graph.nodes
        if node in varying
        and schema(node) is not None
        and not settings.of(node).is_float
        and any(map(is_float, (node, *node.all_input_nodes)))
    ]


def _drop_identities(graph: Graph) -> None:
    """They would hide from each other operators that fuse."""
    copies = () if any(map(mutates, graph.nodes)) else ("clone", "contiguous", *CASTS)
    for node in list(graph.nodes):
        if name(node) == "_assert_tensor_metadata":
            graph.erase_node(node)
        elif name(node) == "alias" or (name(node) in DROPOUTS and not arguments(node)["train"]):
            Rewriter(node).finish(node.args[0])
        elif name(node) in copies:
            before, after = value(node.args[0]), value(node)
            if before.dtype == after.dtype and before.stride() == after.stride():
                Rewriter(node).finish(node.args[0])


def _cast_integer_operands(node: Node) -> None:
    """Spell out a promotion to float, so that the integers get a calibrated range."""
    given = arguments(node)
    if is_pointwise(node.target):
        data, types = node.all_input_nodes, _INDEX_TYPES
    elif name(node) in MERGES:
        data, types = tree_leaves([given.get(role) for role in MERGED]), _INTEGER_TYPES
    elif name(node) in ("sum", "mean", "cumsum") and is_float(node):
        data, types = node.all_input_nodes, _INDEX_TYPES
    else:
        return
    floats = (value(n).dtype for n in (node, *data) if isinstance(n, Node) and is_float(n))
    if (dtype := next(floats, None)) is None or not isinstance(value(node), torch.Tensor):
        return
    casts = {
        source: Rewriter(node)(torch.ops.aten._to_copy.default, source, dtype=dtype)
        for source in data
        if isinstance(source, Node) and getattr(value(source), "dtype", None) in types
    }
    for role, source in zip(given, node.args, strict=False):
        if name(node) not in MERGES or role in MERGED:
            node.update_arg(list(given).index(role), map_arg(source, lambda n: casts.get(n, n)))


def _expand(node: Node, varying: set[Node], spec: TosaSpecification, pins: dict[Node, Pin]) -> bool:
    if name(node) in recurrent.LAYERS + recurrent.CELLS:
        recurrent.unroll(node, spec.supports("TABLE", input1=DType.INT16), pins)
        return True
    decomposition = _decomposition(node, varying)
    if decomposition is None:
        return False
    new = Rewriter(node)
    try:
        traced = new.trace(decomposition)
    except UnsupportedError:  # The lowering reports the operator.
        return False
    if any(map(_computes_indices, traced.graph.nodes)):
        return False
    new.finish(new.inline(traced))
    return True


def _computes_indices(node: Node) -> bool:
    """Indices that are computed from floats would be far off once those were rounded."""
    casts = name(node) in CASTS or name(node) == "prims.convert_element_type.default"
    return casts and is_float(node.all_input_nodes[0]) and value(node).dtype in _INDEX_TYPES


def lowers_whole(node: Node, varying: set[Node]) -> bool:
    """Whether a node has an integer lowering, or is a table."""
    if name(node) == "linalg_vector_norm":
        return bool(arguments(node)["ord"] == 2)
    if has_integer_lowering(node.target) or name(node) == "getitem":
        return True
    operands = node.all_input_nodes
    tables = [operand for operand in operands if operand in varying or not is_scalar(operand)]
    return is_pointwise(node.target) and len(tables) == 1


def _decomposition(node: Node, varying: set[Node]) -> Callable[..., Any] | None:
    target: Any = node.target
    if target.namespace not in ("aten", "prims") or mutates(node):
        return None
    if name(node) == "baddbmm":  # In parts, attention's scores can be followed through it.
        return _baddbmm
    if name(node) in ("hstack", "vstack"):  # Parts are followed through `cat` alone.
        return decomposition_of(target)
    return None if lowers_whole(node, varying) else decomposition_of(target)


def _baddbmm(
    bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, beta: float = 1, alpha: float = 1
) -> torch.Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return torch.add(product, bias, alpha=beta) if beta else product
