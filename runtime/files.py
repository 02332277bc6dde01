"""Reading the user's files, and replacing them all together or not at all."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from tosagen.errors import TosagenError
from tosagen.signals import deferred_signals

AnyPath: TypeAlias = str | os.PathLike[str]

_TEMPORARY = re.compile(r"\.tosagen-(?:old-(?P<name>.+)|[0-9a-f]{16})\.tmp")


def read_file(path: AnyPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise TosagenError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


@contextmanager
def about(path: AnyPath) -> Iterator[None]:
    """Name the file in any error about its content."""
    try:
        yield
    except TosagenError as error:
        raise TosagenError(f"{os.fspath(path)}: {error}") from None


def check_output(path: AnyPath, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Refuse a path that the user named, if writing it would fail or lose another kind of file."""
    target = Path(os.path.realpath(path))
    try:
        is_foreign = target.is_file() and target.stat().st_size and not is_of_kind(target)
    except (KeyError, OSError, TypeError, ValueError):
        is_foreign = True
    if is_foreign:
        cause = f"it exists, and is not {kind}; delete it or choose another name"
    elif os.path.isdir(target) or os.fspath(path).endswith(os.sep):
        cause = "it is a folder"
    elif not os.path.isdir(target.parent):
        cause = "its folder does not exist"
    else:
        return
    raise TosagenError(f"cannot write {os.fspath(path)}: {cause}")


def commit(edits: Mapping[Path, bytes | None]) -> None:
    """Write each file, or delete it for None. An error or an interrupt undoes everything.

    New contents go to temporary files first, and old ones are only moved aside until the end, so
    that undoing takes no disk space. Missing folders are made, a symbolic link is written through,
    and a pipe or a device, which cannot be replaced, is written in place.
    """
    path = None
    try:
        streams = {p: d for p, d in edits.items() if d and p.exists() and not p.is_file()}
        for path, content in streams.items():
            path.write_bytes(content)  # This may wait for a reader, so it must be interruptible.
        with deferred_signals() as deliver, ExitStack() as undo:
            changes: list[tuple[Path, Path, Path | None]] = []
            for path, data in edits.items():
                if data is None:
                    changes.append((path, path, None))
                elif path not in streams:
                    target = Path(os.path.realpath(path))
                    changes.append((path, target, _stage(target, data, undo)))
                deliver()
            backups = []
            for path, target, staged in changes:  # noqa: B007 (an error names the path)
                if staged and len(changes) == 1:
                    staged.replace(target)  # One rename is enough, so the file is never absent.
                    break
                if os.path.lexists(target):
                    backup = target.replace(target.with_name(f".tosagen-old-{target.name}.tmp"))
                    undo.callback(backup.replace, target)
                    backups.append(backup)
                if staged:
                    undo.callback(staged.replace(target).unlink)
                deliver()
            undo.pop_all()
            for backup in backups:
                backup.unlink()
    except OSError as error:
        cause = error.strerror or error
        raise TosagenError(f"cannot write {path}: {cause}; nothing was changed") from None
    _remove_if_empty({path.parent for path, data in edits.items() if data is None})


def _stage(path: Path, data: bytes, undo: ExitStack) -> Path:
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir()
            undo.callback(folder.rmdir)
    temporary = path.with_name(f".tosagen-{secrets.token_hex(8)}.tmp")
    with temporary.open("xb") as file:
        undo.callback(temporary.unlink, missing_ok=True)
        if path.exists():
            path.open("ab").close()  # A rename would get round the file's own permissions.
            shutil.copymode(path, temporary)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return temporary


def clean_up(paths: Iterable[Path]) -> None:
    """Of `paths`, remove what a killed `commit` left. A file that was moved aside is put back."""
    for path in list(paths):
        if match := _TEMPORARY.fullmatch(path.name):
            try:
                if match["name"] and not os.path.lexists(path.with_name(match["name"])):
                    path.replace(path.with_name(match["name"]))
                else:
                    path.unlink()
            except OSError as error:
                raise TosagenError(f"cannot clean up {path}: {error.strerror}") from None


@contextmanager
def locked(
    folder: Path, *, writing: bool = True, waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Lock the folder itself, so that no file is left behind and a killed run holds nothing.

    A writer creates a missing folder, and removes it again if it stays empty.
    """
    with ExitStack() as release:
        try:
            while not _acquire(folder, writing, waiting, release):
                pass
        except OSError as error:
            raise TosagenError(f"cannot write into {folder}: {error.strerror}") from None
        yield


def _acquire(folder: Path, writing: bool, waiting: Callable[[], None], release: ExitStack) -> bool:
    """Give False if the run before removed the folder."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    if not folder.is_dir() and not (writing and missing):
        return True
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    release.callback(os.close, descriptor)
    mode = fcntl.LOCK_EX if writing else fcntl.LOCK_SH
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        waiting()
        fcntl.flock(descriptor, mode)
    release.callback(_remove_if_empty, missing)
    return folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat())


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):  # It still holds something.
            folder.rmdir()


def check_distinct(output: AnyPath, others: Iterable[AnyPath]) -> None:
    if os.path.realpath(output) in map(os.path.realpath, others):
        raise TosagenError(f"cannot write {os.fspath(output)}: the command names that file twice")
