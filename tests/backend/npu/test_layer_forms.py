"""Rules that choose another form for a layer or a run of layers, judged by Arm's tools."""

import numpy as np
import pytest
import torch
from torch import nn

import tosagen
from tests.backend.npu.graphs import I8, I16, I32, Draft, tune
from tests.backend.npu.test_shuffles import names
from tests.backend.npu.test_tuning import PLAIN, convolve
from tests.support.quantized import quantize
from tests.support.vela import U55, U65, U85, compile_for, stream_fault
from tosagen import DType
from tosagen.backend.passes.pipeline import run_passes
from tosagen.backend.wire.write import write

pytestmark = pytest.mark.vela

DEPTHWISE = "DEPTHWISE_CONV2D"


def assert_faster(d, npu, *outputs, most, tolerance=0):
    """The results stay, the stream is exact, and it takes at most this share of the cycles."""
    d.graph.outputs += outputs
    before = compile_for(npu, write(d.graph)).cycles
    d.assert_unchanged_by(run_passes, tolerance=tolerance)
    assert compile_for(npu, write(d.graph)).cycles <= most * before
    assert stream_fault(npu, write(d.graph), [(d.arrays(), d.run())]) is None


def scaled(d, x, factor, output, **zeros):
    fraction, exponent = np.frexp(factor)
    scale = [int(fraction * 2**31)], [31 - int(exponent)]
    return d.rescale(
        x, *scale, x.dtype != DType.INT48, "SINGLE_ROUND", False, output=output, **zeros
    )


def added(d, a, b, ratio):
    left, right = scaled(d, a, 2**19, I32, input_zp=5), scaled(d, b, ratio * 2**19, I32, input_zp=5)
    return scaled(d, d.add(left, right), 0.7 / 2**19, I8, output_zp=-3)


