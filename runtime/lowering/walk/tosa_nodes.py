"""Lowering a `tosa.<OP>.default` node, which takes the specification's own arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import GraphModule

from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.lowering.call import Call
from tosagen.lowering.maths import Maths, Value
from tosagen.lowering.walk.context import Context
from tosagen.lowering.walk.control_flow import subgraph
from tosagen.pytorch.aten.dtypes import to_numpy
from tosagen.pytorch.aten.operands import Argument, TensorLike, tensors_in
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.tosa.graph import Tensor
from tosagen.tosa.operators.definition import OperatorDefinition
from tosagen.tosa.operators.parameters import Output, Parameter

RESULT_HINTS = ("out_dtype", "like")
"""Arguments that only tell PyTorch what the results look like."""


def node_arguments(walk: Context, definition: OperatorDefinition, call: Call) -> dict[str, Any]:
    """Arguments are matched by name, and by their place in the spec if the name is not its."""
    named = _by_name(definition, dict(zip(call.signature.names, call.args, strict=True)))
    arguments: dict[str, object] = {}
    for name, value in named.items():
        if isinstance(value, GraphModule):
            arguments[name] = subgraph(walk, name, value, _values(walk, named["input_list"]))
        elif name in definition.implied:
            arguments[name] = _dtype(walk.m, value) if definition.implied[name].type_of else value
        else:
            arguments[name] = _convert(walk, definition.parameter(name), value)
    return definition.bind([], arguments)


def node_outputs(
    walk: Context,
    definition: OperatorDefinition,
    call: Call,
    arguments: Mapping[str, object],
    qparams: QParams | None,
) -> dict[str, Output | list[Output]]:
    """Each output by its keyword: a declared tensor, a type, or None to infer it."""
    parameters, examples = definition.outputs, tensors_in([call.expected])

    def output(parameter: Parameter, example: TensorLike) -> Output:
        if parameter.kind == "shape":
            return None
        dtype = (qparams or example).dtype
        if dtype == torch.int64 and not parameter.is_list:  # It stands for int48 too.
            types = {name: x.dtype for name, x in arguments.items() if isinstance(x, Tensor)}
            usual, wide = (
                walk.m.spec.supports(definition.name, **types, **{parameter.neutral: each})
                for each in (walk.m.storage(dtype), DType.INT48)
            )
            if wide and not usual:
                return DType.INT48
        return walk.declare(example.shape, dtype).tensor

    if parameters and parameters[0].is_list:
        return {p.keyword or p.name: [output(p, x) for x in examples] for p in parameters}
    # A node that was built by hand may have no examples.
    if examples and parameters and len(examples) != len(parameters):
        name, count = definition.name, len(examples)
        raise TosagenError(f"{name} has {len(parameters)} results, and the node has {count}")
    return {p.keyword or p.name: output(p, x) for p, x in zip(parameters, examples, strict=False)}


def _by_name(definition: OperatorDefinition, given: Mapping[str, Argument]) -> dict[str, Argument]:
    taken = [p for p in definition.parameters if p.category != "output"]
    known = {*definition.implied, *(p.name for p in taken), *(p.neutral for p in taken)}
    named: dict[str, Argument] = {}
    for place, (name, value) in enumerate(given.items()):
        if value is None or name in RESULT_HINTS:
            continue
        if name not in known and place >= len(taken):
            raise TosagenError(f"{definition.name} takes {len(taken)} arguments, got {len(given)}")
        named[name if name in known else taken[place].name] = value
    return named


def _values(walk: Context, operands: Argument) -> list[Value]:
    return [walk.m.value(walk.array(operand)) for operand in tensors_in([operands])]


def _convert(walk: Context, parameter: Parameter, value: Argument) -> object:
    if parameter.kind == "tensor" and isinstance(value, Value | torch.Tensor | int | float):
        return walk.m.tensor(value)
    if parameter.kind == "tensors":
        return [item.tensor for item in _values(walk, value)]
    if parameter.kind == "dtype":
        return _dtype(walk.m, value)
    if not isinstance(value, list | tuple):
        return _plain(value)
    if parameter.kind == "shapes":
        return list(map(_plain, value))
    # 0.80 gives PAD's padding in pairs.
    return [item for row in value for item in (row if isinstance(row, list | tuple) else [row])]


def _plain(value: Argument) -> object:
    if isinstance(value, torch.Tensor):
        return to_numpy(value)
    return value.tensor if isinstance(value, Value) else value


def _dtype(m: Maths, value: Argument) -> object:
    if isinstance(value, torch.dtype):
        return m.storage(value)
    return DType.__members__.get(value, value) if isinstance(value, str) else value
