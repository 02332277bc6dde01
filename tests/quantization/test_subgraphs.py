"""Branches and loops on a target without floats."""

import io

import pytest
import torch
from torch import nn, randn

import tosagen
from tests.support.judge import export, lower
from tests.support.quantized import Net, sqnr

SPEC = "TOSA-1.0+INT+cf"


@pytest.fixture(autouse=True)
def _fresh_tracer():
    """Dynamo would make sizes dynamic that differ from those of an earlier test."""
    torch._dynamo.reset()
    torch.manual_seed(0)


def lowered(model, samples, spec=SPEC):
    """By way of a saved program, which can hold no tensors in its subgraphs."""
    saved = io.BytesIO()
    torch.export.save(tosagen.quantize(export(model, samples[0]), samples, spec), saved)
    saved.seek(0)
    return lower(torch.export.load(saved), spec)


@pytest.mark.parametrize("spec", [SPEC, "ethos-u55-128"])
def test_nested_branches_hold_whole_layers(spec):
    def model(m, x):
        def inner(x):
            y = m.deep(x)
            return torch.cond(x[0, 0] > 0, lambda y: m.last(y), lambda y: y.sin() * 3, (y,))

        return torch.cond(x[0, 1] > 0, inner, lambda x: m.last(x), (x,))

    def samples(count):
        signs = torch.tensor([[1.0, 1], [1, -1], [-1, 1]]).repeat(count, 1)
        return [(torch.cat([pair, randn(14)]).view(2, 8),) for pair in signs]

    deep = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(True), nn.Linear(8, 8))
    net = Net(model, deep=deep, last=nn.Linear(8, 8)).eval()
    program = lowered(net, samples(30), spec)
    assert program.operator_counts["COND_IF"] == (2 if spec == SPEC else 0)
    assert program.operator_counts["CONV2D"] == 4
    assert all(sqnr(program.run(*x), net(*x)) > 25 for x in samples(1))


def test_a_loop_with_a_counter_turns_as_often_as_it_is_told():
    def model(m, x, turns):
        def body(at, state):
            return at + 1, (m.own(state) + m.given(x)).tanh()

        start = torch.tensor(0), torch.zeros(2, 8)
        return torch.while_loop(lambda at, state: at < turns, body, start)

    net = Net(model, own=nn.Linear(8, 8), given=nn.Linear(4, 8))
    program = lowered(net, [(randn(2, 4), torch.tensor(2)) for _ in range(30)])
    inputs = randn(2, 4), torch.tensor(50)
    (turns, state), expected = program.run(*inputs), net(*inputs)
    assert turns == 50 and sqnr(state, expected[1]) > 25


def counting(goes_on, step):
    """A model that gives a loop's turns and its last value."""

    def model(x, *others):
        def body(at, x):
            return at + 1, step(x, *others)

        return torch.while_loop(lambda at, x: goes_on(x), body, (torch.tensor(0), x))

    return model


def test_a_loop_fails_where_saturation_or_rounding_would_change_its_count():
    model = counting(lambda x: x.sum() < 100, lambda x: x * 2)
    samples = [(torch.full((4,), start),) for start in (1.0, 2.0, 4.5)]
    quantized = tosagen.quantize(export(model, samples[0]), samples, SPEC)
    program = lower(quantized, SPEC)
    inputs = torch.tensor([1.0, 2, 1, 1])  # It reaches 64, and the samples reach 36.
    turns, grown = program.run(inputs)
    assert turns == 5 and sqnr(grown[0], inputs[0] * 32) > 30
    # The first would have to reach 128, and the second is rounded to zeros, which never grow.
    for inputs in (torch.tensor([1.0, 0, 0, 0]), torch.full((4,), 1e-4)):
        with pytest.raises(tosagen.TosagenError, match="while_loop left the range"):
            program.run(inputs)
        with pytest.raises(RuntimeError, match="while_loop left the range"):
            quantized.module()(inputs)


def test_a_loop_may_turn_far_more_often_than_in_calibration():
    model = counting(lambda x: x.sum() < 10, torch.add)
    samples = [(torch.tensor([x]), torch.tensor([step])) for x, step in [(0.0, 5.1), (1.0, 5.0)]]
    assert lowered(model, samples).run(torch.tensor([0.05]), torch.tensor([0.1]))[0] == 100


