"""Helpers for the nested arguments that the walk passes around."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch


def tensors_in(arguments: Iterable[Any]) -> list[Any]:
    """The constants and run-time values among arguments and their lists."""
    found = []
    for argument in arguments:
        if isinstance(argument, list | tuple):
            found += tensors_in(argument)
        elif hasattr(argument, "shape"):
            found.append(argument)
    return found


def map_tensors(function: Callable[[Any], Any], argument: Any) -> Any:
    """Replace each constant and run-time value in an argument, or in its lists."""
    if isinstance(argument, list | tuple):
        return [map_tensors(function, item) for item in argument]
    return function(argument) if hasattr(argument, "shape") else argument


def is_constant(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor)


def is_dynamic(example: Any) -> bool:
    """Whether a traced value, or any in a list, has a size that export left symbolic."""
    if isinstance(example, list | tuple):
        return any(map(is_dynamic, example))
    if isinstance(example, torch.Tensor):
        return example._has_symbolic_sizes_strides and any(map(is_dynamic, example.shape))
    return isinstance(example, torch.SymInt) and not example.node.expr.is_number


def meta_tensor(tensor: Any) -> torch.Tensor:
    """A tensor of the same shape and type that holds no data."""
    return torch.empty(tuple(tensor.shape), dtype=tensor.dtype, device="meta")
