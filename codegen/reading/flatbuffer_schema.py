"""Reads the wire-format facts out of a flatbuffer schema (`tosa.fbs`)."""

import json
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tosagen.codegen.problems import ProblemLog, quoted
from tosagen.codegen.reading.source import read_any_text
from tosagen.errors import suggestion
from tosagen.tosa.targets.schema import FILE_IDENTIFIER, WIRE_FORMAT, Schema, parse_schema

_TOKEN = re.compile(r'\s+|//[^\n]*|/\*.*?\*/|("[^"\n]*"|[-+]?[\w.]+|.)', re.DOTALL | re.ASCII)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_INTEGERS = {
    f"{sign}{size}"
    for sign in ("", "u")
    for size in ("byte", "short", "int", "long", "int8", "int16", "int32", "int64")
}
_BUILT_IN = _INTEGERS | {"bool", "float", "float32", "double", "float64", "string"}
_NEEDED_FIELDS = {
    "TosaGraph": "version:Version regions:[TosaRegion]",
    "Version": "_major:int32 _minor:int32 _patch:int32 _draft:bool",
    "TosaRegion": "name:string blocks:[TosaBasicBlock]",
    "TosaBasicBlock": "name:string operators:[TosaOperator] tensors:[TosaTensor] inputs:[string] "
    "outputs:[string]",
    "TosaOperator": "op:Op attribute:Attribute inputs:[string] outputs:[string]",
    "TosaTensor": "name:string shape:[int32] type:DType data:[ubyte]",
}
"""What every TOSA schema has, and the runtime's reader and writer rely on."""


def read_schema(path: Path) -> dict[str, Any]:
    """Give the facts as `specs/wire/` stores them, or raise SpecError."""
    log = ProblemLog(str(path))
    facts = _Parser(read_any_text(path, log), log).schema()
    log.raise_any()
    return facts


def as_schema(name: str, facts: dict[str, Any]) -> Schema:
    return parse_schema(name, json.dumps(facts).encode(), name)


def layout_faults(schema: Schema) -> Iterator[str]:
    """Say what keeps files of a well-formed schema from being written and read."""
    if (schema.file_identifier, schema.root) != (FILE_IDENTIFIER, "TosaGraph"):
        yield f'the file_identifier must be "{FILE_IDENTIFIER}", and the root_type TosaGraph'
    if not ({"Op", "DType"} <= schema.enums.keys() and "Attribute" in schema.unions):
        yield "Op and DType must be enums, and Attribute a union"
    for table, needed in _NEEDED_FIELDS.items():
        fields = [f"{name}:{each.type}" for name, each in schema.tables.get(table, {}).items()]
        if missing := [each for each in needed.split() if each not in fields]:
            yield f"the table {table} lacks {', '.join(missing)}, which tosagen needs"
        elif table in ("TosaGraph", "Version") and fields[:2] != needed.split()[:2]:
            # A file's version is read before its schema is known.
            yield f"the table {table} must start with {', '.join(needed.split()[:2])}"


