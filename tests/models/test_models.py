"""Whole networks of many kinds, against PyTorch."""

import pytest
import torch

import tosagen
from tests.models.hugging_face import MODELS
from tests.models.networks import NETWORKS
from tests.support.judge import assert_close, export, validate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def prepare(builder):
    torch.manual_seed(0)
    module, inputs = builder()
    # With gradients on, PyTorch takes no fused path, which would zero the padded positions.
    return export(module.eval(), inputs), inputs, module(*inputs).detach()


@pytest.mark.parametrize("name", NETWORKS | MODELS)
def test_matches_pytorch(name):
    if name in MODELS:
        pytest.importorskip("transformers")
    exported, inputs, expected = prepare((NETWORKS | MODELS)[name])
    for spec in ("TOSA-1.0+FP", "TOSA-0.80+MI"):
        program = tosagen.lower(exported, spec)
        if program.spec.version >= (1, 0):
            validate(program.flatbuffer, spec)
        assert_close(program.run(*inputs), expected)
