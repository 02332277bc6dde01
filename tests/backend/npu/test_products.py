"""Products of two activations, on an NPU that computes each column of one as a MUL and a sum."""

from math import prod

import pytest
import torch
import torch.nn.functional as F

import tosagen
from tests.backend.npu.graphs import I32, Draft, legalize
from tests.support.quantized import Net, quantize, sqnr
from tests.support.vela import U55, U85, compile_for, stream_fault
from tosagen.backend.wire.read import read
from tosagen.backend.wire.write import write

pytestmark = pytest.mark.vela


@pytest.mark.parametrize(
    "sizes", [(4, 1, 64, 48), (1, 1, 200, 7), (1, 120, 8, 40), (2, 128, 64, 9)]
)
def test_a_single_row_or_a_small_batch_takes_a_faster_form(sizes):
    d, (batch, rows, depth, columns) = Draft(), sizes
    a, b = d.input((batch, rows, depth)), d.input((batch, depth, columns))
    d.graph.outputs = [d.matmul(a, b, A_zp=3, B_zp=-5, output=I32)]
    before, results = compile_for(U55, write(d.graph)).cycles, d.run()
    flatbuffer = write(legalize(d.graph))
    assert compile_for(U55, flatbuffer).cycles < before
    assert stream_fault(U55, flatbuffer, [(d.values, results)]) is None


def band(before, after, rows=62, keys=62):
    return torch.ones(rows, keys, dtype=torch.bool).tril(after).triu(-before)


def additive(mask, hidden):
    return torch.zeros(mask.shape).masked_fill(~mask, hidden)


MASKS = {
    "causal": ({"is_causal": True}, U55, 0.63),
    "causal where products are fast": ({"is_causal": True}, U85, 1),
    "window": ({"attn_mask": band(8, 3)}, U55, 0.4),
    "added": ({"attn_mask": additive(band(99, 0), -torch.inf)}, U55, 0.63),
    "by head": ({"attn_mask": torch.stack([band(99, 0), band(0, 99)] * 2)}, U55, 1),
    "with a hidden row": ({"attn_mask": band(99, -1)}, U55, 1),
    "only a bias": ({"attn_mask": additive(band(99, 0), -3.0)}, U55, 1),
}


@pytest.mark.parametrize(("options", "npu", "share"), MASKS.values(), ids=MASKS)
def test_attention_skips_the_keys_that_a_constant_mask_hides(options, npu, share):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)

    torch.manual_seed(0)
    inputs = tuple(torch.randn(1, heads, 62, 64) for heads in (4, 2, 2))
    program = tosagen.lower(quantize(attend, inputs, npu), npu)
    products = [o for o in read(program.flatbuffer).operators if o.op == "MATMUL"]
    count = sum(prod(o.inputs[0].shape) * o.inputs[1].shape[2] for o in products)
    assert count / (2 * 4 * 62 * 62 * 64) == pytest.approx(share, abs=0.02)
    assert sqnr(program.run(*inputs), attend(*inputs)) > 25


@pytest.mark.parametrize("seed", range(4))
def test_attention_divides_by_its_sums_with_one_product(seed):
    torch.manual_seed(seed)
    inputs = tuple(torch.randn(1, 2, 96, 16) + 1 for _ in range(3))
    model = Net(lambda _, q, k, v: F.scaled_dot_product_attention(q, k, v))
    program = tosagen.lower(quantize(model, inputs, U85), U85)
    operators = read(program.flatbuffer).operators
    assert [prod(o.outputs[0].shape) for o in operators if o.op == "MUL"].count(2 * 96 * 16) == 1
    assert sqnr(program.run(*inputs), model(*inputs)) > 30
