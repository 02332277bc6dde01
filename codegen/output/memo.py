"""Remembers the last run into each folder, so that the next can skip what has not changed.

A memo holds hashes alone, and lies in the user's cache folder. It lets a file stand only while the
file's bytes hash to what the generator gave, so losing the memo costs nothing but time.
"""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from importlib import metadata
from pathlib import Path

from platformdirs import user_cache_path

from tosagen.codegen.locations import ROOT, RUNTIME, SPECS

_FORMAT = 1
_MEMOS_KEPT = 32


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


@dataclass(frozen=True)
class Memo:
    inputs: str = ""
    """The `fingerprint` of the run."""
    formatter: str = ""
    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    to_review: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    """By file, the digest of what was rendered."""
    results: dict[str, str] = field(default_factory=dict)
    """By file, the digest of what was written."""
    documents: dict[str, str] = field(default_factory=dict)
    """The same for files outside the folder, by absolute path."""

    @staticmethod
    def load(folder: Path) -> "Memo":
        try:
            return Memo(**json.loads(_memo_path(folder).read_bytes())[f"format {_FORMAT}"])
        except (OSError, ValueError, KeyError, TypeError):
            return Memo()

    def save(self, folder: Path) -> None:
        with suppress(OSError):
            path = _memo_path(folder)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({f"format {_FORMAT}": asdict(self)}))
            memos = sorted(path.parent.glob("run-*.json"), key=os.path.getmtime)
            for old in memos[:-_MEMOS_KEPT]:
                old.unlink()


def fingerprint(spec_files: Iterable[Path], *, in_place: bool) -> str:
    """Hash all that output can depend on: inputs, stored facts, templates, code and tools.

    Gives "" if some of it cannot be read twice, such as a pipe.
    """
    roots = (RUNTIME, ROOT / "codegen", ROOT / "templates", SPECS)
    paths = [*spec_files, *sorted({path for root in roots for path in _files_under(root)})]
    parts = [str(in_place), sys.version, *map(_version, ("black", "jinja2", "tosa-tools"))]
    try:
        if not all(path.is_file() and path.stat().st_size < 2**26 for path in paths):
            return ""
        parts += [f"{path} {digest(path.read_bytes())}" for path in paths]
    except OSError:
        return ""
    return digest(json.dumps(parts).encode())


def formatter_fingerprint() -> str:
    return digest(_version("black").encode() + Path(__file__).with_stem("formatting").read_bytes())


def _files_under(root: Path) -> Iterable[Path]:
    for parent, folders, names in os.walk(root):
        folders[:] = set(folders) - {"__pycache__", "generated"}
        yield from (Path(parent, name) for name in names)


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "absent"


def _memo_path(folder: Path) -> Path:
    name = digest(os.fsencode(os.path.realpath(folder)))[:32]
    return user_cache_path("tosagen") / f"run-{name}.json"
