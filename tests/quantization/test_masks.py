"""Masks, however they are written and whatever reads them."""

from math import inf

import pytest
import torch
import torch.nn.functional as F
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT16, Net, assert_accurate, lower, quantize, sqnr

LOWEST = torch.finfo(torch.float32).min
SPELLINGS = [
    lambda x, keep: x.masked_fill(keep == 0, -inf),
    lambda x, keep: x.masked_fill(keep == 0, -1e3),
    lambda x, keep: torch.where(keep != 0, x, LOWEST),
    lambda x, keep: x + (1 - keep.float()) * LOWEST,
    lambda x, keep: x + (keep.float() - 1) * 1e4,
    lambda x, keep: x - 1e9 * (keep == 0),
    lambda x, keep: x - 10000 * (1 - keep.long()),
    lambda x, keep: x + -(1e9 * (keep == 0)),
    lambda x, keep: torch.add(x, (keep == 0).float(), alpha=-1e9),
    lambda x, keep: x * keep - 1e30 * (keep == 0),
    lambda x, keep: x + keep.float().log(),
    lambda x, keep: x - torch.where(keep != 0, 0, inf),
]
READERS = {
    "softmax": lambda x: (x / 2).softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1)[..., ::4],
    "logsumexp": lambda x: x.logsumexp(-1),
    "by_hand": lambda x: (y := (x - x.amax(-1, True)).exp()) / y.sum(-1, True),
    "maximum": lambda x: x.max(-1).values,
    "minimum": lambda x: (-x).amin(-1),
    "pool": lambda x: F.max_pool1d(x, 4),
}
both_widths = pytest.mark.parametrize(
    ("dtype", "floor"), [(torch.int8, 25), (torch.int16, 50)], ids=["int8", "int16"]
)


def operands(dtype=torch.float32):
    torch.manual_seed(0)
    keep = torch.rand(6, 16) < 0.6
    keep[:, ::4] = True
    return torch.randn(6, 16), keep.to(dtype)


@both_widths
@pytest.mark.parametrize("reader", READERS)
def test_every_spelling(reader, dtype, floor):
    def model(x, keep):
        return [READERS[reader](mask(x, keep)) for mask in SPELLINGS]

    assert_accurate(model, operands(), floor, INT16, activations=dtype)


@both_widths
def test_masks_that_calibration_never_saw_in_use(dtype, floor):
    def model(x, keep, drop, bias):
        masked = x + (1 - keep) * -1e9, x - drop * 1e9, x + bias, x - (keep == 0) * 1e4
        return [each.softmax(-1) for each in masked]

    x, keep = operands()
    seen = x, torch.ones_like(x), torch.zeros_like(x), torch.zeros_like(x)
    given = x, keep, 1 - keep, (1 - keep) * LOWEST
    wider = (x * 3, *seen[1:])
    quantized = tosagen.quantize(export(model, seen), [seen, wider], INT16, activations=dtype)
    assert sqnr(lower(quantized, INT16).run(*given), model(*given)) > floor - 10


@both_widths
def test_data_that_is_merely_large_is_no_mask(dtype, floor):
    def model(x, y):
        return (x + y).amax(-1), F.max_pool1d(x, 2), ((x + y) / 1e4).softmax(-1)

    torch.manual_seed(0)
    inputs = torch.rand(6, 16) * -3e4, torch.randn(6, 16) * 1e3
    assert_accurate(model, inputs, floor, INT16, activations=dtype)


@both_widths
@pytest.mark.filterwarnings("ignore")
def test_with_torchaos_own_steps(dtype, floor):
    def model(x, keep):
        return [mask(x, keep).softmax(-1) for mask in SPELLINGS]

    inputs, quantizer = operands(torch.int64), tosagen.TosaQuantizer(INT16, activations=dtype)
    prepared = prepare_pt2e(export(model, inputs).module(), quantizer)
    prepared(*inputs)
    program = lower(export(convert_pt2e(prepared), inputs), INT16)
    assert sqnr(program.run(*inputs), model(*inputs)) > floor


@pytest.mark.parametrize("kept", [[1, 0, 0, 0], [1, 1, 0, 1]])
def test_log_probabilities_beside_masked_ones_can_be_read_again(kept):
    def function(x, mask):
        return (x + mask).log_softmax(1).exp()

    x, mask = torch.linspace(-1, 1, 12).view(3, 4), torch.tensor(kept).log()
    (got,) = lower(quantize(function, (x, mask))).run(x, mask)
    assert (got - function(x, mask)).abs().max() < 0.006


def test_log_probabilities_that_are_merely_low_are_no_masks():
    x = torch.linspace(-900, 700, 9)
    assert_accurate(lambda x, y: (x - y).log_softmax(0), (x, -x / 9), 35)


def test_a_sample_whose_unmasked_scores_are_all_zero_sets_no_range():
    def function(x):
        return (x + torch.tensor([0, 0, -inf])).log_softmax(0)[:2]

    samples = [torch.tensor([0.0, 0.0, 1.0]), torch.tensor([2.0, -1.0, 1.0])]
    quantized = tosagen.quantize(export(function, samples[:1]), samples, INT16)
    assert sqnr(lower(quantized, INT16).run(samples[1]), function(samples[1])) > 35


