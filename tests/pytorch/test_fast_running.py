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


class Strided(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).as_strided((4, 50), (7, 3))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(96, 80), (3, 40, 96)),
        (lambda: nn.Linear(96, 80, bias=False), (40, 96)),
        (lambda: nn.Conv2d(6, 16, (3, 2), (2, 1), (1, 0), (1, 2), 2), (3, 6, 40, 40)),
        (lambda: nn.Conv2d(16, 32, 3, groups=16, bias=False), (3, 16, 20, 20)),
        (lambda: nn.Conv2d(1, 64, 1), (3, 1, 40, 40)),
        (lambda: nn.Sequential(nn.Conv2d(8, 8, 3), nn.MaxPool2d(2), nn.Flatten()), (3, 8, 20, 20)),
        (lambda: Strided(8, 8, 3), (3, 8, 20, 20)),
    ],
)
@torch.no_grad()
def test_a_large_layer_gives_pytorchs_values_at_any_size_and_strides(layer, shape):
    torch.manual_seed(0)
    module, x = layer().eval(), torch.randn(shape)
    sizes = [{0: torch.export.Dim.AUTO}]
    model = unlift(torch.export.export(module, (x,), dynamic_shapes=sizes))
    inputs = [x, x[:2], x.mT.contiguous().mT, *[x[:0]] * (type(module) is not Strided)]
    for (got,), each in zip(FastRunner(model).run([y] for y in inputs), inputs, strict=True):
        torch.testing.assert_close(got, module(each))
