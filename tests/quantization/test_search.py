"""Asking for an accuracy."""

import io
import re
from functools import partial

import pytest
import torch
from torch import nn, randn

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, INT16, Net, lower, sqnr
from tests.support.vela import compile_for
from tosagen.errors import UnsupportedError
from tosagen.pytorch.graphs.lifting import unlift
from tosagen.quantization.observe.samples import Ordered
from tosagen.quantization.observe.sensitivity import measured_noise


class Difference(nn.Module):
    """What it gives is far smaller than the tensors inside it, and so needs finer steps there."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)
        self.second.load_state_dict(self.first.state_dict())
        self.first.bias.data += 3
        self.second.bias.data += 3

    def forward(self, x):
        return x + self.first(x) * 8 - self.second(x) * 8


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    layers = [layer for _ in range(3) for layer in (nn.Linear(32, 32), nn.ReLU())]
    model = nn.Sequential(*layers[:4], Difference(), *layers[4:]).eval()
    model[4].second.weight.data *= 0.99
    samples = list(randn(8, 64, 32))
    return model, export(model, samples[:1]), samples


def measured(run, case):
    model, _, samples = case
    return sqnr(torch.cat([run(x) for x in samples]), model(torch.cat(samples)))


def test_only_what_the_goal_needs_is_widened_and_can_be_passed_back(case):
    _, exported, samples = case
    quantize = partial(tosagen.quantize, exported, samples, INT16, without=["wide_tensors"])
    plain = measured(quantize(min_sqnr_db=None).module(), case)
    quantized = quantize(min_sqnr_db=plain + 5)
    program = lower(quantized, INT16)
    assert measured(quantized.module(), case) >= plain + 5
    assert measured(lambda x: program.run(x)[0], case) >= plain + 4
    torch.export.save(quantized, saved := io.BytesIO())
    chosen = tosagen.chosen_modules(torch.export.load(saved))
    assert chosen and all(path.startswith("4") for path in chosen)
    assert lower(quantize(modules=chosen), INT16).flatbuffer == program.flatbuffer


def test_tensors_that_8_bits_cannot_hold_are_widened_with_no_search(case):
    _, exported, samples = case
    program = lower(tosagen.quantize(exported, samples, INT, min_sqnr_db=None), INT)
    assert measured(lambda x: program.run(x)[0], case) > 35  # It has 15 dB without that.


@pytest.mark.parametrize("spec", [INT, INT16])
def test_a_goal_that_int8_meets_widens_nothing(case, spec):
    _, exported, samples = case
    quantized = tosagen.quantize(exported, samples, spec, min_sqnr_db=1)
    assert tosagen.chosen_modules(quantized) == {}
    plain = tosagen.quantize(exported, samples, spec, min_sqnr_db=None)
    assert lower(quantized, spec).flatbuffer == lower(plain, spec).flatbuffer


def test_the_users_own_settings_are_kept(case):
    _, exported, samples = case
    own = {"4.first": {"per_channel": False}, "0": torch.int16}
    quantized = tosagen.quantize(exported, samples, INT16, modules=own, min_sqnr_db=30)
    again = tosagen.quantize(
        exported, samples, INT16, modules=own | tosagen.chosen_modules(quantized)
    )
    assert lower(again, INT16).flatbuffer == lower(quantized, INT16).flatbuffer


@pytest.mark.parametrize("spec", [INT, INT16])
def test_a_goal_out_of_reach_gives_the_best_figure_and_the_layers_to_blame(case, spec):
    _, exported, samples = case
    words = f"noise comes from the {'weights' if spec == INT else 'activations'} of '4"
    with pytest.raises(tosagen.TosagenError, match=words) as caught:
        tosagen.quantize(exported, samples, spec, min_sqnr_db=90)
    assert ("without +int16" in str(caught.value)) == (spec == INT)
    best = float(re.search(r"output0 has ([\d.]+) dB", str(caught.value))[1])
    reached = tosagen.quantize(exported, samples, spec, min_sqnr_db=best - 0.1)
    assert measured(reached.module(), case) >= best - 0.1


def test_a_module_that_the_npu_cannot_run_in_int16_stays_in_int8(monkeypatch):
    def refuse(*_):
        raise UnsupportedError("too many jumps")

    # Only thousands of jumps are refused, and no width would follow so many to the goal.
    monkeypatch.setattr("tosagen.lowering.integer.fixed_point.tables.by_segments", refuse)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), Net(lambda m, x: (x * 40).floor() / 40), nn.Linear(8, 8))
    exported, samples = export(model, [x := randn(256, 8)]), [x]
    wide = tosagen.quantize(
        exported, samples, "ethos-u55-128", activations=torch.int16, min_sqnr_db=None
    )
    assert not tosagen.check(wide, "ethos-u55-128").ok
    for npu in ("ethos-u55-128", "ethos-u85-256"):
        quantized = tosagen.quantize(exported, samples, npu, min_sqnr_db=34)
        compile_for(npu, tosagen.lower(quantized, npu).flatbuffer)
    with pytest.raises(tosagen.TosagenError, match="these stay in int8: '0', '1'"):
        tosagen.quantize(exported, samples, "ethos-u55-128", min_sqnr_db=38)


def test_a_layer_behind_a_padding_is_widened_with_its_input():
    torch.manual_seed(0)
    first, rest = nn.Conv1d(9, 16, 1, bias=False), [nn.Conv1d(16, 16, 1, bias=False) for _ in "abc"]
    first.weight.data[:, 0] = 0  # The loud channel sets the scale, and says nothing.
    model = nn.Sequential(nn.ReflectionPad1d(2), first, *rest)
    x = randn(1, 9, 500) * torch.tensor([[60.0], *[[1.0]] * 8])
    chosen = tosagen.chosen_modules(tosagen.quantize(export(model, [x]), [x], INT16))
    assert "1" in chosen and chosen.keys() <= {"0", "1"}


def test_bad_requests_say_why(case):
    _, exported, samples = case
    for goal in ("25", float("nan")):
        with pytest.raises(tosagen.TosagenError, match="finite number"):
            tosagen.quantize(exported, samples, INT16, min_sqnr_db=goal)
    with pytest.raises(tosagen.TosagenError, match="not one that quantize gave"):
        tosagen.chosen_modules(exported)


def test_the_rounding_of_a_smooth_input_is_measured_and_not_estimated():
    """All of a row's values have one error, which a sum multiplies as it does the values."""

    def forward(m, x):
        return m.rest(m.sums(x))

    torch.manual_seed(0)
    rest = nn.Sequential(*(nn.Linear(64, 64) for _ in range(3)))
    model = Net(forward, sums=nn.Linear(256, 64, bias=False), rest=rest).eval()
    model.sums.weight.data = randn(64, 1).expand(64, 256).contiguous() / 256
    samples = [randn(64, 1).expand(64, 256).contiguous() for _ in range(8)]
    for x in samples:
        x[0, 0] = 60  # This makes the steps coarse.
    quantized = tosagen.quantize(export(model, samples[:1]), samples, INT16, min_sqnr_db=27)
    assert "sums" in (chosen := tosagen.chosen_modules(quantized)) and "rest.0" not in chosen


