"""Finds each operator's pseudocode, and the library's, in a checkout of the specification."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tosagen.codegen.problems import Problem, ProblemLog, SpecError, gathering
from tosagen.codegen.pseudocode.syntax import Function, Statement, parse, words_of
from tosagen.codegen.reading.source import read_any_text

_SECTION_PARTS = re.compile(
    r"^=+[ \t]+(?P<heading>\S+)|^-{4,}[ \t]*\n(?P<listing>.*?)^-{4,}[ \t]*$", re.DOTALL | re.M
)
_INCLUDE = re.compile(r"^include::\{pseudocode\}/((?:[\w-]+/)*[\w-]+\.tosac)\[.*", re.M)
_DEFINITION = re.compile(r"\b(?:void|define)\s+(?:ERROR_IF|REQUIRE)\s*\(")


@dataclass
class Pseudocode:
    operators: dict[str, list[Statement]] = field(default_factory=dict)
    functions: dict[str, list[Function]] = field(default_factory=dict)
    """By name, with a function for each overload."""
    definitions: list[str] = field(default_factory=list)
    """The tokens of the listings that define ERROR_IF and REQUIRE."""
    definitions_place: str = ""


def read_pseudocode(root: Path, operators: Collection[str]) -> Pseudocode:
    """Read `pseudocode/` and the listings in `chapters/`.

    An operator has the listings under its heading, with the files that they include. That is all
    there is in 0.80. Later, it has the file of its own name too.
    """
    reader = _Reader(root)
    problems: list[Problem] = []
    files = {name: {f"operators/{name}.tosac"} for name in operators}
    for chapter in sorted(root.glob("chapters/*.adoc")):
        with gathering(problems):
            for heading, listing, line in _listings(_text(chapter)):
                statements = reader.parse(chapter, _INCLUDE.sub("", listing), line)
                if _DEFINITION.search(" ".join(words := words_of(listing))):
                    reader.code.definitions += words
                    reader.code.definitions_place = f"chapters/{chapter.name}:{line}"
                if chapter.name.startswith("appendix"):
                    continue  # Its sections on operators make test data.
                if heading in operators:
                    reader.add(heading, statements)
                for name in _INCLUDE.findall(listing):
                    files.get(heading, set()).add(name)
                    if not (root / "pseudocode" / name).is_file():
                        cause = f"includes pseudocode/{name}, which the checkout lacks"
                        problems.append(Problem(str(chapter), line, cause))
    for path in sorted(root.glob("pseudocode/**/[!.]*.tosac")):
        with gathering(problems):
            statements = reader.parse(path, _text(path))
            name = path.relative_to(root / "pseudocode").as_posix()
            for operator in (each for each in operators if name in files[each]):
                reader.add(operator, statements)
    if problems:
        raise SpecError(problems)
    return reader.code


class _Reader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.code = Pseudocode()

    def parse(self, path: Path, text: str, line: int = 1) -> list[Statement]:
        """Keep the functions in `text`, and give its other statements."""
        try:
            statements, functions = parse(text, path.relative_to(self.root).as_posix(), line)
        except RecursionError:
            raise ProblemLog(str(path)).fatal(line, "the pseudocode is nested too deeply") from None
        for function in functions:
            self.code.functions.setdefault(function.name, []).append(function)
        return statements

    def add(self, operator: str, statements: list[Statement]) -> None:
        self.code.operators.setdefault(operator, []).extend(statements)


def _text(path: Path) -> str:
    return read_any_text(path, ProblemLog(str(path)))


def _listings(chapter: str) -> Iterator[tuple[str, str, int]]:
    """Yield the first word of each listing's heading, its text, and its first line."""
    heading = ""
    for match in _SECTION_PARTS.finditer(chapter):
        if match["heading"]:
            heading = match["heading"]
        else:
            yield heading, match["listing"], chapter.count("\n", 0, match.start("listing")) + 1
