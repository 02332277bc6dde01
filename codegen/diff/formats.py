"""Writes a report as text, Markdown or JSON."""

import json
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from tosagen.codegen.diff.changes import Change, Report

REPORT_FORMAT = 1

_ALIKE_SHOWN = 6
"""How many compatible changes of one kind to one operator a person is shown."""


def as_text(report: Report) -> str:
    lines = [f"{_title(report)}: {_tally(report)}"]
    for heading, changes in _sections(report):
        lines += ["", heading]
        shown, hidden = _abridge(changes)
        for change in shown:
            lines.append(f"  {change.severity:10}  {change.message}  [{change.id}]")
        lines += [f"  {'compatible':10}  {note}" for note in hidden]
        if bindings := _bindings(changes):
            text = f"bindings affected: {', '.join(bindings)}"
            lines += textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(lines)


def as_markdown(report: Report) -> str:
    lines = [f"## {_title(report)}", "", f"{_tally(report).capitalize()}."]
    for heading, changes in _sections(report):
        lines += ["", f"### {heading}", "", "| Severity | Change | ID |", "|---|---|---|"]
        shown, hidden = _abridge(changes)
        for change in shown:
            severity = "**breaking**" if change.breaking else "compatible"
            message = change.message.replace("*", r"\*").replace("<", r"\<")
            lines.append(f"| {severity} | {message} | `{change.id}` |")
        lines += [f"| compatible | {note} | |" for note in hidden]
        if bindings := _bindings(changes):
            lines += ["", "Bindings affected: " + ", ".join(f"`{each}`" for each in bindings)]
    return "\n".join(lines)


def as_json(report: Report) -> str:
    changes = [
        {
            "id": change.id,
            "kind": change.kind,
            "severity": change.severity,
            "message": change.message,
            "operators": change.operators,
            "bindings": change.bindings,
        }
        for change in report.changes
    ]
    document = {
        "format": REPORT_FORMAT,
        "old": str(report.old),
        "new": str(report.new),
        "breaking": report.breaking,
        "compatible": len(changes) - report.breaking,
        "changes": changes,
    }
    return json.dumps(document, indent=2)


FORMATS: dict[str, Callable[[Report], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "json": as_json,
}


def _title(report: Report) -> str:
    return f"TOSA {report.old} to {report.new}"


def _tally(report: Report) -> str:
    if not report.changes:
        return "no changes in meaning"
    return f"{report.breaking} breaking, {len(report.changes) - report.breaking} compatible"


def _sections(report: Report) -> Iterator[tuple[str, list[Change]]]:
    def heading(change: Change) -> str:
        return change.operator or f"{change.kind.partition('-')[0].capitalize()}s"

    for name, changes in groupby(report.changes, heading):
        yield name, sorted(changes, key=lambda change: not change.breaking)


def _abridge(changes: Sequence[Change]) -> tuple[list[Change], list[str]]:
    """Keep every breaking change, and count the long runs of type rows that a type set adds."""
    seen: Counter[str] = Counter()
    shown = []
    for change in changes:
        abridged = not change.breaking and change.kind.startswith("type-row")
        seen[change.kind] += abridged
        if not abridged or seen[change.kind] <= _ALIKE_SHOWN:
            shown.append(change)
    return shown, [
        f"and {count - _ALIKE_SHOWN} more {kind} (--format json lists them)"
        for kind, count in seen.items()
        if count > _ALIKE_SHOWN
    ]


def _bindings(changes: Sequence[Change]) -> list[str]:
    return sorted({target for change in changes for target in change.bindings})
