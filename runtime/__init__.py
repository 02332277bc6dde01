"""Lower `torch.export` programs to TOSA.

The names in `__all__` are the whole public API. They load on first use, so the generator runs
without torch, and while `generated/` is empty or broken.
"""

from importlib import import_module  # noqa: TID251
from typing import TYPE_CHECKING, Any

from tosagen.garbage_collection import collector_paused
from tosagen.tosa.visitors import lowerer as _lowerer

if TYPE_CHECKING:
    from tosagen.deploy.compile import compile as compile
    from tosagen.errors import TosagenError as TosagenError
    from tosagen.generated.enums import DType as DType
    from tosagen.generated.enums import Op as Op
    from tosagen.lowering.lower import check as check
    from tosagen.lowering.lower import lower as lower
    from tosagen.lowering.verify.verification import verify as verify
    from tosagen.lowering.walk.visitors import get_node_visitors as get_node_visitors
    from tosagen.pytorch.program.conversion import convert as convert
    from tosagen.pytorch.program.loading import load as load
    from tosagen.pytorch.torch_ops import define_torch_ops as define_torch_ops
    from tosagen.quantization.pt2e.quantizer import TosaQuantizer as TosaQuantizer
    from tosagen.quantization.quantize import chosen_modules as chosen_modules
    from tosagen.quantization.quantize import quantize as quantize
    from tosagen.tosa.debug import DebugHook as DebugHook
    from tosagen.tosa.graph import TosaGraph as TosaGraph
    from tosagen.tosa.targets.specification import TosaSpecification as TosaSpecification
    from tosagen.tosa.targets.specification import TosaSpecMapping as TosaSpecMapping
    from tosagen.tosa.visitors.argument import TosaArg as TosaArg
    from tosagen.tosa.visitors.registry import register_node_visitor as register_node_visitor
    from tosagen.tosa.visitors.visitor import NodeVisitor as NodeVisitor

_HOMES = {
    "DType": "generated.enums",
    "DebugHook": "tosa.debug",
    "NodeVisitor": "tosa.visitors.visitor",
    "Op": "generated.enums",
    "TosaArg": "tosa.visitors.argument",
    "TosaGraph": "tosa.graph",
    "TosaQuantizer": "quantization.pt2e.quantizer",
    "TosaSpecMapping": "tosa.targets.specification",
    "TosaSpecification": "tosa.targets.specification",
    "TosagenError": "errors",
    "check": "lowering.lower",
    "chosen_modules": "quantization.quantize",
    "compile": "deploy.compile",
    "convert": "pytorch.program.conversion",
    "define_torch_ops": "pytorch.torch_ops",
    "get_node_visitors": "lowering.walk.visitors",
    "load": "pytorch.program.loading",
    "lower": "lowering.lower",
    "quantize": "quantization.quantize",
    "register_node_visitor": "tosa.visitors.registry",
    "verify": "lowering.verify.verification",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tosagen' has no attribute {name!r}")
    with collector_paused():
        value = globals()[name] = getattr(import_module(f"tosagen.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__


def _lowerer_of(visitor: "NodeVisitor", graph: "TosaGraph") -> _lowerer.Lowerer:
    from tosagen.lowering.walk.walk import visit_of

    return visit_of(visitor, graph)


_lowerer.of = _lowerer_of
