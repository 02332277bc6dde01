"""`tosagen lower` and `tosagen check`."""

import json
import os
import pty
import subprocess
import termios
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

import tosagen
from tests.support.judge import TOOLS, export, run_tool, validate

LOWER = "lower model.pt2 --spec tosa-1.0+fp -o out.tosa"
QUANTISE = "lower model.pt2 --spec TOSA-1.0+INT -o out.tosa --calibration"
IMAGES = np.random.default_rng(0).normal(size=(8, 3, 6, 6))


def test_lower_verifies_and_summarises(run):
    result = run(LOWER + " --verify")
    assert (result.exit_code, result.stderr) == (0, "")
    size = Path("out.tosa").stat().st_size
    for part in (f"{size:,} bytes", "float32[1, 3, 6, 6]", "2 CONV2D", "within 0.0001"):
        assert part in result.stdout
    validate(Path("out.tosa").read_bytes(), "TOSA-1.0+FP")


@pytest.mark.parametrize("shape", [(8, 3, 6, 6), (8, 1, 3, 6, 6)])
def test_calibration_quantises(run, shape):
    np.save("images.npy", IMAGES.reshape(shape))
    summary = json.loads(run(QUANTISE + " images.npy --verify --json --without headroom").stdout)
    assert summary["ok"] and 0 < summary["verification"][0]["error"] < 0.05
    assert summary["inputs"][0]["dtype"] == "int8"
    assert summary["inputs"][0]["scale"] == pytest.approx(np.ptp(IMAGES) / 255, rel=0.2)
    validate(Path("out.tosa").read_bytes(), "TOSA-1.0+INT")


def test_a_module_takes_every_setting_that_the_search_can_choose(run):
    np.save("images.npy", IMAGES)
    words = "int16-outputs,int16-weights,int16-probabilities,compensated"
    result = run(f"{QUANTISE} images.npy --json --no-verify --module ={words}")
    setting = dict.fromkeys(("outputs", "weights", "probabilities"), torch.int16)
    modules = {"": setting | {"compensated": True}}
    quantized = tosagen.quantize(
        torch.export.load("model.pt2"), "images.npy", "TOSA-1.0+INT", modules=modules
    )
    assert json.loads(result.stdout)["outputs"][0]["dtype"] == "int16"
    assert Path("out.tosa").read_bytes() == tosagen.lower(quantized, "TOSA-1.0+INT").flatbuffer


def test_named_arrays_keyword_inputs_and_a_short_last_batch(run):
    class Mixer(nn.Module):
        def forward(self, x, *, y):
            return x + y

    exported = torch.export.export(Mixer(), (torch.randn(2, 4),), {"y": torch.randn(2, 4)})
    torch.export.save(exported, "model.pt2")
    ramp = np.linspace(-1, 1, 20).reshape(5, 4)
    np.savez("data.npz", y=ramp * 100, x=ramp)
    x, y = json.loads(run(QUANTISE + " data.npz --verify --json").stdout)["inputs"]
    assert y["scale"] == pytest.approx(100 * x["scale"], rel=0.05)
    np.savez("data.npz", a=ramp, b=ramp)
    assert "inputs are x, y" in run(QUANTISE + " data.npz").stderr


def test_a_failed_verification_keeps_the_old_file(run):
    np.save("images.npy", IMAGES)
    Path("out.tosa").write_text("old")
    result = run(QUANTISE + " images.npy --tolerance 1e-5")
    assert result.exit_code == 1 and "ABOVE" in result.stdout
    assert Path("out.tosa").read_text() == "old"


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_file_lowers_quietly_in_a_fresh_process(run):
    sample = (torch.randn(1, 3, 6, 6),)
    quantized = tosagen.quantize(torch.export.load("model.pt2"), [sample], "TOSA-1.0+INT")
    torch.export.save(quantized, "model.pt2")
    line = "lower model.pt2 --spec TOSA-0.80+BI -o out.tosa --verify"
    done = subprocess.run([TOOLS / "tosagen", *line.split()], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "zero point" in done.stdout
    np.save("images.npy", IMAGES)
    assert "already quantised" in run(QUANTISE + " images.npy").stderr


def test_progress_shows_on_a_terminal(run):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([TOOLS / "tosagen", *LOWER.split()], stderr=terminal, check=True)
    assert b"Loading model.pt2" in os.read(screen, 4096)


@pytest.mark.parametrize("spec", ["TOSA-0.80+MI", "TOSA-1.1+FP"])
@pytest.mark.filterwarnings("ignore")
def test_by_products(run, spec):
    line = f"lower model.pt2 --spec {spec} -o out.tosa --mlir m.mlir --trace t.json --test-dir test"
    assert run(line).exit_code == 0
    assert "tosa.conv2d" in Path("m.mlir").read_text()
    assert "aten.linear.default" in {e["target"] for e in json.loads(Path("t.json").read_text())}
    run_tool("tosa_reference_model", "--test_desc", "test/desc.json")
    expected = torch.export.load("model.pt2").module()(torch.from_numpy(np.load("test/input0.npy")))
    np.testing.assert_allclose(np.load("test/output0.npy"), expected.detach(), atol=1e-5)


def truncate(path):
    path.write_bytes(path.read_bytes()[:3000])


def flip_a_weight(path):
    weights = torch.export.load(path).state_dict["0.weight"].detach().numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, weights[::-1]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (truncate, "damaged"),
        (flip_a_weight, "damaged"),
        (Path.unlink, "No such file"),
        (lambda path: path.write_bytes(b""), "not an exported program"),
        (lambda path: torch.save(nn.Linear(2, 2).state_dict(), path), "torch.export.save"),
        (lambda path: torch.jit.script(nn.Linear(2, 2)).save(str(path)), "no exported programs"),
    ],
)
def test_a_bad_model_file(run, spoil, cause):
    spoil(Path("model.pt2"))
    for line in (LOWER, "check model.pt2 --spec TOSA-1.0+FP"):
        result = run(line)
        assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1
        assert "model.pt2" in result.stderr and cause in result.stderr


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (IMAGES.transpose(0, 2, 3, 1), "not [N, 1, 3, 6, 6] or [N, 3, 6, 6]"),
        (IMAGES[:0], "no samples"),
        (IMAGES.astype("u1"), "uint8"),
        (IMAGES * np.nan, "NaN"),
        (np.array([{}]), "of numbers"),
    ],
)
def test_bad_calibration_data(run, array, cause):
    np.save("images.npy", array)
    result = run(QUANTISE + " images.npy")
    assert result.exit_code == 1 and "images.npy" in result.stderr and cause in result.stderr


