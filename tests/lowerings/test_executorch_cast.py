"""The cast that ExecuTorch's quantiser puts after an int64 input lowers like `_to_copy`."""

import torch

from benchmarks.executorch_cast import define_executorch_cast
from tests.support.judge import assert_matches


def test_token_ids_are_narrowed():
    cast = define_executorch_cast()
    table = torch.nn.Embedding(10, 4).weight.detach()
    assert_matches(lambda ids: table[cast(ids, dtype=torch.int32)], (torch.tensor([[7, 0, 9]]),))
