"""The errors that tosagen raises about its user's input."""

from collections.abc import Iterable
from difflib import get_close_matches


class TosagenError(ValueError):
    """The input (a model, a file, a specification) cannot be used. The message says why."""

    origin: object = None
    """The FX node to blame, where that is not the one being lowered."""


class UnsupportedError(TosagenError):
    """The input is sound, and the target cannot express it."""

    def __init__(self, message: str, remedies: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.remedies = remedies
        """Spec-string parts, such as "+FP+bf16", of which any one would lift the refusal."""


class SettingError(TosagenError):
    """A keyword does not apply to this call. A command names its own option in its place."""

    def __init__(self, setting: str, reason: str) -> None:
        super().__init__(setting, reason)
        self.setting, self.reason = setting, reason

    def __str__(self) -> str:
        return f"{self.setting} {self.reason}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Give the end of a message that names the nearest known name, if one is near."""
    close = get_close_matches(name, sorted(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def by_reason(problems: Iterable[tuple[str, object]]) -> dict[str, list[str]]:
    """Group places by what is wrong there, so that a message gives each reason once."""
    places: dict[str, list[str]] = {}
    for place, reason in problems:
        places.setdefault(str(reason), []).append(place)
    return places


def listing(heading: str, problems: Iterable[tuple[str, object]]) -> str:
    """A report with one paragraph for each reason, which lists its places."""
    reasons = by_reason(problems).items()
    return "\n\n".join([heading, *("\n    ".join([reason, *places]) for reason, places in reasons)])
