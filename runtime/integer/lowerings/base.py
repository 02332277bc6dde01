"""What a recipe is given, and how it is found."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from tosagen.aten.categories import name_of
from tosagen.aten.signatures import signature
from tosagen.maths import Maths
from tosagen.qdq import lookahead
from tosagen.qdq.coding import Coding

Recipe = TypeVar("Recipe", bound=Callable[..., Any])

INTEGER_LOWERINGS: dict[str, Callable[..., Any]] = {}
BY_NAME: dict[str, Callable[..., Any]] = {}
"""The recipes that a binding's `quantized` field can name."""


def integer_lowering(*operators: str, name: str | None = None) -> Callable[[Recipe], Recipe]:
    """Register `function(call, *arguments)` for every overload of some operators.

    It returns NotImplemented for arguments that it cannot take.
    """

    def register(function: Recipe) -> Recipe:
        INTEGER_LOWERINGS.update(dict.fromkeys(operators, function))
        if name is not None:
            BY_NAME[name] = function
        return function

    return register


class Call:
    """One call of an ATen operator, with its arguments in the schema's order."""

    def __init__(self, m: Maths, target: Any, args: list[Any]) -> None:
        self.m, self.target, self.args = m, target, args
        self.name = name_of(target)

    @property
    def is_whole_node(self) -> bool:
        """Whether the result is the FX node's own, and not a step in its decomposition."""
        node = self.m.node
        return name_of(node.target) == self.name and self.m.result is node.meta.get("val")

    @cached_property
    def destination(self) -> Coding | None:
        """A coding that the result may as well be given at once."""
        return lookahead.destination(self.m.node) if self.is_whole_node else None

    @property
    def unit(self) -> float:
        """The scale that the result will be brought to, if that is known."""
        return self.destination.scale if self.destination else 1.0

    @cached_property
    def softmax_ahead(self) -> lookahead.SoftmaxAhead | None:
        return lookahead.softmax_ahead(self.m.node) if self.is_whole_node else None

    def named(self, name: str, default: Any = None) -> Any:
        names = signature(self.target).names
        return self.args[names.index(name)] if name in names else default

    def map(self, function: Callable[[Any], Any]) -> list[Any]:
        """Apply `function` to each argument, and to each item of a list."""
        return [
            list(map(function, arg)) if isinstance(arg, list | tuple) else function(arg)
            for arg in self.args
        ]

    def again(self, args: list[Any]) -> Any:
        """Lower the same operator on other arguments."""
        positional, keywords = signature(self.target).split(args)
        return self.m.call(self.target, *positional, **keywords)

    def evaluate(self, args: list[Any]) -> Any:
        """Have PyTorch run the same operator on other arguments."""
        positional, keywords = signature(self.target).split(args)
        return self.target(*positional, **keywords)


def leaves(args: Iterable[Any]) -> list[Any]:
    return [x for arg in args for x in (arg if isinstance(arg, list | tuple) else (arg,))]
