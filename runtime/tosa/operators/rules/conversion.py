"""Operators that change a tensor's type."""

from tosagen.generated.ops import ArgumentName
from tosagen.tosa.graph import Shape, Tensor
from tosagen.tosa.operators.rules.base import OperatorUse, rule
from tosagen.tosa.operators.rules.operands import block_length, check_blocks, integers, shape_of

_UNSIGNED_MIDPOINT = 32768
_SIGNS: tuple[ArgumentName, ...] = ("input_unsigned", "output_unsigned")


@rule("CAST", reads="input input_unsigned")
def cast(call: OperatorUse) -> list[Shape]:
    shape, source = shape_of(call, "input"), call.arguments["input"].dtype
    check_blocks(call, "the output", shape, block_length(call.output_type))
    if call.arguments.get("input_unsigned") and not source.startswith("INT"):
        raise call.error(f"input_unsigned is for integers, and the input is {source}")
    return [shape]


@rule(
    "RESCALE",
    reads="input multiplier shift input_zp output_zp scale32 rounding_mode per_channel "
    "input_unsigned output_unsigned",
)
def rescale(call: OperatorUse) -> list[Shape]:
    shape = call.arguments["input"].shape
    source, result = call.arguments["input"].dtype, call.output_type
    _check_signs(call, source, result)
    _check_zero_point(call, "input_zp", "input_unsigned", source)
    _check_zero_point(call, "output_zp", "output_unsigned", result)
    if not call.arguments["scale32"]:
        if call.arguments.get("rounding_mode") == "DOUBLE_ROUND":
            raise call.error("DOUBLE_ROUND needs scale32")
    elif source == "INT48":
        raise call.error("an INT48 input cannot have scale32")
    if not call.arguments["per_channel"]:
        _check_scales(call, 1)
    elif shape:
        _check_scales(call, shape[-1])
    else:
        raise call.error("per_channel needs an input of rank 1 or more")
    return [shape]


def _check_signs(call: OperatorUse, source: str, result: str) -> None:
    unsigned = [name for name in _SIGNS if call.arguments.get(name)]
    if call.is_before(1, 0):
        sixteen = {("INT16", "INT32"): "input_unsigned", ("INT32", "INT16"): "output_unsigned"}
        if (flag := sixteen.get((source, result))) in unsigned:
            raise call.error(f"{flag} is not for {source} to {result}")
        return
    if len(unsigned) == 2:
        raise call.error("the input and the output cannot both be unsigned")
    if unsigned and not (source.endswith(("T8", "T16")) and result.endswith(("T8", "T16"))):
        raise call.error(f"{unsigned[0]} is for 8 and 16 bits, not for {source} to {result}")


def _check_zero_point(
    call: OperatorUse, name: ArgumentName, unsigned: ArgumentName, dtype: str
) -> None:
    values = integers(call, name, 1)
    if values is None or values[0] == 0 or dtype.endswith("INT8"):
        return
    if not (dtype.endswith("INT16") and call.arguments.get(unsigned)):
        raise call.error(f"{name} is {values[0]}, and must be 0 for signed {dtype} values")
    if abs(values[0]) != _UNSIGNED_MIDPOINT:  # In a signed tensor its bits read as negative.
        raise call.error(
            f"{name} is {values[0]}, and must be 0 or {_UNSIGNED_MIDPOINT} for unsigned "
            "16-bit values"
        )


def _check_scales(call: OperatorUse, channels: int) -> None:
    scale32, multiplier = call.arguments["scale32"], call.arguments["multiplier"]
    bits = 32 if scale32 else 16
    if isinstance(multiplier, Tensor) and multiplier.dtype != f"INT{bits}":
        raise call.error(
            f"multiplier is {multiplier.dtype}, and must be INT{bits} when scale32 is {scale32}"
        )
    limits: dict[ArgumentName, Shape] = {"multiplier": (0, 2 ** (bits - 1) - 1), "shift": (2, 62)}
    for name, (low, high) in limits.items():
        if values := integers(call, name, channels):
            for extreme in (min(values), max(values)):
                if not low <= extreme <= high:
                    raise call.error(f"{name} holds {extreme}, which is outside {low} to {high}")
