"""What follows a detector's, pose model's or segmenter's layers: picking, dividing, unpooling."""

import pytest
import torch
import torch.nn.functional as F

import tosagen
from tests.support.judge import assert_matches, export, lower
from tests.support.quantized import INT16, fake_quantize
from tests.support.vela import U55, U85, compile_for


def codes(*shape, dtype=torch.int8, reach=None):
    """Whole numbers with many ties, and with both ends of the type."""
    limits, generator = torch.iinfo(dtype), torch.Generator().manual_seed(0)
    x = torch.randint(-(reach or 20), reach or 20, shape, generator=generator).float()
    x.view(-1)[[1, -1]] = torch.tensor([limits.max, limits.min]).float()
    return x


def quantized(function, dtype=torch.int8, zero_point=0):
    """The function between Q/DQ nodes whose step is 1."""

    def rounded(x):
        return fake_quantize(x, 1.0, zero_point, dtype) if x.is_floating_point() else x

    return lambda *inputs: [rounded(y) for y in function(*map(rounded, inputs))]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16])
def test_topk_gives_the_first_of_equal_values(dtype):
    def picks(x):
        return [*x.topk(7), *x.topk(2, 0, largest=False), *x[:, -2:].topk(2)]

    def stably(x):
        pairs = (x.sort(stable=True, descending=True), x.sort(dim=0, stable=True))
        last = x[:, -2:].sort(stable=True, descending=True)
        return [*(y[:, :7] for y in pairs[0]), *(y[:2] for y in pairs[1]), *last]

    x = codes(5, 77, dtype=dtype)
    exported = export(quantized(picks, dtype), (x,))
    for spec in (U55, U85):
        torch.testing.assert_close(list(lower(exported, spec).run(x)), stably(x), rtol=0, atol=0)


@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_a_long_int16_row_needs_no_sort(largest):
    x = codes(2, 70001, dtype=torch.int16, reach=20000)
    x[1] = -32768 if largest else 32767
    program = lower(export(quantized(lambda x: x.topk(4, 1, largest), torch.int16), (x,)), U55)
    expected = [y[:, :4] for y in x.sort(stable=True, descending=largest)]
    torch.testing.assert_close(list(program.run(x)), expected, rtol=0, atol=0)
    assert program.operator_counts.total() < 600


def test_the_best_boxes_of_all_classes_are_decoded():
    def decode(boxes, scores):
        best, at = scores.flatten(1).topk(3)
        rows, first = (at // 3)[..., None].expand(-1, -1, 4), scores[0, :, 0].argmax()[None]
        return best, at % 3, boxes.gather(1, rows), boxes[0, first], (boxes > 0)[:, first]

    scores = torch.randperm(240).view(2, 40, 3) - 120.0
    assert_matches(quantized(decode), (codes(2, 40, 4), scores), U55, U85)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16])
def test_quantised_tensors_divide_into_whole_numbers(dtype):
    def divide(x, y):
        stored = torch.tensor([-3.0, 2, 7, 1])
        rounded = torch.div(x, y, rounding_mode="trunc")
        return x // y, x % y, x.fmod(y), rounded, x // stored, stored % y

    x, y = codes(50, 4, dtype=dtype, reach=100), codes(4, 50, 1, dtype=dtype)
    assert_matches(quantized(divide, dtype), (x, y.where(y != 0, 5)), U55, INT16)


def test_a_zero_divisor_saturates_the_quotient():
    inputs = torch.tensor([1.0, -1, 0, 9]), torch.tensor([0.0, 0, 0, 2])
    program = lower(export(quantized(lambda x, y: (x // y, x % y)), inputs), U55)
    assert [y.tolist() for y in program.run(*inputs)] == [[127, -128, 0, 4], [0, 0, 0, 1]]

    def coarse(x, y):
        return fake_quantize(fake_quantize(x, 1.0, 0) // fake_quantize(y, 1.0, 0), 2.0**20, 0)

    assert (lower(export(coarse, inputs), U55).run(*inputs)[0][:2] / 2**20).tolist() == [127, -128]


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 6, 9), {"kernel_size": 2}),
        ((3, 9, 8), {"kernel_size": 3, "stride": 2, "padding": 1}),
        ((1, 2, 7, 8), {"kernel_size": (2, 3), "stride": (3, 1)}),
        ((1, 2, 13), {"kernel_size": 3}),
        ((1, 2, 4, 5, 4), {"kernel_size": 2}),
    ],
)
def test_unpooling_after_a_pool_needs_no_scatter(shape, window):
    rank = 2 if len(shape) == 3 and "stride" in window else len(shape) - 2

    def block(x):
        y, at = getattr(F, f"max_pool{rank}d")(x, **window, return_indices=True)
        # Windows that share their maximum then write different values to it.
        y = y.flip(-1)
        return at, getattr(F, f"max_unpool{rank}d")(y, at, **window, output_size=shape[-rank:])

    x = codes(*shape).clamp(-100, 100)
    assert "SCATTER" not in assert_matches(block, (x,)).operator_counts
    program = assert_matches(quantized(block, zero_point=-9), (x,), U55, U85)
    assert "SCATTER" not in program.operator_counts


def test_unpooling_at_any_indices():
    x, at = codes(1, 2, 2, 2), torch.tensor([15, 0, 0, 7, 3, 3, 3, 9]).view(1, 2, 2, 2)
    model = quantized(lambda x, at: [F.max_unpool2d(x, at, 2)], zero_point=4)
    assert_matches(model, (x, at), U55, U85)


@pytest.mark.vela
@pytest.mark.parametrize("npu", [U55, U85])
def test_unpooling_takes_tens_of_cycles_for_each_value(npu):
    def block(x):
        return [F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)]

    x = codes(1, 16, 16, 24)
    program = tosagen.lower(export(quantized(block), (x,)), npu, channels_last=True)
    assert compile_for(npu, program.flatbuffer).cycles < 30 * x.numel()
