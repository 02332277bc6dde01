"""Put large constants into the file with a single copy.

Both writers leave these constants empty. A flatbuffer's offsets point forwards, so the data can
follow the finished buffer, each as an ordinary vector that its tensor is then pointed at.
"""

import io
import struct

import numpy as np

from tosagen.core.graph import Array, Tensor
from tosagen.errors import UnsupportedError
from tosagen.generated.enums import DType
from tosagen.wire.blocks import Block
from tosagen.wire.packing import pack, packed_size
from tosagen.wire.schema import Schema
from tosagen.wire.tables import Buffer

MAX_FILE_SIZE = 2**31 - 2
_LARGE = 1024  # elements
_ALIGNMENT = 8
_TILE = 128


def is_weight(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.data.size >= _LARGE and tensor.dtype != DType.SHAPE


def check_size(size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise UnsupportedError(
            f"the file would take {size / 2**30:.2f} GiB, and a flatbuffer holds at most 2 GiB: "
            "quantise the model, use 16-bit floats, or lower it in parts"
        )


def constants_size(blocks: list[Block], schema: Schema) -> int:
    tensors = (tensor for block in blocks for tensor in block.tensors if tensor.data is not None)
    return sum(packed_size(tensor.shape, tensor.dtype, schema) for tensor in tensors)


def append_weights(skeleton: bytes, blocks: list[Block], schema: Schema) -> bytes:
    """Complete a file that was written without the constants for which `is_weight` holds."""
    places: list[tuple[Tensor, int, int]] = []
    end = len(skeleton)
    for tensor, field in _data_fields(skeleton, blocks, schema):
        start = end + 4 + -(end + 4) % _ALIGNMENT
        places.append((tensor, field, start))
        end = start + packed_size(tensor.shape, tensor.dtype, schema)
    end += -end % _ALIGNMENT
    check_size(end)
    # A BytesIO that alone holds its bytes lends them, and later returns them, without a copy.
    file = io.BytesIO(bytes(end))
    with file.getbuffer() as view:
        view[: len(skeleton)] = skeleton
        for tensor, field, start in places:
            assert tensor.data is not None
            data = pack(tensor.data, tensor.dtype, schema)
            struct.pack_into("<I", view, field, start - 4 - field)
            struct.pack_into("<I", view, start - 4, data.nbytes)
            _copy(data, np.frombuffer(view, data.dtype, data.size, start).reshape(data.shape))
    return file.getvalue()


def _data_fields(skeleton: bytes, blocks: list[Block], schema: Schema) -> list[tuple[Tensor, int]]:
    """Find where in the skeleton each weight's `data` offset lies."""
    found = []
    for block, region in zip(blocks, Buffer(skeleton, schema).root()["regions"], strict=True):
        weights = {tensor.name: tensor for tensor in block.tensors if is_weight(tensor)}
        tables = region["blocks"][0]["tensors"] if weights else []
        fields = {name: t.position_of("data") for t in tables if (name := t["name"]) in weights}
        found += [(tensor, fields[name]) for name, tensor in weights.items()]
    assert all(field for _, field in found), "the writer left out an empty `data` vector"
    return found


def _copy(source: Array, target: Array) -> None:
    """Copy into a contiguous array. A transposed source goes in strips that fit the cache."""
    unsigned = f"u{source.itemsize}"
    source, target = source.view(unsigned).squeeze(), target.view(unsigned).squeeze()
    if source.ndim < 2 or source.strides[-1] < _TILE * source.itemsize:
        target[...] = source
        return
    for start in range(0, source.shape[-1], _TILE):
        target[..., start : start + _TILE] = source[..., start : start + _TILE]