def shortcut_block(d, ratio):
    """The first layer sets a peak of memory, below which the sum has room."""
    x = convolve(d, convolve(d, d.input((1, 12, 12, 16)), 96), 16)
    a, b = (convolve(d, x, 32, kernel=k, pad=k // 2, relu=k == 1) for k in (1, 3))
    return x, a, added(d, a, b, ratio)


@pytest.mark.parametrize("ratio", [1.0, 0.5, 0.83172, 0.0917])
@pytest.mark.parametrize("npu", [U55, U65])
def test_a_sum_of_two_layers_becomes_a_layer(npu, ratio):
    d = Draft(spec=npu)
    d.graph.outputs.append(shortcut_block(d, ratio)[2])
    (before,), exact = d.run(), ratio in (1.0, 0.5)
    assert_faster(d, npu, most=0.97, tolerance=1 - exact)
    assert "ADD" not in names(d) and (d.run()[0] != before).mean() < 0.02


@pytest.mark.parametrize("obstacle", ["fast sums", "shared term", "ratio", "memory"])
def test_a_sum_stays_where_a_layer_would_cost_time_precision_or_memory(obstacle):
    d = Draft(spec=U85 if obstacle == "fast sums" else U55)
    if obstacle == "memory":
        x = d.input((1, 12, 12, 16))
        outputs = [added(d, convolve(d, x, 32), convolve(d, x, 32), 0.5)]
    else:
        _, term, total = shortcut_block(d, 0.998 if obstacle == "ratio" else 0.5)
        outputs = [total, term] if obstacle == "shared term" else [total]
    d.assert_unchanged_by(tune, *outputs)
    assert "ADD" in names(d)


@pytest.mark.parametrize("channels", [3, 8])
def test_a_thin_depthwise_layer_becomes_a_dense_one(channels):
    d = Draft(spec=U85)
    x = convolve(d, d.input((1, 24, 24, 8)), channels, relu=False)
    y = convolve(d, convolve(d, x, channels, op=DEPTHWISE, kernel=3, pad=1, relu=False), 16)
    assert_faster(d, U85, y, most=0.85)


@pytest.mark.parametrize("npu", [U55, U85])
def test_a_narrow_image_is_turned_once_for_all_its_layers(npu):
    d = Draft(spec=npu)
    x = d.input((1, 25, 5, 16))
    for _ in range(8):
        x = convolve(d, convolve(d, x, 64), 64, op=DEPTHWISE, kernel=3, pad=1)
    assert_faster(d, npu, d.max_pool2d(x, (25, 2), (1, 1), [0] * 4), most=0.97)
    assert names(d).count("TRANSPOSE") == 1


def test_an_image_is_not_turned_for_one_cheap_layer():
    d = Draft()
    d.assert_unchanged_by(tune, convolve(d, d.input((1, 25, 5, 64)), 64))
    assert "TRANSPOSE" not in names(d)


@pytest.mark.parametrize(
    ("shape", "tolerance"), [((1, 7, 7, 256), 0), ((2, 3, 2, 22), 0), ((1, 16, 8, 32), 1)]
)
@pytest.mark.parametrize("rescaled", [True, False])
def test_a_plain_sum_of_each_plane_is_taken_by_columns(shape, tolerance, rescaled):
    d = Draft()
    ones, bias = d.constant((*shape[1:], 1), I8, 1), d.constant(shape[3:], I32, 0)
    y = d.depthwise_conv2d(
        d.input(shape), ones, bias, input_zp=-7, pad=[0] * 4, acc_type=I32, **PLAIN
    )
    y = scaled(d, y, 0.9 / shape[1] / shape[2], I8, output_zp=3) if rescaled else y
    d.assert_unchanged_by(run_passes, y, tolerance=tolerance * rescaled)
    layers = [o for o in d.graph.operators if o.op == DEPTHWISE]
    assert len(layers) == 1 + tolerance and all(o.OW > 1 for o in layers)
    assert stream_fault(U55, write(d.graph), [(d.arrays(), d.run())]) is None


@pytest.mark.parametrize("dtype", [I8, I16])
def test_a_widening_cast_becomes_a_product(dtype):
    d = Draft()
    assert_faster(d, U55, d.cast(d.input((1, 8, 8, 32), dtype), output=I32), most=0.6)


class Kept(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True, norm_first=True)

    def forward(self, x):
        return self.layer(x)[:, self.rows]


@pytest.mark.parametrize("rows", [0, -1, slice(5, 9)], ids=str)
@pytest.mark.parametrize("npu", [U55, U85])
def test_a_last_layer_computes_only_the_tokens_that_are_read(npu, rows):
    torch.manual_seed(0)
    x = torch.randn(1, 48, 32)
    quantized = quantize(Kept(rows).eval(), (x,), npu)
    cut, plain = (tosagen.lower(quantized, spec) for spec in (npu, "TOSA-1.0+INT+int16"))
    assert torch.equal(cut.run(x)[0], plain.run(x)[0])
    whole = tosagen.lower(quantize(Kept(slice(None)).eval(), (x,), npu), npu)
    assert 2 * compile_for(npu, cut.flatbuffer).cycles < compile_for(npu, whole.flatbuffer).cycles


@pytest.mark.parametrize("shared", [False, True])
def test_rows_that_something_else_reads_are_still_computed(shared):
    d = Draft()
    first = convolve(d, d.input((1, 16, 6, 16)), 16, kernel=3, pad=1)
    y = d.slice(convolve(d, first, 16, kernel=3, pad=1), (0, 14, 0, 0), (1, 2, 6, 16))
    d.assert_unchanged_by(run_passes, y, *[first] * shared)
    assert [o.OH for o in d.graph.operators if o.op == "CONV2D"] == [16 if shared else 3, 2]
    assert stream_fault(U55, write(d.graph), [(d.arrays(), d.run())]) is None


@pytest.mark.parametrize("activations", [torch.int8, torch.int16])
def test_int16_weights_take_twice_as_long_as_int8(activations):
    torch.manual_seed(0)
    model, inputs = nn.Linear(384, 512), (torch.randn(64, 384),)
    narrow, wide = (
        tosagen.lower(quantize(model, inputs, U85, activations=activations, weights=weights), U85)
        for weights in (torch.int8, torch.int16)
    )
    cycles = [compile_for(U85, program.flatbuffer).cycles for program in (narrow, wide)]
    assert cycles[1] < 2.1 * cycles[0]
    codes = wide.inputs[0].qparams.encode(inputs[0])
    call = [codes.numpy()], [wide.outputs[0].qparams.encode(wide.run(codes)[0]).numpy()]
    assert stream_fault(U85, wide.flatbuffer, [call]) is None
