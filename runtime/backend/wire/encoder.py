"""Encode nested mappings as a flatbuffer of any schema."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types

from tosagen.backend.wire.tables import BYTE_VECTORS, SCALARS
from tosagen.errors import UnsupportedError
from tosagen.tosa.targets.schema import Field, Schema

_FLAGS = {
    SCALARS[name.lower()].format: getattr(number_types, f"{name}Flags")
    for name in (
        *("Bool", "Float32", "Float64"),
        *(f"{kind}{bits}" for kind in ("Int", "Uint") for bits in (8, 16, 32, 64)),
    )
}
"""What the builder needs to know of a scalar, by its `struct` format."""


def encode_document(root: Mapping[str, object], schema: Schema) -> bytes:
    """A table is a mapping, an enum a member's name, and a union a table's name with its fields."""
    return _Encoder(schema).finish(root)


class _Encoder:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._builder = flatbuffers.Builder()
        self._vectors: dict[tuple[bytes, int, int], int] = {}

    def finish(self, root: Mapping[str, object]) -> bytes:
        schema = self._schema
        self._builder.Finish(self._table(schema.root, root), schema.file_identifier.encode())
        return bytes(self._builder.Output())

    def _table(self, name: str, values: Mapping[str, Any]) -> int:
        builder, schema = self._builder, self._schema
        fields = schema.tables[name]
        for key in values.keys() - fields.keys():
            raise self._refusal(f"{name}.{key}")
        slots: list[tuple[Any, int, Any, Any]] = []
        offsets: list[tuple[int, int]] = []
        for key, field in fields.items():
            kind, value = field.type, values.get(key)
            if kind.startswith("[") or kind == "string":
                # Arm's readers dereference these without checking, so empty ones are written.
                offsets.append((field.slot, self._sequence(f"{name}.{key}", field, value)))
            elif value is None:
                continue
            elif kind in schema.unions:
                tag = schema.unions[kind][value[0]]
                slots.append((number_types.Uint8Flags, field.slot - 1, tag, 0))
                offsets.append((field.slot, self._table(*value)))
            elif kind in schema.tables:
                offsets.append((field.slot, self._table(kind, value)))
            else:
                slots.append(self._scalar(f"{name}.{key}", field, value))
        builder.StartObject(max((field.slot for field in fields.values()), default=-1) + 1)
        for slot, offset in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for scalar in slots:
            builder.PrependSlot(*scalar)
        return int(builder.EndObject())

    def _scalar(self, where: str, field: Field, value: Any) -> tuple[Any, int, Any, Any]:
        kind, default = field.type, field.default or 0
        if kind in self._schema.enums:
            enum = self._schema.enums[kind]
            if value not in enum.values:
                raise self._refusal(f"the {kind} {value}")
            kind, value = enum.type, enum.values[value]
            default = enum.values[default] if isinstance(default, str) else default
        flags = _FLAGS[SCALARS[kind].format]
        if flags.min_val is not None and not flags.min_val <= value <= flags.max_val:
            raise self._refusal(f"{value} in {where}, which is {kind}")
        return flags, field.slot, value, default

    def _sequence(self, where: str, field: Field, value: Any) -> int:
        builder, kind = self._builder, field.type[1:-1]
        if field.type == "string":
            return int(builder.CreateSharedString(value or ""))
        if field.type in BYTE_VECTORS:
            return self._numbers(bytes(value or b""), 1, field.align)
        items = () if value is None else value
        if kind in SCALARS:
            number = float if kind.startswith("float") else int
            try:
                numbers = np.array([number(item) for item in items], SCALARS[kind].format)
            except OverflowError:
                raise self._refusal(f"{list(items)} in {where}, which is {kind}") from None
            return self._numbers(numbers.tobytes(), numbers.itemsize, numbers.itemsize)
        encode = builder.CreateSharedString if kind == "string" else partial(self._table, kind)
        offsets = [encode(item) for item in items]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def _numbers(self, raw: bytes, width: int, alignment: int) -> int:
        """Write a vector of numbers, or share an equal one."""
        key = (raw, width, alignment)
        if key not in self._vectors:
            builder = self._builder
            builder.StartVector(width, len(raw) // width, alignment)
            builder.head -= len(raw)
            builder.Bytes[builder.head : builder.head + len(raw)] = raw
            self._vectors[key] = builder.EndVector()
        return self._vectors[key]

    def _refusal(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"a TOSA {self._schema.name} file cannot hold {what}")
