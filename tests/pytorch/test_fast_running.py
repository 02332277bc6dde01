import pytest
import torch
from torch import nn

from tosagen import quantize
from tosagen.pytorch.graphs.fast_running import FastRunner
from tosagen.pytorch.graphs.lifting import unlift
from tosagen.pytorch.graphs.running import Runner


@pytest.mark.parametrize("activations", [torch.int8, torch.int16])
@pytest.mark.parametrize("per_channel", [True, False])
@torch.no_grad()
def test_it_gives_the_bits_that_pytorch_gives(activations, per_channel):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.ConvTranspose2d(8, 4, 2)
    x = torch.randn(2, 3, 12, 12)
    exported = torch.export.export(nn.Sequential(*layers).eval(), (x,))
    options = {"activations": activations, "per_channel": per_channel, "min_sqnr_db": None}
    model = unlift(quantize(exported, [x], "ethos-u85-256", **options))
    extreme = 3 * x
    extreme[0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    samples = [[x], [extreme], [x.mT]]
    fast, plain = (torch.cat([y for (y,) in r(model).run(samples)]) for r in (FastRunner, Runner))
    assert fast.equal(plain) and len(plain.unique()) > 100


@torch.no_grad()
def test_a_watched_tensor_is_not_overwritten():
    x, layer = torch.randn(4, 8), nn.Linear(8, 8)
    model, seen = unlift(torch.export.export(nn.Sequential(layer, nn.ReLU()), (x,))), []
    watchers = {node: [seen.append] for node in model.graph.nodes if node.name == "linear"}
    ((y,),) = FastRunner(model, watchers).run([[x]], watchers)
    assert seen[0].equal(layer(x)) and y.equal(layer(x).relu())