class _Parser:
    def __init__(self, text: str, log: ProblemLog) -> None:
        self.log = log
        self.line = 1
        self.tokens: deque[tuple[str, int]] = deque()
        line = 1
        for match in _TOKEN.finditer(text):
            if match[1]:
                self.tokens.append((match[1], line))
            line += match[0].count("\n")
        self.settings: dict[str, str] = {}
        self.enums: dict[str, dict[str, Any]] = {}
        self.unions: dict[str, dict[str, int]] = {}
        self.tables: dict[str, dict[str, dict[str, Any]]] = {}
        self.used_types: list[tuple[str, int]] = []

    def schema(self) -> dict[str, Any]:
        while self.tokens:
            self.declaration()
        self.check_complete()
        for fields in self.tables.values():
            self.number_slots(fields)
        return {
            "format": WIRE_FORMAT,
            "file_identifier": self.settings.get("file_identifier"),
            "root": self.settings.get("root_type"),
            "enums": dict(sorted(self.enums.items())),
            "unions": dict(sorted(self.unions.items())),
            "tables": dict(sorted(self.tables.items())),
        }

    def declaration(self) -> None:
        keyword = self.take()
        if keyword in ("namespace", "file_identifier", "file_extension", "root_type"):
            self.settings[keyword] = self.take().strip('"')
            self.expect(";")
            if keyword == "root_type":
                self.used_types.append((self.settings[keyword], self.line))
            return
        if keyword not in ("enum", "union", "table"):
            raise self.log.fatal(self.line, f"unknown declaration {quoted(keyword)}")
        name = self.name()
        if name in self.enums or name in self.unions or name in self.tables:
            self.log.add(self.line, f"duplicate type {name}")
        if keyword == "enum":
            self.expect(":")
            if (base := self.name()) not in _INTEGERS:
                self.log.add(self.line, f"enum {name} is of type {base}, which is no integer")
            self.enums[name] = {"type": base, "values": self.members(first=0)}
        elif keyword == "union":
            line = self.line
            self.unions[name] = self.members(first=1)
            self.used_types += [(table, line) for table in self.unions[name]]
        else:
            self.tables[name] = self.fields()

    def members(self, first: int) -> dict[str, int]:
        members: dict[str, int] = {}
        value = first
        self.expect("{")
        while not self.accept("}"):
            if (name := self.name()) in members:
                self.log.add(self.line, f"duplicate member {name}")
            members[name] = value = self.integer() if self.accept("=") else value
            value += 1
            if not self.accept(","):
                self.expect("}")
                break
        return members

    def fields(self) -> dict[str, dict[str, Any]]:
        fields: dict[str, dict[str, Any]] = {}
        self.expect("{")
        while not self.accept("}"):
            if (name := self.name()) in fields:
                self.log.add(self.line, f"duplicate field {name}")
            self.expect(":")
            field = fields[name] = {"slot": 0, "type": self.field_type()}
            if self.accept("="):
                field["default"] = self.default()
            if self.accept("("):
                self.metadata(field)
            self.expect(";")
        return fields

    def field_type(self) -> str:
        vector = self.accept("[")
        name = self.name()
        self.used_types.append((name, self.line))
        if vector:
            self.expect("]")
        return f"[{name}]" if vector else name

    def default(self) -> bool | int | str:
        if self.tokens and _NAME.fullmatch(self.tokens[0][0]):
            word = self.take()
            return word == "true" if word in ("true", "false") else word
        return self.integer()

    def metadata(self, field: dict[str, Any]) -> None:
        while True:
            key = self.name()
            value = self.integer() if self.accept(":") else None
            if key == "force_align" and value:
                field["align"] = value
            elif key not in ("required", "deprecated"):
                self.log.add(self.line, f"unknown field attribute {quoted(key)}")
            if not self.accept(","):
                return self.expect(")")

    def number_slots(self, fields: dict[str, dict[str, Any]]) -> None:
        slot = -1
        for field in fields.values():
            # A union's tag takes the slot before its value.
            slot += 2 if field["type"].strip("[]") in self.unions else 1
            field["slot"] = slot

    def check_complete(self) -> None:
        known = {*_BUILT_IN, *self.enums, *self.unions, *self.tables}
        for name, line in self.used_types:
            if name not in known:
                self.log.add(line, f"unknown type {quoted(name)}{suggestion(name, known)}")
        required = {"file_identifier", "root_type", "Op", "DType", "Attribute"}
        for name in sorted(required - known - set(self.settings)):
            self.log.add(self.line, f"the schema ends without declaring {name}")

    def take(self) -> str:
        if not self.tokens:
            raise self.log.fatal(self.line, "the file ends too early: is it truncated?")
        token, self.line = self.tokens.popleft()
        return token

    def accept(self, token: str) -> bool:
        return bool(self.tokens and self.tokens[0][0] == token and self.take())

    def expect(self, token: str) -> None:
        if (found := self.take()) != token:
            raise self.log.fatal(self.line, f"expected {token!r}, found {quoted(found)}")

    def name(self) -> str:
        if not _NAME.fullmatch(found := self.take()):
            raise self.log.fatal(self.line, f"{quoted(found)} is not an identifier")
        return found

    def integer(self) -> int:
        found = self.take()
        try:
            return int(found, 0)
        except ValueError:
            raise self.log.fatal(self.line, f"{quoted(found)} is not a whole number") from None
