"""A range keeps what the model is for: rare peaks, tails, and the ends of a domain."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, INT16, Net, assert_accurate, lower, quantize, sqnr

SILENCE = [-120.0, -120, -120, -120, 3, 1, 2, 4]
CASES = {
    "asin": (torch.asin, [-0.995, -0.5, 0.5, 0.998]),
    "clamped acos": (lambda x: (2 * x).clamp(-1, 1).acos(), [-0.995, -0.5, 0.3, 0.998]),
    "acosh": (torch.acosh, [1.001, 1.5, 3, 7.3]),
    "logit": (torch.logit, [0.01, 0.3, 0.5, 0.999]),
    "root of a difference": (lambda x: (1 - x).sqrt(), [-0.31, 0.5, 0.9999]),
    "sigmoid's tail": (torch.sigmoid, [-32.0, -31, -30, -29.3]),
    "silu's tail": (F.silu, [-14.0, -13, -12.5, -11]),
    "logarithm of a tail": (lambda x: x.sigmoid().log(), [-20.0, -11, 0, 3.3]),
    "infinity in a tail": (lambda x: x.masked_fill(x < 0, -torch.inf).sigmoid(), [1, -1, 2.2, 0.3]),
    "clamped spike": (lambda x: x.clamp(min=-3), [-300.0, -1, 2.2, 0.3]),
    "huge values": (lambda x: x.flip(0) - x, [-1e31, 2.0, 1.5e31]),
    "maximum of silence": (lambda x: (x + torch.arange(8) / 8).view(4, 2).amax(1), SILENCE),
    "minimum of far ones": (lambda x: (torch.arange(8) / 8 - 8 * x).view(4, 2).amin(1), SILENCE),
}


@pytest.mark.parametrize(("dtype", "floor"), [(torch.int8, 30), (torch.int16, 50)])
def test_the_ends_of_a_range(dtype, floor):
    def model(*inputs):
        return [function(x) for (function, _), x in zip(CASES.values(), inputs, strict=True)]

    inputs = tuple(torch.tensor(values) for _, values in CASES.values())
    program = assert_accurate(model, inputs, floor, INT16, activations=dtype)
    simulated = quantize(model, inputs, INT16, activations=dtype).module()(*inputs)
    assert sqnr(simulated, program.run(*inputs)) >= floor


@pytest.mark.parametrize("reader", [torch.mean, torch.clone])
def test_a_huge_value_before_a_maximum_keeps_its_size_for_other_readers(reader):
    def model(a, b):
        total = a + b
        return torch.stack([total.amax(), b.amin()]), (
            total if reader is torch.clone else reader(total)
        )

    inputs = torch.tensor([-2e4, 900, 500, 1200]), torch.tensor([-3e4, 100, 300, 200])
    assert_accurate(model, inputs, 30)


@pytest.mark.parametrize("sign", [1, -1])
def test_one_object_among_many_logits_keeps_its_score(sign):
    def frame():
        logits = torch.randn(60000) - 9
        logits[torch.randint(60000, (1,))] = 2 + 2 * torch.rand(1)
        return sign * logits

    def model(x):
        return (sign * x + 0.01 * x.flip(0)).sigmoid()

    torch.manual_seed(0)
    frames = [frame() for _ in range(16)]
    quantized = tosagen.quantize(export(model, frames[:1]), frames, INT, min_sqnr_db=None).module()
    for x in frames:
        assert abs(quantized(x).max() - model(x).max()) < 0.02


@pytest.mark.parametrize(("goal", "count"), [(20, 8), (30, 16), (42, 16)])
@torch.no_grad()
def test_a_goal_holds_on_inputs_beyond_the_few_that_were_seen(goal, count):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 3))
    samples, unseen = list(torch.randn(count, 1, 12)), torch.randn(300, 1, 12)
    figures = []
    for without in ([], ["headroom"]):
        options = {"min_sqnr_db": goal, "without": without}
        module = tosagen.quantize(export(model, samples[:1]), samples, INT16, **options).module()
        figures.append(sqnr(torch.stack(list(map(module, unseen))), model(unseen)))
    assert figures[0] > max(goal - 0.5, figures[1] + 3)


def test_a_tensor_with_many_values_needs_no_room():
    torch.manual_seed(0)
    samples = list(torch.randn(16, 100_000))
    exported = export(torch.neg, samples[:1])
    files = (
        lower(tosagen.quantize(exported, samples, INT, without=without)).flatbuffer
        for without in ([], ["headroom"])
    )
    assert len(set(files)) == 1


@pytest.mark.parametrize("function", [torch.sigmoid, lambda x: x.softmax(-1)])
def test_a_probability_gets_no_room_beyond_one(function):
    samples = [torch.tensor([x, 0.0]) for x in (-4, -3, -2, -1, -1, 0, 0, 3)]
    quantized = tosagen.quantize(export(function, samples[:1]), samples, INT, min_sqnr_db=None)
    assert lower(quantized).outputs[0].scale == pytest.approx(1 / 255)


def test_many_samples_of_a_bounded_value_need_little_room():
    torch.manual_seed(0)
    samples = list(torch.rand(500, 1) + 1)
    quantized = tosagen.quantize(export(torch.neg, samples[:1]), samples, INT)
    assert lower(quantized).inputs[0].scale == pytest.approx(2 / 255, rel=0.03)


def test_what_shares_a_scale_with_a_probability_may_exceed_one():
    def forward(m, x):
        joined = torch.cat([m.last, x.softmax(0)])
        m.last.copy_(joined[4:])
        return joined

    model, x = Net(forward, last=torch.tensor([3.0, -1, 2, 0.5])), torch.randn(4)
    quantized = tosagen.quantize(export(model, [x]), [x], INT, min_sqnr_db=None)
    assert lower(quantized).run(x)[0][0] == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize("ending", [lambda y: y, lambda y: y.argmax(-1)])
@torch.no_grad()
def test_the_best_scores_are_not_clipped(ending):
    """They are few, and not far out, since many scores are far below the rest."""
    torch.manual_seed(0)
    head = nn.Linear(64, 30_000)
    head.weight *= 1.5
    head.bias[:1500] = -45
    head.weight[-8:] *= 5
    model, x = Net(lambda m, x: ending(m.head(x)), head=head), torch.randn(64, 64)
    (got,) = lower(quantize(model, (x,))).run(x)
    best = got.argmax(-1) if got.ndim > 1 else got
    scores = head(x)
    assert (scores.amax(-1) - scores.gather(1, best.long()[:, None])[:, 0]).max() < 0.4


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("spread", [60, 71, 83])
def test_values_beyond_a_clamp_reach_its_bound(spread, sign):
    def model(x):
        return (x.clamp(max=3) if sign > 0 else -x.clamp(min=-3)).exp()

    inputs = (sign * torch.linspace(-spread, spread, 16),)
    program = lower(quantize(model, inputs))
    error = (program.run(*inputs)[0] - model(*inputs))[8:]
    assert error.abs().max() <= program.outputs[0].scale
