"""Inputs for a loaded program: calibration data, or its own example."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_unflatten

from tosagen.aten.stored import user_inputs
from tosagen.cli.support.arrays import match_arrays, read_arrays
from tosagen.core.graph import NDArray
from tosagen.errors import TosagenError

Sample = tuple[torch.Tensor, ...]
"""The tensors of one call, in the order of the input ports."""


def load_calibration(path: str, exported: ExportedProgram) -> list[Sample]:
    """Read one array for each input: by name, or else in order."""
    examples = _tensor_inputs(exported)
    try:
        arrays = match_arrays(read_arrays(path), list(examples))
        columns = [_calls(name, arrays[name], example) for name, example in examples.items()]
        if len({len(column) for column in columns}) > 1:
            counts = ", ".join(str(len(column)) for column in columns)
            raise TosagenError(f"the inputs have different numbers of samples: {counts}")
    except TosagenError as error:
        raise TosagenError(f"{path}: {error}") from None
    return list(zip(*columns, strict=True))


def example_sample(exported: ExportedProgram) -> Sample:
    """The inputs that the program was exported with, or seeded noise if it has none."""
    saved = [leaf for leaf in tree_leaves(exported.example_inputs) if torch.is_tensor(leaf)]
    examples = _tensor_inputs(exported).values()
    if len(saved) == len(examples):
        return tuple(tensor.detach() for tensor in saved)
    generator = torch.Generator().manual_seed(0)
    noise = [torch.randn(tuple(example.shape), generator=generator) for example in examples]
    return tuple(
        (values if example.is_floating_point() else values > 0).to(example.dtype)
        for values, example in zip(noise, examples, strict=True)
    )


def as_call(exported: ExportedProgram, sample: Sample) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keywords that the program's module takes for a sample."""
    tensors = (tensor.clone() for tensor in sample)
    leaves = [next(tensors) if torch.is_tensor(v) else v for v in user_inputs(exported).values()]
    args, kwargs = tree_unflatten(leaves, exported.call_spec.in_spec)
    return args, kwargs


def _tensor_inputs(exported: ExportedProgram) -> dict[str, torch.Tensor]:
    return {name: value for name, value in user_inputs(exported).items() if torch.is_tensor(value)}


def _calls(name: str, array: NDArray, example: torch.Tensor) -> list[torch.Tensor]:
    """Split samples into calls. Each is a whole input, or one item of the input's batch."""
    shape = tuple(example.shape)
    whole = array.ndim > 0 and array.shape[1:] == shape
    items = array.ndim == len(shape) > 0 and array.shape[1:] == shape[1:]
    if not (whole or items):
        options = [["N", *shape], *([["N", *shape[1:]]] if shape else [])]
        expected = " or ".join(f"[{', '.join(map(str, option))}]" for option in options)
        raise TosagenError(f"the samples of {name} have shape {list(array.shape)}, not {expected}")
    if not len(array):
        raise TosagenError(f"there are no samples of {name}")
    floats = example.is_floating_point()
    if array.dtype.kind not in ("f" if floats else "iub"):
        raise TosagenError(f"the samples of {name} are {array.dtype}, and it takes {example.dtype}")
    if np.isnan(array).any():
        raise TosagenError(f"the samples of {name} contain NaN")
    native = np.float64 if array.dtype.type is np.longdouble else array.dtype.newbyteorder("=")
    values = torch.from_numpy(array.astype(native)).to(example.dtype)
    if not whole:
        calls = -(-len(values) // shape[0])  # A short last batch is filled from the start.
        values = values[torch.arange(calls * shape[0]) % len(values)].reshape(calls, *shape)
    return list(values.contiguous())
