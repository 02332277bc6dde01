"""The default goal: a right file, or an error that names the cause."""

import re

import pytest
import torch
from torch import nn, rand, randn

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, INT16, Net, quantized_types, sqnr

U55 = "ethos-u55-128"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def quantized(model, samples, spec=U55, **options):
    first = samples[0] if isinstance(samples[0], tuple) else samples[:1]
    return tosagen.quantize(export(model, first), samples, spec, **options)


def lowered(model, samples, spec=U55, **options):
    return tosagen.lower(quantized(model, samples, spec, **options), spec)


def cnn():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))


def detector():
    def forward(m, x):
        y = m.body(x).relu()
        return torch.cat([m.box(y).sigmoid() * 640, m.score(y).sigmoid()], -1)

    parts = {"body": nn.Linear(8, 16), "box": nn.Linear(16, 4), "score": nn.Linear(16, 1)}
    return Net(forward, **parts), list(randn(8, 32, 8) * 3)


@pytest.mark.parametrize("spec", [U55, INT])
def test_scores_beside_boxes_get_a_wide_port_and_nothing_more(spec, caplog):
    model, samples = detector()
    result = quantized(model, samples, spec)
    assert "output ports of ''" in caplog.text and "small channels, 4 of dim" in caplog.text
    assert quantized_types(result).count(torch.int16) <= 2
    program, x = tosagen.lower(result, spec), randn(32, 8) * 3
    assert program.inputs[0].dtype == torch.int8
    assert sqnr(program.run(x)[0][:, 4], model(x)[:, 4]) > 25
    again = lowered(model, samples, spec, modules=tosagen.chosen_modules(result), min_sqnr_db=None)
    assert again.flatbuffer == program.flatbuffer


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"activations": torch.int8}, "keep the int8 that was asked for"),
        ({"modules": {"": torch.int8}}, "keep the int8 that was asked for"),
        ({"ports": {"output0": {"dtype": torch.int8}}}, "8 bits that were asked for: output0"),
        ({"ports": {"output0": {"scale": 5.0}}}, "given to the output0 port alone leaves"),
    ],
)
def test_a_type_that_the_user_chose_is_not_widened(options, words):
    model, samples = detector()
    with pytest.raises(tosagen.TosagenError, match=words) as caught:
        quantized(model, samples, **options)
    assert "output of their own" in str(caught.value) and "float32" not in str(caught.value)
    accepted = float(re.search(r"min_sqnr_db=(-?\d+)", str(caught.value))[1])
    assert lowered(model, samples, min_sqnr_db=accepted, **options).outputs[0].dtype == torch.int8


def test_the_modules_that_an_error_names_can_be_set():
    model, samples = detector()
    with pytest.raises(tosagen.TosagenError, match="float32") as caught:
        quantized(model, samples, INT16 + "+FP", min_sqnr_db=90)
    names = re.findall(r" of '([^']*)' \(", str(caught.value))
    assert names
    quantized(model, samples, INT16 + "+FP", modules=dict.fromkeys(names, torch.float32))


def test_a_reading_with_a_large_offset_keeps_its_variation():
    model, x = Net(lambda m, x: m.layer(x) + 300, layer=nn.Linear(8, 1)), randn(64, 8)
    (got,) = lowered(model, [x]).run(x)
    assert sqnr(got - 300, model(x) - 300) > 20


def test_a_decision_is_judged_by_its_scores():
    model, x = Net(lambda m, x: (m.layer(x) + 200).argmax(1), layer=nn.Linear(8, 4)), randn(99, 8)
    (got,) = lowered(model, [x]).run(x)
    assert (got == model(x)).float().mean() > 0.9


def test_a_model_that_int8_serves_is_left_as_it_is(caplog):
    model, samples = cnn(), list(rand(16, 1, 3, 8, 8))
    model[3].weight[4] = model[3].bias[4] = 0
    plain = lowered(model, samples, min_sqnr_db=None).flatbuffer
    assert lowered(model, samples).flatbuffer == plain and "int16" not in caplog.text
    assert lowered(model, samples, validation=list(rand(4, 1, 3, 8, 8))).flatbuffer == plain


def test_validation_samples_must_meet_the_goal_too():
    model, samples = cnn(), list(randn(16, 1, 3, 8, 8))
    with pytest.raises(tosagen.TosagenError, match=r"validation samples.*calibration samples meet"):
        quantized(model, samples, validation=list(randn(4, 1, 3, 8, 8) * 9))
    with pytest.raises(tosagen.TosagenError, match="validation sample 0 does not fit"):
        quantized(model, samples, validation=[randn(5)])


def test_the_noise_of_int4_weights_is_reported_and_not_refused(caplog):
    model = nn.Sequential(*(nn.Conv1d(64, 64, 1, bias=False) for _ in range(8)))
    x = randn(1, 64, 99)
    result = quantized(model, [x], weights=torch.int4)
    reported = float(re.search(r"int4 weights, output0 has ([\d.]+) dB", caplog.text)[1])
    assert reported == pytest.approx(sqnr(result.module()(x), model(x)), abs=0.5) and reported < 20
    assert tosagen.chosen_modules(result) == {}


