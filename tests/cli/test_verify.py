"""What `tosagen lower --verify` tells the user."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.judge import export
from tests.support.quantized import Net

VERIFY = "lower model.pt2 -o out.tosa --verify --spec"
CALIBRATED = f"{VERIFY} TOSA-1.0+INT --calibration samples.npy --verify-seconds inf"


def save(model, samples):
    torch.export.save(export(model, [samples[0]]), "model.pt2")
    np.save("samples.npy", samples.numpy())


def test_each_output_is_set_against_both_references_on_several_samples(run):
    save(lambda x: (x * 100, x.tanh()), torch.randn(20, 2, 8))
    rows = json.loads(run(f"{CALIBRATED} --json").stdout)["verification"]
    assert [(row["output"], row["against"], row["samples"]) for row in rows] == [
        (output, reference, 4)
        for reference in ("float model", "quantised program")
        for output in ("output0", "output1")
    ]
    assert all(0.001 < row["error"] < 0.03 for row in rows[:2])
    assert all(row["error"] < 1e-6 for row in rows[2:])


def test_a_loss_in_a_later_sample_and_a_small_output_fails(run):
    samples = torch.randn(4, 2, 64).round()
    samples[0], samples[1:, 1] = 200, samples[1:, 1] / 100
    samples[0, 1] = 0
    save(lambda x: (x[0], x[1]), samples)
    result = run(f"{CALIBRATED} --json --min-sqnr off --tolerance 0.1 --without headroom")
    verdicts = [row["ok"] for row in json.loads(result.stdout)["verification"]]
    assert (result.exit_code, verdicts) == (1, [True, False, True, True])


@pytest.mark.parametrize("name", ['a"b', "a\nb", "a\\b", "'\"\n"])
@pytest.mark.parametrize("line", [f"{VERIFY} TOSA-1.0+FP"])
def test_names_stay_text(run, name, line):
    layers = nn.ModuleDict({name: nn.Linear(4, 4)})
    save(Net(lambda m, x: {name: m.layers[name](x)}, layers=layers), torch.randn(8, 2, 4))
    result = run(line)
    assert result.exit_code == 0 and "within" in result.stdout


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_state_is_carried_from_sample_to_sample(run, decomposed):
    samples = torch.rand(6, 16)
    exported = export(Net(lambda m, x: m.total.add_(x) * 2, total=torch.zeros(16)), [samples[0]])
    torch.export.save(exported.run_decompositions() if decomposed else exported, "model.pt2")
    np.save("samples.npy", samples.numpy())
    assert run(CALIBRATED).exit_code == 0
