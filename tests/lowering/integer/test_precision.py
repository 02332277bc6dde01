"""Results whose precision depends on the data, and not only on its range."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.judge import export
from tests.support.quantized import (
    INT16,
    Net,
    assert_accurate,
    fake_quantize,
    lower,
    quantize,
    sqnr,
)


def residual_stream(norm, outlier):
    def forward(m, x, stream):
        for layer in m.layers:
            stream = stream + layer(x)
        return m.norm(stream)[1:]

    torch.manual_seed(0)
    stream = torch.zeros(8, 96)
    stream[0, 7] = outlier
    layers = nn.ModuleList(nn.Linear(96, 96) for _ in range(4))
    return Net(forward, layers=layers, norm=norm(96)), (torch.randn(8, 96), stream)


@pytest.mark.parametrize("norm", [nn.RMSNorm, nn.LayerNorm])
def test_a_norm_of_rows_that_differ_by_thousands_of_times(norm):
    sums = []
    for outlier in (3, 3e3, 1e5):
        model, inputs = residual_stream(norm, outlier)
        quantized = quantize(model, inputs)
        program = lower(quantized)
        error = program.run(*inputs)[0] - quantized.module()(*inputs)
        assert error.abs().max() < 1.5 * program.outputs[0].scale
        sums.append(program.operator_counts["REDUCE_SUM"])
    assert sums[0] < sums[1], "rows of one size should take the cheaper way"


def test_a_layer_norm_leaves_no_mean_in_its_rows():
    """A trained BERT's layers magnify that error far more than they do noise of the same size."""
    model, (_, stream) = residual_stream(nn.LayerNorm, 30)
    inputs = torch.randn(512, 96), F.pad(stream, (0, 0, 0, 504))
    quantized = quantize(model, inputs)
    program = lower(quantized)
    error = program.run(*inputs)[0] - quantized.module()(*inputs)
    assert abs(error.mean()) < 0.005 * program.outputs[0].scale


def test_attention_divides_precisely_where_int16_tables_allow():
    """Rows that are alike would all have the same error, which no later layer averages out."""

    def model(*operands):
        q, k, v = (fake_quantize(x, 1 / 32) for x in operands)
        return fake_quantize(F.scaled_dot_product_attention(q, k, v), 1e-4, dtype=torch.int16)

    torch.manual_seed(0)
    inputs = torch.randn(4, 16, 8), torch.randn(4, 16, 8), torch.full((4, 16, 8), 2.0)
    (got,) = lower(export(model, inputs), INT16).run(*inputs)
    assert (got - 2).abs().max() < 1e-3


def test_a_norm_that_makes_the_stream_takes_the_precise_way_sooner():
    def sums(outlier, joins):
        model, inputs = residual_stream(nn.LayerNorm, outlier)

        def forward(m, x, stream):
            y = m.norm(stream + m.layers[0](x))
            return y + x if joins else y * x

        net = Net(forward, layers=model.layers, norm=model.norm)
        return lower(quantize(net, inputs)).operator_counts["REDUCE_SUM"]

    extra = {sums(2 ** (n / 2), True) - sums(2 ** (n / 2), False) for n in range(10, 20)}
    assert extra == {0, 1}


def test_quotients_and_tables_in_int16():
    def model(x, y):
        return [
            F.softsign(x),
            F.softsign(x).tanh(),
            (x * x + 0.01).rsqrt(),
            (x / (x * x + 1)).sigmoid(),
            x / (y.abs() + 0.01),
            (x / (y * y + 1)).tanh(),
            (x / y).clamp(-2, 2),
        ]

    torch.manual_seed(0)
    inputs = torch.randn(8, 32) * 5, torch.randn(8, 32)
    quantized = quantize(model, inputs, INT16, activations=torch.int16)
    assert sqnr(lower(quantized, INT16).run(*inputs), quantized.module()(*inputs)) > 55


@pytest.mark.parametrize(
    "length",
    [
        lambda x: x.norm(dim=1),
        lambda x: x.square().sum(1).sqrt(),
        lambda x: (x * x).mean(-1, keepdim=True) ** 0.5,
    ],
)
def test_short_vectors_keep_their_length_beside_long_ones(length):
    x = torch.randn(40, 8, generator=torch.Generator().manual_seed(0))
    x[0] *= 30
    (got,) = lower(quantize(length, (x,))).run(x)
    assert (got - length(x)).abs().max() < length(x).max() / 100


def test_other_norms_of_vectors_lower_too():
    assert_accurate(lambda x: x.norm(1, 1) + x.norm(torch.inf, 1), (torch.randn(9, 8),), 35)


def test_small_divisors_are_not_rounded_to_the_steps_of_large_ones():
    y = torch.arange(-128.0, 128) / 8
    assert_accurate(lambda x, y: (x / (y * y + 0.5)).tanh(), (y.cos(), y), 35)


def test_a_jump_at_the_very_end_of_an_int16_range_is_reached():
    x = torch.tensor([[1719.0], [7109.0]])
    quantized = quantize(
        lambda x: x.sigmoid().flatten().int(), (x,), INT16, activations=torch.int16
    )
    assert lower(quantized, INT16).run(x)[0].tolist() == [1, 1]


@pytest.mark.parametrize("before", [lambda x: x, lambda x: x + x.flip(0) / 1e6])
def test_a_clamps_whole_limit_survives_a_cast(before):
    x = torch.linspace(23.1, 196.1, 7)
    quantized = quantize(
        lambda x: before(x).clamp(-50, 50).int(), (x,), INT16, activations=torch.int16
    )
    assert lower(quantized, INT16).run(x)[0].tolist() == [23, *[50] * 6]


def test_close_scores_stay_apart_beside_huge_ones():
    x, y = torch.tensor([[127.0, 1.0] * 4]), torch.tensor([[127.0, 0.0] * 4, [127.0, 1.0] * 4])
    y[1, 2:] = y[0, 2:]
    assert_accurate(lambda x, y: (x @ y.T).softmax(1), (x, y), 35)


@pytest.mark.parametrize(
    ("norm", "shape"), [(nn.BatchNorm1d, (24, 3)), (nn.BatchNorm2d, (2, 3, 30, 20))]
)
def test_a_batch_norm_that_tracks_no_statistics(norm, shape):
    """Even after eval(), it normalises by the statistics of its input."""
    model = norm(3, track_running_stats=False).eval()
    nn.init.uniform_(model.weight, 0.5, 1.5)
    nn.init.normal_(model.bias)
    x = (torch.randn(shape).movedim(1, -1) + torch.tensor([-1.0, 0, 2])).movedim(-1, 1)
    assert_accurate(model, (x.contiguous(),), 32)
