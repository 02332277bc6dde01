"""What a user is told when a model cannot be lowered."""

import pytest
import torch
from torch import nn

import tosagen
from tests.support.judge import Function, export

FP = "TOSA-1.0+FP"


@torch.library.custom_op("tosagen_test::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


opaque.register_fake(torch.empty_like)


class Inner(nn.Module):
    def forward(self, x):
        return opaque(x)


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.ReLU(), Inner())

    def forward(self, x):
        return self.blocks(x).exp().bfloat16()


def refusal(model, inputs, spec=FP):
    with pytest.raises(tosagen.TosagenError) as caught:
        tosagen.lower(export(model, inputs), spec)
    return str(caught.value)


def test_every_failing_node_is_listed_with_its_place_and_remedy():
    exported = export(Outer(), [torch.randn(3)])
    report = tosagen.check(exported, FP)
    unknown, narrow = report
    assert not report.ok
    assert (unknown.module, unknown.file) == ("blocks.1", __file__)
    assert (unknown.line, unknown.source) == (
        Inner.forward.__code__.co_firstlineno + 1,
        "return opaque(x)",
    )
    assert narrow.remedies == ("+bf16",)
    assert all(word in narrow.reason for word in ("CAST", "BF16", "+bf16"))
    assert refusal(Outer(), [torch.randn(3)]) == str(report)
    assert len(tosagen.check(exported, FP + "+bf16")) == 1


def test_a_model_that_lowers_has_an_empty_report():
    report = tosagen.check(export(nn.ReLU(), [torch.randn(3)]), FP)
    assert report.ok and list(report) == []


def test_a_level_limit_is_refused():
    message = refusal(torch.exp, [torch.randn([1] * 7)], FP + "+8k")
    assert all(word in message for word in ("exp", "EXP", "7", "8"))


def test_dynamic_shapes():
    exported = torch.export.export(
        nn.ReLU(), (torch.randn(4, 3),), dynamic_shapes=[{0: torch.export.Dim("batch")}]
    )
    with pytest.raises(tosagen.TosagenError, match="dimension 0 of input is dynamic"):
        tosagen.lower(exported, FP)


@pytest.mark.parametrize(
    "model", [lambda x: x.nonzero() + 1, lambda x: x[x > 0].sum(), lambda x: x * x.sum().item()]
)
def test_data_dependence_is_one_problem(model):
    (problem,) = tosagen.check(export(model, [torch.randn(4)]), FP)
    assert "depends on the values" in problem.reason


def test_empty_tensors():
    assert "no empty tensors" in refusal(torch.exp, [torch.randn(0, 3)])
    assert "no empty tensors" in refusal(lambda x: x[:0], [torch.randn(2, 3)])


@pytest.mark.parametrize(
    "model",
    [
        nn.BatchNorm1d(3),
        nn.Dropout(),
        nn.RReLU(),
        Function(torch.rand_like),
        Function(lambda x: torch.native_dropout(x, 0.5, None)[0]),
        Function(lambda x: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1)),
    ],
)
def test_training_mode_and_randomness(model):
    assert "eval()" in refusal(model.train(), [torch.randn(2, 3)])


@pytest.mark.parametrize("spec", ["TOSA-0.80+BI", "TOSA-1.0+INT"])
def test_a_float_model_on_an_integer_profile(spec):
    assert "tosagen.quantize" in refusal(nn.Linear(3, 3), [torch.randn(2, 3)], spec)


def test_something_that_is_not_a_program():
    with pytest.raises(tosagen.TosagenError, match=r"torch\.export\.export"):
        tosagen.lower(nn.ReLU(), FP)
    with pytest.raises(tosagen.TosagenError, match="holds no values"):
        meta = torch.empty(2, 3, device="meta")
        tosagen.lower(export(nn.Linear(3, 3, device="meta"), [meta]), FP)
