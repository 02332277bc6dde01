"""Slips in a user's visitor, caught where they can be named."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from math import isclose
from types import UnionType

from torch.fx import Graph

from tosagen.errors import TosagenError
from tosagen.generated import ops
from tosagen.generated.enums import Op
from tosagen.lowering.call import Call
from tosagen.lowering.integer.lowerings.pointwise import clamp_bounds
from tosagen.pytorch.aten.categories import CLAMPS
from tosagen.tosa.debug import target_name
from tosagen.tosa.graph import Operator, Tensor
from tosagen.tosa.operators.views import Movement
from tosagen.tosa.visitors.argument import TosaArg, tensor_arguments
from tosagen.tosa.visitors.registry import is_users
from tosagen.tosa.visitors.visitor import NodeVisitor

_logger = logging.getLogger("tosagen")

_Extreme = ops.Clamp | ops.Maximum | ops.Minimum | ops.MaxPool2d | ops.ReduceMax | ops.ReduceMin
_KEEP_QUANTIZATION = Movement | _Extreme | ops.Gather | ops.Pad | ops.Scatter | ops.Select
"""Each element that these give is one of their operands', so it has that operand's meaning."""
_KEEP_SCALE = (
    _KEEP_QUANTIZATION | ops.Abs | ops.Add | ops.AvgPool2d | ops.Negate | ops.ReduceSum | ops.Sub
)


def warn_of_near_misses(visitors: Mapping[str, NodeVisitor], graph: Graph) -> None:
    """Warn of a visitor that is never called because its target is spelt another way."""
    users = [target for target, visitor in visitors.items() if is_users(visitor)]
    if not users:
        return
    names = {target_name(node.target) for node in graph.nodes if node.op == "call_function"}
    for target in users:
        meant = target.removeprefix("torch.ops.").replace("::", ".")
        for name in sorted(names.difference(users)):
            if meant in (name, name.rpartition(".")[0]):
                _logger.warning("the visitor for %r is not used: its target is %r", target, name)


def check_wiring(
    visitor: NodeVisitor,
    operators: Sequence[Operator],
    declared: Iterable[Tensor],
    outputs: Iterable[object],
) -> None:
    """A visitor writes only what was `declared` for it, once, before reading it."""
    who, unwritten = type(visitor).__name__, set(declared)
    for operator in operators:
        for tensor in operator.inputs:
            if tensor in unwritten and tensor.data is None:
                raise TosagenError(
                    f"{who} gave {operator.op} {tensor.name!r} before anything wrote it"
                )
        for tensor in operator.outputs:
            if tensor not in unwritten:
                raise TosagenError(f"{who} wrote {tensor.name!r}, which already has a value")
            unwritten.remove(tensor)
    for output in outputs:
        if isinstance(output, Tensor) and output in unwritten and output.data is None:
            raise TosagenError(f"{who} did not write {output.name!r}")


def check_scales(visitor: NodeVisitor, call: Call, inputs: list[TosaArg], output: TosaArg) -> None:
    """Refuse a visitor that treats quantised codes as if they were the numbers themselves."""
    who, scale, zero_point = type(visitor).__name__, output.scale, output.zero_point
    if not isinstance(scale, float) or not isinstance(zero_point, int):
        return
    written = output.operand()
    operands = {x.operand(): x for x in tensor_arguments(inputs) if isinstance(x.scale, float)}
    same = _sources(written, _KEEP_QUANTIZATION, operands)
    for x in _sources(written, _KEEP_SCALE, operands):
        assert isinstance(x.scale, float)
        if not isclose(x.scale, scale, rel_tol=1e-6) or (x in same and x.zero_point != zero_point):
            raise TosagenError(
                f"{who} passes codes of scale {x.scale:.6g} and zero point {x.zero_point} to an"
                f" output of scale {scale:.6g} and zero point {zero_point}; add a RESCALE"
            )
    operator = written.producer
    numbers: dict[str, object] = {}
    if call.name in CLAMPS and operator.op == Op.CLAMP:
        numbers = dict(zip(("min_val", "max_val"), clamp_bounds(call), strict=True))
    elif call.name in ("pad", "constant_pad_nd") and operator.op == Op.PAD:
        numbers = {"pad_const": call.named("value") or 0}
    for name, number in numbers.items():
        used = operator.arguments.get(name, 0)
        used = used.data.item() if isinstance(used, Tensor) and used.data is not None else used
        if isinstance(number, int | float) and used == number:
            code = round(number / scale) + zero_point
            if code != used:
                raise TosagenError(
                    f"{who} gave {operator.op} the number {number:g} as {name}, where its quantised"
                    f" operand needs the code round({number:g} / scale) + zero_point, or {code}"
                )


def _sources(
    output: Tensor, through: UnionType, operands: Mapping[Tensor, TosaArg]
) -> list[TosaArg]:
    """The operands from which a path of only these operators leads to the output."""
    found = [output]
    for tensor in found:
        if tensor not in operands and tensor.producer and isinstance(tensor.producer, through):
            found += [each for each in tensor.producer.inputs if each not in found]
    return [operands[tensor] for tensor in found if tensor in operands]
