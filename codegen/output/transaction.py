"""Changes a set of files all together, or not at all."""

import os
import re
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from tosagen.errors import TosagenError

_TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_TEMPORARY = re.compile(r"\.tosagen-(?:(?P<role>new|old)-(?P<name>.+)|[0-9a-f]{16})\.tmp")


def commit(edits: Mapping[Path, bytes | None]) -> None:
    """Write each file, or delete it for None. An error or an interrupt undoes everything.

    New contents go to temporary files first, and old ones are only moved aside until the end, so
    that undoing takes no disk space.
    """
    path = None
    with _deferred_signals() as deliver, ExitStack() as undo:
        try:
            staged = {}
            for path, data in edits.items():
                if data is not None:
                    staged[path] = _stage(path, data, undo)
                deliver()
            backups = []
            for path in edits:
                if os.path.lexists(path):
                    backups.append(backup := path.replace(_beside(path, "old")))
                    undo.callback(backup.replace, path)
                if path in staged:
                    staged[path].replace(path)
                    undo.callback(path.unlink)
                deliver()
        except OSError as error:
            cause = error.strerror or error
            raise TosagenError(f"cannot write {path}: {cause}; nothing was changed") from None
        undo.pop_all()
        for backup in backups:
            backup.unlink()
        for folder in {path.parent for path, data in edits.items() if data is None}:
            with suppress(OSError):  # It still holds something.
                folder.rmdir()


def clean_up(paths: Iterable[Path]) -> None:
    """Of `paths`, remove what a killed `commit` left. A file that was moved aside is put back."""
    for path in list(paths):
        if match := _TEMPORARY.fullmatch(path.name):
            try:
                if match["role"] == "old" and not os.path.lexists(path.with_name(match["name"])):
                    path.replace(path.with_name(match["name"]))
                else:
                    path.unlink()
            except OSError as error:
                raise TosagenError(f"cannot clean up {path}: {error.strerror}") from None


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Let `kill` unwind the stack as Ctrl-C does, so that clean-ups run."""

    def leave(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    with _handling(_TERMINATIONS, leave):
        yield


def _stage(path: Path, data: bytes, undo: ExitStack) -> Path:
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)
    temporary = _beside(path, "new")
    undo.callback(temporary.unlink, missing_ok=True)
    temporary.write_bytes(data)
    if path.is_file():
        shutil.copymode(path, temporary)
    return temporary


def _beside(path: Path, role: str) -> Path:
    return path.with_name(f".tosagen-{role}-{path.name}.tmp")


@contextmanager
def _deferred_signals() -> Iterator[Callable[[], None]]:
    """Hold interrupts back until the function that this yields is called, or to the end."""
    numbers = [signal.SIGINT, *_TERMINATIONS]
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in numbers}
    pending: list[int] = []

    def deliver() -> None:
        while pending:
            handler = handlers[number := pending.pop()]
            if not callable(handler):
                raise SystemExit(128 + number)
            handler(number, None)

    with _handling(numbers, lambda number, _: pending.append(number)):
        yield deliver
    deliver()


@contextmanager
def _handling(numbers: list[Any], handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
