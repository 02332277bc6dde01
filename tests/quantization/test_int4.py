"""4-bit weights are written as INT4, and the file computes the same bits as with INT8."""

import pytest
import torch
from torch import nn
from torch.ao.quantization.fx import _decomposed  # noqa: F401

import tosagen
from tests.support.judge import export, validate
from tests.support.vela import compile_for
from tosagen.backend.wire.read import read

Q = torch.ops.quantized_decomposed
SPEC = "TOSA-1.0+INT+int16"


def stored_types(program):
    layers = [o for o in read(program.flatbuffer).operators if "CONV" in o.op]
    return {layer.inputs[1].dtype for layer in layers}


def by_hand(function, shape, dtype, low=-7, high=7, zero_point=0):
    """A layer between Q/DQ nodes, as another quantiser would leave it."""
    torch.manual_seed(0)
    codes, bias = torch.randint(low, high + 1, shape, dtype=torch.int8), torch.randn(8)
    limits = torch.iinfo(dtype)

    def rounded(x, reach):
        qparams = (reach / limits.max, 0, limits.min, limits.max, dtype)
        return Q.dequantize_per_tensor(Q.quantize_per_tensor(x, *qparams), *qparams)

    def model(x):
        weight = Q.dequantize_per_tensor(codes, 0.02, zero_point, low, high, torch.int8)
        return rounded(function(rounded(x, 2), weight, bias), 8)

    return model


LAYERS = {
    "linear": (nn.functional.linear, (8, 8)),
    "padded": (lambda *a: nn.functional.conv2d(*a, padding=1), (8, 8, 3, 3)),
    "depthwise": (lambda *a: nn.functional.conv2d(*a, padding=1, groups=8), (8, 1, 3, 3)),
    "grouped": (lambda *a: nn.functional.conv2d(*a, groups=2), (8, 4, 3, 3)),
    "transposed": (lambda *a: nn.functional.conv_transpose2d(*a, stride=2), (8, 8, 2, 2)),
}
# A third of these saturate, so both ends of int16 are among the codes.
X = torch.randn(1, 8, 8, 8, generator=torch.Generator().manual_seed(0)) * 2


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16])
@pytest.mark.parametrize("layer", LAYERS)
def test_another_quantisers_weights_are_int4(layer, dtype, caplog):
    model = by_hand(*LAYERS[layer], dtype)
    exported = export(model, [X])
    narrow = tosagen.lower(exported, f"{SPEC}+int4")
    validate(narrow.flatbuffer, narrow.spec)
    assert "widened" not in caplog.text
    wide = tosagen.lower(exported, SPEC)
    assert caplog.text.count("4-bit weights were widened to INT8") == 1
    assert (stored_types(narrow), stored_types(wide)) == ({"INT4"}, {"INT8"})
    (got,) = narrow.run(X)
    assert torch.equal(got, wide.run(X)[0])
    torch.testing.assert_close(got, model(X), rtol=0, atol=1.01 * narrow.outputs[0].scale)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16])
@pytest.mark.parametrize("spec", ["TOSA-0.80+BI", "ethos-u55-128", "ethos-u85-256"])
def test_other_targets_take_int4_and_a_zero_point_is_folded(spec, dtype):
    model = by_hand(*LAYERS["padded"], dtype, 1, 15, zero_point=8)
    program = tosagen.lower(export(model, [X]), spec)
    assert stored_types(program) == {"INT4"}
    step = program.outputs[0].scale
    torch.testing.assert_close(program.run(X)[0], model(X), rtol=0, atol=1.01 * step)
    if "ethos" in spec:
        compile_for(spec, program.flatbuffer)


def test_minus_eight_is_not_int4(caplog):
    model = by_hand(*LAYERS["padded"], torch.int8, low=-8)
    assert stored_types(tosagen.lower(export(model, [X]), f"{SPEC}+int4")) == {"INT8"}
    assert "INT4 holds only -7 to 7" in caplog.text


def test_sums_that_pass_int32_keep_int8_weights(caplog):
    model = by_hand(nn.functional.linear, (8, 40_000), torch.int16)
    program = tosagen.lower(export(model, [torch.randn(1, 40_000)]), f"{SPEC}+int4")
    assert stored_types(program) == {"INT8"}
    assert "more than 32 bits" in caplog.text


def correlated(count):
    """Inputs with a few strong directions, as trained models' activations have."""
    mixing = torch.randn(16, 256, generator=torch.Generator().manual_seed(1))
    return [torch.randn(32, 16) @ mixing + 0.3 * torch.randn(32, 256) for _ in range(count)]


@pytest.mark.parametrize("activations", [torch.int8, torch.int16])
@torch.no_grad()
def test_quantize_writes_int4_and_compensates_for_rounding(activations):
    torch.manual_seed(0)
    model, (unseen, *samples) = nn.Linear(256, 1024, bias=False), correlated(17)
    quantized = tosagen.quantize(
        export(model, [unseen]),
        samples,
        f"{SPEC}+int4",
        activations=activations,
        weights=torch.int4,
    )
    program = tosagen.lower(quantized, f"{SPEC}+int4")
    assert stored_types(program) == {"INT4"}
    assert len(program.flatbuffer) < 0.6 * model.weight.numel()
    steps = model.weight.abs().amax(1, keepdim=True) / 7
    nearest = unseen @ ((model.weight / steps).round() * steps).T
    assert (program.run(unseen)[0] - model(unseen)).norm() < (nearest - model(unseen)).norm() / 2


def test_int4_by_module_and_through_pt2e():
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).eval()
    exported, spec, chosen = export(model, [X]), f"{SPEC}+int4", {"2": {"weights": torch.int4}}
    quantizer = tosagen.TosaQuantizer(spec, modules=chosen)
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared = prepare_pt2e(exported.module(), quantizer)
    prepared(X)
    through_pt2e = export(convert_pt2e(prepared), [X])
    for quantized in (
        tosagen.quantize(export(model, [X]), [X], spec, modules=chosen),
        through_pt2e,
    ):
        layers = read(tosagen.lower(quantized, spec).flatbuffer).operators
        assert [o.inputs[1].dtype for o in layers if o.op == "CONV2D"] == ["INT8", "INT4"]
    with pytest.raises(tosagen.TosagenError, match=r"int4 weights need \+int4"):
        tosagen.quantize(exported, [X], SPEC, weights=torch.int4)
    with pytest.raises(tosagen.TosagenError, match="weights must be"):
        tosagen.quantize(exported, [X], spec, weights=torch.int32)
