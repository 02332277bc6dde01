"""`compile` executes the command stream that it ships, and so can its user."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import tosagen
from tests.support.judge import export
from tests.support.vela import U55, U85
from tosagen import TosagenError
from tosagen.cli.run import run
from tosagen.deploy.ethos_u.stream import pooling
from tosagen.deploy.ethos_u.stream.accumulators import accumulate
from tosagen.deploy.ethos_u.stream_check import MiscompilationError, StreamCheck

pytestmark = pytest.mark.vela


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.pool, self.last = nn.Conv1d(3, 8, 3), nn.MaxPool1d(2), nn.Conv1d(8, 4, 1)
        self.register_buffer("mean", torch.ones(1, 4, 4))

    def forward(self, unused, x):
        self.mean.copy_(0.5 * self.mean + self.last(self.pool(self.first(x))))
        return self.mean.clone()


@pytest.fixture(scope="module")
def samples():
    torch.manual_seed(0)
    return [(torch.randn(2), torch.randn(1, 3, 10)) for _ in range(8)]


@pytest.fixture(scope="module")
def compiled(samples):
    exported = export(Smoother().eval(), samples[0])
    return tosagen.compile(exported, U55, calibration=samples)


def test_the_stream_runs_like_the_program_with_a_state_of_its_own(compiled, samples):
    assert compiled.stream_check == StreamCheck(4, is_random=False)
    compiled.program.reset()
    expected = [compiled.program.run(*sample)[0] for sample in samples[:3]]
    for _ in range(2):
        compiled.reset()
        for sample, wanted in zip(samples, expected, strict=False):
            assert torch.equal(compiled.run(*sample)[0], wanted)


def test_a_file_is_checked_on_random_codes(compiled):
    assert tosagen.compile(compiled.program, U85).stream_check == StreamCheck(1, is_random=True)


def test_there_is_no_stream_without_an_npu(compiled, samples):
    with pytest.raises(TosagenError, match="no single command stream"):
        tosagen.compile(compiled.program, U55, format="tosa").run(*samples[0])


def test_a_difference_is_traced_to_its_layer(compiled, monkeypatch):
    def with_zero_maxima(machine, sums, combine=np.add):
        return accumulate(machine, sums * (combine is not np.maximum), combine)

    monkeypatch.setattr(pooling, "accumulate", with_zero_maxima)
    with pytest.raises(MiscompilationError, match=r"values of output 0 differ(.|\n)* is pool, at"):
        tosagen.compile(compiled.program, U55)
    assert tosagen.compile(compiled.program, U55, verify=False).stream_check is None


def test_the_command_runs_velas_output(compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled.save(".")
    random = np.random.default_rng(0)
    codes = [
        random.integers(-128, 128, port.shape, np.int8) for port in compiled.program.inputs[1:]
    ]
    for name, array in {"x": codes[0], "mean": codes[1], "floats": codes[0] / 2}.items():
        np.save(name, array)

    def command(*files):
        return CliRunner().invoke(run, [*files, "-o", "out.npz"])

    assert command("model_vela.npz", "x.npy", "mean.npy").exit_code == 0
    expected = compiled.npu.execute([np.zeros(2, np.int8), *codes])
    with np.load("out.npz") as results:
        assert [y.tobytes() for y in results.values()] == [y.tobytes() for y in expected]
    (tmp_path / "cut.npz").write_bytes(compiled.npu.archive[:-50])
    for files, message in [
        (["model_vela.npz", "x.npy"], "takes 2 inputs, not 1"),
        (["model_vela.npz", "floats.npy", "mean.npy"], "takes integer codes of 8 bits"),
        (["model_vela.npz", "mean.npy", "x.npy"], "input 0 must be 30 integers"),
        (["cut.npz", "x.npy", "mean.npy"], "cut.npz: this is not an intact .npz file"),
    ]:
        assert message in str(command(*files).exception)