def test_a_condition_on_floats_has_sixteen_bits():
    """In eight, all values below 0.02 would be zero, and the loop would end two turns early."""
    counted = counting(lambda x: x.abs().max() > 0.007, lambda x: x * 0.5)
    program = lowered(lambda x: counted(x)[0], [(torch.tensor([x, 1.0]),) for x in (10.0, 5.0)])
    assert program.run(torch.tensor([5.0, 2.0]))[0] == 10


def test_a_counter_that_is_compared_as_a_float_cannot_turn_for_ever():
    def model(step):
        return torch.while_loop(lambda at: at * step < 1, lambda at: (at + 1,), (torch.tensor(0),))

    program = lowered(model, [(torch.tensor(step),) for step in (0.3, 0.4)])
    assert program.run(torch.tensor(0.35))[0] == 3
    with pytest.raises(tosagen.TosagenError, match="never end it"):
        program.run(torch.tensor(1e-4))


def test_a_loop_inside_a_branch_fails_too():
    counted = counting(lambda x: x.sum() < 100, lambda x: x * 2)

    def model(x):
        return torch.cond(x[1] >= 0, lambda x: counted(x)[1], lambda x: x * 30, (x,))

    program = lowered(model, [(torch.full((4,), start),) for start in (1.0, -1.0, 2.0)])
    with pytest.raises(tosagen.TosagenError, match="while_loop left the range"):
        program.run(torch.tensor([1.0, 0, 0, 0]))


def test_a_branch_may_make_a_constant():
    def model(x):
        return torch.cond(x[0] > 0, lambda x: x * torch.tensor([1.0, 2]), lambda x: x + 1, (x,))

    x, samples = torch.ones(2), [(randn(2),) for _ in range(20)]
    assert lower(export(model, (x,)), "TOSA-1.0+FP+cf").run(x)[0].tolist() == [1, 2]
    assert sqnr(lowered(model, samples).run(x), torch.tensor([1.0, 2])) > 30


def test_an_npu_refuses_a_branch_whose_condition_may_guard_an_index():
    def model(x, at):
        return torch.cond(at[0] < 4, lambda: x[at], lambda: x[:1] * 2)

    samples = [(randn(4), torch.tensor([at])) for at in range(8)]
    with pytest.raises(tosagen.TosagenError, match="runs both branches"):
        lowered(model, samples, "ethos-u85-256")


def test_an_npu_refuses_a_loop_as_such():
    with pytest.raises(tosagen.TosagenError, match="ethos-u55-128 has no loops"):
        lowered(counting(lambda x: x.sum() < 9, torch.exp), [(torch.rand(2),)], "ethos-u55-128")


def test_pytorch_can_decompose_a_quantised_branch():
    net = Net(lambda m, x: torch.cond(x[0] > 0, m.layer, torch.sin, (x,)), layer=nn.Linear(4, 4))
    samples = [(randn(4),) for _ in range(9)]
    quantized = tosagen.quantize(export(net, samples[0]), samples, SPEC)
    decomposed, x = quantized.run_decompositions({}), samples[0][0]
    assert torch.equal(decomposed.module()(x), quantized.module()(x))


def test_a_branch_that_no_sample_takes_is_refused():
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x.exp(), lambda x: x.cos(), (x,))

    with pytest.raises(tosagen.TosagenError, match="no calibration sample runs one branch of cond"):
        lowered(model, [(torch.rand(9),)])


def test_without_a_goal_such_a_branch_is_calibrated_on_the_same_operands(caplog):
    def model(x, sign):
        return torch.cond(sign.sum() > 0, lambda x: x.sin(), lambda x: x * x, (x,))

    x = torch.linspace(0, 0.8, 9)
    sample = x, x - 0.1
    quantized = tosagen.quantize(export(model, sample), [sample], SPEC, min_sqnr_db=None)
    assert "no calibration sample runs one branch of cond" in caplog.text
    assert sqnr(lower(quantized, SPEC).run(x, x * 0 - 0.1), x * x) > 30
