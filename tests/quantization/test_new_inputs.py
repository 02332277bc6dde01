"""What `quantize` finds on the samples must hold on inputs that it did not see."""

import re
from functools import partial

import pytest
import torch
from torch import nn, randn

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, INT16, Net, lower, sqnr
from tosagen.quantization.allocate.annotation import WeightSite
from tosagen.quantization.rounding.compensation import Moments
from tosagen.quantization.rounding.weights import round_weights


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def file_sqnr(quantized, spec, model, inputs):
    program = lower(quantized, spec)
    return sqnr(
        torch.stack([program.run(x)[0] for x in inputs]), torch.stack([*map(model, inputs)])
    )


def test_an_image_gets_room_for_a_patch_that_is_brighter_than_any_so_far():
    def image(brightness):
        x = randn(1, 8, 128, 128).abs() / 4
        x[0, 0, 8:12, 8:12] = brightness
        return x

    model, samples = nn.Conv2d(8, 8, 3), [image(x) for x in (6, 7, 7, 8, 9, 10)]
    quantized = tosagen.quantize(export(model, samples[:1]), samples, INT, min_sqnr_db=None)
    assert 10.5 < 255 * lower(quantized).inputs[0].scale < 13


def sentences(count, rows, width, topic):
    """All the rows of one share its topic, as those that attention gives do."""
    return list(randn(count, rows, width) + topic * randn(count, 1, width))


@pytest.mark.parametrize(
    ("count", "rows", "topic"), [(16, 16, 3), (64, 4, 3), (256, 1, 0), (1, 400, 0), (8, 1000, 0)]
)
def test_compensation_knows_how_far_it_is_fitted_to_its_samples(count, rows, topic):
    weight, moments = randn(200, 128), Moments(128)
    seen, unseen = (sentences(number, rows, 128, topic) for number in (count, 64))
    for x in seen:
        moments.observe(x)
    rounded = moments.round(weight, round_weights(weight, WeightSite(0)), 127)
    errors = [torch.stack(x) @ (rounded.reals() - weight).T for x in (seen, unseen)]
    ratios = [
        float(b.square().mean() / a.square().mean())
        for a, b in [errors, [e.sum(1) for e in errors]]
    ]
    assert rounded.optimism == pytest.approx(max(ratios) if topic else ratios[0], rel=0.3)


@pytest.fixture
def pooled():
    layers = nn.Sequential(*(nn.Linear(128, 128) for _ in range(4)))
    model = Net(lambda m, x: m.layers(x).mean(0), layers=layers)
    samples = sentences(24, 8, 128, 3)
    return model, partial(tosagen.quantize, export(model, samples[:1]), samples, INT16)


@pytest.mark.parametrize("goal", [44, 47, 50])
def test_a_goal_holds_where_the_weights_were_fitted_to_the_samples(pooled, goal, caplog):
    model, quantize = pooled
    quantized = quantize(min_sqnr_db=goal)
    assert file_sqnr(quantized, INT16, model, sentences(100, 8, 128, 3)) > goal - 0.5
    assert "other inputs" not in caplog.text


def test_a_goal_that_only_the_samples_can_meet_says_what_others_may_have(pooled, caplog):
    model, quantize = pooled
    quantized = quantize(min_sqnr_db=47, activations=torch.int16)
    said = float(re.search(r"other inputs may have only (\d+\.\d)", caplog.text)[1])
    assert said == pytest.approx(
        file_sqnr(quantized, INT16, model, sentences(100, 8, 128, 3)), abs=1
    )


def with_a_rare_difference(change):
    """One sample, of middling size, takes a branch whose result is a small difference."""

    def forward(m, x, gate):
        return m.usual(x) + gate * 30 * (m.first(x) - m.second(x))

    usual = nn.Sequential(*(nn.Linear(64, 64) for _ in range(4)))
    model = Net(forward, usual=usual, first=nn.Linear(64, 64), second=nn.Linear(64, 64))
    for mine, theirs in zip(model.second.parameters(), model.first.parameters(), strict=True):
        mine.copy_(change(theirs))
    samples = [(randn(32, 64) * (1 + at / 20), torch.tensor([float(at == 3)])) for at in range(8)]
    return export(model, samples[0]), samples


def test_the_search_explains_the_samples_that_have_the_noise():
    exported, samples = with_a_rare_difference(lambda x: x + 0.002 * randn(x.shape))
    chosen = tosagen.chosen_modules(tosagen.quantize(exported, samples, INT16))
    assert {path for path, setting in chosen.items() if setting != torch.int8} <= {
        "",
        "first",
        "second",
    }


def test_a_goal_is_not_refused_for_a_wrong_estimate():
    """The two layers' errors cancel, until just one of them has int16 weights."""
    exported, samples = with_a_rare_difference(lambda x: 0.99 * x)
    quantized = tosagen.quantize(exported, samples, INT16, min_sqnr_db=35, without=["wide_tensors"])
    program, model = lower(quantized, INT16), exported.module()
    assert sqnr(program.run(*samples[3]), model(*samples[3])) > 35


def test_a_token_that_fills_a_sentence_has_one_error_throughout():
    """Its row is coarse, and a mean does not average its error away."""

    def forward(m, ids):
        return m.rest(m.table(ids)[:, 1:].mean(0))

    table, rest = nn.Embedding(1000, 65), nn.Sequential(*(nn.Linear(64, 64) for _ in range(3)))
    table.weight[0, 0], model = 60, Net(forward, table=table, rest=rest)
    samples = [torch.randint(1000, (64,)) * (torch.arange(64) < 8) for _ in range(33)]
    quantized = tosagen.quantize(export(model, samples[:1]), samples[1:], INT16, min_sqnr_db=25)
    assert tosagen.chosen_modules(quantized)["table"]["weights"] == torch.int16
    assert file_sqnr(quantized, INT16, model, samples[:1]) > 25
