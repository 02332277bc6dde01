"""What `check` returns, and what `lower` raises, when nodes cannot be lowered."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from torch.fx import Node

from tosagen.errors import TosagenError, counted, listing
from tosagen.tosa.debug import Origin


@dataclass(frozen=True)
class Problem(Origin):
    """One node that cannot be lowered."""

    reason: str
    remedies: tuple[str, ...] = ()
    """Parts of a spec string, of which any one would help."""

    @classmethod
    def at(cls, node: Node, error: Exception) -> Problem:
        remedies = getattr(error, "remedies", ())
        return cls(**asdict(Origin.of(node)), reason=str(error), remedies=remedies)

    @property
    def place(self) -> str:
        module = f" in {self.module}" if self.module else ""
        line = f" at {self.file}:{self.line}" if self.file else ""
        source = f": {self.source}" if self.source else ""
        return f"{self.node} ({self.target}){module}{line}{source}"


@dataclass(frozen=True)
class Report:
    """Every node that cannot be lowered. Iterating gives the problems."""

    spec: str
    problems: tuple[Problem, ...] = ()
    advice: str | None = None
    """What to do about the model as a whole."""
    notes: tuple[str, ...] = ()
    """What cannot yet be done with the file, if the version is newer than Arm's tools."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_dict(self) -> dict[str, object]:
        """The report as JSON values."""
        return {"ok": self.ok, **asdict(self)}

    def __iter__(self) -> Iterator[Problem]:
        return iter(self.problems)

    def __len__(self) -> int:
        return len(self.problems)

    def __str__(self) -> str:
        if self.ok:
            return "\n".join([f"Every node lowers to {self.spec}.", *self.notes])
        heading = f"{counted(len(self), 'node')} cannot be lowered to {self.spec}."
        heading += f"\n{self.advice}" if self.advice else ""
        return listing(heading, ((each.place, each.reason) for each in self.problems))


class LoweringError(TosagenError):
    """Raised by `lower`, with the `report` that `check` would give."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
