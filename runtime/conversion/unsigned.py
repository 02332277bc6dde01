"""0.80 files have UINT8 and UINT16 tensors. The specification has signless types, and flags."""

from tosagen.core.graph import Operator
from tosagen.errors import UnsupportedError
from tosagen.generated.enums import DType

SIGNED = {DType.UINT8: DType.INT8, DType.UINT16: DType.INT16}

_MOVE_BITS = {
    *("CONCAT", "GATHER", "IDENTITY", "RESHAPE", "REVERSE", "SCATTER", "SLICE", "TILE"),
    *("TRANSPOSE", "SELECT", "COND_IF", "WHILE_LOOP", "VARIABLE_READ", "VARIABLE_WRITE", "CUSTOM"),
}


def unsigned_arguments(operator: Operator) -> dict[str, bool]:
    """Give the flags that keep an operator's meaning once its unsigned tensors are signless."""
    sides = {"input_unsigned": operator.inputs, "output_unsigned": operator.outputs}
    unsigned = {flag: t.dtype for flag, side in sides.items() for t in side if t.dtype in SIGNED}
    if operator.op == "RESCALE":
        return dict.fromkeys(unsigned, True)
    if unsigned and operator.op not in _MOVE_BITS:
        dtype = next(iter(unsigned.values()))
        raise UnsupportedError(f"{operator.op} is not defined on {dtype}: only RESCALE converts it")
    return {}
