"""How TOSA's element types are held in NumPy."""

import re
from math import prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType

NUMPY_TYPES: dict[DType, np.dtype[Any]] = {
    DType.BOOL: np.dtype(np.bool_),
    DType.INT4: np.dtype(np.int8),
    DType.INT8: np.dtype(np.int8),
    DType.INT16: np.dtype(np.int16),
    DType.INT32: np.dtype(np.int32),
    DType.INT48: np.dtype(np.int64),
    DType.INT64: np.dtype(np.int64),
    DType.UINT8: np.dtype(np.uint8),
    DType.UINT16: np.dtype(np.uint16),
    DType.SHAPE: np.dtype(np.int64),
    DType.FP16: np.dtype(np.float16),
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.FP32: np.dtype(np.float32),
    DType.FP8E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    DType.FP8E5M2: np.dtype(ml_dtypes.float8_e5m2),
    DType.FP8UE8M0: np.dtype(ml_dtypes.float8_e8m0fnu),
    DType.FP6E2M3: np.dtype(ml_dtypes.float6_e2m3fn),
    DType.FP6E3M2: np.dtype(ml_dtypes.float6_e3m2fn),
    DType.FP4E2M1: np.dtype(ml_dtypes.float4_e2m1fn),
    DType.MXINT8: np.dtype(np.int8),
}


class BlockScaled(NamedTuple):
    """A type in which each run of `block` values on the last axis shares one scale."""

    block: int
    scale: DType
    value: DType


BLOCK_SCALED: dict[DType, BlockScaled] = {
    dtype: BlockScaled(int(parts[1]), DType[parts[2]], DType[parts[3]])
    for dtype in DType
    if (parts := re.fullmatch(r"BS(\d+)_(\w+)_(\w+)", dtype))
}
# Each element carries its block's scale, so that the array has the tensor's shape.
NUMPY_TYPES |= {
    dtype: np.dtype([("value", NUMPY_TYPES[parts.value]), ("scale", NUMPY_TYPES[parts.scale])])
    for dtype, parts in BLOCK_SCALED.items()
    if parts.value in NUMPY_TYPES and parts.scale in NUMPY_TYPES
}

INTEGER_RANGES: dict[DType, tuple[int, int]] = {
    DType.INT4: (-7, 7),
    DType.INT8: (-(2**7), 2**7 - 1),
    DType.INT16: (-(2**15), 2**15 - 1),
    DType.INT32: (-(2**31), 2**31 - 1),
    DType.INT48: (-(2**47), 2**47 - 1),
    DType.INT64: (-(2**63), 2**63 - 1),
    DType.UINT8: (0, 2**8 - 1),
    DType.UINT16: (0, 2**16 - 1),
}


def is_float(dtype: str) -> bool:
    return dtype.startswith(("FP", "BF"))


def as_array(values: Any, dtype: DType, shape: tuple[int, ...]) -> npt.NDArray[Any]:
    """Hold `values` in `dtype`, without copying where possible. Integers must fit exactly."""
    if dtype not in NUMPY_TYPES:
        raise UnsupportedError(f"constants of type {dtype} cannot be stored")
    array = np.asarray(values)
    storage = NUMPY_TYPES[dtype]
    if dtype in INTEGER_RANGES and array.size and (array.dtype != storage or "INT4" in dtype):
        low, high = INTEGER_RANGES[dtype]
        for extreme in np.array([array.min(), array.max()]).tolist():  # Python compares exactly.
            if not low <= extreme <= high:
                raise TosagenError(f"the constant {extreme} does not fit in {dtype}")
        if array.dtype.kind == "f" and (array != np.trunc(array)).any():
            raise TosagenError(f"a constant of type {dtype} has a fractional value")
    if array.dtype != storage:
        if storage.names or array.dtype.names:
            raise TosagenError(f"values of type {array.dtype} cannot be stored as {dtype}")
        with np.errstate(over="ignore"):
            array = array.astype(storage)
    if array.shape == shape:
        return array
    if array.size == prod(shape):
        return array.reshape(shape)
    if array.ndim == 0:
        return np.broadcast_to(array, shape)
    raise TosagenError(f"{array.size} values cannot fill a constant of shape {list(shape)}")
