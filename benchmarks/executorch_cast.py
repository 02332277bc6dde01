"""The one operator of ExecuTorch's own that its quantiser leaves in a graph."""

from functools import cache
from typing import Any

import torch

_NAME = "dim_order_ops::_to_dim_order_copy"
_SCHEMA = (
    "(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None,"
    " bool? pin_memory=None, bool non_blocking=False, int[]? dim_order=None) -> Tensor"
)


@cache
def define_executorch_cast() -> Any:
    """Define the cast, so that such a graph loads where ExecuTorch is not installed."""
    torch.library.define(_NAME, _SCHEMA)
    torch.library.impl(_NAME, "default", lambda x, dtype=None, **_: x.to(dtype, copy=True))
    return torch.ops.dim_order_ops._to_dim_order_copy.default
