"""What is wrong with the generator's input, and where."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tosagen.errors import TosagenError


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    """None or 0 where the file as a whole is at fault."""
    cause: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.cause}"


class SpecError(TosagenError):
    """Every problem that was found, one to a line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(
            sorted(dict.fromkeys(problems), key=lambda each: (str(each.file), each.line or 0))
        )
        super().__init__("\n".join(map(str, self.problems)))


@dataclass
class ProblemLog:
    """Collects one file's problems, so that a reader can go on and report them all."""

    file: str
    problems: list[Problem] = field(default_factory=list)

    def add(self, line: int | None, cause: str) -> None:
        self.problems.append(Problem(self.file, line, cause))

    def fatal(self, line: int | None, cause: str) -> SpecError:
        """The error to raise for a problem past which nothing can be read."""
        self.add(line, cause)
        return SpecError(self.problems)

    def raise_any(self) -> None:
        if self.problems:
            raise SpecError(self.problems)


@contextmanager
def gathering(problems: list[Problem]) -> Iterator[None]:
    """Add a SpecError's problems to `problems`, and go on after the block."""
    try:
        yield
    except SpecError as error:
        problems += error.problems


def quoted(text: object) -> str:
    """Show a piece of the input in a message: on one line, and short."""
    shown = repr(text)
    return shown if len(shown) <= 80 else shown[:77] + "..."
