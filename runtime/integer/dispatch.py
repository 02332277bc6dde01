"""Where the walk hands over operators that have quantised operands."""

from __future__ import annotations

from typing import Any

import torch

from tosagen.aten import categories as ops
from tosagen.core.visitor import Binding
from tosagen.errors import TosagenError
from tosagen.integer.fixed_point.constants import QuantizedConstant
from tosagen.integer.fixed_point.fixed import Fixed, Held
from tosagen.integer.lowerings import BY_NAME, INTEGER_LOWERINGS, Call, leaves
from tosagen.integer.lowerings.boundaries import from_codes
from tosagen.integer.lowerings.pointwise import fuse_into_table
from tosagen.maths import Maths, Value
from tosagen.qdq.lookahead import GraphAnalysis

__all__ = ["from_codes", "has_integer_lowering", "lower_quantized"]

# On constants, these keep the codes, which a layer can then use as its weights.
_KEEP_CONSTANTS = ops.VIEWS | ops.CASTS


def has_integer_lowering(target: Any) -> bool:
    return ops.name_of(target) in INTEGER_LOWERINGS


def lower_quantized(m: Maths, target: Any, args: list[Any], binding: Binding | None) -> Any:
    """Lower a call in integers, or give NotImplemented if it is to be decomposed or in floats."""
    call = Call(m, target, args)
    recipe = INTEGER_LOWERINGS.get(call.name)
    if target.namespace != "aten":
        return recipe(call, *args) if recipe else NotImplemented
    if binding is not None and binding.quantized is not None:
        if binding.quantized not in BY_NAME:
            raise TosagenError(
                f"the binding of {target} names no known quantised recipe: {binding.quantized}"
            )
        recipe = BY_NAME[binding.quantized]
    operands = leaves(args)
    if not any(
        isinstance(x, Value | Held) and not isinstance(x, QuantizedConstant) for x in operands
    ):
        if not any(isinstance(x, QuantizedConstant) for x in operands):
            return NotImplemented
        if call.name not in _KEEP_CONSTANTS:
            return call.again(
                call.map(lambda x: x.dequantize(m) if isinstance(x, QuantizedConstant) else x)
            )
    elif _needs_floats(call, operands):
        return NotImplemented
    result = fuse_into_table(call)
    if result is NotImplemented and recipe is not None:
        result = recipe(call, *args)
    if isinstance(result, Fixed) and len(m.node.users) > 1 and call.is_whole_node:
        # One shared RESCALE can fuse with the operator before it, and several cannot.
        result = result if call.destination else result.compact(m)
    return _typed(result, m.result)


def _needs_floats(call: Call, operands: list[Any]) -> bool:
    m = call.m
    if any(isinstance(x, Value) and x.dtype.is_floating_point for x in operands):
        return True
    if not m.spec.support_float():
        return False
    if not any(isinstance(x, Held) for x in operands):
        # Floats that are made from integers alone can be exact, unless they mask integer scores.
        if call.name not in ops.MERGES or call.softmax_ahead is None:
            return True
    elif call.name in ops.MOVES:
        return False
    return m.node not in GraphAnalysis.of(m).integer_nodes


def _typed(result: Any, expected: Any) -> Any:
    """Note the float type that a result stands for."""
    if isinstance(result, list | tuple):
        return [_typed(*pair) for pair in zip(result, expected, strict=True)]
    if isinstance(result, Held) and isinstance(expected, torch.Tensor):
        return result if result.dtype == expected.dtype else result.standing_for(expected.dtype)
    return result
