import pytest
import torch
from click.testing import CliRunner
from torch import nn

from tests.support.judge import export
from tosagen.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in a folder that holds model.pt2, a small CNN."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5)).eval()
    torch.export.save(export(model, [torch.randn(1, 3, 6, 6)]), "model.pt2")
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)
