"""A version that tosa-tools does not know is written, read and run, from its own package."""

import re
import sys
from importlib import import_module

import pytest
import torch

import tosagen
from tests.codegen import samples
from tests.support.arm_tools import TOOLS
from tests.support.judge import assert_close, export
from tosagen.backend.wire.write import write

SPEC = "TOSA-1.99+FP"
ADDED = "".join(samples.operator_text("ABS").replace("ABS", op) for op in ("IDENTITY", "SOFTSIGN"))
XML = samples.edited(('minor="0"', 'minor="99"'), ("<operator>", ADDED + "<operator>"))
SCHEMA = (TOOLS / "tosa.fbs").read_text()
SCHEMA = re.sub(r"(\nenum Op\b[^}]*)}", r"\1 SOFTSIGN }", SCHEMA)
SCHEMA = re.sub(r"(\nunion Attribute\b[^}]*)}", r"\1 SoftsignAttribute }", SCHEMA)
SCHEMA += "table SoftsignAttribute {}"


@pytest.fixture
def install(tmp_path, monkeypatch, own_backends):
    """Generate the package and import it. Gives the generator's warnings."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)

    def install(schema=SCHEMA, pseudocode=None):
        for name, text in {"tosa.xml": XML, "tosa.fbs": schema, **(pseudocode or {})}.items():
            (tmp_path / "spec" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "spec" / name).write_text(text)
        sources = tmp_path / "spec", tmp_path / "spec" / "tosa.fbs"
        result = samples.tosagen("generate", *sources, "--out", tmp_path / "newest")
        assert result.exit_code == 0, result.output
        import_module("newest")
        return result.stderr

    yield install
    for name in [name for name in sys.modules if name.partition(".")[0] == "newest"]:
        del sys.modules[name]


def model(x):
    return x.abs() * torch.linspace(-1, 1, 2048)


def test_it_is_written_read_and_run_and_a_new_operator_is_named(install, tmp_path):
    assert "SOFTSIGN (new)" in install()
    x = torch.randn(2048)
    exported = export(model, [x])
    assert "runs as" in str(tosagen.check(exported, SPEC))
    tosagen.lower(exported, SPEC).save(tmp_path / "model.tosa")
    program = tosagen.load(tmp_path / "model.tosa")
    assert program.spec.version == (1, 99)
    with pytest.warns(UserWarning, match="was not compared"):
        assert_close(program.run(x), model(x))

    graph = tosagen.TosaGraph(SPEC)
    tensor = graph.add_input([2048], tosagen.DType.FP32)
    graph.outputs = graph.emit("SOFTSIGN", {"input1": tensor})
    (tmp_path / "new.tosa").write_bytes(write(graph))
    program = tosagen.load(tmp_path / "new.tosa")
    assert program.operator_counts == {"SOFTSIGN": 1}
    with pytest.raises(tosagen.TosagenError, match=r"SOFTSIGN \(new\)"):
        program.run(x)


def test_an_operator_that_computes_something_else_is_not_run(install):
    assert "ABS (another computation)" in install(pseudocode=samples.PSEUDOCODE)
    exported = export(torch.abs, [x := torch.randn(4)])
    report = tosagen.check(exported, SPEC)
    assert report.ok and "cannot run it" in str(report)
    with pytest.raises(tosagen.TosagenError, match=r"ABS \(another computation\)"):
        tosagen.lower(exported, SPEC).run(x)
    verdict = str(tosagen.compile(exported, SPEC, format="tosa").verification)
    assert verdict.startswith("Not verified") and "another computation" in verdict


def test_check_refuses_what_the_schema_cannot_hold(install):
    install(re.sub(r"\bCONST,", "LITERAL,", SCHEMA))
    exported = export(model, [torch.randn(2048)])
    (problem,) = tosagen.check(exported, SPEC)
    with pytest.raises(tosagen.TosagenError, match="cannot hold the Op CONST") as caught:
        tosagen.lower(exported, SPEC)
    assert problem.reason == str(caught.value)
