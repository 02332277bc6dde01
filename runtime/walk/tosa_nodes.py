"""Lowering a `tosa.<OP>.default` node, which takes the specification's own arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule

from tosagen.aten.dtypes import to_numpy
from tosagen.aten.operands import tensors_in
from tosagen.core.definition import OperatorDefinition
from tosagen.core.parameters import Parameter
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType
from tosagen.maths import Maths, Value
from tosagen.walk.control_flow import subgraph

if TYPE_CHECKING:
    from tosagen.walk.walk import Walk

RESULT_HINTS = ("out_dtype", "like")
"""Arguments that only tell PyTorch what the results look like."""


def lower_tosa_node(
    walk: Walk, definition: OperatorDefinition, given: Mapping[str, Any], expected: Any
) -> Any:
    """Arguments are matched by name, and by their place in the spec if the name is not its."""
    m, named = walk.m, _by_name(definition, given)
    arguments = {}
    for name, value in named.items():
        if isinstance(value, GraphModule):
            arguments[name] = subgraph(walk, name, value, _as_values(m, named["input_list"]))
        elif name in definition.implied:
            arguments[name] = _dtype(m, value) if definition.implied[name].type_of else value
        else:
            arguments[name] = _convert(m, definition.parameter(name), value)
    arguments = definition.bind([], arguments)
    if expected is None and definition.outputs:  # The node was built by hand.
        inferred = [m.wrap(tensor) for tensor in definition.emit(walk.graph, arguments)]
        return inferred[0] if len(inferred) == 1 else inferred
    examples = tensors_in([expected]) if definition.outputs else []
    try:
        declared = [walk.declare(example.shape, example.dtype).tensor for example in examples]
        shapes = any(output.kind == "shape" for output in definition.outputs)
        tensors = definition.emit(walk.graph, arguments, None if shapes else declared or None)
    except UnsupportedError:
        if all(example.dtype != torch.int64 for example in examples):
            raise
        # PyTorch has no int48, so int64 stands for that too.
        tensors = definition.emit(walk.graph, arguments, [DType.INT48] * len(examples))
    values = [Value(t, e.dtype, tuple(e.shape)) for t, e in zip(tensors, examples, strict=True)]
    return values if isinstance(expected, list | tuple) else next(iter(values), None)


def _by_name(definition: OperatorDefinition, given: Mapping[str, Any]) -> dict[str, Any]:
    taken = [p for p in definition.parameters if p.category != "output"]
    known = {*definition.implied, *(p.name for p in taken), *(p.neutral for p in taken)}
    named = {}
    for place, (name, value) in enumerate(given.items()):
        if value is None or name in RESULT_HINTS:
            continue
        if name not in known and place >= len(taken):
            raise TosagenError(f"{definition.name} takes {len(taken)} arguments, got {len(given)}")
        named[name if name in known else taken[place].name] = value
    return named


def _as_values(m: Maths, operands: Any) -> list[Value]:
    return [m.value(operand) for operand in operands]


def _convert(m: Maths, parameter: Parameter, value: Any) -> Any:
    if parameter.kind == "tensor" and not isinstance(value, str):
        return m.tensor(value)
    if parameter.kind == "tensors":
        return [item.tensor for item in _as_values(m, value)]
    if parameter.kind == "shapes":
        return [_plain(item) for item in value]
    if parameter.kind == "dtype":
        return _dtype(m, value)
    if isinstance(value, list | tuple) and all(isinstance(row, list | tuple) for row in value):
        return [item for row in value for item in row]  # 0.80 gives PAD's padding in pairs.
    return _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return to_numpy(value)
    return value.tensor if isinstance(value, Value) else value


def _dtype(m: Maths, value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return m.storage(value)
    return DType.__members__.get(value, value)