def test_a_mask_that_is_an_input_need_not_be_huge_before_a_maximum():
    mask = torch.tensor([0.0, -1000, 0, -1000]).expand(6, 4)
    assert_accurate(lambda x, mask: (x + mask).amax(1), (torch.rand(6, 4), mask), 35)


def test_a_few_readings_of_very_different_size_hold_no_sentinel():
    samples = [torch.tensor([value]) for value in (-3.33, -0.0005, 0.0004)]
    quantized = tosagen.quantize(export(torch.neg, samples[:1]), samples, INT16, min_sqnr_db=None)
    assert sqnr(lower(quantized, INT16).run(samples[0]), -samples[0]) > 40


def test_a_stored_mask_need_not_be_huge_before_a_maximum():
    mask = torch.tensor([0.0, -1000, 0, -1000])
    assert_accurate(lambda x: (x + mask).amax(1), (torch.rand(6, 4),), 35)


def test_huge_scores_of_the_other_sign_are_no_mask():
    x = torch.tensor([[3.0, 4e4, 9e4, 2e4]])
    assert_accurate(lambda x, y: (x + y).log_softmax(1), (x, x / 2), 30)


def test_a_subtracted_mask_leaves_close_scores_apart():
    keep = torch.tensor([[True] * 5 + [False], [False] * 6])

    def model(x, keep):
        return (x * 2 - ~keep * 1e9).softmax(-1)

    assert_accurate(model, (torch.randn(2, 6) / 50, keep), 45)


@pytest.mark.parametrize("size", [1e3, 1e9])
def test_a_mask_that_is_joined_or_padded_on(size):
    def model(x, keep):
        joined = torch.cat([x.masked_fill(keep == 0, -size), x.flip(0) - 1], 1)
        padded = F.pad(x, (1, 1), value=-size)
        return joined.amax(1), joined.softmax(1), F.max_pool1d(padded, 3), padded.softmax(1)

    assert_accurate(model, operands(), 30)


def test_a_huge_value_that_a_maximum_shows_is_no_mask():
    def model(x, y, keep):
        return (x + y).amax(1), torch.where(keep != 0, x.abs() * 50, 1e3).amin(1)

    x, keep = operands()
    keep[2] = 0
    assert_accurate(model, (x, x.flip(1) - 2e4 * (keep.sum(1, True) == 0), keep), 35)


def test_a_row_of_padding_leaves_the_other_maxima_precise():
    def model(x, keep):
        return torch.where(keep.any(1), x.masked_fill(~keep, -1e4).amax(1), 0)

    x, keep = operands(torch.bool)
    keep[2] = False
    assert_accurate(model, (x, keep), 35)


@both_widths
def test_a_stored_temperature_after_a_mask(dtype, floor):
    def model(m, x, keep):
        masked = x.masked_fill(keep == 0, -1e9), x - 1e9 * (keep == 0)
        return (masked[0] / m.heat).softmax(1), (m.heat.sqrt() * masked[1]).amax(1)

    assert_accurate(
        Net(model, heat=torch.tensor([0.7])), operands(), floor, INT16, activations=dtype
    )


@pytest.mark.filterwarnings("ignore")
def test_training_in_int16_keeps_the_ones_of_a_mask_exact():
    def model(x, keep):
        return (x + (1 - keep.float()) * -1e9).softmax(1)

    inputs = operands(torch.bool)
    quantizer = tosagen.TosaQuantizer(INT16, activations=torch.int16, qat=True)
    prepared = prepare_qat_pt2e(export(model, inputs).module(), quantizer)
    prepared(*inputs)
    assert (
        sqnr(lower(export(convert_pt2e(prepared), inputs), INT16).run(*inputs), model(*inputs)) > 60
    )


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_a_mask_takes_no_precision_from_the_scores(whole, stored):
    """The inputs are exact in int8, and one large channel makes the scores' worst case huge."""

    def attend(q, k, v, keep):
        if whole:
            return F.scaled_dot_product_attention(q, k, v, keep, scale=1.0)
        return (q @ k.mT + torch.where(keep, 0, LOWEST)).softmax(-1) @ v

    torch.manual_seed(0)
    q, k, v = (torch.randint(-16, 17, (1, 64, 64)) / 32 for _ in range(3))
    q[..., 0], q[..., 1], k[..., 2], k[..., 3] = 127 / 32, -4, 127 / 32, -4
    q[..., 2:4] = k[..., :2] = 0
    exact = {"scale": 1 / 32, "zero_point": 0}
    ports = {"inputs_0": exact, "inputs_1": exact, "output0": {"dtype": torch.int16}}
    keep, modules = torch.rand(64, 64) < 0.9, {"": {"probabilities": torch.int16}}
    model = Net(lambda m, *x: attend(*x, *[m.keep] * stored), keep=keep)
    inputs = (q, k, v) if stored else (q, k, v, keep)
    program = lower(quantize(model, inputs, ports=ports, modules=modules))
    assert sqnr(program.run(*inputs), model(*inputs)) > 31
