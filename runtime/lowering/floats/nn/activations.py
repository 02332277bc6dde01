"""Activations that take several operators. Narrow floats are computed in fp32, as in PyTorch."""

from math import pi, sqrt

from tosagen.lowering.floats.nn.layout import per_channel
from tosagen.lowering.maths import Array, Maths, Operand, Scalar
from tosagen.lowering.registration import lowering

_GELU_CUBIC = 0.044715
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_MISH_LINEAR = 20.0
"""Above this, tanh(softplus(x)) rounds to 1."""


@lowering("aten.gelu.default")
def gelu(m: Maths, x: Array, approximate: str) -> Array:
    x = m.widen(x)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u).
        slope = 2 * sqrt(2 / pi)
        factor = x * x * (slope * _GELU_CUBIC) + slope
        return x * m.sigmoid(x * factor)
    return x * 0.5 * (m.erf(x * sqrt(0.5)) + 1)


@lowering("aten.silu.default")
def silu(m: Maths, x: Array) -> Array:
    x = m.widen(x)
    return x * m.sigmoid(x)


@lowering("aten.mish.default")
def mish(m: Maths, x: Array) -> Array:
    x = m.widen(x)
    # tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2).
    e = m.exp(m.clamp(x, high=_MISH_LINEAR))
    n = e * (e + 2)
    return x * (n / (n + 2))


@lowering("aten.glu.default")
def glu(m: Maths, x: Array, dim: int) -> Array:
    x, half = m.widen(x), x.shape[dim] // 2
    return m.narrow(x, dim, 0, half) * m.sigmoid(m.narrow(x, dim, half, half))


@lowering("aten.hardsigmoid.default")
def hardsigmoid(m: Maths, x: Array) -> Array:
    return m.clamp(m.widen(x) + 3, 0, 6) * (1 / 6)


@lowering("aten.hardswish.default")
def hardswish(m: Maths, x: Array) -> Array:
    x = m.widen(x)
    return x * hardsigmoid(m, x)


@lowering("aten.leaky_relu.default", "aten._prelu_kernel.default")
def leaky_relu(m: Maths, x: Array, slope: Operand, /) -> Array:
    x = m.widen(x)
    if isinstance(slope, float) and 0 < slope <= 1:
        return m.maximum(x, x * slope)
    return m.where(x > 0, x, x * slope)


@lowering("aten.prelu.default")
def prelu(m: Maths, x: Array, weight: Array) -> Array:
    slopes = per_channel(m, weight, x.ndim) if x.ndim > 1 else m.reshape(weight, (1,) * x.ndim)
    return leaky_relu(m, x, slopes)


@lowering("aten.rrelu.default", "aten.rrelu_with_noise_functional.default")
def rrelu(
    m: Maths, x: Array, lower: float, upper: float, noise: Array | None = None
) -> tuple[Array, Array | None]:
    return leaky_relu(m, x, (lower + upper) / 2), noise


@lowering("aten.elu.default")
def elu(m: Maths, x: Array, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Array:
    x = m.widen(x)
    negative = m.expm1(scaled(m, x, input_scale))
    return m.where(x > 0, scaled(m, x, scale), scaled(m, negative, alpha * scale))


@lowering("aten.celu.default")
def celu(m: Maths, x: Array, alpha: Scalar) -> Array:
    return elu(m, x, alpha, 1, 1 / alpha)


@lowering("aten.selu.default")
def selu(m: Maths, x: Array) -> Array:
    return elu(m, x, _SELU_ALPHA, _SELU_SCALE, 1)


@lowering("aten.softplus.default")
def softplus(m: Maths, x: Array, beta: Scalar, threshold: Scalar) -> Array:
    x = m.widen(x)
    argument = scaled(m, x, beta)
    curve = scaled(m, m.log1p(m.exp(argument)), 1 / beta)
    return m.where(argument > threshold, x, curve)


@lowering("aten.log_sigmoid.default", "aten.log_sigmoid_forward.default")
def log_sigmoid(m: Maths, x: Array) -> Array:
    x = m.widen(x)
    return m.clamp(x, high=0) - m.log1p(m.exp(-m.abs(x)))


@lowering("aten.hardshrink.default")
def hardshrink(m: Maths, x: Array, lambd: Scalar) -> Array:
    return m.where(m.abs(x) <= lambd, 0, x)


@lowering("aten.softshrink.default")
def softshrink(m: Maths, x: Array, lambd: Scalar) -> Array:
    return x - m.clamp(x, -lambd, lambd)


@lowering("aten.threshold.default")
def threshold(m: Maths, x: Array, threshold: Scalar, value: Scalar) -> Array:
    if not x.dtype.is_floating_point:
        threshold, value = int(threshold), int(value)
    return m.where(m.widen(x) <= threshold, value, x)


def scaled(m: Maths, x: Array, factor: Scalar) -> Array:
    return x if factor == 1 else x * factor
