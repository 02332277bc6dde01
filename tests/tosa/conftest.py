import sys
from importlib import import_module

import pytest

from tosagen.codegen.render import render_package


@pytest.fixture
def install(tmp_path, monkeypatch, own_backends):
    """Render a spec as the package `vendor`, in force until the test ends."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(spec, bindings=(), **formats):
        rendered = render_package([spec], bindings, **formats)
        for name, source in rendered.files.items():
            (tmp_path / "vendor" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "vendor" / name).write_text(source)
        import_module("vendor")
        return rendered.notices

    yield install
    for name in [name for name in sys.modules if name.partition(".")[0] == "vendor"]:
        del sys.modules[name]