def test_a_goal_that_careful_rounding_meets_costs_no_cycles(caplog):
    """The weights mostly cancel on a smooth signal, and their errors do not."""
    torch.manual_seed(0)
    layer = nn.Conv1d(1, 8, 64, bias=False)
    layer.weight.data -= 0.97 * layer.weight.data.mean(-1, True)
    samples = [10 * (torch.arange(4000) / 300 + at).sin()[None, None] for at in range(8)]
    exported, ports = export(layer, samples[:1]), {"input": {"dtype": torch.int16}}
    quantize = partial(tosagen.quantize, exported, samples, INT16, ports=ports)
    plain = quantize(min_sqnr_db=None)
    before = measured(plain.module(), (layer, exported, samples))
    careful = quantize(min_sqnr_db=before + 1)
    assert tosagen.chosen_modules(careful) == {"": {"activations": torch.int8, "compensated": True}}
    assert lower(careful, INT16).operator_counts == lower(plain, INT16).operator_counts
    assert "int16" not in caplog.text


def test_int16_in_one_module_changes_no_other(case):
    _, exported, samples = case
    quantize = partial(tosagen.quantize, exported, samples, INT16, min_sqnr_db=None)
    plain, mixed = (quantize(modules=each).state_dict for each in ({}, {"5": torch.int16}))
    same = [key for key in plain if key.startswith("p_0_weight")]
    assert same and all(plain[key].equal(mixed[key]) for key in same)


def test_an_embedding_gets_int16_only_for_a_goal_that_needs_it():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(200, 32), nn.Linear(32, 32))
    *samples, unseen = ((torch.randint(200, (64,)),) for _ in range(9))
    exported = export(model, unseen)
    modest, strict = (tosagen.quantize(exported, samples, INT16, min_sqnr_db=x) for x in (40, 55))
    assert not isinstance(tosagen.chosen_modules(modest).get("0"), dict)
    assert tosagen.chosen_modules(strict)["0"]["weights"] == torch.int16
    assert sqnr(lower(strict, INT16).run(*unseen), model(*unseen)) >= 55


def test_an_error_in_the_offset_of_a_row_counts_against_the_whole_row():
    """GPT-2's scores share an offset that dwarfs their differences, and attention shifts it."""
    x = randn(4, 64)
    model, known = unlift(export(lambda x: x + 100, (x,))), {0: [x + 100]}
    shifted = {"add": lambda node, x, offset: x + offset + 1}
    (noise,) = measured_noise(model, Ordered([(x,)], False), known, {}, shifted, 1)
    assert noise == pytest.approx(1e-4, rel=0.05)
