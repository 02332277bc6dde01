import os
import shutil
import subprocess
import sys

import pytest

from tests.codegen.samples import PSEUDOCODE, TINY, TINY_TEXT, edited, tosagen
from tests.support.shared import REPOSITORY
from tosagen.codegen.output import memo
from tosagen.codegen.reading import read_spec
from tosagen.codegen.store import spec_json

# Maps the folders of a copied checkout as an editable install would. Importing torch fails.
LAUNCHER = """
import sys
sys.modules["torch"] = None
import tosagen
tosagen.__path__.append(sys.argv.pop(1))
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    monkeypatch.setattr(memo, "user_cache_path", lambda name: folder / name)
    return folder


@pytest.fixture
def write(tmp_path):
    def write(content, name="spec.xml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def upstream(tmp_path_factory):
    """Make a checkout of the small specification. Each edit is (file, old, new)."""

    def upstream(*edits, files=PSEUDOCODE):
        root = tmp_path_factory.mktemp("upstream")
        texts = {"tosa.xml": TINY_TEXT, **files}
        for name, old, new in edits:
            texts[name] = edited((old, new), text=texts.get(name, ""))
        for name, text in texts.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return root

    return upstream


@pytest.fixture
def out(tmp_path):
    """A folder that holds the small specification's backend."""
    folder = tmp_path / "mine"
    result = tosagen("generate", TINY, "--out", folder)
    assert result.exit_code == 0, result.output
    return folder


class Checkout:
    """A copy of the project whose only stored version is the small specification."""

    def __init__(self, folder):
        self.root = folder / "checkout"
        self.site = folder / "site"
        skip = shutil.ignore_patterns("tosa-*.json", "checks", "reviews.json")
        for name in ("codegen", "specs", "templates"):
            shutil.copytree(REPOSITORY / name, self.root / name, ignore=skip)
        shutil.copytree(REPOSITORY / "runtime", self.site / "tosagen")
        (self.root / "specs" / "tosa-1.0.json").write_text(spec_json(read_spec(TINY)))

    def run(self, *arguments):
        return self.python("from tosagen.cli import main; main()", *arguments)

    def python(self, script, *arguments):
        return subprocess.run(
            [sys.executable, "-P", "-c", LAUNCHER + script, self.root, *arguments],
            cwd=self.root,
            env={**os.environ, "PYTHONPATH": str(self.site)},
            capture_output=True,
            text=True,
        )


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path)
    result = checkout.run("generate")
    assert result.returncode == 0, result.stderr
    assert (checkout.root / "generated" / "v1_0" / "mul.py").exists()
    return checkout
