"""How a function becomes a visitor in the registry."""

from collections.abc import Callable
from typing import Any, TypeVar

from tosagen.core.registry import register_lowering
from tosagen.core.visitor import FunctionVisitor

Function = TypeVar("Function", bound=Callable[..., Any])


def lowering(*targets: str) -> Callable[[Function], Function]:
    """Register `function(m, *arguments)` as the lowering of ATen targets, for every version.

    Arguments come in the schema's order, with defaults filled in. The walk casts what is returned
    to PyTorch's result type and checks its shape. An output given as None is refused if it is used.
    """

    def register(function: Function) -> Function:
        members = {
            "target": targets,
            "function": staticmethod(function),
            "__module__": function.__module__,
        }
        name = getattr(function, "__name__", targets[0])
        register_lowering(type(name, (FunctionVisitor,), members))
        return function

    return register
