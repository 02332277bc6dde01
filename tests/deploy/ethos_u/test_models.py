"""Whole models for each NPU: accurate on the reference model, and exact in Vela's stream."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tosagen
from tests.deploy.ethos_u.streams import recorded
from tests.support.judge import export, validate
from tests.support.quantized import Net, quantize, sqnr
from tests.support.residual import spiky, stack
from tests.support.vela import SYSTEMS, U55, U85, compile_for, stream_fault
from tosagen.backend.wire.read import read

pytestmark = [pytest.mark.slow, pytest.mark.vela]


def attend(x, **options):
    return F.scaled_dot_product_attention(x, x.flip(-1), x, **options)


MODELS = {
    "softmaxes": lambda: (
        Net(lambda m, x: (x.softmax(-1), x.log_softmax(1), (x @ x.mT).softmax(-1))),
        randn(2, 9, 12),
    ),
    "norms": lambda: (
        nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.RMSNorm(6), nn.InstanceNorm2d(4)),
        randn(1, 4, 5, 6),
    ),
    "masked_attention": lambda: (
        Net(lambda m, x, mask: (attend(x, is_causal=True), attend(x, attn_mask=mask))),
        randn(1, 2, 6, 8),
        torch.rand(6, 6) < 0.6,
    ),
    "recurrent": lambda: (
        Net(lambda m, x: m.b(m.a(x)[0])[0], a=nn.LSTM(4, 8), b=nn.GRU(8, 8)),
        randn(3, 1, 4),
    ),
    "decoder": lambda: (
        nn.Sequential(
            nn.Conv2d(3, 4, 7, 4, 3, padding_mode="reflect"),
            nn.ConvTranspose2d(4, 4, 5, 3, 1),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.Upsample(scale_factor=1.5),
            nn.MaxPool2d(4),
        ),
        randn(1, 3, 12, 12),
    ),
}


def lowered(model, inputs, npu, **options):
    quantized = tosagen.quantize(
        export(model.eval(), inputs), [inputs], npu, min_sqnr_db=None, **options
    )
    return tosagen.lower(quantized, npu)


@pytest.mark.parametrize(
    ("npu", "activations"), [(U55, torch.int8), (U55, torch.int16), (U85, torch.int8)], ids=str
)
@pytest.mark.parametrize("name", MODELS)
def test_models_are_accurate_and_compile(name, npu, activations):
    torch.manual_seed(0)
    model, *inputs = MODELS[name]()
    program = lowered(model, tuple(inputs), npu, activations=activations)
    validate(program.flatbuffer, npu)
    assert sqnr(program.run(*inputs), model(*inputs)) >= 25
    assert stream_fault(npu, *recorded(program, [inputs])) is None


def test_booleans_cross_an_npu_without_them_as_int8():
    inputs = (torch.arange(-4.0, 4.0), torch.arange(8) % 3 == 0)
    program = lowered(Net(lambda m, x, mask: (x > 0.5) ^ mask), inputs, U55)
    ports = program.inputs[1], program.outputs[0]
    assert [(port.dtype, port.torch_dtype) for port in ports] == [(torch.int8, torch.bool)] * 2
    torch.testing.assert_close(program.run(*inputs), ((inputs[0] > 0.5) ^ inputs[1],))
    compile_for(U55, program.flatbuffer)


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(9000, 8), nn.Embedding(5, 8)

    def forward(self, ids):
        return self.words(ids) + self.places(torch.tensor([3, 0, 1] * 80))


def test_check_and_lower_name_the_layer_and_the_limit():
    ids = (torch.arange(240),)
    quantized = tosagen.quantize(export(Embedded(), ids), [ids], U55, min_sqnr_db=None)
    (problem,) = report = tosagen.check(quantized, U55)
    assert (problem.module, problem.file) == ("words", __file__)
    assert "self.words(ids)" in problem.source
    assert "Ethos-U55 has no GATHER" in problem.reason and "inputs_embeds" in problem.reason
    with pytest.raises(tosagen.TosagenError) as caught:
        tosagen.lower(quantized, U55)
    assert caught.value.report == report
    assert tosagen.check(quantized, U85).ok


def test_limits_are_listed_beside_other_problems():
    model = Net(lambda m, ids: torch.linalg.det(m.words(ids)), words=nn.Embedding(2000, 3))
    ids = (torch.arange(3000).view(-1, 3) % 2000,)
    report = tosagen.check(tosagen.quantize(export(model, ids), [ids], U55, min_sqnr_db=None), U55)
    assert "words" in [problem.module for problem in report] and len(report) > 1


def test_a_vendors_limits_are_met_by_rewriting_or_named(tmp_path):
    def spec(**most):
        path = tmp_path / "acme.json"
        others = {op: {} for op in ("RESCALE", "RESHAPE", "TRANSPOSE", "SLICE", "PAD")}
        operators = others | {"CONV2D": {"most": most}}
        document = {"format": 1, "names": ["acme"], "tosa": "TOSA-1.0+INT", "operators": operators}
        path.write_text(json.dumps(document))
        return str(path)

    model, inputs = nn.Conv2d(8, 4, 3, 2), (randn(1, 8, 9, 9),)
    program = lowered(model, inputs, spec(stride=1))
    (convolution,) = (o for o in read(program.flatbuffer).operators if o.op == "CONV2D")
    assert convolution.attributes["stride"] == [1, 1]
    assert sqnr(program.run(*inputs), model(*inputs)) >= 30
    with pytest.raises(tosagen.TosagenError, match="rank is at most 3, and here it is 4"):
        lowered(model, inputs, spec(rank=3))


def test_convert_rewrites_a_file_for_an_npu():
    model, inputs = nn.Conv1d(2, 4, 9, 5), (randn(1, 2, 44),)
    source = lowered(model, inputs, "TOSA-1.0+INT")
    converted = tosagen.convert(source.flatbuffer, U55)
    codes = torch.randint(-128, 128, (1, 2, 44), dtype=torch.int8)
    assert converted.flatbuffer != source.flatbuffer
    expected = tosagen.convert(source.flatbuffer, "TOSA-1.0+INT").run(codes)
    torch.testing.assert_close(converted.run(codes), expected)
    compile_for(U55, converted.flatbuffer)


@pytest.mark.parametrize("npu", SYSTEMS)
def test_a_residual_sum_is_one_operator_on_the_npu(npu):
    model = Net(lambda m, x: (x + m.conv(x)).relu(), conv=nn.Conv2d(16, 16, 1))
    inputs = (randn(1, 16, 8, 8),)
    quantized = tosagen.quantize(export(model, inputs), [inputs], npu, min_sqnr_db=None)
    layers = compile_for(npu, tosagen.lower(quantized, npu, channels_last=True).flatbuffer).layers
    assert len([layer for layer in layers if float(layer["Op Cycles"])]) <= 2


def test_channels_with_vanishing_weights_are_not_computed():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 32, 1), nn.ReLU(), nn.Conv2d(32, 4, 1))
    model[0].weight.data[8:] *= 1e-12
    inputs = (randn(1, 8, 6, 6),)
    program = lowered(model, inputs, U55)
    weights = [o.inputs[1].shape for o in read(program.flatbuffer).operators if o.op == "CONV2D"]
    assert weights == [(8, 1, 1, 8), (4, 1, 1, 8)] and "ADD" not in program.operator_counts
    assert sqnr(program.run(*inputs), model(*inputs)) >= 35


@pytest.mark.parametrize("kind", [torch.bool, torch.int64])
def test_the_logarithm_of_a_mask_hides_in_int16_without_wide_tables(kind):
    def function(x, mask):
        return (x + mask.float().log()).amax(1)

    inputs = randn(8, 3), torch.tensor([[1, 0, 1]]).to(kind)
    program = tosagen.lower(quantize(function, inputs, U55, activations=torch.int16), U55)
    assert sqnr(program.run(*inputs), function(*inputs)) > 70


@pytest.mark.parametrize("activations", [torch.int8, torch.int16])
def test_a_cache_is_written_at_a_computed_place_and_attended_to(activations):
    def function(cache, place, row):
        keys = cache.index_copy(1, place, row)
        return keys, torch.nn.functional.scaled_dot_product_attention(row, keys, keys)

    inputs = randn(2, 12, 2), torch.tensor([7]), randn(2, 1, 2)
    program = tosagen.lower(quantize(function, inputs, U55, activations=activations), U55)
    compile_for(U55, program.flatbuffer)
    assert sqnr(program.run(*inputs), function(*inputs)) > 30


@pytest.mark.parametrize("npu", [U55, U85])
def test_thousands_of_repeats_compile_as_repeats_of_a_block(npu):
    program = tosagen.lower(quantize(lambda x: x.repeat(2, 20_011), (x := randn(1, 2),), npu), npu)
    assert sqnr(program.run(x), x.repeat(2, 20_011)) > 35
    assert compile_for(npu, program.flatbuffer).cycles < 500_000


def bend_beside_peaks():
    x = randn(16, 64)
    x[0, 0] = 400
    return nn.Sequential(nn.GELU(), nn.Linear(64, 8)), x, {"": torch.int16}


def table_from_int16_to_int8():
    layers = nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 8)
    return nn.Sequential(*layers), randn(16, 64), {"0": torch.int16}


def rotated_stream():
    return stack(), spiky()[0], {"2.up": torch.int16}


def wide_attention():
    return Net(lambda m, x: attend(x, is_causal=True)), randn(1, 2, 24, 16), {"": torch.int16}


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize(
    "build", [bend_beside_peaks, table_from_int16_to_int8, rotated_stream, wide_attention]
)
@torch.no_grad()
def test_a_mix_of_widths_is_exact_in_the_stream(build, npu):
    torch.manual_seed(0)
    model, x, modules = build()
    program = lowered(model, (x,), npu, modules=modules)
    assert sqnr(program.run(x), model(x)) > 25
    assert not stream_fault(npu, *recorded(program, [(x,), (50 * x,)]))
