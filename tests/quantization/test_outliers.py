"""Models with outliers, as trained ones have: equalised channels, ranges and careful rounding."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, INT16, Net, lower, quantized_types, sqnr
from tosagen.quantization.allocate.annotation import WeightSite
from tosagen.quantization.rounding.compensation import Moments
from tosagen.quantization.rounding.weights import round_weights


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def unseen_sqnr(model, shape, spec=INT, **options):
    """The file's SQNR in plain int8."""
    samples = [randn(shape) for _ in range(33)]
    quantized = tosagen.quantize(
        export(model, samples[:1]), samples[1:], spec, min_sqnr_db=None, **options
    )
    return sqnr(lower(quantized, spec).run(samples[0]), model(samples[0]))


def with_outlier(maker, *readers, channel=3, read=(3,)):
    """Make one channel 300 times larger, and leave the model's function as it is."""
    for parameter in maker.parameters():
        parameter[channel] *= 300
    for reader in readers:
        reader.weight[:, read] /= 300


def after_a_norm():
    model = nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 16))
    with_outlier(*model)
    return model, (2, 20, 256)


def beside_a_residual_sum():
    parts = {"norm": nn.LayerNorm(256), "linear": nn.Linear(256, 16)}
    with_outlier(parts["norm"], parts["linear"])
    return Net(lambda m, x: m.linear(y := m.norm(x)) + (y + x)[:, 3:4] / 3000, **parts), (40, 256)


def after_an_activation(activation=F.gelu):
    parts = {"up": nn.Linear(16, 256), "down": nn.Linear(256, 16)}
    parts["up"].weight[3] *= 100
    parts["down"].weight[:, 3] /= 100
    return Net(lambda m, x: m.down(activation(m.up(x))), **parts), (40, 16)


def after_an_activation_that_is_written_out():
    return after_an_activation(lambda x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.045 * x**3))))


def through_a_gate():
    parts = {"gate": nn.Linear(16, 256), "up": nn.Linear(16, 256), "down": nn.Linear(256, 16)}
    with_outlier(parts["up"], parts["down"])
    return Net(lambda m, x: m.down(F.silu(m.gate(x)) * m.up(x)), **parts), (40, 16)


def through_grouped_attention():
    def forward(m, x):
        queries = x.view(1, 40, 4, 64).transpose(1, 2)
        values = m.values(x).view(1, 40, 2, 64).transpose(1, 2)
        y = F.scaled_dot_product_attention(queries, queries[:, :2], values, enable_gqa=True)
        return m.out(y.transpose(1, 2).reshape(1, 40, 256))

    parts = {"values": nn.Linear(256, 128), "out": nn.Linear(256, 16)}
    with_outlier(*parts.values(), channel=67, read=(131, 195))
    return Net(forward, **parts), (1, 40, 256)


def between_convolutions():
    layers = nn.Conv2d(3, 128, 1), nn.ReLU(), nn.Conv2d(128, 8, 3, groups=2)
    with_outlier(layers[0], channel=67)
    layers[2].weight[4:, 3] /= 300
    return nn.Sequential(*layers), (1, 3, 12, 12)


@pytest.mark.parametrize(
    "build",
    [
        after_a_norm,
        beside_a_residual_sum,
        through_a_gate,
        through_grouped_attention,
        between_convolutions,
    ],
)
def test_an_outlier_channel_moves_into_the_weights(build):
    model, shape = build()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert unseen_sqnr(model, shape) > 25
    assert all(torch.equal(before[name], x) for name, x in model.state_dict().items())


@pytest.mark.parametrize("spec", [INT, "ethos-u55-128"])
@pytest.mark.parametrize("build", [after_an_activation, after_an_activation_that_is_written_out])
def test_an_outlier_channel_after_an_activation_gets_a_layer_of_its_own(build, spec):
    assert unseen_sqnr(*build(), spec) > 25


def test_an_activation_with_no_outlier_stays_one_table():
    model = nn.Sequential(*after_a_norm()[0], nn.GELU(), nn.Linear(16, 4))
    x = randn(40, 256)
    quantized = tosagen.quantize(export(model, [x]), [x], INT16)
    assert set(quantized_types(quantized)) == {torch.int8}


def with_offsets():
    model = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 16))
    model[0].bias += 30 * randn(64)
    model[1].bias -= model[1].weight @ model[0].bias
    return model, (40, 64)


def with_a_tied_head():
    parts = {"table": nn.Embedding(200, 64), "norm": nn.RMSNorm(64), "head": nn.Linear(64, 200)}
    parts["head"].weight = parts["table"].weight
    parts["norm"].weight[3] *= 100
    parts["table"].weight[:, 3] /= 100

    def forward(m, x):
        return m.head(m.norm(m.table(x.argmax(-1)) + x))

    return Net(forward, **parts), (40, 64)


