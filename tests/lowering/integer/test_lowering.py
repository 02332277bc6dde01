"""What hand-placed Q/DQ nodes lower to."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tosagen
from tests.support.judge import INTEGER_SPECS, export
from tests.support.quantized import INT, INT16, Q, fake_quantize, lower, quantize, sqnr
from tosagen.lowering.integer.fixed_point.rescale import encode, rescale
from tosagen.lowering.maths import Maths, Value

q = fake_quantize
RAMP = torch.linspace(-8, 8, 999)


def counts(model, inputs, spec=INT, steps=0):
    """Count a model's operators, having checked its result against PyTorch's."""
    program = lower(export(model, inputs), spec)
    error = (program.run(*inputs)[0] - model(*inputs)) / program.outputs[0].scale
    assert error.abs().max() < steps + 0.5
    return dict(program.operator_counts)


def weights(*shape, zero_points=0, dtype=torch.int8):
    limits = torch.iinfo(dtype)
    codes = torch.randint(limits.min, limits.max, shape, dtype=dtype)
    scales, zeros = (0.5 + torch.rand(shape[0])) / limits.max, torch.arange(shape[0]) * zero_points
    return lambda: Q.dequantize_per_channel(codes, scales, zeros, 0, limits.min, limits.max, dtype)


@pytest.mark.parametrize("bits", [15, 31])
def test_multipliers_and_shifts_are_in_range_and_exact_enough(bits):
    ratios = np.concatenate([np.logspace(-40, 3.5, 2000), [1 - 2.0**-40, 1.0, 0.0]])
    multipliers, shifts = map(np.array, encode(ratios, bits))
    assert ((multipliers >= 0) & (multipliers < 2**bits) & (shifts >= 2) & (shifts <= 62)).all()
    errors = np.abs(np.ldexp(multipliers.astype(float), -shifts) - ratios)
    assert (errors <= np.maximum(ratios * 2.0 ** (1 - bits), 2.0**-63)).all()
    assert [encode(float(ratio), bits) for ratio in ratios] == [
        ([multiplier], [shift]) for multiplier, shift in zip(multipliers, shifts, strict=True)
    ]


@pytest.mark.parametrize("error", [-(2.0**-53), 0, 2.0**-52])
def test_a_power_of_two_joins_the_shift_of_a_product_despite_rounding(error):
    m = Maths(tosagen.TosaGraph("TOSA-1.0+INT"), None)
    x = m.graph.add_input((4,), tosagen.DType.INT32)
    product = Value(m, m.builder.mul(x, x, shift=10), torch.int32, (4,))
    y = rescale(m, product, (1 + error) / 2**12, torch.int8, peak=2**20)
    last = y.tensor.producer.input.producer
    assert (last.operands, last.shift) == ([x, x], 22)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e30])
def test_any_output_scale_is_reached(scale):
    weight = weights(4, 6)

    def model(x, y):
        x, y = q(x, 0.03, 5), q(y, 0.02, -7)
        return q(torch.cat([x, x * y, F.linear(x, weight())], 1), scale, 3)

    counts(model, [randn(5, 6), randn(5, 6)])


@pytest.mark.parametrize("spec", INTEGER_SPECS)
def test_int8_multiplication_is_two_rescales_a_mul_and_a_rescale(spec):
    def model(x, y):
        return q(q(x, 0.03, 5) * q(y, 0.02, -7), 0.05, 11)

    assert counts(model, [randn(5, 6), randn(5, 6)], spec, 1) == {"RESCALE": 3, "MUL": 1}


@pytest.mark.parametrize("low", [-128, -127])
def test_a_chain_of_functions_is_one_exact_table(low):
    def model(x):
        x = q(x, 0.06, 9, low=low)
        gated = q(x * q(torch.sigmoid(x), 1 / 255, -128), 0.03, -100)
        return q(torch.tanh(q(2 - gated, 0.04)).relu() ** 2, 1 / 254, -127, low=low)

    assert counts(model, [RAMP]) == {"TABLE": 1}


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16], ids=str)
def test_the_quantiser_leaves_a_chain_whole(dtype):
    def model(x):
        return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.0447 * x**3)))

    program = lower(quantize(model, [RAMP], INT16, activations=dtype), INT16)
    assert program.operator_counts["TABLE"] == 1 and "MUL" not in program.operator_counts
    assert sqnr(program.run(RAMP), model(RAMP)) > 5 * torch.iinfo(dtype).bits


def test_an_int16_table_keeps_a_small_output_range_and_its_corner():
    def model(x):
        return q(F.gelu(q(x, 8 / 32767, 0, torch.int16)), 3 / 32767, 0, torch.int16)

    def small(x):
        return q(torch.sigmoid(q(x, 8 / 32767, 0, torch.int16)), 1 / 900, 0, torch.int16)

    assert counts(model, [RAMP], INT16, steps=1)["TABLE"] == 1
    assert counts(small, [RAMP], INT16, steps=1)["TABLE"] == 1


def test_identity_rescales_and_clamps_that_saturation_does_are_dropped():
    weight = weights(4, 6)

    def layer(activation, *qparams):
        return lambda x: q(activation(F.linear(q(x, 0.03), weight())), *qparams)

    x = [randn(1, 2, 5, 6)]
    assert counts(lambda x: q(q(x, 0.1, 3).flip(0), 0.1, 3), [RAMP]) == {"REVERSE": 1}
    for activation, qparams, clamps in [
        (F.relu, (0.02, -128), 0),
        (F.relu6, (6 / 255, -128), 0),
        (F.relu6, (0.05, -128), 1),
        (F.relu, (0.02, -100), 1),
    ]:
        found = counts(layer(activation, *qparams), x, steps=1)
        assert (found["RESCALE"], found.get("CLAMP", 0)) == (1, clamps)


@pytest.mark.parametrize(
    "kind", [{"zero_points": 9}, {"dtype": torch.int16}, {"dtype": torch.uint8}], ids=str
)
def test_weights_that_tosa_cannot_hold_as_they_are(kind):
    weight, bias = weights(4, 3, 2, 2, **kind), randn(4)
    counts(
        lambda x: q(F.conv2d(q(x, 0.03, 7), weight(), bias, 1, 1), 0.05),
        [randn(1, 3, 5, 6)],
        steps=1,
    )


def test_float_weights_between_q_nodes():
    layer = nn.ConvTranspose1d(3, 4, 3, 2)
    found = counts(lambda x: q(layer(q(x, 0.03, 7)), 0.02), [randn(2, 3, 9)], steps=1)
    assert found["TRANSPOSE_CONV2D"] == 2


def test_integer_operands_of_any_size():
    def model(x, n):
        return q(torch.cat([q(x, 0.03, 7) * n, q(x, 0.03, 7) + n]), 0.1)

    counts(model, [randn(9, 5), torch.tensor([0, 3, -2, 2**30, -(2**30)])], steps=1)


def test_unsigned_and_per_channel_activations():
    scales, zeros = torch.tensor([0.01, 0.03, 0.02]), torch.tensor([0, 9, -20])
    by_channel = (scales, zeros, 1, -128, 127, torch.int8)

    def model(x):
        y = q(q(x, 0.02, 120, torch.uint8).sigmoid() * 4 - 2, 0.017, 130, torch.uint8)
        y = Q.dequantize_per_channel(Q.quantize_per_channel(y, *by_channel), *by_channel)
        return q(y, 0.04, 100, torch.uint8)

    counts(model, [randn(2, 3, 9)], steps=1)


def test_operators_with_no_q_node_between_them():
    """Other quantisers leave in float whatever their own targets lack."""
    weight = weights(16, 6)

    def model(x):
        y = F.gelu(F.linear(q(x, 0.03), weight())) + 0.25
        return q(F.layer_norm(y, [16]).tanh().var(-1, keepdim=True) * y.softmax(0), 0.002, -128)

    counts(model, [randn(9, 6)], steps=1)


def test_a_decomposed_graph_lowers():
    layers = nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.Flatten(2), nn.Linear(9, 8)
    model, x = nn.Sequential(*layers, nn.LayerNorm(8), nn.Softmax(-1)).eval(), randn(2, 2, 8, 8)
    program = lower(quantize(model, [x]).run_decompositions())
    assert sqnr(program.run(x), model(x)) > 30


def test_a_float_target_rounds_as_the_q_nodes_do():
    weight = weights(4, 6)

    def model(x):
        return q(F.linear(q(x, 0.03, 7), weight()), 0.05, -3, low=-127)

    x = randn(5, 6)
    assert (lower(export(model, [x]), "TOSA-1.0+FP").run(x)[0] - model(x)).abs().max() < 0.051


def test_norms_resolve_rows_far_smaller_than_the_range():
    x = randn(4, 256) * torch.tensor([[1.0], [0.1], [0.01], [0.0]])

    def model(x):
        return q(
            F.layer_norm(q(x, 4 / 32767, 0, torch.int16), [256], eps=1e-9), 0.001, 0, torch.int16
        )

    counts(model, [x], INT16, steps=1)


def test_padding_that_calibration_never_saw_is_still_masked():
    def model(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask)

    x, mask = randn(1, 6, 8), torch.zeros(1, 1, 6)
    quantized = quantize(model, [x, mask])
    mask[..., 3:] = -torch.inf
    (got,) = lower(quantized).run(x, mask)
    assert sqnr(got, quantized.module()(x, mask)) > 35
    assert sqnr(got, model(x, mask)) > 20 > sqnr(got, model(x, None))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: q(torch.ones(2, 999) @ q(x, 0.1), 0.1), "factors is not quantised"),
        (lambda x: q(q(x, 0.1) + 1, -0.1), "must be positive"),
        (lambda x: q((q(x, 0.1) * (q(x, 0.1) > 0).long()).exp(), 0.1), "no known range"),
        (lambda x: q(F.cosine_similarity(q(x, 0.1), q(x, 0.2), 0), 0.01), "tell their ranges"),
        (lambda x: Q.choose_qparams.tensor(q(x, 0.1), -128, 127, 1e-9, torch.int8), "dynamic"),
    ],
)
def test_what_integers_cannot_do_is_refused(model, message):
    with pytest.raises(tosagen.TosagenError, match=message):
        tosagen.lower(export(model, [RAMP]), INT)
