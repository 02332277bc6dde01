"""fp16 and bf16, against PyTorch's fp32 result for the same rounded operands."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from tests.lowering.floats.nn.batches import NARROW_FLOATS, Together, call
from tests.support.judge import export, lower, typical_size


def layers():
    image, sequence = randn(2, 4, 5, 6), randn(2, 3, 8)
    return [
        call(nn.Sequential(nn.Conv2d(4, 3, 3, 2), nn.BatchNorm2d(3)), image),
        call(nn.Conv2d(4, 4, 3, groups=4), image),
        call(nn.Conv3d(2, 2, 2), image),
        call(nn.ConvTranspose2d(4, 2, 2, 2), image),
        call(nn.Linear(4096, 2), randn(1, 4096) + 1),
        call(torch.matmul, (torch.rand(2, 4096), torch.rand(4096, 2))),
        call(nn.AvgPool2d(3, 2, 1), image),
        call(nn.AdaptiveAvgPool2d(1), torch.rand(1, 2, 64, 64)),
        call(nn.AdaptiveAvgPool2d((3, 4)), image),
        call(nn.MaxPool2d(2, return_indices=True), image),
        call(nn.BatchNorm2d(4), image),
        call(nn.GroupNorm(2, 4), image),
        call(nn.LayerNorm(8), 300 * sequence),
        call(nn.RMSNorm(8), 300 * sequence),
        call(nn.RMSNorm(8), sequence / 300),
        call(nn.Softmax(1), image),
        call(F.scaled_dot_product_attention, (sequence, sequence, sequence), is_causal=True),
        *(call(layer, image) for layer in (nn.GELU(), nn.SiLU(), nn.ELU(), nn.PReLU(4))),
        *(call(nn.Upsample((7, 9), mode=m), image) for m in ("nearest", "bilinear", "bicubic")),
        call(nn.GRUCell(8, 4), sequence[0]),
    ]


def beside_fp32(calls, dtype, spec):
    """The lowered calls, and each of their results with that of the same values in fp32."""
    module = Together(calls).to(dtype)
    inputs = tuple(x.to(dtype) for single in calls for x in single.inputs)
    program = lower(export(module, inputs), spec)
    with torch.no_grad():
        exact = deepcopy(module).float()(*(x.float() for x in inputs))
    return program, zip(program.run(*inputs), exact, strict=True)


@pytest.mark.parametrize("dtype, spec", NARROW_FLOATS)
def test_within_a_few_roundings(dtype, spec):
    _, pairs = beside_fp32(layers(), dtype, spec)
    for index, (got, want) in enumerate(pairs):
        assert got.dtype == (dtype if want.is_floating_point() else want.dtype)
        size = (want.abs() + 4 * typical_size(want)).clamp(max=want.abs().max())
        slack = 2 * torch.finfo(dtype).eps * size * want.is_floating_point()
        assert ((got - want).abs() <= slack).all(), f"output {index}"


def small_integers(*shape):
    """Their sums are exact in fp32 in any order, so only the last rounding is left."""
    return torch.randint(-15, 16, shape).float()


def biased_layers():
    torch.manual_seed(0)
    cases = [
        (nn.Conv2d(8, 4, 3, padding=1), small_integers(1, 8, 6, 6)),
        (nn.Conv2d(8, 8, 3, groups=8), small_integers(1, 8, 6, 6)),
        (nn.Conv3d(8, 2, 2), small_integers(1, 8, 3, 3, 3)),
        (nn.ConvTranspose2d(8, 2, 3), small_integers(1, 8, 4, 4)),
        (nn.Linear(64, 16), small_integers(4, 64)),
    ]
    for layer, _ in cases:
        layer.weight.data = small_integers(*layer.weight.shape)
        layer.bias.data = small_integers(*layer.bias.shape)
    return [call(*case) for case in cases]


def assert_rounds_once(calls, dtype, spec):
    program, pairs = beside_fp32(calls, dtype, spec)
    for index, (got, want) in enumerate(pairs):
        assert got.dtype == dtype and torch.equal(got.float(), want.to(dtype).float()), index
    return program


@pytest.mark.parametrize("spec", ["TOSA-1.0+FP+bf16", "TOSA-1.1+FP+bf16", "TOSA-0.80+MI"])
def test_a_bf16_layer_rounds_after_its_bias(spec):
    assert_rounds_once(biased_layers(), torch.bfloat16, spec)


def test_bf16_weights_are_stored_in_bf16():
    layer, x = nn.Conv2d(64, 64, 3).bfloat16(), randn(1, 64, 3, 3).bfloat16()
    assert len(lower(export(layer, (x,)), "TOSA-1.0+FP+bf16").flatbuffer) < 2.2 * 64 * 64 * 9


def test_fp8_convolutions_and_pools_do_not_overflow_on_the_way():
    pool = call(nn.AvgPool2d(2), torch.full((1, 1, 2, 2), 2.0**15))
    dilated = call(nn.MaxPool2d(2, 1, 1, dilation=2), randn(1, 2, 5, 5))
    assert_rounds_once([*biased_layers(), pool, dilated], torch.float8_e5m2, "TOSA-1.0+FP+fp8e5m2")
