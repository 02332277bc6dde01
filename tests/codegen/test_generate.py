"""`tosagen generate --out`: minimal diffs, `--check`, and what it leaves alone."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.codegen.samples import (
    TINY,
    TINY_TEXT,
    differing,
    edited,
    operator_text,
    snapshot,
    tosagen,
)
from tosagen.codegen.output import formatting
from tosagen.codegen.reading import read_spec
from tosagen.codegen.store import spec_json

WITHOUT_ABS = edited((operator_text("ABS"), ""))


def changed_by(spec_file, out):
    before = snapshot(out)
    result = tosagen("generate", spec_file, "--out", out)
    assert result.exit_code == 0, result.output
    return differing(before, snapshot(out))


def test_json_and_xml_give_the_same_bytes_in_any_folder(out, write, tmp_path):
    other = tmp_path / "some where" / "my-backend"
    path = write(spec_json(read_spec(TINY)).encode("utf-16"), "spec.json")
    assert tosagen("generate", path, "--out", other).exit_code == 0
    assert snapshot(other) == snapshot(out)
    assert {name for name in snapshot(out) if name.startswith("v") and "/" not in name} >= {"v1_0"}
    assert not (out / "v1_1").exists()


def test_one_changed_row_changes_one_module(out, write):
    path = write(edited(('in_out_t="fp16_t"', 'in_out_t="fp32_t"')))
    assert changed_by(path, out) == ["v1_0/max_pool2d.py"]


def test_a_patch_release_new_words_and_a_new_order_change_nothing(out, write):
    mul, absolute = operator_text("MUL"), operator_text("ABS")
    text = edited(
        (mul, ""),
        (absolute, absolute + mul),
        ('patch="2"', 'patch="3"'),
        ("The window, as [kernel_y, kernel_x]", "How far the window reaches"),
    )
    assert changed_by(write(text), out) == []


def test_unchanged_files_are_not_written_again(out, write):
    before = (out / "v1_0" / "mul.py").stat()
    changed_by(write(WITHOUT_ABS), out)
    after = (out / "v1_0" / "mul.py").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_an_unchanged_run_reads_and_renders_nothing(out, monkeypatch):
    monkeypatch.delattr("tosagen.codegen.importing.read_alone")
    assert "up to date" in tosagen("generate", TINY, "--out", out).stdout


def test_only_changed_sources_go_through_black(out, write, monkeypatch):
    seen, original = [], formatting.format_sources
    monkeypatch.setattr(formatting, "format_sources", lambda s: seen.extend(s) or original(s))
    changed_by(write(edited(('in_out_t="fp16_t"', 'in_out_t="fp32_t"'))), out)
    assert seen == ["v1_0/max_pool2d.py"]


@pytest.mark.parametrize("content", ["", "{", "[]", '{"format 1": {"surprise": 1}}'])
def test_a_damaged_memo_costs_only_time(content, out, own_cache):
    (memo,) = own_cache.rglob("run-*.json")
    memo.write_text(content)
    assert changed_by(TINY, out) == []


DAMAGE = {
    "changed  {}/v1_0/mul.py": lambda path: path.write_text(path.read_text() + "\n"),
    "missing  {}/v1_0/mul.py": lambda path: path.unlink(),
    "stray    {}/v1_0/copy.py": lambda path: shutil.copy(path, path.with_name("copy.py")),
}


@pytest.mark.parametrize("finding", DAMAGE)
def test_check_finds_damage_and_writes_nothing(finding, out):
    assert tosagen("generate", TINY, "--out", out, "--check").exit_code == 0
    DAMAGE[finding](out / "v1_0" / "mul.py")
    before = snapshot(out)
    result = tosagen("generate", TINY, "--out", out, "--check")
    assert result.exit_code == 1
    assert finding.format(out) in result.stdout
    assert snapshot(out) == before


def test_generating_mends_edited_and_missing_files(out):
    clean = snapshot(out)
    (out / "v1_0" / "mul.py").write_text("edited by hand")
    (out / "v1_0" / "abs.py").unlink()
    assert changed_by(TINY, out) == ["v1_0/abs.py", "v1_0/mul.py"]
    assert snapshot(out) == clean


def test_only_its_own_files_are_deleted(out, write):
    copy = shutil.copy(out / "v1_0" / "abs.py", out / "v1_0" / "my_abs.py")
    (out / "notes.txt").write_text("mine")
    result = tosagen("generate", write(WITHOUT_ABS), "--out", out)
    assert not (out / "v1_0" / "abs.py").exists()
    assert (out / "notes.txt").read_text() == "mine"
    assert copy.exists()
    assert f"kept {copy}" in result.stderr


def test_a_module_that_the_user_rewrote_is_not_deleted(out, write):
    (out / "v1_0" / "abs.py").write_text("# mine\n")
    assert "v1_0/abs.py" not in changed_by(write(WITHOUT_ABS), out)


def test_a_version_that_goes_leaves_no_folder(out, write):
    changed_by(write(TINY_TEXT.replace('minor="0"', 'minor="1"')), out)
    assert (out / "v1_1").exists()
    assert not (out / "v1_0").exists()


def test_the_manifest_cannot_reach_outside_the_folder(out, tmp_path):
    outside = shutil.copy(out / "v1_0" / "abs.py", tmp_path / "outside.py")
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["generated_by_tosagen"] += ["../outside.py", str(outside)]
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert changed_by(TINY, out) == ["manifest.json"]
    assert outside.exists()


def test_a_newer_manifest_is_refused(out):
    (out / "manifest.json").write_text('{"format": 2, "files": {}}')
    result = tosagen("generate", TINY, "--out", out)
    assert result.exit_code == 1
    assert "format 2 is newer" in result.stderr


@pytest.mark.parametrize("name", ["__init__.py", "manifest.json"])
def test_a_file_of_the_users_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("mine")
    result = tosagen("generate", TINY, "--out", tmp_path)
    assert result.exit_code == 1
    assert f"{name}: tosagen did not write this" in result.stderr
    assert snapshot(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("inside", ["", "below"])
def test_a_file_is_no_output_folder(inside, write):
    path = write("mine", "file")
    assert tosagen("generate", TINY, "--out", path / inside).exit_code == 1
    assert path.read_text() == "mine"


def test_a_binding_whose_operator_is_absent_is_skipped_with_a_notice(out):
    again = tosagen("generate", TINY, "--out", out, "--notices")
    assert again.exit_code == 0
    assert "aten.where.self" in again.stderr


def test_notices_appear_only_for_a_version_that_changes(out, write):
    assert tosagen("generate", TINY, "--out", out).stderr == ""
    later = write(edited(('minor="0"', 'minor="1"')))
    said = tosagen("generate", TINY, later, "--out", out).stderr
    assert "TOSA 1.1: there is no SELECT" in said and "TOSA 1.0" not in said


def test_a_cut_down_package_replaces_its_version(out):
    script = (
        "import mine.v1_0, tosagen\n"
        "for text in ('TOSA-1.0+FP', 'TOSA-1.1+FP'):\n"
        "    spec = tosagen.TosaSpecification.create_from_string(text)\n"
        "    print(spec.backend.package, spec.supports('MUL'), spec.supports('ADD'))\n"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=out.parent, capture_output=True, text=True
    )
    assert run.stdout == "mine.v1_0 True False\ntosagen.generated.v1_1 True True\n", run.stderr


def test_help_loads_neither_torch_nor_the_generator():
    script = (
        "import sys\n"
        "from tosagen.cli import main\n"
        "for name in main.commands: main([name, '--help'], standalone_mode=False)\n"
        "assert not {'torch', 'numpy', 'black', 'tosagen.codegen'} & sys.modules.keys()\n"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Examples:") == run.stdout.count("Usage:") > 1
