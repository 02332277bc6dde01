"""The PT2E quantiser for TOSA's integer profiles."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Node

from tosagen.aten import categories as ops
from tosagen.core.specification import TosaSpecification, as_specification
from tosagen.errors import TosagenError
from tosagen.qdq.lookahead import keep_in_float
from tosagen.quantizer import pt2e
from tosagen.quantizer.editing import (
    arguments,
    is_float,
    mutates,
    name,
    value,
    varying_nodes,
)
from tosagen.quantizer.observers import RangeHint, activation_spec, weight_spec
from tosagen.quantizer.placement import Placement, Site
from tosagen.quantizer.rewrites import lowers_whole, rewrite
from tosagen.quantizer.settings import ModuleSettings, Setting, Settings


class TosaQuantizer(pt2e.Quantizer):  # type: ignore[misc]
    """For torchao's `prepare_pt2e`, or with `qat=True` its `prepare_qat_pt2e`.

    `activations` is `torch.int8`, `torch.int16` or `torch.float32` (not quantised). Weights are
    int8, with a scale `per_channel` or per tensor. `modules` overrides these for modules named by
    path or class: each value is a dtype for the activations, or a dict of those two settings.
    """

    def __init__(
        self,
        spec: str | TosaSpecification,
        *,
        activations: torch.dtype = torch.int8,
        per_channel: bool = True,
        modules: ModuleSettings | None = None,
        qat: bool = False,
    ) -> None:
        super().__init__()
        self._spec = as_specification(spec)
        self._settings = Settings(self._spec, Setting(activations, per_channel), modules or {})
        self._qat = qat

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        _refuse_hidden_writes(model)
        self._settings.check_all_apply(model.graph)
        rewrite(model, self._settings, self._spec)
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        placement = Placement(model.graph, self._settings)
        varying = varying_nodes(model.graph)
        owners: dict[str, Node | tuple[Node, Node]] = {}

        def spec_at(place: Node | tuple[Node, Node], site: Site) -> Any:
            dtype = value(place if isinstance(place, Node) else place[0]).dtype
            if dtype != torch.float32:
                raise TosagenError(
                    f"PT2E quantises float32 tensors, and {site.group.split()[0]} is {dtype};"
                    " call float() on the model and its inputs before exporting"
                )
            if owners.setdefault(site.group, place) != place:
                return pt2e.SharedQuantizationSpec(owners[site.group])
            return activation_spec(site.dtype, site.hint, self._qat)

        for node in model.graph.nodes:
            sites = {source: placement.edges.get((source, node)) for source in node.all_input_nodes}
            if self._qat and name(node) in ops.CONVOLUTIONS and placement.is_quantized(node):
                # torchao fuses batch norms only with convolutions whose input is annotated.
                sites[node.args[0]] = placement.site_of(node.args[0], node)
            inputs = {
                source: spec_at((source, node), site) for source, site in sites.items() if site
            }
            if placement.is_quantized(node):
                inputs |= self._constant_specs(node, varying)
            if node.op == "call_function" and self._needs_floats(node, varying):
                keep_in_float(node)
            output = spec_at(node, placement.outputs[node]) if node in placement.outputs else None
            if inputs or output or placement.is_quantized(node):
                node.meta[pt2e.Q_ANNOTATION_KEY] = pt2e.QuantizationAnnotation(
                    inputs, output, _annotated=True
                )
        return model

    def validate(self, model: GraphModule) -> None:
        """Whether the result lowers is for `tosagen.check` to say."""

    def _needs_floats(self, node: Node, varying: set[Node]) -> bool:
        if self._settings.of(node).is_float:
            return True
        return self._spec.support_float() and node in varying and not lowers_whole(node, varying)

    def _constant_specs(self, node: Node, varying: set[Node]) -> dict[Node, Any]:
        """Factors are quantised. The lowering keeps biases and other constants wider."""
        kind = name(node)
        if kind not in ops.MULTIPLIERS and kind != "embedding":
            return {}
        given, setting = arguments(node), self._settings.of(node)
        specs = {}
        for role, source in given.items():
            if not isinstance(source, Node) or source in varying or not is_float(source):
                continue
            if role == "weight":
                axis = int(given.get("transposed") or "transpose" in kind)
                per_channel = setting.per_channel and value(source).ndim > 1
                specs[source] = weight_spec(axis if per_channel else None, self._qat)
            elif role not in ("bias", "attn_mask"):
                specs[source] = activation_spec(setting.activations, RangeHint(), self._qat)
        return specs


def _refuse_hidden_writes(model: GraphModule) -> None:
    """A Q/DQ pair copies its tensor, so a write through a view would be lost."""
    for node in model.graph.nodes:
        if mutates(node) and not node.users and name(node.args[0]) in ops.VIEWS and is_float(node):
            raise TosagenError(
                f"node {node.name} ({node.target}) writes through a view, which PT2E cannot follow;"
                " call run_decompositions({}) on the exported program first"
            )
