"""Rules for the operators that 0.80 defines for more values than later versions do."""

import numpy as np

from tosagen.backend.passes.rewriter import Rewriter, Rules
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.graph import Tensor

_NARROW_BITS = {DType.INT8: 8, DType.INT16: 16}
_FLOATS = (DType.FP32, DType.FP16, DType.BF16)
_MAX_FACTORS = 4


def _long_shift(r: Rewriter, shift: ops.LogicalLeftShift | ops.LogicalRightShift) -> Tensor | None:
    """A shift by the type's width or more gives zero."""
    x, amount = shift.input1, shift.input2
    bits = _NARROW_BITS.get(amount.dtype)
    if not bits or (amount.data is not None and (amount.data < bits).all()):
        return None
    within = r.raw.bitwise_and(amount, _number(r, amount, bits - 1))
    fits = r.raw.equal(r.widen(within), r.widen(amount))
    return r.raw.select(fits, r.again(shift, input2=within), _number(r, x, 0), output=shift.output)


def _small_power(r: Rewriter, power: ops.Pow) -> Tensor | None:
    """Squares and cubes are the usual powers of a negative base."""
    x, exponents = power.input1, power.input2.data
    if exponents is None or exponents.size != 1 or x.dtype not in _FLOATS:
        return None
    if (count := float(exponents.item())) not in range(2, _MAX_FACTORS + 1):
        return None
    product = x
    for _ in range(int(count) - 2):
        product = r.raw.mul(product, x, shift=0)
    return r.raw.mul(product, x, shift=0, output=power.output)


def _any_power(r: Rewriter, power: ops.Pow) -> Tensor | None:
    """C's `pow`, from one that takes only a positive base and finite operands."""
    x, y, b = power.input1, power.input2, r.raw
    if x.dtype not in _FLOATS:
        return None
    zero, half, one, inf, nan = (_number(r, x, n) for n in (0, 0.5, 1, np.inf, np.nan))
    base = b.abs(x)
    is_finite = b.logical_and(b.greater(base, zero), b.greater(inf, base))
    is_usual = b.logical_and(is_finite, b.greater(inf, b.abs(y)))
    usual = b.pow(b.select(is_usual, base, one), b.select(is_usual, y, one))
    size = b.select(is_usual, usual, b.exp(b.mul(y, b.log(base), shift=0)))
    is_one = b.logical_or(b.equal(y, zero), b.logical_and(b.equal(base, one), b.equal(y, y)))
    size = b.select(b.logical_or(is_one, b.equal(x, one)), one, size)
    halved, is_whole = b.mul(y, half, shift=0), b.equal(b.floor(y), y)
    is_odd = b.logical_and(is_whole, b.greater(halved, b.floor(halved)))
    is_negative = b.greater(zero, b.add(x, b.reciprocal(x)))  # That takes in -0.
    size = b.select(b.logical_and(is_negative, is_odd), b.negate(size), size)
    is_complex = b.logical_and(b.logical_and(is_negative, is_finite), b.logical_not(is_whole))
    return b.select(is_complex, nan, size, output=power.output)


def _number(r: Rewriter, like: Tensor, value: float) -> Tensor:
    return r.graph.add_const((1,) * like.rank, like.dtype, value)


WHOLE_DOMAINS = Rules(_long_shift, _small_power, _any_power)
