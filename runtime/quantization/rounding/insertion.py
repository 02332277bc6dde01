"""Putting Q and DQ nodes into a graph, in the form that torchao's `convert_pt2e` gives them."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.ao.quantization.fx import _decomposed  # noqa: F401  (defines the Q/DQ operators)
from torch.fx import GraphModule, Node
from torch.fx.node import Argument

from tosagen.pytorch.graphs.editing import fake_like, value, varying_nodes
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.allocate.annotation import Annotation, Edge, WeightSite
from tosagen.quantization.rounding.weights import Rounded

_OPS = torch.ops.quantized_decomposed
_PROVENANCE = ("nn_module_stack", "stack_trace")


def insert_nodes(
    model: GraphModule,
    annotation: Annotation,
    all_qparams: Mapping[str, QParams],
    rounded: Mapping[Edge, Rounded],
) -> None:
    """Quantise every site. Constants are stored as codes, and so have only a DQ node."""
    graph, builder = model.graph, _Builder(model)
    for node in list(graph.nodes):
        site, users = annotation.outputs.get(node), list(node.users)
        own = all_qparams[site.group] if site else None
        for user in users:
            if weights := annotation.weights.get((node, user)):
                source = builder.weights(node, weights, rounded[node, user])
            else:
                edge = annotation.edges.get((node, user))
                wanted = [own, all_qparams[edge.group] if edge else None]
                source = builder.through(node, list(dict.fromkeys(filter(None, wanted))), user)
            if source is not node:
                user.replace_input_with(node, source)
        if own and not users:  # An unused input is an integer port too.
            builder.codes(node, (own,))
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)


class _Builder:
    def __init__(self, model: GraphModule) -> None:
        self._model, self._graph = model, model.graph
        self._varying = varying_nodes(model.graph)
        self._start = next(node for node in model.graph.nodes if node.op != "placeholder")
        self._codes: dict[tuple[Node, tuple[QParams, ...]], Node] = {}
        self._examples: dict[tuple[str, torch.dtype], torch.Tensor] = {}
        self._weights: dict[tuple[Node, WeightSite], Node] = {}

    def through(self, node: Node, all_qparams: list[QParams], user: Node) -> Node:
        """What `user` reads once `node` has passed through each Q node. It has its own DQ node."""
        if not all_qparams:
            return node
        codes = self.codes(node, tuple(all_qparams))
        with self._graph.inserting_before(user):
            return self._dequantize(codes, all_qparams[-1], node)

    def codes(self, node: Node, all_qparams: tuple[QParams, ...]) -> Node:
        if (node, all_qparams) not in self._codes:
            self._codes[node, all_qparams] = self._quantize(node, all_qparams)
        return self._codes[node, all_qparams]

    def weights(self, node: Node, site: WeightSite, rounded: Rounded) -> Node:
        if (node, site) in self._weights:
            return self._weights[node, site]
        limits = (-site.largest, site.largest, rounded.codes.dtype)
        with self._graph.inserting_before(node):
            codes = self._store(node, "codes", rounded.codes)
            if site.axis is None:
                scale = float(rounded.scales)
                result = self._call(
                    _OPS.dequantize_per_tensor.default, node, codes, scale, 0, *limits
                )
            else:
                scales = self._store(node, "scales", rounded.scales.flatten())
                zeros = self._store(
                    node, "zeros", torch.zeros_like(value(scales), dtype=torch.int64)
                )
                target = _OPS.dequantize_per_channel.default
                result = self._call(target, node, codes, scales, zeros, site.axis, *limits)
        self._weights[node, site] = result
        return result

    def _quantize(self, node: Node, all_qparams: tuple[QParams, ...]) -> Node:
        qparams, source = all_qparams[-1], node
        if node not in self._varying and node.op == "get_attr":
            with self._graph.inserting_before(node):
                return self._store(node, "codes", qparams.encode(value(node)))
        if len(all_qparams) > 1:
            earlier = self.codes(node, all_qparams[:-1])
            with self._graph.inserting_after(earlier):
                source = self._dequantize(earlier, all_qparams[-2], node)
        first = source.op == "placeholder"
        with self._graph.inserting_before(self._start if first else source.next):
            codes = self._call(_OPS.quantize_per_tensor.default, node, source, *qparams.arguments())
        codes.meta["val"] = self._example(node, node.meta["val"], qparams.dtype)
        return codes

    def _dequantize(self, codes: Node, qparams: QParams, origin: Node) -> Node:
        return self._call(_OPS.dequantize_per_tensor.default, origin, codes, *qparams.arguments())

    def _call(
        self, target: torch._ops.OpOverload[..., object], origin: Node, *args: Argument
    ) -> Node:
        node = self._graph.create_node("call_function", target, args, name=target._opname)
        node.meta = {key: origin.meta[key] for key in (*_PROVENANCE, "val") if key in origin.meta}
        return node

    def _store(self, origin: Node, role: str, data: torch.Tensor) -> Node:
        path = f"{origin.name}_{role}"
        while hasattr(self._model, path):
            path += "_"
        self._model.register_buffer(path, data)
        node = self._graph.create_node("get_attr", path)
        node.meta["val"] = self._example(origin, data, data.dtype)
        return node

    def _example(self, origin: Node, like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Fake tensors are slow to make, so nodes of one shape and type share one."""
        if (key := (str(like.shape), dtype)) not in self._examples:
            self._examples[key] = fake_like(origin.meta["val"].fake_mode, like, dtype)
        return self._examples[key]
