"""Parses XML into elements that know their line, and report whatever no reader asked for."""

import re
from dataclasses import dataclass, field
from xml.parsers import expat

from tosagen.codegen.problems import ProblemLog, quoted
from tosagen.errors import suggestion

_MAX_DEPTH = 32
_ENDED_EARLY = (
    expat.errors.XML_ERROR_NO_ELEMENTS,
    expat.errors.XML_ERROR_UNCLOSED_TOKEN,
    expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    expat.errors.XML_ERROR_PARTIAL_CHAR,
)
# Naming an encoding makes expat ignore the declared one, which tools that save a file as UTF-16
# leave as it was. It still recognises UTF-16 by itself.
_ENCODING = "utf-8"
# Comments and CDATA match too, so that a reference inside them does not.
_ENTITY_REFERENCE = re.compile(
    r"<!--.*?-->|<!\[CDATA\[.*?]]>|&(?!(?:amp|lt|gt|quot|apos);)([\w.:-]+);", re.DOTALL
)


@dataclass(eq=False)
class Element:
    tag: str
    line: int
    attributes: dict[str, str]
    log: ProblemLog
    _children: list["Element"] = field(default_factory=list)
    _text: list[str] = field(default_factory=list)
    _asked_attributes: set[str] = field(default_factory=set)
    _asked_tags: set[str] = field(default_factory=set)
    _asked_text: bool = False

    def fault(self, cause: str) -> None:
        self.log.add(self.line, cause)

    def optional(self, name: str) -> str | None:
        self._asked_attributes.add(name)
        value = self.attributes.get(name)
        return None if value is None else value.strip()

    def required(self, name: str) -> str:
        """Give an attribute, or "" after reporting that it is missing."""
        value = self.optional(name)
        if not value:
            self.fault(f"<{self.tag}> lacks the attribute {name!r}")
        return value or ""

    def number(self, name: str) -> int:
        value = self.required(name)
        if re.fullmatch(r"[0-9]{1,19}", value):
            return int(value)
        if value:
            self.fault(f"{name} must be a whole number, not {quoted(value)}")
        return 0

    def flag(self, name: str) -> bool:
        value = self.optional(name)
        if value not in (None, "true", "false", "1", "0"):
            self.fault(f"{name} must be true or false, not {quoted(value)}")
        return value in ("true", "1")

    def ignore(self, *names: str) -> None:
        """Accept attributes that hold prose or history."""
        self._asked_attributes.update(names)

    def text(self) -> str:
        self._asked_text = True
        return " ".join("".join(self._text).split())

    def children(self, tag: str) -> list["Element"]:
        self._asked_tags.add(tag)
        return [child for child in self._children if child.tag == tag]

    def child(self, tag: str, *, required: bool = False) -> "Element | None":
        found = self.children(tag)
        if required and not found:
            self.fault(f"<{self.tag}> lacks <{tag}>")
        for repeat in found[1:]:
            repeat.fault(f"<{self.tag}> has a second <{tag}>; the first is on line {found[0].line}")
            self._children.remove(repeat)
        return found[0] if found else None

    def items(self, parent: str, tag: str, *, required: bool = False) -> list["Element"]:
        """Give the `tag` children of the one `parent` child."""
        found = self.child(parent, required=required)
        return found.children(tag) if found else []

    def report_unread(self) -> None:
        for name in self.attributes:
            if name not in self._asked_attributes and not name.startswith(("xmlns", "xsi:")):
                hint = suggestion(name, self._asked_attributes)
                self.fault(f"unknown attribute {quoted(name)} on <{self.tag}>{hint}")
        if not self._asked_text and (text := self.text()):
            self.fault(f"unexpected text {quoted(text)} in <{self.tag}>")
        for child in self._children:
            if child.tag in self._asked_tags:
                child.report_unread()
            else:
                hint = suggestion(child.tag, self._asked_tags)
                child.fault(f"unknown element <{child.tag}> in <{self.tag}>{hint}")


def parse_xml(data: bytes, log: ProblemLog) -> Element:
    """Give the root element. No DTD is loaded, and no entity is expanded."""
    parser = expat.ParserCreate(_ENCODING)
    parser.buffer_text = True
    parser.specified_attributes = True
    open_elements = [Element("", 0, {}, log)]

    def line() -> int:
        return parser.CurrentLineNumber

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > _MAX_DEPTH:
            raise log.fatal(line(), f"elements are nested more than {_MAX_DEPTH} deep")
        element = Element(tag, line(), attributes, log)
        open_elements[-1]._children.append(element)
        open_elements.append(element)

    def refuse_entity(name: str, *_: object) -> None:
        raise log.fatal(line(), f"entity declarations are not allowed, and {quoted(name)} is one")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda data: open_elements[-1]._text.append(data)
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        cause = f"not well-formed XML ({reason})"
        if reason in _ENDED_EARLY:
            cause = "the file ends too early: is it empty or truncated?"
        elif not open_elements[0]._children and error.lineno == 1:
            cause = "not XML in UTF-8 or UTF-16 (the name of a JSON file must end in .json)"
        elif reason == expat.errors.XML_ERROR_INVALID_TOKEN:
            cause += f": column {error.offset + 1} has a stray character, or is not in UTF-8"
        raise log.fatal(error.lineno, cause) from None
    _refuse_undefined_entities(data, log)
    return open_elements[0]._children[0]


def _refuse_undefined_entities(data: bytes, log: ProblemLog) -> None:
    """Where a DOCTYPE names a DTD, expat drops undefined entities without a word."""
    parser = expat.ParserCreate(_ENCODING)
    pieces: list[str] = []
    parser.DefaultHandler = pieces.append  # With no other handler, it gets the whole source.
    parser.Parse(data, True)
    text = "".join(pieces)
    for match in _ENTITY_REFERENCE.finditer(text):
        if match[1]:
            line = text.count("\n", 0, match.start()) + 1
            raise log.fatal(line, f"undefined entity {quoted(match[0])}")
