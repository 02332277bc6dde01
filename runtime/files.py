"""Reading and writing the user's files."""

import os
import secrets
import shutil
from pathlib import Path

from tosagen.errors import TosagenError


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise TosagenError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Write `data` to `path` whole, or leave what was there. A symbolic link is written through."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # A pipe or a device cannot be replaced.
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise TosagenError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".tosagen-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                path.open("ab").close()  # A rename would get round the file's own permissions.
                shutil.copymode(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