@pytest.mark.parametrize("output", ["missing/out.tosa", "new/", ".", "model.pt2", "/dev/full"])
def test_an_unwritable_output(run, output):
    before = Path("model.pt2").read_bytes()
    result = run(f"lower model.pt2 --spec TOSA-1.0+FP -o {output}")
    assert result.exit_code == 1 and f"cannot write {output}" in result.stderr
    assert Path("model.pt2").read_bytes() == before


def test_check_and_refusals_as_json(run):
    assert run("check model.pt2 --spec TOSA-1.0+FP").exit_code == 0
    torch.export.save(export(lambda x: x.bfloat16(), [torch.randn(2)]), "model.pt2")
    for line in ("check model.pt2 --spec TOSA-1.0+FP", LOWER):
        result = run(line + " --json")
        assert result.exit_code == 1
        assert json.loads(result.stdout)["problems"][0]["remedies"] == ["+bf16"]
    assert not Path("out.tosa").exists()


def test_usage_and_a_misspelt_spec(run):
    assert run("lower model.pt2").exit_code == 2
    assert "did you mean 'int16'" in run("check model.pt2 --spec TOSA-1.0+INT+int61").stderr


def test_parts_of_a_spec_can_precede_the_version(run):
    assert "TOSA-1.0+FP+8k" in run("check model.pt2 --spec fp+tosa-1.0+8K").stdout


@pytest.mark.parametrize(
    "line",
    ["check absent.pt2 --spec TOSA-1.0+FP", "ops conv --spec TOSA-1.0+FP", LOWER + " --spec FP"],
)
def test_every_error_is_json_if_asked(run, line):
    result = run(line + " --json")
    assert result.exit_code == 1 and json.loads(result.stdout)["error"] in result.stderr


def test_calibration_is_silent_when_piped(run):
    np.save("images.npy", IMAGES.astype(np.longdouble))
    for line in (QUANTISE + " images.npy", "ops aten.gelu --spec TOSA-1.0+INT"):
        result = run(line)
        assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "shape", [b"(8, 3, 6, 6 , }" + b" " * 16, b"(80000000000000000, 3, 6, 6), }"]
)
def test_a_damaged_calibration_header(run, shape):
    np.save("images.npy", IMAGES)
    path = Path("images.npy")
    path.write_bytes(path.read_bytes().replace(b"(8, 3, 6, 6), }" + b" " * 16, shape))
    result = run(QUANTISE + " images.npy")
    assert result.exit_code == 1 and result.stderr.startswith("error: images.npy: it ")


def test_the_test_folder_names_the_variables(run):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    torch.export.save(export(Total(), [torch.tensor([1.0, 2.0])]), "model.pt2")
    assert run("lower model.pt2 --spec TOSA-1.0+FP+var -o out.tosa --test-dir test").exit_code == 0
    run_tool("tosa_reference_model", "--test_desc", "test/desc.json")
    assert np.load("test/variable0.npy").tolist() == [2, 3]


Pair = namedtuple("Pair", "first second")


@dataclass
class Result:
    pair: Pair
    rest: torch.Tensor


def test_outputs_in_types_that_the_command_cannot_import(run):
    pytree._register_namedtuple(Pair, serialized_type_name="mine.Pair")
    torch.export.register_dataclass(Result, serialized_type_name="mine.Result")
    exported = export(lambda x: Result(Pair(x + 1, x * 2), -x), [torch.randn(2)])
    torch.export.save(exported, "model.pt2")
    for name in ("mine.Pair", "mine.Result"):
        del pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]
    summary = json.loads(run(LOWER + " --verify --json").stdout)
    assert summary["ok"] and len(summary["verification"]) == 3


def test_each_command_prints_the_graph_after_a_pass(run):
    lowered = run("lower model.pt2 --spec TOSA-1.0+FP -o m.tosa --no-verify --print-after layouts")
    assert lowered.stderr.count("# after ") == 1 and "CONV2D" in lowered.stderr
    converted = run("convert m.tosa --spec TOSA-1.1+FP -o n.tosa --print-after legalize")
    assert converted.stderr.startswith("# after legalize\n") and "CONV2D" in converted.stderr
    misspelt = run("compile m.tosa --spec ethos-u55-128 -o out --print-after layout")
    assert misspelt.exit_code and "there is no pass 'layout'" in misspelt.stderr
