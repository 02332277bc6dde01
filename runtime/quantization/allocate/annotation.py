"""Which tensors of a graph get Q/DQ nodes: activations, weights and other constant factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from tosagen.errors import TosagenError
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import arguments, is_float, name, value, varying_nodes
from tosagen.pytorch.qdq.lookahead import keep_in_float
from tosagen.pytorch.qdq.port_settings import PortGroup
from tosagen.quantization.allocate.placement import Site
from tosagen.quantization.allocate.port_sites import place_with_ports
from tosagen.quantization.pins import Pins
from tosagen.quantization.prepare.rewrites import lowers_whole
from tosagen.quantization.settings import INT4, LARGEST_CODES, Settings
from tosagen.tosa.targets.specification import TosaSpecification

Edge = tuple[Node, Node]
"""A node, and one of its users."""


@dataclass(frozen=True)
class WeightSite:
    """Symmetric codes up to `largest`, with a scale for each index along `axis`, or just one."""

    axis: int | None
    largest: int = 127


class Annotation:
    """The sites after nodes, and those on edges. Making one marks the graph's float islands."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        spec: TosaSpecification,
        pins: Pins,
        ports: Sequence[PortGroup] = (),
    ) -> None:
        self.placement = place_with_ports(graph, settings, pins, ports)
        self.outputs: dict[Node, Site] = dict(self.placement.outputs)
        self.edges: dict[Edge, Site] = dict(self.placement.edges)
        self.weights: dict[Edge, WeightSite] = {}
        self._settings, self._varying = settings, varying_nodes(graph)
        self._sized = varying_nodes(graph, with_sizes=True)
        for node in graph.nodes:
            if self.placement.is_quantized(node):
                self._place_factors(node)
            if node.op == "call_function" and self._needs_floats(node, spec):
                keep_in_float(node)
        for node, site in self.sites():
            if value(node).dtype != torch.float32:
                raise TosagenError(
                    f"PT2E quantises float32 tensors, and {site.group.split()[0]} is"
                    f" {value(node).dtype}; call float() on the model and its inputs before"
                    " exporting"
                )

    def sites(self) -> list[tuple[Node, Site]]:
        """Every activation's site, with the node whose tensor it holds."""
        return [*self.outputs.items(), *((edge[0], site) for edge, site in self.edges.items())]

    def shows_codes(self, node: Node) -> bool:
        """Whether a node only passes on its operand's codes, as a view or a padding does."""
        return node not in self.outputs and self.placement.site_of(node, node) is not None

    def has_spare_bits(self, node: Node) -> bool:
        """Whether a tensor lies inside 8-bit layers, where 16 bits are more than it needs."""
        inside = node.op == "call_function" and all(user.op != "output" for user in node.users)
        return inside and self._settings.of(node).activations == torch.int8

    def _needs_floats(self, node: Node, spec: TosaSpecification) -> bool:
        if self._settings.of(node).is_float:
            return True
        varying = self._varying
        return spec.support_float() and node in varying and not lowers_whole(node, varying)

    def _place_factors(self, node: Node) -> None:
        """Factors are quantised. The lowering keeps biases and other constants wider."""
        kind = name(node)
        if kind not in ops.MULTIPLIERS and kind != "embedding":
            return
        given, setting = arguments(node), self._settings.of(node)
        for role, source in given.items():
            if not isinstance(source, Node) or source in self._varying or not is_float(source):
                continue
            if role == "weight" and source not in self._sized:
                axis = int(given.get("transposed") or "transpose" in kind)
                per_channel = setting.per_channel and value(source).ndim > 1
                # GATHER has no INT4, and a rotation's own weights are exact in int8.
                is_rotation = node.name in self.placement.pins.exact_readers
                is_fixed = is_rotation or (kind == "embedding" and setting.weights == INT4)
                dtype = torch.int8 if is_fixed else setting.weights
                wide = setting.activations == torch.int16 and dtype != INT4 and kind != "embedding"
                if wide and self.placement.powers.is_amplitude(node):
                    dtype = torch.int16  # Rounded weights leak a loud frequency into quiet ones.
                site = WeightSite(axis if per_channel else None, LARGEST_CODES[dtype])
                self.weights[source, node] = site
            elif role not in ("bias", "attn_mask"):
                dtype = setting.activations
                self.edges[source, node] = Site(dtype, f"{source.name} {dtype}")
