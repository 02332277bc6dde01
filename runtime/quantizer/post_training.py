"""Post-training quantisation in one call."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import torch
from torch.export import ExportedProgram

from tosagen.aten.subclasses import is_subclass, refuse_subclass
from tosagen.aten.written_constants import written_constants_as_buffers
from tosagen.core.specification import TosaSpecification, as_specification
from tosagen.errors import TosagenError
from tosagen.garbage_collection import collector_paused
from tosagen.quantizer.batch_norm import fold_channel_scales, remove_batch_norms
from tosagen.quantizer.dynamic import with_final_sizes, working_copy
from tosagen.quantizer.editing import name
from tosagen.quantizer.lifting import lift, unlift
from tosagen.quantizer.pipeline import Pipeline
from tosagen.quantizer.rewrites import rewrite
from tosagen.quantizer.running import fold_constants
from tosagen.quantizer.samples import read_samples
from tosagen.quantizer.settings import ModuleSettings, Setting, Settings


def quantize(
    exported: ExportedProgram,
    calibration: Iterable[object],
    spec: str | TosaSpecification,
    *,
    activations: torch.dtype = torch.int8,
    weights: torch.dtype = torch.int8,
    per_channel: bool = True,
    modules: ModuleSettings | None = None,
    dynamic: bool = False,
) -> ExportedProgram:
    """Give a copy of `exported` with Q/DQ nodes, which `lower` turns into integer operators.

    Each item of `calibration` is one call's inputs: a tuple, a dict of keyword arguments, a pair
    of both, or a lone tensor. With `dynamic`, the copy keeps the program's dynamic shapes, and
    otherwise it has the first sample's. The other arguments are `TosaQuantizer`'s.
    """
    if not isinstance(exported, ExportedProgram):
        raise TosagenError(
            f"expected the ExportedProgram that torch.export.export gives, not {type(exported)}"
        )
    if any(name(node).startswith("dequantize_") for node in exported.graph.nodes):
        raise TosagenError("the program is already quantised")
    for held in filter(is_subclass, (node.meta.get("val") for node in exported.graph.nodes)):
        raise refuse_subclass(held, "quantised")
    spec = as_specification(spec)
    settings = Settings(spec, Setting(activations, per_channel, weights), modules or {})
    samples = read_samples(exported, calibration)
    with warnings.catch_warnings(), torch.no_grad(), collector_paused():
        # PyTorch warns of its own internals here, which a user can do nothing about.
        warnings.filterwarnings("ignore", module=r"torch\.|copyreg")
        source = working_copy(written_constants_as_buffers(exported), samples, dynamic)
        model = unlift(source)
        remove_batch_norms(model)
        settings.check_all_apply(model.graph)
        rewrite(model, settings, spec)
        fold_constants(model)
        fold_channel_scales(model, settings)
        pipeline = Pipeline(model, samples, spec)
        model = pipeline.finish(pipeline.calibrate(settings))
        return with_final_sizes(lift(model, source, samples[0]), exported, samples[0], dynamic)
