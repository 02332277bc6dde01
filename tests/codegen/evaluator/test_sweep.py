"""The comparison behind `./noxw -s evaluator` passes right pseudocode, and fails wrong."""

import pytest

from tests.codegen.evaluator.runnable import FILES
from tests.codegen.evaluator.sweep import main
from tests.codegen.samples import ABS, LIBRARY


@pytest.fixture
def sweep(upstream, own_backends, capsys):
    def sweep(operator, *edits):
        arguments = [str(upstream(*edits, files=FILES)), "--operator", operator, "--calls", "16"]
        return main(arguments), capsys.readouterr().out

    return sweep


def test_integers_must_be_identical(sweep):
    status, output = sweep("MUL")
    assert status == 0 and "integer rows of 1 of 1 operators: 16 identical" in output
    status, output = sweep("MUL", (LIBRARY, "+ 1) >> 1", "+ 0) >> 1"))
    assert status == 1 and "DISAGREEMENT in MUL" in output


def test_floats_must_be_within_the_stated_precision(sweep):
    status, output = sweep("ABS", (ABS, ": input1[at]", ": input1[at] * 1.01"))
    assert status == 0 and "within the stated precision" in output
    assert sweep("ABS", (ABS, ": input1[at]", ": input1[at] * 1.03"))[0] == 1
