"""`quantize`, and reading what it chose."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from math import isfinite
from numbers import Real
from typing import Any

import torch
from torch.export import ExportedProgram

from tosagen.errors import TosagenError
from tosagen.garbage_collection import collector_paused
from tosagen.lowering.lower import require_program
from tosagen.pytorch.accuracy import DEFAULT_GOAL_DB
from tosagen.pytorch.aten.subclasses import is_subclass, refuse_subclass
from tosagen.pytorch.graphs.analysis import is_quantized
from tosagen.pytorch.qdq.port_settings import Feedback, Ports, PortSettings
from tosagen.pytorch.qdq.records import CHOSEN_MODULES, record
from tosagen.quantization.plan import Techniques
from tosagen.quantization.post_training import PostTraining
from tosagen.quantization.settings import ModuleSettings, Setting, Settings, from_changes
from tosagen.threads import one_at_a_time
from tosagen.tosa.targets.specification import TosaSpecification, as_specification


@one_at_a_time()
def quantize(
    exported: ExportedProgram,
    calibration: Iterable[object],
    spec: str | TosaSpecification,
    *,
    activations: torch.dtype | None = None,
    weights: torch.dtype = torch.int8,
    per_channel: bool = True,
    modules: ModuleSettings | None = None,
    min_sqnr_db: float | None = DEFAULT_GOAL_DB,
    validation: Iterable[object] | None = None,
    ports: PortSettings | None = None,
    feedback: Feedback | None = None,
    dynamic: bool = False,
    without: Iterable[str] = (),
) -> ExportedProgram:
    """Give a copy of `exported` with Q/DQ nodes, which `lower` turns into integer operators.

    Each item of `calibration` is one call's inputs: a tuple, a dict of keyword arguments, a pair
    of both, or a lone tensor. The outputs must reach `min_sqnr_db` on those and on `validation`.
    As little as will do is given int16 for that, but a type that the caller names stays as it is.
    `ports` fixes a port's `dtype`, `scale` and `zero_point`, and `feedback` gives an input the
    quantisation of the output that returns to it. With `dynamic`, the copy keeps the program's
    dynamic shapes, and otherwise it has the first sample's. `without` names techniques
    to turn off, such as "splitting". The rest are `TosaQuantizer`'s.
    """
    require_program(exported)
    if is_quantized(exported.graph):
        raise TosagenError("the program is already quantised")
    for held in filter(is_subclass, (node.meta.get("val") for node in exported.graph.nodes)):
        raise refuse_subclass(held, "quantised")
    if min_sqnr_db is not None and not (isinstance(min_sqnr_db, Real) and isfinite(min_sqnr_db)):
        raise TosagenError(f"min_sqnr_db must be a finite number, not {min_sqnr_db!r}")
    spec = as_specification(spec)
    default = Setting(torch.int8 if activations is None else activations, per_channel, weights)
    settings = Settings(spec, default, modules or {}, chosen=activations is not None)
    asked = Ports(exported, ports, feedback, default.activations)
    techniques = Techniques.without(without)
    with warnings.catch_warnings(), torch.no_grad(), collector_paused():
        # PyTorch warns of its own internals here, which a user can do nothing about.
        warnings.filterwarnings("ignore", module=r"torch\.|copyreg")
        goal = None if min_sqnr_db is None else float(min_sqnr_db)
        return PostTraining(
            exported, calibration, validation, spec, settings, asked, dynamic, techniques, goal
        ).quantize()


def chosen_modules(quantized: ExportedProgram) -> dict[str, torch.dtype | dict[str, Any]]:
    """What `quantize` widened to meet its goal, in the form that its `modules` takes."""
    require_program(quantized)
    chosen = record(quantized, CHOSEN_MODULES)
    if not isinstance(chosen, dict):
        raise TosagenError("the program is not one that quantize gave for min_sqnr_db")
    return {path: from_changes(changes) for path, changes in chosen.items()}
