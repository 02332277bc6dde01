"""What the walk needs to know about a PyTorch operator, read once from its schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload

CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
"""The names under which export keeps `aten.convolution`."""

# These can return their first argument, though their schemas do not say so.
_HIDDEN_ALIASES = {"type_as", "einsum", "sum_to_size"}


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    """The full name: "aten.mul.Tensor"."""
    namespace: str
    short_name: str
    """The name without its namespace."""
    base_name: str
    """The name without its namespace and overload."""
    names: tuple[str, ...]
    defaults: tuple[Any, ...]
    positional: int
    """How many arguments can be passed by position."""
    written: tuple[int, ...]
    """The arguments that it changes in place."""
    aliases: bool
    """Whether a result can share memory with the first argument."""
    random: bool
    pointwise: bool

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """List all arguments in the schema's order."""
        bound = [*args, *self.defaults[len(args) :]]
        for name, value in kwargs.items():
            bound[self.names.index(name)] = value
        return bound

    def split(self, args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """Undo `bind`."""
        count = self.positional
        return args[:count], dict(zip(self.names[count:], args[count:], strict=True))


@cache
def signature(target: OpOverload[..., Any]) -> Signature:
    schema, name = target._schema, str(target)
    namespace, _, short_name = name.partition(".")
    base_name = short_name.partition(".")[0]
    arguments = schema.arguments
    return Signature(
        name=name,
        namespace=namespace,
        short_name=short_name,
        base_name=base_name,
        names=tuple(argument.name for argument in arguments),
        defaults=tuple(argument.default_value for argument in arguments),
        positional=sum(not argument.kwarg_only for argument in arguments),
        written=tuple(i for i, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write),
        aliases=bool(arguments and arguments[0].alias_info)
        or base_name in _HIDDEN_ALIASES
        or "dropout" in base_name,
        random=torch.Tag.nondeterministic_seeded in target.tags,
        pointwise=torch.Tag.pointwise in target.tags,
    )


@cache
def functional_twin(target: OpOverload[..., Any]) -> OpOverload[..., Any] | None:
    """The operator that returns what an in-place operator leaves in its first argument."""
    own = signature(target)
    if own.written != (0,):
        return None
    name = own.base_name
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, own.namespace), name, None)
    wanted = _types(target)
    for overload in packet.overloads() if packet else ():
        twin: OpOverload[..., Any] = getattr(packet, overload)
        if _types(twin) == wanted and not signature(twin).written:
            return twin
    return None


def _types(target: OpOverload[..., Any]) -> list[str]:
    return [str(argument.type) for argument in target._schema.arguments]
