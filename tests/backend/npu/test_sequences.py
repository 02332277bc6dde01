"""Recurrent layers on NPUs: their cycles, their streams, and what keeps Vela fast on long ones."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

import tosagen
from tests.backend.npu.graphs import I16, I32, Draft, legalize
from tests.support.quantized import Net, quantize
from tests.support.vela import U55, U65, compile_for, stream_fault
from tosagen.backend.wire.write import write

pytestmark = pytest.mark.vela


@pytest.mark.parametrize("npu", ["ethos-u55-32", U55, U65])
@pytest.mark.parametrize("rounded", [False, True])
def test_an_int16_table_is_exact_at_every_code(npu, rounded):
    d = Draft(spec=npu)
    x = d.input((1, 256, 256), I16, np.arange(-(2**15), 2**15).reshape(1, 256, 256))
    y = d.table(x, table=d.constant((513,), I16, d.random((513,), I16) // 2))
    if rounded:
        y = d.rescale(y, [2**30], [37], True, "SINGLE_ROUND", False, output=I16)
    d.graph.outputs = [y]
    assert stream_fault(npu, write(legalize(d.graph)), [(d.values, d.run())]) is None


def test_an_lstm_on_u55_takes_little_more_than_its_products():
    torch.manual_seed(0)
    model = Net(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(40, 128, batch_first=True))
    program = tosagen.lower(quantize(model, (torch.randn(1, 16, 40),), U55), U55)
    assert program.operator_counts.total() <= 37 * 16
    assert compile_for(U55, program.flatbuffer).cycles < 250_000


def test_an_lstm_is_placed_in_memory_without_gaps():
    """A gap would start Vela's search, which takes most of its time on a long sequence."""
    torch.manual_seed(0)
    model = Net(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(40, 128, batch_first=True))
    program = tosagen.lower(quantize(model, (torch.randn(1, 26, 40),), U55), U55)
    estimate = compile_for(U55, program.flatbuffer)
    live = max(int(layer["Staging Usage"]) for layer in estimate.layers)
    assert 1024 * float(estimate.summary["sram_memory_used"]) == live


def recurrence(d, steps):
    x, states = d.input((1, 1, 16)), []
    for _ in range(steps):
        states.append(x := d.table(x, table=d.constant((256,))))
    return states


def test_the_steps_of_a_long_recurrence_are_stored_as_they_are_made():
    d = Draft()
    states = recurrence(d, 100)
    d.assert_unchanged_by(legalize, d.concat([d.concat(states[i : i + 50], 1) for i in (0, 50)], 1))
    flatbuffer = write(d.graph)
    order = "".join(row["NNG Operator"][0] for row in compile_for(U55, flatbuffer).layers)
    assert order.count("L") == 100 and "LLL" not in order
    assert stream_fault(U55, flatbuffer, [(d.values, d.run())]) is None


@pytest.mark.parametrize("order", [slice(None, None, -1), slice(8)])
def test_a_backward_or_short_recurrence_is_joined_as_it_is(order):
    d = Draft()
    d.assert_unchanged_by(legalize, d.concat(recurrence(d, 40)[order], 1))
    assert "REVERSE" not in [operator.op for operator in d.graph.operators]


def test_no_parameter_has_very_many_readers():
    d = Draft()
    x = d.input((4,), I32, [0, 1, 2, 3])
    for _ in range(300):
        x = d.add(x, d.constant((1,), I32, 7))
    d.assert_unchanged_by(legalize, x)
    readers = Counter(operator.inputs[1] for operator in d.graph.operators)
    assert list(readers.values()) == [128, 128, 44]
