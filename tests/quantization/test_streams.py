"""Residual streams, which are centred and rotated in the weights around them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, INT16, Net, lower, sqnr
from tests.support.residual import ROWS, WIDTH, Block, spiky, stack


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class HandWrittenNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.weight * (x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt())


def lowered(model, samples, spec=INT16, **options):
    options = {"min_sqnr_db": None} | options
    quantized = tosagen.quantize(export(model, samples[:1]), samples[1:], spec, **options)
    return lower(quantized, spec)


def convolutions(program):
    return program.operator_counts["CONV2D"]


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm, HandWrittenNorm])
def test_a_stream_is_rotated_by_one_product_at_each_end(norm):
    model, samples = stack(norm), spiky()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    rotated, plain = (lowered(model, samples, without=x) for x in ([], ["rotation"]))
    assert convolutions(rotated) == convolutions(plain) + 2
    assert rotated.inputs[0].dtype == rotated.outputs[0].dtype == torch.int8
    assert sqnr(rotated.run(samples[0]), model(samples[0])) > 30
    assert all(torch.equal(before[name], x) for name, x in model.state_dict().items())


@pytest.mark.parametrize("norm", [nn.LayerNorm, HandWrittenNorm])
def test_the_change_of_basis_is_exact(norm):
    model, samples = stack(norm), spiky()
    wide = {"activations": torch.int16, "weights": torch.int16}
    program = lowered(model, samples, modules={"": wide})
    assert convolutions(program) == 2 * 12 + 2
    assert sqnr(program.run(samples[0]), model(samples[0])) > 60


@pytest.mark.parametrize("spec", [INT, "ethos-u55-128"])
def test_norms_compute_no_mean_where_the_layers_write_centred_rows(spec):
    model, samples = stack(), [x + 3 for x in randn(9, 1, ROWS, WIDTH)]
    for block in model[:-1]:
        block.down.bias += 2
    centred, plain = (
        lowered(model, samples, spec, without=["rotation", *x]) for x in ([], ["centring"])
    )
    assert centred.operator_counts["REDUCE_SUM"] <= plain.operator_counts["REDUCE_SUM"] - 6
    figures = [sqnr(each.run(samples[0]), model(samples[0])) for each in (centred, plain)]
    assert figures[0] > max(figures[1] - 0.5, 30)


@pytest.mark.parametrize(
    "ending",
    [
        lambda m, x: x,
        lambda m, x: x.mean(1),
        lambda m, x: x[..., :64] * x[..., 64:],
        lambda m, x: m.head(x),
        lambda m, x: m.head(m.norm(x[:, 0])),
        lambda m, x: m.norm(x.transpose(0, 1)),
        lambda m, x: m.blocks[-1](x + m.other(x).relu()),
        lambda m, x: F.layer_norm(x, x.shape[1:]),
    ],
)
def test_whatever_else_reads_a_stream_gets_its_own_values(ending):
    parts = {"blocks": stack()[:-1], "norm": nn.LayerNorm(WIDTH)}
    parts |= {"head": nn.Linear(WIDTH, 8), "other": nn.Linear(WIDTH, WIDTH)}
    model, samples = Net(lambda m, x: ending(m, m.blocks(x)), **parts), [x + 1 for x in spiky(33)]
    assert sqnr(lowered(model, samples).run(samples[0]), model(samples[0])) > 25


def test_two_streams_may_start_from_one_tensor():
    def forward(m, x):
        y = m.norm(x)
        return m.left(x + m.first(y)), m.right(x - m.second(y))

    layers = {key: nn.Linear(WIDTH, WIDTH) for key in ("first", "second")}
    model, samples = (
        Net(forward, norm=Block(nn.LayerNorm).norm, left=stack(), right=stack(), **layers),
        spiky(),
    )
    assert sqnr(lowered(model, samples).run(samples[0]), model(samples[0])) > 30


def test_an_embedding_that_is_also_returned_keeps_an_int8_port():
    model = Net(lambda m, x: (m.blocks(y := x.tanh()), y.flatten()), blocks=stack())
    assert {port.dtype for port in lowered(model, spiky()).outputs} == {torch.int8}


@pytest.mark.parametrize("batch_first", [False, True])
def test_pytorchs_own_encoder_is_followed_through_its_views(batch_first):
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 64, batch_first=batch_first, norm_first=True)
    model = nn.TransformerEncoder(layer, 3, nn.LayerNorm(WIDTH), enable_nested_tensor=False).eval()
    samples = [x if batch_first else x.transpose(0, 1) for x in spiky()]
    with torch.enable_grad():  # PyTorch's fused layer would otherwise be exported.
        centred, plain = (lowered(model, samples, without=x) for x in ([], ["centring"]))
    assert centred.operator_counts["REDUCE_SUM"] <= plain.operator_counts["REDUCE_SUM"] - 6
    assert sqnr(centred.run(samples[0]), model(samples[0])) > 28


def test_a_rotated_stream_keeps_its_dynamic_size():
    model, samples = stack(), spiky()
    rows = torch.export.Dim("rows", max=64)
    exported = torch.export.export(model, (samples[0],), dynamic_shapes=[{1: rows}])
    quantized = tosagen.quantize(exported, samples[1:], INT16, dynamic=True)
    program, x = tosagen.lower(quantized, INT16, shapes={"input": (1, 7, WIDTH)}), samples[0][:, :7]
    assert convolutions(program) == 14 and sqnr(program.run(x), model(x)) > 30


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize("hidden_by", [0.0, 1e-3])
def test_a_huge_channel_that_the_norms_hide_is_not_spread_over_the_rest(norm, hidden_by):
    model, samples = stack(norm), spiky()
    model[0].down.weight[5] *= 3000
    for each in (module for module in model.modules() if isinstance(module, norm)):
        each.weight[5] = hidden_by
    figures = [
        sqnr(lowered(model, samples, without=x).run(samples[0]), model(samples[0]))
        for x in ([], ["rotation", "centring"])
    ]
    assert figures[0] > figures[1] - 0.5
