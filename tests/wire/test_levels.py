"""`program.run` runs whatever `lower` writes."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.judge import assert_matches


@pytest.mark.parametrize(
    "spec", ["TOSA-0.80+MI", "TOSA-0.80+MI+8k", "TOSA-1.0+FP", "TOSA-1.1+FP+8k"]
)
def test_a_long_list(spec):
    assert_matches(lambda x: torch.cat([x, -x] * 130), [torch.randn(2)], spec)


@pytest.mark.parametrize("spec", ["TOSA-0.80+MI", "TOSA-1.0+FP"])
def test_a_kernel_beyond_level_8k(spec):
    program = assert_matches(lambda x: F.max_pool1d(x, 9000), [torch.randn(1, 1, 18000)], spec)
    assert program.operator_counts["MAX_POOL2D"] == 1
