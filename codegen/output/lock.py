"""Makes runs of the generator into one folder take turns."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tosagen.errors import TosagenError


@contextmanager
def locked(folder: Path, *, writing: bool, waiting: Callable[[], None]) -> Iterator[None]:
    """Lock the folder itself, so that no file is left behind and a killed run holds nothing.

    A writer creates a missing folder, and removes it again if it stays empty.
    """
    with ExitStack() as release:
        try:
            while not _acquire(folder, writing, waiting, release):
                pass
        except OSError as error:
            raise TosagenError(f"cannot generate into {folder}: {error.strerror}") from None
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


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
