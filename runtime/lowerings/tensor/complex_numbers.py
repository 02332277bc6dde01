"""Complex tensors inside a graph, held as their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tosagen.errors import UnsupportedError
from tosagen.lowerings.tensor.powers import hypot
from tosagen.lowerings.tensor.trigonometry import atan2, cos, sin
from tosagen.maths import Array, Maths

Function = TypeVar("Function", bound=Callable[..., Any])

_LOWERINGS: dict[str, Callable[..., Any]] = {}
# These only move or add up the elements of their first argument, so each part goes its own way.
_PARTWISE = {
    *("alias", "clone", "contiguous", "detach", "resolve_conj", "view", "reshape", "_unsafe_view"),
    *("flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "expand"),
    *("slice", "narrow", "select", "split", "split_with_sizes", "chunk", "unbind", "cat", "stack"),
    *("flip", "roll", "repeat", "index", "index_select", "gather", "neg", "sum", "mean"),
    *("cumsum", "diagonal", "unfold", "tril", "triu", "view_copy", "slice_copy", "select_copy"),
}


@dataclass(frozen=True)
class Complex:
    real: Array
    imag: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.real.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.real.dtype.to_complex()

    def map(self, function: Callable[[Array], Array]) -> Complex:
        return Complex(function(self.real), function(self.imag))


def complex_lowering(*names: str) -> Callable[[Function], Function]:
    """Like `lowering`, for every overload, where an operand or the result is complex."""

    def register(function: Function) -> Function:
        _LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def lower_complex(m: Maths, target: Any, args: list[Any]) -> Any:
    """Lower a call on complex tensors, or return NotImplemented to decompose it."""
    name = target.overloadpacket.__name__
    if name in _PARTWISE and not any(isinstance(argument, torch.dtype) for argument in args):
        first, *rest = args
        listed = isinstance(first, list | tuple)
        pairs = [parts(m, x) for x in (first if listed else [first])]
        sides = [pair.real for pair in pairs], [pair.imag for pair in pairs]
        real, imag = (m.call(target, side if listed else side[0], *rest) for side in sides)
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)
    if name not in _LOWERINGS or target.namespace != "aten":
        if target._can_decompose():
            return NotImplemented
        raise UnsupportedError(
            f"{target} has no lowering for complex tensors; apply it to .real and .imag"
        )
    result = _LOWERINGS[name](m, *args)
    if not isinstance(result, Complex):
        return result
    shape, dtype = m.result.shape, m.result.dtype.to_real()
    return result.map(lambda part: m.expand(m.cast(part, dtype), shape))


def parts(m: Maths, x: Any) -> Complex:
    """Any operand as a complex one."""
    if isinstance(x, Complex):
        return x
    if isinstance(x, int | float | complex):
        x = torch.tensor(x, dtype=torch.complex128)
    if isinstance(x, torch.Tensor) and x.is_complex():
        return Complex(x.real, x.imag)
    return Complex(x, m.full(x.shape, 0, x.dtype))


def _is_real(x: Any) -> bool:
    return isinstance(x, int | float) or (hasattr(x, "dtype") and not x.dtype.is_complex)


@complex_lowering("complex")
def from_parts(m: Maths, real: Array, imag: Array) -> Complex:
    return Complex(real, imag)


@complex_lowering("polar")
def polar(m: Maths, length: Array, angle: Array) -> Complex:
    return Complex(m.mul(length, cos(m, angle)), m.mul(length, sin(m, angle)))


@complex_lowering("view_as_complex", "view_as_complex_copy")
def view_as_complex(m: Maths, x: Array) -> Complex:
    return Complex(m.select(x, -1, 0), m.select(x, -1, 1))


@complex_lowering("view_as_real", "view_as_real_copy")
def view_as_real(m: Maths, x: Complex) -> Array:
    return m.stack([x.real, x.imag], -1)


@complex_lowering("real")
def real(m: Maths, x: Complex) -> Array:
    return x.real


@complex_lowering("imag")
def imag(m: Maths, x: Complex) -> Array:
    return x.imag


@complex_lowering("abs")
def magnitude(m: Maths, x: Complex) -> Array:
    return hypot(m, x.real, x.imag)


@complex_lowering("angle")
def angle(m: Maths, x: Complex) -> Array:
    return atan2(m, x.imag, x.real)


@complex_lowering("conj", "_conj", "conj_physical", "_conj_physical")
def conjugate(m: Maths, x: Complex) -> Complex:
    return Complex(x.real, m.neg(x.imag))


@complex_lowering("exp")
def exp(m: Maths, x: Complex) -> Complex:
    return polar(m, m.exp(x.real), x.imag)


@complex_lowering("to", "_to_copy", "type_as")
def convert(m: Maths, x: Any, *destination: object) -> Complex | Array:
    """A real type keeps the real part alone."""
    if m.result.dtype.is_complex:
        return parts(m, x)
    if m.result.dtype == torch.bool:
        return m.logical_or(x.real, x.imag)
    return parts(m, x).real


@complex_lowering("copy")
def copy(m: Maths, x: Any, source: Any, non_blocking: bool) -> Complex | Array:
    converted = convert(m, source)
    return converted if isinstance(converted, Complex) else m.expand(converted, x.shape)


@complex_lowering("constant_pad_nd")
def pad(m: Maths, x: Complex, amounts: list[int], value: complex) -> Complex:
    target = torch.ops.aten.constant_pad_nd.default
    real, imag = (x.real, value.real), (x.imag, value.imag)
    return Complex(*(m.call(target, part, amounts, fill) for part, fill in (real, imag)))


@complex_lowering("slice_scatter", "select_scatter")
def scatter_slice(m: Maths, x: Any, source: Any, *place: int | None) -> Complex:
    aten = torch.ops.aten
    target = aten.select_scatter.default if len(place) == 2 else aten.slice_scatter.default
    x, source = parts(m, x), parts(m, source)
    pairs = (x.real, source.real), (x.imag, source.imag)
    return Complex(*(m.call(target, *pair, *place) for pair in pairs))


@complex_lowering("add")
def add(m: Maths, x: Any, y: Any, alpha: complex) -> Complex:
    x, y = parts(m, x), parts(m, y) if alpha == 1 else mul(m, y, alpha)
    return Complex(m.add(x.real, y.real), m.add(x.imag, y.imag))


@complex_lowering("sub")
def sub(m: Maths, x: Any, y: Any, alpha: complex) -> Complex:
    return add(m, x, y, -alpha)


@complex_lowering("rsub")
def rsub(m: Maths, x: Any, y: Any, alpha: complex) -> Complex:
    return add(m, y, x, -alpha)


def _product(m: Maths, x: Any, y: Any, multiply: Callable[[Array, Array], Array]) -> Complex:
    a, b = parts(m, x), parts(m, y)
    if _is_real(y):
        return a.map(lambda part: multiply(part, b.real))
    if _is_real(x):
        return b.map(lambda part: multiply(a.real, part))
    return Complex(
        m.sub(multiply(a.real, b.real), multiply(a.imag, b.imag)),
        m.add(multiply(a.real, b.imag), multiply(a.imag, b.real)),
    )


@complex_lowering("mul")
def mul(m: Maths, x: Any, y: Any) -> Complex:
    return _product(m, x, y, m.mul)


@complex_lowering("matmul", "mm", "bmm")
def matmul(m: Maths, x: Any, y: Any) -> Complex:
    return _product(m, x, y, lambda a, b: m.call(torch.ops.aten.matmul.default, a, b))


@complex_lowering("div")
def div(m: Maths, x: Any, y: Any, rounding_mode: None = None) -> Complex:
    """PyTorch does not round complex quotients."""
    if _is_real(y):
        return parts(m, x).map(lambda part: m.div(part, y))
    y = parts(m, y)
    inverse = m.reciprocal(magnitude(m, y))
    direction = conjugate(m, y).map(lambda part: m.mul(part, inverse))
    return mul(m, mul(m, x, direction), inverse)
