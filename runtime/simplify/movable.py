"""The operators that can run in another frame, and how their arguments follow."""

from typing import Any

from tosagen.core.graph import Operator, Tensor
from tosagen.simplify.editing import known_values
from tosagen.simplify.frame import ACTIVE, Frame, Roles

_ALONG_AXIS = {
    "CONCAT": "input1",
    "REVERSE": "input1",
    **{f"REDUCE_{name}": "input" for name in ("ALL", "ANY", "MAX", "MIN", "PRODUCT", "SUM")},
}

_OPERANDS: dict[str, tuple[str, ...]] = (
    {
        op: names
        for names, operators in {
            ("input",): "CAST CLAMP ERF RESCALE SIGMOID TANH",
            (
                "input1",
            ): """ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE PAD RECIPROCAL
            RSQRT SIN SLICE TABLE TILE""",
            (
                "input1",
                "input2",
            ): """ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR EQUAL
            GREATER GREATER_EQUAL INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_OR
            LOGICAL_RIGHT_SHIFT LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB""",
            ("input1", "input2", "input3"): "SELECT",
        }.items()
        for op in operators.split()
    }
    | {op: (name,) for op, name in _ALONG_AXIS.items()}
)


def operands_of(operator: Operator) -> list[Tensor] | None:
    """List the inputs that share the output's axes, or give None if the operator cannot move."""
    names = _OPERANDS.get(operator.op)
    if names is None:
        return None
    count = len(operator.inputs) if operator.op == "CONCAT" else len(names)
    operands = operator.inputs[:count]
    rank = operator.outputs[0].rank
    if any(t.data is None for t in operator.inputs[count:]):
        return None
    return operands if all(t.rank == rank for t in operands) else None


def roles_of(operator: Operator, operands: list[Tensor]) -> Roles:
    shape = operator.outputs[0].shape
    axes = range(len(shape))
    if operator.op in _ALONG_AXIS:
        return tuple(ACTIVE if axis == operator.arguments["axis"] else None for axis in axes)
    if operator.op in ("PAD", "SLICE", "TILE"):
        return tuple(ACTIVE if operands[0].shape[axis] != shape[axis] else None for axis in axes)
    if operator.arguments.get("per_channel"):
        return (*[None] * (len(shape) - 1), ACTIVE)
    # Which operands are broadcast along the axis.
    return tuple(tuple(t.shape[axis] == 1 for t in operands) for axis in axes)


def fits(operator: Operator, frame: Frame) -> bool:
    """Tell whether the operator can run in a frame: channels with their own scale come last."""
    return not operator.arguments.get("per_channel") or frame.axes[-1].size is None


def arguments_in(frame: Frame, operator: Operator, operands: list[Tensor]) -> dict[str, Any]:
    """Restate the operator's arguments for operands that are in a frame."""
    op, arguments = operator.op, dict(operator.arguments)
    arguments.update(zip(_OPERANDS[op], [operands] if op == "CONCAT" else operands, strict=True))
    if op in _ALONG_AXIS:
        arguments["axis"] = frame.position(arguments["axis"])
    elif op == "SLICE":
        arguments["start"] = frame.spread(_integers(arguments["start"]), 0)
        arguments["size"] = frame.shape(operator.outputs[0].shape)
    elif op == "TILE":
        arguments["multiples"] = frame.spread(_integers(arguments["multiples"]), 1)
    elif op == "PAD":
        padding = _integers(arguments["padding"])
        pairs = zip(frame.spread(padding[::2], 0), frame.spread(padding[1::2], 0), strict=True)
        arguments["padding"] = [amount for pair in pairs for amount in pair]
    return arguments


def _integers(argument: Any) -> list[int]:
    values = known_values(argument)
    assert values is not None
    return [int(value) for value in values]
