"""Lower `torch.export` programs to TOSA.

The names in `__all__` are the whole public API. They load on first use, so the generator runs
without torch, and while `generated/` is empty or broken.
"""

from importlib import import_module  # noqa: TID251
from typing import TYPE_CHECKING, Any

from tosagen.core import bridge as _bridge
from tosagen.garbage_collection import collector_paused

if TYPE_CHECKING:
    from tosagen.api.conversion import convert
    from tosagen.api.loading import load
    from tosagen.api.lowering import check, lower
    from tosagen.api.quantization import chosen_modules, quantize
    from tosagen.api.torch_ops import define_torch_ops
    from tosagen.core.argument import TosaArg
    from tosagen.core.debug import DebugHook
    from tosagen.core.graph import TosaGraph
    from tosagen.core.registry import register_node_visitor
    from tosagen.core.specification import TosaSpecification, TosaSpecMapping
    from tosagen.core.visitor import NodeVisitor
    from tosagen.errors import TosagenError
    from tosagen.generated.enums import DType, Op
    from tosagen.quantizer.quantizer import TosaQuantizer
    from tosagen.walk.visitors import get_node_visitors

_HOMES = {
    "DType": "generated.enums",
    "DebugHook": "core.debug",
    "NodeVisitor": "core.visitor",
    "Op": "generated.enums",
    "TosaArg": "core.argument",
    "TosaGraph": "core.graph",
    "TosaQuantizer": "quantizer.quantizer",
    "TosaSpecMapping": "core.specification",
    "TosaSpecification": "core.specification",
    "TosagenError": "errors",
    "check": "api.lowering",
    "chosen_modules": "api.quantization",
    "convert": "api.conversion",
    "define_torch_ops": "api.torch_ops",
    "get_node_visitors": "walk.visitors",
    "load": "api.loading",
    "lower": "api.lowering",
    "quantize": "api.quantization",
    "register_node_visitor": "core.registry",
}

__all__ = [
    "DType",
    "DebugHook",
    "NodeVisitor",
    "Op",
    "TosaArg",
    "TosaGraph",
    "TosaQuantizer",
    "TosaSpecMapping",
    "TosaSpecification",
    "TosagenError",
    "check",
    "chosen_modules",
    "convert",
    "define_torch_ops",
    "get_node_visitors",
    "load",
    "lower",
    "quantize",
    "register_node_visitor",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tosagen' has no attribute {name!r}")
    with collector_paused():
        value = globals()[name] = getattr(import_module(f"tosagen.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__


def _start_bridge(program: Any, graph: "TosaGraph") -> _bridge.Bridge:
    from tosagen.walk.walk import Walk

    return Walk.start(program, graph).bridge


_bridge.start = _start_bridge