@pytest.mark.parametrize("spec", [U55, INT])
@pytest.mark.parametrize("fed_back", [False, True])
def test_a_slow_state_does_not_freeze(fed_back, spec):
    def forward(m, x, *given):
        level = 0.995 * (given[0] if given else m.level) + 0.005 * m.first(x)
        return (m.last(level), level) if given else m.last(m.level.copy_(level))

    model = Net(forward, first=nn.Linear(4, 8), last=nn.Linear(8, 4), level=torch.zeros(1, 8))
    state = (torch.zeros(1, 8),) * fed_back
    samples = [(x, *state) for x in 1 + randn(200, 1, 4) / 30]
    result = quantized(model, samples, spec, feedback={"inputs_1": 1} if fed_back else None)
    assert tosagen.chosen_modules(result)["first"] == torch.int8
    program, ours, theirs = tosagen.lower(result, spec), state, state
    for x, *_ in samples[:120]:
        got, *ours = program.run(x, *ours)
        expected, *theirs = model(x, *theirs) if fed_back else (model(x),)
    assert sqnr(got - model.last.bias, expected - model.last.bias) > 20


def test_the_state_grows_in_calibration_whatever_the_samples_hold():
    model = Net(lambda m, x, s: (s := 0.9 * s + x, s.tanh()))
    samples = [(rand(1, 4) + 1, randn(1, 4) / 100) for _ in range(40)]
    samples[9] = (samples[9][0], torch.full((1, 4), -30.0))
    port = lowered(model, samples, feedback={"inputs_1": 0}, min_sqnr_db=None).inputs[1]
    assert port.scale * (127 - port.zero_point) > 14 and port.scale * (128 + port.zero_point) > 25


def spoilt(change):
    samples = rand(12, 1, 3, 8, 8)
    change(samples)
    return list(samples)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.zero_(), "all zeros in every calibration sample"),
        (lambda x: x.fill_(1), "input is 1 throughout every calibration sample"),
        (lambda x: x[3, 0, 0, 0, :1].fill_(-9999), "sample 3 holds -9999 in input"),
        (lambda x: x[2:, 0, 0, 0, 0].fill_(-999), "sample 2 holds -999 in input"),
        (lambda x: x[:, 0, 0, 0, 0].fill_(1e6), "sample 0 holds 1e.06 in input"),
        (lambda x: x[5].mul_(255), "sample 5 reaches .* not scaled"),
        (lambda x: x[7].mul_(32768), "sample 7 is far larger"),
    ],
)
def test_data_that_cannot_serve_is_refused_by_sample(change, words):
    with pytest.raises(tosagen.TosagenError, match=words):
        quantized(cnn(), spoilt(change))


@pytest.mark.parametrize("number", [0.0, 1.0])
def test_without_a_goal_a_dummy_input_serves_to_see_the_cost(number, caplog):
    model, x = cnn(), torch.full((1, 3, 8, 8), number)
    assert sqnr(lowered(model, [x], min_sqnr_db=None).run(x), model(x)) > 30
    assert "says nothing of the model's ranges" in caplog.text


@pytest.mark.parametrize("size", [10, 200])
def test_a_real_rare_peak_is_kept_and_so_are_the_other_samples(size):
    model, samples = cnn(), spoilt(lambda x: x[3, 0, 1, 4, 2:5].mul_(-size))
    program = lowered(model, samples)
    assert all(sqnr(program.run(x), model(x)) > 18 for x in samples[2:5])


def test_masks_and_a_zero_state_are_not_bad_data():
    model = Net(
        lambda m, x, mask, state: (m.layer(x + state) + mask).softmax(-1), layer=nn.Linear(8, 8)
    )
    samples = [(randn(4, 8), torch.zeros(4, 8), torch.zeros(4, 8)) for _ in range(8)]
    samples[5][1][:, 6:] = -9999
    program = lowered(model, samples)
    assert all(sqnr(program.run(*sample), model(*sample)) > 25 for sample in samples[4:6])


@pytest.mark.parametrize(
    ("ports", "words"),
    [
        ({"input": {"dtype": torch.uint8, "scale": 1 / 255}}, "input port holds 0 to 1.*clips"),
        ({"input": {"scale": 2.0}}, "input port .* too few codes"),
        ({"output0": {"scale": 1e-4}}, "output0 port .* clips"),
    ],
)
def test_a_port_that_cannot_hold_the_samples_is_refused(ports, words):
    with pytest.raises(tosagen.TosagenError, match=words):
        quantized(cnn(), list(randn(4, 1, 3, 8, 8)), ports=ports, min_sqnr_db=None)


@pytest.mark.parametrize("whole", [True, False])
def test_the_goal_counts_what_attention_loses_in_its_weights(whole):
    """The first key draws most of each row, and the meaning is in the many small weights."""

    def model(q, k, v):
        sink = torch.zeros(200, 200).index_fill(1, torch.tensor([0]), 6.5)
        v = v * (torch.arange(200) > 0)[:, None]
        if whole:
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, sink)
        return (q @ k.mT / 4 + sink).softmax(-1) @ v

    torch.manual_seed(0)
    samples = [tuple(0.5 * randn(3, 1, 2, 200, 16)) for _ in range(5)]
    exported, figures = export(model, samples[0]), []
    for goal in (None, 20):
        options = {"min_sqnr_db": goal, "without": ["wide_attention"]}
        program = tosagen.lower(tosagen.quantize(exported, samples[1:], INT16, **options), INT16)
        figures.append(sqnr(program.run(*samples[0]), model(*samples[0])))
    assert figures[0] < 15 and figures[1] > 20