def attention_from_one_layer(rotary=False):
    """Its keys are far larger than its values, and one pair of their channels larger still."""

    def forward(m, x):
        q, k, v = m.parts(x).reshape(1, 40, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind()
        if rotary:
            q, k = (y * m.cos + torch.cat([-y[..., 8:], y[..., :8]], -1) * m.sin for y in (q, k))
        return m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(1, 40, 32))

    parts = {"parts": nn.Linear(32, 96), "out": nn.Linear(32, 16, bias=False)}
    gains = torch.tensor([3.0, 3, 0.1]).repeat_interleave(32)
    gains[[3, 11]], gains[[35, 43]] = 0.03, 300
    parts["parts"].weight *= gains[:, None]
    parts["parts"].bias *= gains
    angles = randn(40, 8).repeat(1, 2)
    return Net(forward, cos=angles.cos(), sin=angles.sin(), **parts), (1, 40, 32)


def with_rotary_attention():
    return attention_from_one_layer(rotary=True)


def with_peaks_in_any_channel():
    """Each row has peaks in other channels, so no factor for a channel can lower them."""
    parts = {key: nn.Linear(256, 256) for key in ("gate", "up", "down")}
    return Net(lambda m, x: m.down(m.gate(x) ** 3 * m.up(x)), **parts), (40, 256)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weights", [torch.int8, torch.int4])
def test_a_rotation_after_a_norm_serves_all_its_readers_and_is_exact(tied, weights):
    parts = {"norm": nn.RMSNorm(256), "table": nn.Embedding(256, 256)}
    parts |= {key: nn.Linear(256, 256) for key in ("head", "other")}
    parts["head"].weight = parts["table"].weight if tied else nn.Parameter(randn(256, 256) / 16)
    peaks = 127 * randn(256).sign()  # Each token has its own, and the table is exact in int8.
    parts["table"].weight.mul_(3).round_().diagonal().copy_(peaks)

    def forward(m, ids):
        y = m.norm((x := m.table(ids)) + m.positions)
        return m.head(y), m.other(y), x

    model = Net(forward, positions=randn(200, 256), **parts)
    samples, spec, figures = list(torch.randint(256, (9, 200))), f"{INT16}+int4", []
    options = {"min_sqnr_db": None, "modules": {"head": {"weights": weights}}}
    options["ports"] = {f"output{at}": {"dtype": torch.int16} for at in range(3)}
    for without in ([], ["rotation"]):
        quantized = tosagen.quantize(
            export(model, samples[:1]), samples[1:], spec, without=without, **options
        )
        results = lower(quantized, spec).run(samples[0])
        figures.append(list(map(sqnr, results, model(samples[0]))))
    (head, other, rows), (plain_head, plain_other, _) = figures
    assert other > plain_other + 3 and head > plain_head - 1 and rows > 40


@pytest.mark.parametrize(
    ("technique", "build"),
    [
        ("centring", with_offsets),
        ("scaling", after_a_norm),
        ("scaling", with_a_tied_head),
        ("scaling", with_rotary_attention),
        ("splitting", attention_from_one_layer),
        ("splitting", after_an_activation),
        ("rotation", with_peaks_in_any_channel),
    ],
)
def test_a_technique_gains_accuracy_and_can_be_turned_off(technique, build):
    model, shape = build()
    figures = []
    for without in ([], [technique]):
        torch.manual_seed(1)
        figures.append(unseen_sqnr(model, shape, INT16, without=without))
    assert figures[0] > max(figures[1] + 3, 20)


def test_an_unknown_technique_is_refused():
    model, x = nn.Linear(4, 4), randn(9, 4)
    for without in (["smoothing"], "smoothing", None):
        with pytest.raises(tosagen.TosagenError, match="is no technique; there are centring"):
            tosagen.quantize(export(model, [x]), [x], INT, without=without)


def test_a_tied_table_is_still_stored_once():
    model, shape = with_a_tied_head()
    quantized = tosagen.quantize(export(model, [x := randn(shape)]), [x], INT)
    assert [x.shape for x in quantized.state_dict.values()].count((200, 64)) == 1


def test_the_order_of_the_samples_does_not_matter():
    model, shape = through_a_gate()
    samples = [randn(shape) * (1 + 3 * (at == 11)) for at in range(20)]
    exported = export(model, samples[:1])
    orders = samples, samples[::-1], samples[11:] + samples[:11]
    assert len({lower(tosagen.quantize(exported, x, INT16), INT16).flatbuffer for x in orders}) == 1


