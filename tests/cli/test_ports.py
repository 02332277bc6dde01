"""The options for ports and for an accuracy."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from tests.quantization.test_ports import Step
from tests.support.judge import export

LOWER = "lower model.pt2 --spec TOSA-1.0+INT+int16 -o out.tosa --json "


def test_uint8_frames_calibrate_compile_and_run(run):
    frames = np.random.default_rng(0).integers(256, size=(4, 6, 6, 3), dtype=np.uint8)
    np.save("frames.npy", frames)
    np.save("frame.npy", frames[:1])
    options = "--calibration frames.npy --channels-last --port input=uint8,1/255,0 --verify"
    (port,) = json.loads(run(f"{LOWER}{options} --port output0=uint8").stdout)["inputs"]
    assert (port["dtype"], port["scale"], port["zero_point"]) == ("uint8", 1 / 255, 0)
    assert run("run out.tosa frame.npy -o out.npz").exit_code == 0
    assert np.load("out.npz")["output0"].dtype == np.uint8
    assert run("compile out.tosa --spec ethos-u55-128 --format c -o out").exit_code == 0
    with open("out/out_npu.c") as source:
        assert source.read().count('"uint8"') == 2


def test_feedback_and_a_goal(run):
    torch.manual_seed(0)
    torch.export.save(
        export(Step(nn.GRUCell), [torch.randn(1, 4), torch.randn(1, 16)]), "model.pt2"
    )
    np.savez("data.npz", x=np.random.default_rng(0).normal(size=(40, 4)), h=np.zeros((40, 16)))
    result = json.loads(run(LOWER + "--calibration data.npz --feedback h=1 --min-sqnr 46").stdout)
    assert result["inputs"][1] == result["outputs"][1] | {"name": "h"}
    assert result["modules"]["head"]["activations"] == "int16"


def test_techniques_are_turned_off_by_name(run):
    np.save("data.npy", np.random.default_rng(0).normal(size=(400, 3, 6, 6)).astype("f4"))
    command = f"{LOWER}--calibration data.npy --no-verify --without headroom"
    clipped, whole = (
        json.loads(run(command + more).stdout)["inputs"][0] for more in ("", " --without clipping")
    )
    assert whole["scale"] > clipped["scale"]
    assert "'turning' is no technique" in run(f"{command} --without turning").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--min-sqnr 20", "needs --calibration"),
        ("--port input=uint8", "needs --calibration"),
        ("--port input", "not a name and its setting"),
        ("--port input=uint8,1/0", "with or without a scale"),
        ("--feedback h=1 --feedback h=2", "given twice"),
    ],
)
def test_wrong_usage(run, options, message):
    result = run(LOWER + options)
    assert result.exit_code == 2 and message in result.stderr


def test_check_takes_shapes(run):
    sizes = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(nn.Tanh(), (torch.randn(2, 3),), dynamic_shapes=sizes)
    torch.export.save(exported, "model.pt2")
    assert run("check model.pt2 --spec TOSA-1.0+FP").exit_code == 1
    assert run("check model.pt2 --spec TOSA-1.0+FP --shape input=5,3").exit_code == 0
