"""Post-training quantisation in one call."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves, tree_structure
from tqdm.auto import tqdm

from tosagen.aten.preparation import functionalized
from tosagen.core.specification import TosaSpecification
from tosagen.errors import TosagenError
from tosagen.quantizer import pt2e
from tosagen.quantizer.batch_norm import remove_batch_norms
from tosagen.quantizer.bias_correction import BiasCorrection
from tosagen.quantizer.editing import mutates, name
from tosagen.quantizer.quantizer import TosaQuantizer
from tosagen.quantizer.settings import ModuleSettings

_Call = tuple[tuple[Any, ...], dict[str, Any]]


def quantize(
    exported: ExportedProgram,
    calibration: Iterable[Any],
    spec: str | TosaSpecification,
    *,
    activations: torch.dtype = torch.int8,
    per_channel: bool = True,
    modules: ModuleSettings | None = None,
) -> ExportedProgram:
    """Give a copy of `exported` with Q/DQ nodes, which `lower` turns into integer operators.

    Each item of `calibration` is one call's inputs: a tuple, a dict of keyword arguments, a pair
    of both, or a lone tensor. The other arguments are `TosaQuantizer`'s.
    """
    if not isinstance(exported, ExportedProgram):
        raise TosagenError(
            f"expected the ExportedProgram that torch.export.export gives, not {type(exported)}"
        )
    if any(name(node).startswith("dequantize_") for node in exported.graph.nodes):
        raise TosagenError("the program is already quantised")
    quantizer = TosaQuantizer(
        spec, activations=activations, per_channel=per_channel, modules=modules
    )
    with warnings.catch_warnings(), torch.no_grad():
        # PyTorch and torchao warn of their own internals here, which a user can do nothing about.
        warnings.filterwarnings("ignore", module=r"torch(ao)?\.|copyreg")
        model = _private_module(exported)
        remove_batch_norms(model)
        initial = _written_buffers(model)
        model = pt2e.prepare_pt2e(model, quantizer)
        correction = BiasCorrection(model)
        args, kwargs = _calibrate(model, calibration)
        correction.apply()
        for path, data in initial.items():
            model.get_buffer(path).copy_(data)
        model = pt2e.convert_pt2e(model)
        _drop_unread_tensors(model)
        return torch.export.export(model, args, kwargs)


def _private_module(exported: ExportedProgram) -> GraphModule:
    """A flat, functional module, of which calibration changes nothing that `exported` holds."""
    nodes = exported.graph.nodes
    if any(mutates(node) or str(node.target).startswith("wrap_with") for node in nodes):
        exported = functionalized(exported)
    model: GraphModule = exported.module()
    for path in exported.graph_signature.buffers_to_mutate.values():
        owner, _, attribute = path.rpartition(".")
        setattr(model.get_submodule(owner), attribute, model.get_buffer(path).clone())
    return model


def _drop_unread_tensors(model: GraphModule) -> None:
    """torchao leaves the float weights behind, which would be saved with the program."""
    read = {node.target for node in model.graph.find_nodes(op="get_attr")}
    for path in model.state_dict().keys() - read:
        owner, _, attribute = path.rpartition(".")
        module = model.get_submodule(owner)
        if not isinstance(module, GraphModule) or module is model:
            delattr(module, attribute)


def _written_buffers(model: GraphModule) -> dict[str, torch.Tensor]:
    written = (node.args[0] for node in model.graph.nodes if mutates(node))
    paths = [node.target for node in written if node.op == "get_attr"]
    return {path: model.get_buffer(path).clone() for path in paths}


def _calibrate(model: GraphModule, calibration: Iterable[Any]) -> _Call:
    """Run every sample, and give the first."""
    if isinstance(calibration, torch.Tensor | Mapping) or not isinstance(calibration, Iterable):
        raise TosagenError("calibration must be a series of samples, such as [example_inputs]")
    first = None
    # With `disable=None`, the bar shows only on a terminal or in a notebook.
    samples = tqdm(calibration, "Calibrating", unit="sample", disable=None, leave=False)
    for index, sample in enumerate(samples):
        args, kwargs = _as_call(sample, model._in_spec)
        if any(isinstance(x, torch.Tensor) and x.isnan().any() for x in tree_leaves(sample)):
            raise TosagenError(f"calibration sample {index} holds NaN")
        try:
            model(*args, **kwargs)
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise TosagenError(
                f"calibration sample {index} does not fit the exported program: {error}"
            ) from error
        first = first or (args, kwargs)
    if first is None:
        raise TosagenError("calibration holds no samples")
    return first


def _as_call(sample: Any, signature: object) -> _Call:
    if tree_structure(sample) == signature:
        return sample[0], sample[1]
    if isinstance(sample, Mapping):
        return (), dict(sample)
    return (tuple(sample) if isinstance(sample, tuple | list) else (sample,)), {}
