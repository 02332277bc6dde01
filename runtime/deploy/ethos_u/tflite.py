"""A model for TFLite Micro: one `ethos-u` operator, which holds the command stream.

Its inputs are the stream, the weights, the scratch, the fast scratch and then the ports. The kernel
hands their addresses to the driver. The stream looks for its ports inside the scratch, so the
metadata `OfflineMemoryAllocation` fixes the place of every tensor in the arena.
"""

import struct
from math import prod
from typing import NamedTuple

import torch

from tosagen.backend.wire.encoder import encode_document
from tosagen.deploy.ethos_u.budget import Need
from tosagen.deploy.ethos_u.costs import with_file
from tosagen.deploy.ethos_u.vela import NpuProgram
from tosagen.errors import UnsupportedError
from tosagen.pytorch.aten.dtypes import to_numpy
from tosagen.pytorch.program import Port, Program
from tosagen.pytorch.program.ports import encode
from tosagen.tosa.targets.schema import Field, Schema

_SCHEMA_VERSION, _CUSTOM_OPERATOR = 3, 32
_OPTIONS = b"\x01\x04\x01"
"""The FlexBuffer integer 1, by which the kernel knows a command stream."""
_TYPES = {torch.int32: 2, torch.uint8: 3, torch.bool: 6, torch.int16: 7, torch.int8: 9}
_TYPES |= {torch.float32: 0, torch.float16: 1, torch.int64: 4, torch.uint16: 16}
_ALIGNMENT = 16
_NOT_IN_ARENA = -1
_BOOKKEEPING, _BOOKKEEPING_PER_PORT = 1536, 256
"""What TFLite Micro keeps in the arena for itself, with room to spare."""


def _table(**types: str) -> dict[str, Field]:
    """Fields in the order of their slots. The driver refuses bytes with a lesser alignment."""
    fields = enumerate(types.items())
    return {name: Field(slot, kind, align=_ALIGNMENT) for slot, (name, kind) in fields}


_TABLES = {
    "Model": _table(
        version="uint",
        operator_codes="[OperatorCode]",
        subgraphs="[SubGraph]",
        description="string",
        buffers="[Buffer]",
    )
    | {"metadata": Field(6, "[Metadata]")},
    "OperatorCode": _table(deprecated_builtin_code="byte", custom_code="string")
    | {"builtin_code": Field(3, "int")},
    "SubGraph": _table(
        tensors="[Tensor]", inputs="[int]", outputs="[int]", operators="[Operator]", name="string"
    ),
    "Tensor": _table(
        shape="[int]", type="byte", buffer="uint", name="string", quantization="Quantization"
    ),
    "Quantization": {"scale": Field(2, "[float]"), "zero_point": Field(3, "[long]")},
    "Operator": _table(opcode_index="uint", inputs="[int]", outputs="[int]")
    | {"custom_options": Field(5, "[ubyte]")},
    "Buffer": _table(data="[ubyte]"),
    "Metadata": _table(name="string", buffer="uint"),
}
_SCHEMA = Schema("TFL3", "Model", {}, {}, _TABLES)
"""The part of TFLite's schema that such a model uses."""


class _Tensor(NamedTuple):
    port: Port
    offset: int
    """In the arena."""
    data: bytes = b""

    @property
    def end(self) -> int:
        size = prod(self.port.shape) * self.port.dtype.itemsize
        return self.offset + size + -size % _ALIGNMENT


def arena_size(program: Program, compiled: NpuProgram) -> int:
    planned = max(tensor.end for tensor in _tensors(program, compiled) if not tensor.data)
    return planned + _BOOKKEEPING + _BOOKKEEPING_PER_PORT * len(program.inputs + program.outputs)


def tflite_needs(program: Program, compiled: NpuProgram) -> list[Need]:
    rest = arena_size(program, compiled) - compiled.scratch_size
    needs = [*compiled.needs, Need("rest of the arena", compiled.layout.scratch.memory, rest)]
    return with_file(needs, tflite_model(program, compiled))


def tflite_model(program: Program, compiled: NpuProgram) -> bytes:
    tensors = _tensors(program, compiled)
    first_output = len(tensors) - len(program.outputs)
    inputs = range(first_output - len(program.inputs), first_output)
    outputs = range(first_output, len(tensors))
    plan = [0, 1, len(tensors), *(tensor.offset for tensor in tensors)]
    metadata = {"OfflineMemoryAllocation": struct.pack(f"<{len(plan)}i", *plan)}
    for port, value in zip(program.inputs[::-1], program.initial_state[::-1], strict=False):
        metadata[f"initial/{port.name}"] = to_numpy(encode(port, value)).tobytes()

    # Buffer 0 is empty, and is that of every tensor without data.
    buffers = list(dict.fromkeys([b"", *(tensor.data for tensor in tensors), *metadata.values()]))
    operator = {"inputs": range(first_output), "outputs": outputs, "custom_options": _OPTIONS}
    graph = {
        "name": "main",
        "tensors": [_described(tensor, buffers.index(tensor.data)) for tensor in tensors],
        "inputs": inputs,
        "outputs": outputs,
        "operators": [operator],
    }
    code = dict.fromkeys(("builtin_code", "deprecated_builtin_code"), _CUSTOM_OPERATOR)
    target = f"{program.spec} and {compiled.estimate.memory_mode}"
    model = {
        "version": _SCHEMA_VERSION,
        "operator_codes": [{"custom_code": "ethos-u", **code}],
        "subgraphs": [graph],
        "description": f"Written by tosagen, for {target}",
        "buffers": [{"data": data} for data in buffers],
        "metadata": [{"name": name, "buffer": buffers.index(x)} for name, x in metadata.items()],
    }
    return encode_document(model, _SCHEMA)


def _tensors(program: Program, compiled: NpuProgram) -> list[_Tensor]:
    """Fast scratch has a place of its own, which is used if the driver was given no such memory."""

    def block(name: str, size: int, offset: int, data: bytes = b"") -> _Tensor:
        return _Tensor(Port(name, (max(size, 1),), torch.uint8), offset, data)

    stream, weights = compiled.command_stream, compiled.weights or bytes(1)
    scratch = block("scratch", compiled.scratch_size, 0)
    fast = compiled.fast_scratch_size
    tensors = [
        block("command_stream", len(stream), _NOT_IN_ARENA, stream),
        block("weights", len(weights), _NOT_IN_ARENA, weights),
        scratch,
        block("fast_scratch", fast, scratch.end if fast else 0),
    ]
    inputs, outputs = compiled.slots()
    for port, slot in zip(program.inputs + program.outputs, [*inputs, *outputs], strict=True):
        if port.dtype not in _TYPES:
            raise UnsupportedError(f"the port {port.name} is {port.dtype}, which TFLite lacks")
        free = max(tensor.end for tensor in tensors if not tensor.data)
        tensors.append(_Tensor(port, slot.offset if slot else free))
    return tensors


def _described(tensor: _Tensor, buffer: int) -> dict[str, object]:
    port = tensor.port
    qparams = port.qparams and {"scale": [port.scale], "zero_point": [port.zero_point]}
    fields = {"name": port.name, "shape": port.shape, "type": _TYPES[port.dtype]}
    return {**fields, "buffer": buffer, "quantization": qparams}