def test_a_split_layer_keeps_its_dynamic_size():
    model, (_, width) = after_an_activation()
    rows = [[{0: torch.export.Dim("rows", max=64)}]]
    exported = torch.export.export(model, (randn(40, width),), dynamic_shapes=[tuple(rows[0])])
    quantized = tosagen.quantize(exported, list(randn(8, 40, width)), INT16, dynamic=True)
    program, x = tosagen.lower(quantized, INT16, shapes={"inputs_0": (7, width)}), randn(7, width)
    assert sqnr(program.run(x), model(x)) > 30


def test_channels_that_something_else_reads_keep_their_values():
    model, shape = after_a_norm()
    both, x = Net(lambda m, x: (m.last(y := m.norm(x)), y), norm=model[0], last=model[1]), randn(
        shape
    )
    quantized = tosagen.quantize(export(both, [x]), [x], INT16, activations=torch.int16)
    assert sqnr(quantized.module()(x)[1], both(x)[1]) > 60


def test_a_rare_value_that_decides_the_output_is_not_clipped():
    model = Net(lambda m, x: m.layer(x)[:1], layer=nn.Linear(64, 8))
    x = randn(20_000, 64)
    x[0, 0] = 40
    program = tosagen.lower(tosagen.quantize(export(model, [x]), [x], INT), INT)
    port = program.inputs[0]
    assert port.scale * (127 - port.zero_point) > 37


def test_a_layer_scale_is_folded_into_its_layer():
    model = Net(lambda m, x: m.layer(x) * m.gains, layer=nn.Linear(8, 8), gains=randn(8))
    x = randn(40, 8)
    program = lower(tosagen.quantize(export(model, [x]), [x], INT))
    assert "MUL" not in program.operator_counts and sqnr(program.run(x), model(x)) > 33


def test_a_patch_embedding_keeps_16_bits():
    def forward(m, x):
        return m.rest(torch.cat([m.token, m.patches(x).flatten(2).mT], 1))

    parts = {"patches": nn.Conv2d(3, 256, 2, 2), "rest": after_a_norm()[0]}
    model, x = Net(forward, token=randn(1, 1, 256), **parts), randn(1, 3, 12, 12)
    quantized = tosagen.quantize(export(model, [x]), [x], INT)
    assert quantized_types(quantized)[:2] == [torch.int8, torch.int16]
    assert sqnr(lower(quantized).run(x), model(x)) > 25


@pytest.mark.parametrize("largest", [7, 127])
def test_weights_that_were_rounded_with_one_step_keep_their_codes(largest):
    reals = randn(12, 30) * torch.linspace(0.2, 1, 12)[:, None]
    codes = (reals * largest / reals.abs().max()).round()
    assert torch.equal(round_weights(codes * 0.013, WeightSite(0, largest)).codes.float(), codes)
    codes[0, codes[0].abs().argmin()] = 0.5
    assert len(round_weights(codes * 0.013, WeightSite(0, largest)).scales.unique()) > 3


@pytest.mark.parametrize("largest", [7, 127])
def test_compensation_lowers_the_error_on_correlated_inputs(largest):
    weight, mixing, moments = randn(24, 150), randn(20, 150), Moments(150)
    seen, unseen = (randn(2000, 20) @ mixing + 0.3 * randn(2000, 150) for _ in range(2))
    moments.observe(seen)
    nearest = round_weights(weight, WeightSite(0, largest))
    careful = moments.round(weight, nearest, largest)
    plain, better = (sqnr(unseen @ w.reals().T, unseen @ weight.T) for w in (nearest, careful))
    assert better > plain + 5 and careful.codes.abs().max() <= largest


@pytest.mark.parametrize("written_out", [False, True])
def test_small_attention_weights_beside_a_sink_are_kept(written_out):
    """The first key draws most of each row and has no value, so the small weights say it all."""

    def forward(m, q, k, v):
        if written_out:
            return (q @ k.mT / 2).softmax(-1) @ v
        return F.scaled_dot_product_attention(q, k, v)

    q, k, v = (randn(1, 2, 200, 4) * size for size in (0.1, 0.1, 1))
    q[..., 0], k[..., 0, 0], v = 3.6, 3.6, (v + 1).index_fill(2, torch.tensor(0), 0)
    model, inputs = Net(forward), (q, k, v)
    program = lower(tosagen.quantize(export(model, inputs), [inputs], INT, min_sqnr_db=None), INT)
    assert sqnr(program.run(*inputs), model(*inputs)) > 28


