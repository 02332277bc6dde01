"""A few programs of the long sweep."""

import re

import pytest

from tests.differential.generator import generate
from tests.npu.sweep import verdicts


@pytest.mark.parametrize("seed", range(8))
def test_what_lowers_compiles_and_is_right(seed):
    for npu, verdict in verdicts(generate(seed)).items():
        lookup = verdict.kind == "refused" and re.search("has no (GATHER|SCATTER)", verdict.detail)
        assert verdict.kind == "ok" or lookup, (npu, verdict)
