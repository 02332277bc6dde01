"""Lower `torch.export` programs to TOSA.

The names in `__all__` are the whole public API. They load on first use, so the generator runs
without torch, and while `generated/` is empty or broken.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tosagen.collector import collector_paused

if TYPE_CHECKING:
    from tosagen.conversion import convert
    from tosagen.core.argument import TosaArg
    from tosagen.core.debug import DebugHook
    from tosagen.core.graph import TosaGraph
    from tosagen.core.registry import get_node_visitors, register_node_visitor
    from tosagen.core.specification import TosaSpecification, TosaSpecMapping
    from tosagen.core.visitor import NodeVisitor
    from tosagen.errors import TosagenError
    from tosagen.frontend.api import check, lower
    from tosagen.frontend.torch_ops import define_torch_ops
    from tosagen.generated.enums import DType, Op
    from tosagen.quantization.api import quantize
    from tosagen.quantization.quantizer import TosaQuantizer

_HOMES = {
    "DType": "generated.enums",
    "DebugHook": "core.debug",
    "NodeVisitor": "core.visitor",
    "Op": "generated.enums",
    "TosaArg": "core.argument",
    "TosaGraph": "core.graph",
    "TosaQuantizer": "quantization.quantizer",
    "TosaSpecMapping": "core.specification",
    "TosaSpecification": "core.specification",
    "TosagenError": "errors",
    "check": "frontend.api",
    "convert": "conversion",
    "define_torch_ops": "frontend.torch_ops",
    "get_node_visitors": "core.registry",
    "lower": "frontend.api",
    "quantize": "quantization.api",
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
    "convert",
    "define_torch_ops",
    "get_node_visitors",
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