def test_huge_rows_do_not_decide_how_weights_are_rounded():
    weight, mixing, moments = randn(24, 150), randn(20, 150), Moments(150)
    seen, unseen = (randn(1000, 20) @ mixing + 0.3 * randn(1000, 150) for _ in range(2))
    seen[::10] = 1000 * randn(100, 150)
    moments.observe(seen)
    nearest = round_weights(weight, WeightSite(0))
    careful = moments.round(weight, nearest, 127)
    plain, better = (sqnr(unseen @ w.reals().T, unseen @ weight.T) for w in (nearest, careful))
    assert better > plain + 3


@pytest.mark.parametrize("spec", [INT, "ethos-u55-128"])
def test_a_pooled_embedding_is_not_rounded_to_8_bits_before_its_norm(spec):
    """One channel is huge, as in RoBERTa, and the last layer does not read it."""

    def forward(m, x):
        pooled = m.tokens(x).sum(0) + m.offset
        return F.normalize(pooled / x[:, :1].abs().sum(), dim=0) * m.gains

    offset, gains = torch.zeros(64), torch.ones(64)
    offset[3], gains[3] = 300, 0
    model = Net(forward, tokens=nn.Linear(64, 64), offset=offset, gains=gains)
    figures = [unseen_sqnr(model, (40, 64), spec, without=x) for x in ([], ["wide_tensors"])]
    assert figures[0] > max(figures[1] + 6, 25)


def test_a_split_leaves_the_wide_part_in_whole_blocks():
    model, shape = after_an_activation()
    quantized = tosagen.quantize(export(model, [x := randn(shape)]), [x], INT16)
    shapes = {tuple(x.shape) for x in quantized.state_dict.values() if x.dtype == torch.int8}
    assert {(256, 16), (16, 256), (1, 16), (16, 1)} <= shapes


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(3, 16, (5, 3), 2, 1), (2, 3, 40, 40)),
        (lambda: nn.Conv1d(4, 16, 7, dilation=3, padding="same"), (4, 600)),
    ],
)
@pytest.mark.parametrize("options", [{"activations": torch.int16}, {"weights": torch.int4}])
def test_a_convolution_of_smooth_signals_is_compensated(layer, shape, options):
    model, axis, spec = layer(), -2 - (len(shape) == 4), f"{INT16}+int4"
    samples = [randn(shape).mean(axis, True).cumsum(-1) + 0.1 * randn(shape) for _ in range(24)]
    exported, unseen, figures = export(model, samples[:1]), samples[8:], []
    for without in ([], ["compensation"]):
        quantized = tosagen.quantize(exported, samples[:8], spec, without=without, **options)
        program = lower(quantized, spec)
        got = torch.stack([program.run(x)[0] for x in unseen])
        figures.append(sqnr(got, torch.stack([model(x) for x in unseen])))
    assert figures[0] > figures[1] + 6


def test_an_input_that_was_nearly_silent_keeps_its_weights():
    weight, moments, seen = randn(24, 16), Moments(16), randn(500, 16)
    seen[:, 3] = 1e-4 * seen[:, 2]
    moments.observe(seen)
    nearest = round_weights(weight, WeightSite(0))
    assert (moments.round(weight, nearest, 127).codes - nearest.codes).abs().max() <= 1


def test_attention_keeps_the_mass_of_the_weights_that_one_byte_loses():
    """The first key has no value, and hundreds of others have weights of about half a step."""
    q, k, v = (randn(1, 2, 400, 8) for _ in range(3))
    q[..., 0], k[..., 0], k[..., 0, 0], v = 4, 0, 4.6, (v / 8 + 1).index_fill(2, torch.tensor(0), 0)
    k[..., 0, 1:] = 0
    model, inputs = Net(lambda m, *x: F.scaled_dot_product_attention(*x)), (q, k, v)
    exported, figures = export(model, inputs), []
    for without in (["wide_attention"], ["wide_attention", "bias_correction"]):
        quantized = tosagen.quantize(exported, [inputs], INT, min_sqnr_db=None, without=without)
        figures.append(sqnr(lower(quantized).run(*inputs), model(*inputs)))
    assert figures[0] > figures[1] + 6


@pytest.mark.parametrize("crowd", [0, 8])
def test_a_rotation_is_left_out_where_one_row_is_large_in_all_channels(crowd):
    """So is RoBERTa's separator. Rotated, such a row reaches further, and to both sides of zero."""

    def sample():
        x = randn(64, 1024) / 5
        x[torch.arange(64), torch.randint(1024, (64,))] = 10
        x[0] += crowd
        return x

    torch.manual_seed(0)
    model = Net(lambda m, x: m.down(F.gelu(x))[1:], down=nn.Linear(1024, 1024))
    *samples, unseen = ((sample(),) for _ in range(9))
    quantized = tosagen.quantize(export(model, unseen), samples, INT16, min_sqnr_db=None)
    assert lower(quantized, INT16).operator_counts["CONV2D"] == (1 if crowd else 2)
