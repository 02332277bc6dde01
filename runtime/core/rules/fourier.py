"""Fourier transforms."""

from tosagen.core.graph import Shape
from tosagen.core.rules.base import Call, rule
from tosagen.core.rules.operands import check_equal


def _input_shape(call: Call) -> Shape:
    shape: Shape = call.arguments["input_real"].shape
    if shape[1].bit_count() != 1 or shape[2].bit_count() != 1:
        raise call.error(f"the height {shape[1]} and width {shape[2]} must be powers of two")
    return shape


@rule("FFT2D")
def complex_transform(call: Call) -> list[Shape]:
    shape, imaginary = _input_shape(call), call.arguments["input_imag"].shape
    check_equal(call, "the shapes of input_real and input_imag", list(shape), list(imaginary))
    return [shape, shape]


@rule("RFFT2D")
def real_transform(call: Call) -> list[Shape]:
    batch, height, width = _input_shape(call)
    return [(batch, height, width // 2 + 1)] * 2
