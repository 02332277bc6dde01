"""JSON whose objects remember their line, and a reader of their fields that reports faults."""

import json
import json.decoder
import json.scanner
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from tosagen.codegen.problems import ProblemLog, quoted, suggestion

T = TypeVar("T")

_KINDS = {str: "a string", int: "a whole number", bool: "true or false"}


class JsonObject(dict[str, Any]):
    line = 1


def parse_json(text: str, log: ProblemLog, newest_format: int) -> JsonObject:
    """Parse a stored document, and take off its "format" field once that proves readable."""
    line_ends = [match.start() for match in re.finditer("\n", text)]

    def parse_object(
        start: tuple[str, int], strict: bool, scan: Any, *_: Any
    ) -> tuple[JsonObject, int]:
        pairs, end = cast(Any, json.decoder).JSONObject(start, strict, scan, None, list)
        found = JsonObject()
        found.line = bisect_left(line_ends, start[1]) + 1
        for key, value in pairs:
            if key in found:
                log.add(found.line, f"duplicate field {quoted(key)}")
            found[key] = value
        return found, end

    # Only the pure-Python scanner calls `parse_object`.
    decoder: Any = json.JSONDecoder()
    decoder.parse_object = parse_object
    decoder.scan_once = cast(Any, json.scanner).py_make_scanner(decoder)
    try:
        document = decoder.decode(text)
    except json.JSONDecodeError as error:
        at_end = "\n" not in text[error.pos :].rstrip()
        hint = ": is the file truncated?" if at_end and text.rstrip()[-1] != "}" else ""
        raise log.fatal(error.lineno, f"not valid JSON ({error.msg}){hint}") from None
    except (RecursionError, ValueError):
        raise log.fatal(1, "not valid JSON (nested too deeply, or a number too long)") from None
    found = document.pop("format", None) if isinstance(document, JsonObject) else None
    if type(found) is not int or found < 1:
        raise log.fatal(1, 'expected an object with a "format" number, as tosagen writes it')
    if found > newest_format:
        cause = f"format {found} is newer than this tosagen reads ({newest_format}): upgrade it"
        raise log.fatal(1, cause)
    return cast(JsonObject, document)


def build(kind: type[T], document: JsonObject, log: ProblemLog) -> T:
    """Make the dataclass `kind` of `document`, logging every field that does not fit.

    A list or mapping keeps the items that do fit, so that later checks can still run.
    """
    built = _builder(cast(Any, kind))(document, "the document", document.line, log)
    if built is MISSING:
        log.raise_any()
    return cast(T, built)


_Builder = Callable[[Any, str, int, ProblemLog], Any]
"""Takes a JSON value, its name and its line. Gives MISSING once it has logged a fault."""


@cache
def _builder(kind: Any) -> _Builder:
    origin, parts = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return _dataclass_builder(kind)
    if origin is UnionType:
        (present,) = (_builder(part) for part in parts if part is not NoneType)
        return lambda value, *place: None if value is None else present(value, *place)
    if origin is tuple:
        return _tuple_builder(_builder(parts[0]), None if parts[-1] is ... else len(parts))
    if origin is Mapping:
        return _mapping_builder(_builder(parts[1]))
    if origin is Literal:
        return _plain_builder(" or ".join(map(repr, parts)), lambda value: value in parts)
    return _plain_builder(_KINDS[kind], lambda value: type(value) is kind)


def _misfit(value: Any, name: str, line: int, log: ProblemLog, expected: str) -> Any:
    log.add(line, f"{name} must be {expected}, not {quoted(value)}")
    return MISSING


def _plain_builder(expected: str, fits: Callable[[Any], bool]) -> _Builder:
    def build_plain(value: Any, name: str, line: int, log: ProblemLog) -> Any:
        return value if fits(value) else _misfit(value, name, line, log, expected)

    return build_plain


def _tuple_builder(item: _Builder, length: int | None) -> _Builder:
    def build_tuple(value: Any, name: str, line: int, log: ProblemLog) -> Any:
        if not isinstance(value, list) or length not in (None, len(value)):
            return _misfit(value, name, line, log, f"a list of {length}" if length else "a list")
        items = [item(each, f"an item of {name}", line, log) for each in value]
        kept = tuple(each for each in items if each is not MISSING)
        return kept if length in (None, len(kept)) else MISSING

    return build_tuple


def _mapping_builder(item: _Builder) -> _Builder:
    def build_mapping(value: Any, name: str, line: int, log: ProblemLog) -> Any:
        if not isinstance(value, JsonObject):
            return _misfit(value, name, line, log, "an object")
        items = {key: item(each, quoted(key), value.line, log) for key, each in value.items()}
        return {key: each for key, each in items.items() if each is not MISSING}

    return build_mapping


def _dataclass_builder(kind: Any) -> _Builder:
    stored = {field.name: field for field in fields(kind) if field.compare}
    builders = {name: _builder(cast(Any, field.type)) for name, field in stored.items()}
    required: Sequence[str] = [name for name, field in stored.items() if field.default is MISSING]
    has_line = any(field.name == "line" for field in fields(kind))

    def build_dataclass(value: Any, name: str, line: int, log: ProblemLog) -> Any:
        if not isinstance(value, JsonObject):
            return _misfit(value, name, line, log, "an object")
        found: dict[str, Any] = {"line": value.line} if has_line else {}
        for key, each in value.items():
            if key not in stored:
                log.add(value.line, f"unknown field {quoted(key)}{suggestion(key, stored)}")
            elif (built := builders[key](each, repr(key), value.line, log)) is not MISSING:
                found[key] = built
        for key in required:
            if key not in value:
                log.add(value.line, f"{name} lacks the field {key!r}")
        return kind(**found) if all(key in found for key in required) else MISSING

    return build_dataclass
