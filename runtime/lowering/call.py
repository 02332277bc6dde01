"""One call of an operator, as every strategy and lowering is given it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any, Final, TypeAlias

import torch
from torch.fx import Node

from tosagen.lowering.maths import Maths
from tosagen.pytorch.aten.categories import name_of
from tosagen.pytorch.aten.operands import Argument, Example, TensorLike, tensors_in
from tosagen.pytorch.aten.signatures import Signature
from tosagen.pytorch.qdq import lookahead
from tosagen.pytorch.qdq.qparams import QParams


class Declined(Enum):
    DECLINED = auto()


DECLINED: Final = Declined.DECLINED
"""How a strategy or a lowering says that a call is not for it, and may be for another."""
Outcome: TypeAlias = "Argument | Declined"
Lowering: TypeAlias = Callable[..., Outcome]


@dataclass(frozen=True, eq=False)
class Call:
    m: Maths
    target: Callable[..., Any]
    signature: Signature
    args: tuple[Argument, ...]
    """All of them, in the schema's order."""
    expected: Example
    node: Node | None
    """The FX node that makes this call, in the user's graph or in a decomposition."""
    origin: Node
    """The node of the user's graph that is being lowered."""
    analysis: lookahead.GraphAnalysis
    """Facts about the graph that `origin` is in."""
    name: str = field(init=False)
    """The operator's name, the same for all its overloads and twins."""
    tensors: Sequence[TensorLike] = field(init=False)

    def __post_init__(self) -> None:
        vars(self).update(name=name_of(self.target), tensors=tensors_in(self.args))

    @property
    def result(self) -> torch.Tensor:
        """`expected`, for an operator that gives one tensor."""
        assert isinstance(self.expected, torch.Tensor), self.signature.name
        return self.expected

    @property
    def is_whole_node(self) -> bool:
        """Whether the result is that of a node of the user's, and not a step on the way to it."""
        return self.node is self.origin

    @cached_property
    def destination(self) -> QParams | None:
        """A quantisation that the result may as well be given at once."""
        return lookahead.destination(self.origin) if self.is_whole_node else None

    @cached_property
    def softmax_ahead(self) -> lookahead.SoftmaxAhead | None:
        return lookahead.softmax_ahead(self.origin) if self.is_whole_node else None

    def named(self, name: str, default: object = None) -> Any:
        """An argument by its name in the schema, which says what type it has."""
        names = self.signature.names
        return self.args[names.index(name)] if name in names else default

    def apply(self, lowering: Lowering) -> Outcome:
        """Call a lowering, so that one function can serve overloads whose schemas differ.

        Its first parameter gets this call if it is named `call`, and otherwise the `Maths`. The
        next one, and any others before a `/`, get the operands in the schema's order. The rest get
        the arguments that have their names, and keep their defaults where the schema has none.

        It can return more results than the overload has, or fewer. One that is missing, or None, is
        refused if the program uses it.
        """
        takes_call, count, places = _parameters(lowering, self.signature.names)
        keywords = {name: self.args[place] for name, place in places.items()}
        result = lowering(self if takes_call else self.m, *self.args[:count], **keywords)
        if isinstance(self.expected, torch.Tensor):
            return result[0] if isinstance(result, tuple) else result
        if not isinstance(self.expected, list | tuple) or result is DECLINED:
            return result
        results = result if isinstance(result, list | tuple) else [result]
        return [*results, *[None] * len(self.expected)][: len(self.expected)]

    def with_args(self, args: Sequence[Argument]) -> Call:
        return replace(self, args=tuple(args))

    def again(self, args: Sequence[Argument]) -> Any:
        """Lower the same operator on other arguments."""
        positional, keywords = self.signature.split(args)
        return self.m.call(self.target, *positional, **keywords)

    def evaluate(self, args: Sequence[Argument]) -> torch.Tensor:
        """Have PyTorch run the same operator on other arguments."""
        positional, keywords = self.signature.split(args)
        result: torch.Tensor = self.target(*positional, **keywords)
        return result


@cache
def _parameters(lowering: Lowering, names: tuple[str, ...]) -> tuple[bool, int, dict[str, int]]:
    """Whether it takes the call, how many operands it takes, and the places of its other names."""
    code = lowering.__code__
    first, *parameters = code.co_varnames[: code.co_argcount]
    count = max(code.co_posonlyargcount - 1, min(len(parameters), 1))
    places = {name: names.index(name) for name in parameters[count:] if name in names}
    return first == "call", count, places
