"""The PT2E quantiser for TOSA's integer profiles."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Node

from tosagen.errors import TosagenError
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import (
    is_float,
    mutates,
    name,
)
from tosagen.pytorch.qdq import pt2e
from tosagen.quantization.allocate.annotation import Annotation, Edge
from tosagen.quantization.allocate.placement import Site
from tosagen.quantization.pins import Pins
from tosagen.quantization.prepare.batch_norm import remove_batch_norms
from tosagen.quantization.prepare.hidden_rows import HiddenRows
from tosagen.quantization.prepare.patterns import expose_factors
from tosagen.quantization.prepare.rewrites import rewrite
from tosagen.quantization.pt2e.observers import activation_spec, weight_spec
from tosagen.quantization.pt2e.safe_folds import guard_folds
from tosagen.quantization.pt2e.training_norms import add_batch_statistics, fold_batch_norms
from tosagen.quantization.settings import ModuleSettings, Setting, Settings
from tosagen.tosa.targets.specification import TosaSpecification, as_specification


class TosaQuantizer(pt2e.Quantizer):  # type: ignore[misc]
    """For torchao's `prepare_pt2e`, or with `qat=True` its `prepare_qat_pt2e`.

    `activations` is `torch.int8`, `torch.int16` or `torch.float32` (not quantised). `weights` is
    `torch.int8`, `torch.int4` or `torch.int16`, with a scale `per_channel` or per tensor. `modules`
    overrides these for modules named by path or class, and for nodes by name: each value is a dtype
    for the activations, or a dict of those three settings.
    """

    def __init__(
        self,
        spec: str | TosaSpecification,
        *,
        activations: torch.dtype = torch.int8,
        weights: torch.dtype = torch.int8,
        per_channel: bool = True,
        modules: ModuleSettings | None = None,
        qat: bool = False,
    ) -> None:
        super().__init__()
        self._spec = as_specification(spec)
        default = Setting(activations, per_channel, weights)
        self._settings = Settings(self._spec, default, modules or {})
        self._qat, self._pins = qat, Pins()
        guard_folds()

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        _refuse_hidden_writes(model)
        names = self._settings.mark_nodes(model.graph)
        if self._qat:
            fold_batch_norms(model)
        else:  # torchao takes half a minute to convert a graph in which a batch norm is left.
            remove_batch_norms(model)
        expose_factors(model.graph, self._qat)
        self._pins = rewrite(model, self._settings, self._spec)
        HiddenRows(model.graph).rewrite()
        self._settings.check_all_apply(model.graph, names)
        model.recompile()
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        annotation = Annotation(model.graph, self._settings, self._spec, self._pins)
        placement = annotation.placement
        owners: dict[str, Node | Edge] = {}

        def spec_at(place: Node | Edge, site: Site) -> Any:
            if owners.setdefault(site.group, place) != place:
                return pt2e.SharedQuantizationSpec(owners[site.group])
            return activation_spec(site.dtype, site.hint, self._qat)

        # What was placed after a folded batch norm comes after its statistics.
        moved = add_batch_statistics(model)
        outputs = {moved.get(node, node): site for node, site in annotation.outputs.items()}
        edges = {(moved.get(n, n), user): site for (n, user), site in annotation.edges.items()}
        for node in model.graph.nodes:
            sources = node.all_input_nodes
            sites = {source: edges.get((source, node)) for source in sources}
            inputs = {
                source: spec_at((source, node), site) for source, site in sites.items() if site
            }
            for source in sources:
                if weights := annotation.weights.get((source, node)):
                    inputs[source] = weight_spec(weights, self._qat)
            output = spec_at(node, outputs[node]) if node in outputs else None
            if inputs or output or placement.is_quantized(node):
                node.meta[pt2e.Q_ANNOTATION_KEY] = pt2e.QuantizationAnnotation(
                    inputs, output, _annotated=True
                )
        return model

    def validate(self, model: GraphModule) -> None:
        """Whether the result lowers is for `tosagen.check` to say."""


def _refuse_hidden_writes(model: GraphModule) -> None:
    """A Q/DQ pair copies its tensor, so a write through a view would be lost."""
    for node in model.graph.nodes:
        if mutates(node) and not node.users and name(node.args[0]) in ops.VIEWS and is_float(node):
            raise TosagenError(
                f"node {node.name} ({node.target}) writes through a view, which PT2E cannot follow;"
                " call run_decompositions({}) on the exported program first"
            )
