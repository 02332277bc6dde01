"""Turns an input file into text."""

import json
from pathlib import Path

from tosagen.codegen.problems import ProblemLog

MAX_FILE_BYTES = 8 * 2**20


def read_text(path: Path, log: ProblemLog) -> str:
    """Read a file that may not be empty."""
    text = read_any_text(path, log)
    if not text.strip():
        raise log.fatal(1, "the file is empty")
    return text


def read_any_text(path: Path, log: ProblemLog) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with any line ends.

    Facts are ASCII, so an undecodable byte either lies in prose, which is dropped, or spoils a
    name, which is then reported with its line.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise log.fatal(None, f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise log.fatal(1, f"the file is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
