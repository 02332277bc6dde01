"""Calibration samples, from the forms in which people keep them to a program's flat inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch._export.utils import _check_input_constraints_for_graph
from torch.export import ExportedProgram
from torch.utils._pytree import (
    TreeSpec,
    tree_flatten,
    tree_flatten_with_path,
    tree_structure,
    tree_unflatten,
)

from tosagen.aten.stored import user_inputs
from tosagen.errors import TosagenError
from tosagen.quantizer.running import Sample


def read_samples(exported: ExportedProgram, calibration: Iterable[object]) -> list[Sample]:
    """Check and copy every sample. A generator may well reuse its tensors."""
    whole = isinstance(calibration, torch.Tensor | np.ndarray | Mapping | str)
    if whole or not isinstance(calibration, Iterable):
        raise TosagenError("calibration must be a series of samples, such as [example_inputs]")
    reader, samples = _Reader(exported), []
    for index, sample in enumerate(calibration):
        try:
            samples.append(reader.read(sample))
        except TosagenError as error:
            raise TosagenError(f"calibration sample {index} {error}") from None
    if not samples:
        raise TosagenError("calibration holds no samples")
    return samples


class _Reader:
    def __init__(self, exported: ExportedProgram) -> None:
        self._exported = exported
        self._examples = user_inputs(exported)
        self._structure: TreeSpec = exported.call_spec.in_spec
        placeholders = exported.graph.find_nodes(op="placeholder")
        self._placeholders = [node for node in placeholders if node.name in self._examples]
        args, kwargs = tree_unflatten(list(self._examples), self._structure)
        signature = exported.module_call_graph[0].signature
        names = (signature and signature.forward_arg_names) or [*map(str, args), *kwargs]
        self._positional, self._keywords = names[: len(args)], list(kwargs)

    def read(self, sample: object) -> Sample:
        leaves, structure = tree_flatten(self._as_call(sample))
        if structure != self._structure:
            raise _misfit("its inputs are not nested as those of the export were")
        pairs = zip(self._examples.items(), leaves, strict=True)
        inputs = [_as_input(name, example, leaf) for (name, example), leaf in pairs]
        paths = tree_flatten_with_path(tree_unflatten(inputs, structure))[0]
        try:
            _check_input_constraints_for_graph(
                self._placeholders, paths, self._exported.range_constraints
            )
        except RuntimeError as error:
            raise _misfit(str(error)) from None
        return inputs

    def _as_call(self, sample: object) -> tuple[tuple[object, ...], dict[str, object]]:
        """The arguments and keywords, as they were given to the export."""
        names, args, kwargs = [*self._positional, *self._keywords], [sample], {}
        if isinstance(sample, Mapping):
            args, kwargs = [], dict(sample)
        elif isinstance(sample, tuple | list):
            args = list(sample)
            if tree_structure(sample) == self._structure:
                args, kwargs = list(sample[0]), sample[1]
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
            held = ", ".join(map(str, kwargs)) or f"{len(args)} item{'s' * (len(args) != 1)}"
            raise _misfit(f"it holds {held}, and the program takes {', '.join(names) or 'nothing'}")
        return tuple(given[n] for n in self._positional), {n: given[n] for n in self._keywords}


def _as_input(name: str, example: object, given: object) -> object:
    if not isinstance(example, torch.Tensor):
        return given
    if isinstance(given, np.ndarray | np.generic) and given.dtype.kind in "biuf":
        given = torch.from_numpy(np.array(given, given.dtype.newbyteorder("="), order="C"))
    if not isinstance(given, torch.Tensor):
        raise _misfit(f"{name} must be a tensor or an array of numbers, not {type(given).__name__}")
    if given.is_floating_point() != example.is_floating_point():
        raise _misfit(f"{name} is {given.dtype}, and the program takes {example.dtype}")
    if given.isnan().any():
        raise TosagenError("holds NaN")
    held = given.detach().to("cpu", example.dtype, copy=True)
    if not held.is_floating_point() and not torch.equal(held.to(given), given):
        raise _misfit(f"{name} holds values outside {example.dtype}")
    return held


def _misfit(reason: str) -> TosagenError:
    return TosagenError(f"does not fit the exported program: {reason}")
