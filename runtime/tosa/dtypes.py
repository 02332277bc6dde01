"""How TOSA's element types are held in NumPy."""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from math import prod
from typing import Any, NamedTuple, cast

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.generated.enums import DType

_FEW = 8
"""Up to this many values, a Python loop checks their range faster than NumPy."""


@cache
def bits_of(dtype: str) -> int:
    """Read one value's width from the name: FP16, INT48, BS32_FP8UE8M0_FP4E2M1. Else it is 8."""
    bits = re.search(r"\d+", dtype.rpartition("_")[2])
    return int(bits[0]) if bits else 8


def _element_types() -> Iterator[tuple[str, str]]:
    """Pair the types in `specs/supplement.json` with NumPy's names for them."""
    types = json.loads((files("tosagen.specs") / "supplement.json").read_bytes())["types"]
    for name, facts in types.items():
        if integer := re.fullmatch(r"(u?)i(\d+)_t", name):
            width = max(8, 1 << (int(integer[2]) - 1).bit_length())
            yield f"{integer[1].upper()}INT{integer[2]}", f"{integer[1]}int{width}"
        elif "numpy" in facts:
            yield name.removesuffix("_t").upper(), facts["numpy"]


NUMPY_TYPES: dict[DType, np.dtype[Any]] = {
    # A type that only a package from `--out` has goes by its name, which its member equals.
    cast(DType, DType.__members__.get(name, name)): np.dtype(getattr(ml_dtypes, held, held))
    for name, held in [*_element_types(), ("UINT8", "uint8"), ("UINT16", "uint16")]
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
    dtype: (0, 2 * half - 1) if dtype.startswith("U") else (-half, half - 1)
    for dtype in NUMPY_TYPES
    if dtype.startswith(("INT", "UINT")) and (half := 2 ** (bits_of(dtype) - 1))
}
INTEGER_RANGES[DType.INT4] = (-7, 7)


def is_float(dtype: str) -> bool:
    return dtype.startswith(("FP", "BF"))


def as_array(values: Any, dtype: DType, shape: tuple[int, ...]) -> npt.NDArray[Any]:
    """Hold `values` in `dtype`, without copying where possible. Integers must fit exactly."""
    if dtype not in NUMPY_TYPES:
        raise UnsupportedError(
            f'constants of type {dtype} cannot be stored: specs/supplement.json gives no "numpy"'
        )
    array = np.asarray(values)
    storage = NUMPY_TYPES[dtype]
    may_not_fit = array.dtype != storage or bits_of(dtype) < 8 * storage.itemsize
    if dtype in INTEGER_RANGES and array.size and may_not_fit:
        low, high = INTEGER_RANGES[dtype]
        extremes = array.ravel() if array.size <= _FEW else np.array([array.min(), array.max()])
        for extreme in extremes.tolist():  # Python compares exactly.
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
