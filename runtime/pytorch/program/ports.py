"""A program's inputs and outputs, and how PyTorch's values cross them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tosagen.errors import TosagenError, counted
from tosagen.pytorch.qdq.qparams import QParams


@dataclass(frozen=True)
class Port:
    """One input or output, with the shape and the type that the file stores.

    The exception is rank 0, which a 0.80 file may have to store as [1].
    """

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    qparams: QParams | None = None
    torch_dtype: torch.dtype | None = None
    """The type that the model had, where that may differ: int64 for an int32 port."""
    channels_last: bool = False
    """Whether the port is N...C where the model had NC...."""
    torch_shape: tuple[int, ...] | None = None
    """The model's shape, for an output that has taken that of the input to which it returns."""

    @property
    def scale(self) -> float | None:
        return self.qparams.scale if self.qparams else None

    @property
    def zero_point(self) -> int | None:
        return self.qparams.zero_point if self.qparams else None

    @property
    def model_shape(self) -> tuple[int, ...]:
        shape = self.shape
        moved = shape[:1] + shape[-1:] + shape[1:-1] if self.channels_last else shape
        return moved if self.torch_shape is None else self.torch_shape

    def stores(self, value: object) -> bool:
        """Whether `value` has just the type and the shape that the file stores."""
        types = (self.dtype, self.torch_dtype)
        return (
            isinstance(value, torch.Tensor) and value.shape == self.shape and value.dtype in types
        )


def in_order(
    ports: Sequence[Port],
    state_count: int,
    positional: Sequence[Any],
    named: Mapping[str, object],
    may_give_state: bool = False,
) -> tuple[Any, ...]:
    """Give a call's inputs in the order of their ports, of which the last few are state."""
    if len(positional) == 1 and isinstance(first := positional[0], Mapping):
        positional, named = (), {**first, **named}
    names, count = [port.name for port in ports], len(ports) - state_count
    by_name = {n if n in names else n.lower(): value for n, value in _flattened(named, "")}
    if may_give_state and len(positional) + len(by_name) == len(ports):
        count = len(ports)
    rest = names[len(positional) : count]
    if len(positional) > count or by_name.keys() != set(rest):
        expected = f"{counted(count, 'input')} ({', '.join(names[:count]) or 'none'})"
        got = f"{len(positional)} in order and {', '.join(by_name)}" if by_name else len(positional)
        raise TosagenError(f"expected {expected}, got {got}")
    return (*positional, *(by_name[name] for name in rest))


def _flattened(values: Mapping[Any, object], prefix: str) -> Iterator[tuple[str, object]]:
    """Name the tensors of nested arguments as `torch.export` does, such as "state_0"."""
    for key, value in values.items():
        value = dict(enumerate(value)) if isinstance(value, tuple | list) else value
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value


def encode(port: Port, value: torch.Tensor) -> torch.Tensor:
    """Check a PyTorch value against an input port, and give what the file takes."""
    if not isinstance(value, torch.Tensor):
        raise TosagenError(f"the input {port.name!r} takes a tensor, got {type(value).__name__}")
    if value.is_meta:
        raise TosagenError(f"the input {port.name!r} has no values: it is on the meta device")
    shape = list(port.model_shape)
    if list(value.shape) != shape:
        raise TosagenError(f"the input {port.name!r} takes shape {shape}, got {list(value.shape)}")
    expected = _model_type(port)
    if value.dtype not in (expected, port.dtype):
        raise TosagenError(f"the input {port.name!r} takes {expected}, got {value.dtype}")
    value = value.detach().to_dense()
    value = value.movedim(1, -1) if port.channels_last else value
    if value.dtype == port.dtype:
        return value
    if port.qparams is None:
        return _narrow(port, value)
    if value.isnan().any():
        raise TosagenError(f"the input {port.name!r} is quantised, and so cannot take NaN")
    return port.qparams.encode(value.float())


def decode(port: Port, value: torch.Tensor) -> torch.Tensor:
    """Give the PyTorch value that an output of the file stands for."""
    value = value.view(torch.uint8) if port.dtype == torch.uint8 else value
    value = port.qparams.decode(value) if port.qparams else value
    value = value.to(_model_type(port))
    value = value.movedim(-1, 1).contiguous() if port.channels_last else value
    return value if port.torch_shape is None else value.reshape(port.torch_shape)


def _model_type(port: Port) -> torch.dtype:
    return port.torch_dtype or (port.dtype if port.scale is None else torch.float32)


def _narrow(port: Port, value: torch.Tensor) -> torch.Tensor:
    narrowed = value.to(port.dtype)
    if value.is_floating_point():
        lost = narrowed.isinf() & value.isfinite()
    else:
        lost = narrowed.to(value.dtype) != value
    if lost.any():
        raise TosagenError(
            f"the input {port.name!r} holds {value[lost][0].item()}, which does not fit the "
            f"{port.dtype} that the target uses for {value.dtype}"
        )
    return narrowed
