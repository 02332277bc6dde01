"""Whole small models, from floats to a file that Arm's tools accept and that tracks PyTorch."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import tosagen
from tests.support.judge import export
from tests.support.quantized import INT, assert_accurate, lower, quantize, sqnr
from tests.support.sweeps import sample_or_all
from tests.support.zoo import MODELS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:LSTM with projections")]

# Each 8-bit tensor adds noise at about 40 dB. With 16 bits, the 8-bit weights set the limit.
INT8_FLOOR, INT16_FLOOR = 33, 42
UNSEEN_FLOOR = 25  # Now and then a value lies beyond all that calibration saw, and is clipped.
SAMPLE = sample_or_all(["norms", "attention_masks"], list(MODELS))


@pytest.mark.parametrize("name", MODELS)
def test_int8(name):
    model, inputs = MODELS[name]()
    program = assert_accurate(model, inputs, INT8_FLOOR)
    assert not any(port.dtype.is_floating_point for port in (*program.inputs, *program.outputs))


def on_its_steps(x, port):
    """No port tells on which side of a threshold a value between two steps is. None is clipped."""
    return (x / port.scale).round() * port.scale if port.qparams else x


@pytest.mark.parametrize("name", SAMPLE)
def test_inputs_that_calibration_did_not_see(name):
    model, example = MODELS[name]()
    samples = [MODELS[name](seed)[1] for seed in range(1, 41)]
    program = lower(tosagen.quantize(export(model, example), samples[:32], INT, min_sqnr_db=None))
    unseen = [list(map(on_its_steps, sample, program.inputs)) for sample in samples[32:]]
    got, expected = (
        [torch.stack(each) for each in zip(*(tree_leaves(run(*x)) for x in unseen), strict=True)]
        for run in (program.run, model)
    )
    assert sqnr(got, expected) >= UNSEEN_FLOOR


@pytest.mark.parametrize("spec", ["TOSA-0.80+BI", "TOSA-1.1+INT+int16"])
@pytest.mark.parametrize("name", SAMPLE)
def test_int16(name, spec):
    assert_accurate(*MODELS[name](), INT16_FLOOR, spec, activations=torch.int16)


@pytest.mark.parametrize("name", SAMPLE)
def test_every_version_gets_the_same_operators_and_values(name):
    """0.80's integer profile includes what later became the int16 extension."""
    model, inputs = MODELS[name]()
    quantized = quantize(model, inputs, INT)
    specs = "TOSA-0.80+BI", "TOSA-1.0+INT+int16", "TOSA-1.1+INT+int16"
    programs = [lower(quantized, spec) for spec in specs]
    first, *others = (program.run(*inputs) for program in programs)
    assert sqnr(first, model(*inputs)) >= INT8_FLOOR
    torch.testing.assert_close(others, [first, first], rtol=0, atol=0)
    old, current, draft = (program.operator_counts for program in programs)
    assert current == draft
    # Only from 1.0 is a scalar reshaped to rank 0.
    assert {**old, "RESHAPE": 0} == {**current, "RESHAPE": 0}


@pytest.mark.parametrize("name", ["attention_by_hand", "language_model"])
def test_a_target_with_floats_too_still_gets_integers(name):
    quantized = quantize(*MODELS[name](), f"{INT}+FP")
    both, integers = (lower(quantized, spec).operator_counts for spec in (f"{INT}+FP", INT))
    assert both["MATMUL"] == integers["MATMUL"] and both["TABLE"] == integers["TABLE"]
    assert not both.keys() & {"EXP", "RECIPROCAL", "RSQRT", "SIGMOID"}
