"""Black, in this process and in a pool."""

import pytest

from tosagen.codegen.output import formatting
from tosagen.codegen.problems import SpecError


@pytest.fixture(params=[1, 2], autouse=True)
def cores(request, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(request.param), raising=False)


SOURCES = {f"m{size}.py": f"x='{'a' * size}'" for size in range(12)}


def test_each_file_gets_its_own_result():
    expected = {f"m{size}.py": f'x = "{"a" * size}"\n' for size in range(12)}
    assert formatting.format_sources(SOURCES) == expected


def test_invalid_python_is_reported_by_file():
    with pytest.raises(SpecError, match=r"^broken\.py: the templates gave invalid Python"):
        formatting.format_sources({**SOURCES, "broken.py": "def ("})
