"""What Vela makes of neighbouring operators: it removes RESHAPEs, and fuses RESCALEs if it can."""

from fractions import Fraction

import numpy as np

from tosagen.backend.passes.layers import Convolution
from tosagen.backend.passes.rewriter import Rewriter
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.graph import Operator, Tensor
from tosagen.tosa.operators.views import Elementwise

Sum = ops.Add | ops.Sub
_Extreme = ops.Maximum | ops.Minimum

NARROW = (DType.INT8, DType.INT16)
FIXED_FACTORS = {DType.INT8: 2**19, DType.INT16: 2**14}
"""Where the terms of a sum have unequal factors, Ethos-U55 takes this one for the larger."""
MAX_SHORT_FACTOR = 2**15 - 1


def viewed(operator: Operator | None) -> Tensor | None:
    """Give the input of an operator that at most changes a shape, and that Vela may remove."""
    if isinstance(operator, ops.Transpose):
        moved = [axis for axis in operator.perms if operator.input1.shape[axis] > 1]
        return operator.input1 if moved == sorted(moved) else None
    if isinstance(operator, ops.Tile) and max(operator.multiples) == 1:
        return operator.input1
    return operator.input1 if isinstance(operator, ops.Reshape | ops.Identity) else None


def copy(r: Rewriter, x: Tensor) -> Tensor:
    """Add a PAD of no width. Vela compiles it as a copy, and fuses or moves nothing through it."""
    if not x.rank:
        return r.reshape(copy(r, r.reshape(x, 1)))
    return r.raw.pad(x, [0, 0] * x.rank, 1)  # A convolution would absorb a PAD with zeros.


def times_one(r: Rewriter, x: Tensor) -> Tensor:
    """Widen to int32 with a MUL, which saturates as it should if a RESCALE is fused with it."""
    one = r.constant(np.ones((1,) * x.rank, np.int8), x.dtype)
    return r.raw.mul(x, one, shift=0, output=DType.INT32)


def is_copy(operator: Operator | None) -> bool:
    return isinstance(operator, ops.Pad) and not any(operator.padding) and bool(operator.pad_const)


def joins(operator: Operator | None) -> bool:
    """Tell whether an operator writes its operands into parts of its result."""
    return isinstance(operator, ops.Concat | ops.Pad | ops.Tile) and not is_copy(operator)


def origin(x: Tensor) -> Operator | None:
    """Give the operator that computes a tensor's values, before any change of shape."""
    while source := viewed(x.producer):
        x = source
    return x.producer


def is_slice(x: Tensor) -> bool:
    """Tell whether Vela may read a tensor inside a larger one. A true change of shape stops it."""
    source = origin(x)
    return isinstance(source, ops.Slice) and _reduced(source.output) == _reduced(x)


def _reduced(x: Tensor) -> tuple[int, ...]:
    return x.shape[next((axis for axis, size in enumerate(x.shape) if size > 1), x.rank) :]


def consumers(r: Rewriter, x: Tensor) -> list[Operator]:
    """List the operators that read a tensor's values, in whatever shape."""
    return [
        consumer
        for reader in r.readers(x)
        for consumer in (consumers(r, reader.outputs[0]) if viewed(reader) else [reader])
    ]


def sole_producer(r: Rewriter, x: Tensor) -> Operator | None:
    """Give the operator that a tensor comes from, through RESHAPEs, if it goes nowhere else."""
    while r.uses(x) == 1:
        if not isinstance(x.producer, ops.Reshape):
            return x.producer
        x = x.producer.input1
    return None


def sole_consumer(r: Rewriter, x: Tensor) -> Operator | None:
    while r.uses(x) == 1:
        reader = next(iter(r.readers(x)), None)
        if not isinstance(reader, ops.Reshape):
            return reader
        x = reader.output
    return None


def factor_of(operator: Operator | None) -> Fraction | None:
    """Give the factor of a RESCALE that has just one."""
    if not isinstance(operator, ops.Rescale) or not operator.has_constant_parameters:
        return None
    shifts = operator.shift
    return Fraction(operator.multiplier[0], 2 ** shifts[0]) if len(shifts) == 1 else None


def merged_input(r: Rewriter, rescale: ops.Rescale) -> Tensor:
    """Give what a RESCALE reads, once Vela has merged one by 1 with the RESCALE before it."""
    earlier = sole_producer(r, rescale.input)
    if isinstance(earlier, ops.Rescale) and factor_of(rescale) == 1 and not rescale.input_zp:
        return merged_input(r, earlier)
    return rescale.input


def repeating_readers(r: Rewriter, x: Tensor) -> list[Operator]:
    """List a RESCALE's readers, if Vela repeats it for each in the hope of fusing it there.

    It does if there are several, and all are elementwise or fuse with such operators.
    """
    direct = readers = consumers(r, x)
    for kind in (ops.Slice, ops.Rescale):
        readers = [
            each
            for o in readers
            for each in ((consumers(r, o.outputs[0]) or [o]) if isinstance(o, kind) else [o])
        ]
    stay_apart = ops.Rescale | ops.Table | ops.Clamp
    repeats = all(isinstance(o, Elementwise) and not isinstance(o, stay_apart) for o in readers)
    return direct if repeats and len(readers) > 1 else []


def is_short(factor: Fraction | None) -> bool:
    """Tell whether a factor is a whole number of 16 bits."""
    return factor is not None and factor.denominator == 1 and factor <= MAX_SHORT_FACTOR


def is_fused(r: Rewriter, rescale: ops.Rescale) -> bool:
    """Tell whether Ethos-U55 is sure to do a RESCALE as a part of the operator beside it."""
    if rescale.input_unsigned:
        return False
    if takes_operand_scales(r, sole_consumer(r, rescale.output)):
        return True
    producer, factor = sole_producer(r, rescale.input), factor_of(rescale)
    if isinstance(producer, Convolution):
        return True
    if factor is None or (rescale.rounding_mode != "SINGLE_ROUND" and rescale.shift[0] > 31):
        return False  # Vela does not reduce a factor that is rounded twice to a shift.
    match producer:
        case ops.Matmul() | ops.ReduceSum():
            return True
        case ops.Table():
            return factor == Fraction(1, 128) and rescale.output.dtype == DType.INT16
        case ops.Mul() if not producer.has_constant_parameters or producer.shift:
            return factor == 1
        case ops.Add() | ops.Sub() | ops.Mul():
            to_narrow = rescale.output.dtype in NARROW
            return factor.numerator == 1 or (to_narrow and takes_operand_scales(r, producer))
    return factor == 1 and isinstance(producer, _Extreme | ops.ArithmeticRightShift)


def takes_operand_scales(r: Rewriter, operator: Operator | None) -> bool:
    """Tell whether an operator reads narrow operands in place of the results of two RESCALEs."""
    if not isinstance(operator, Sum | ops.Mul | _Extreme):
        return False
    a, b = (sole_producer(r, x) for x in operator.operands)
    if not isinstance(a, ops.Rescale) or not isinstance(b, ops.Rescale):
        return False
    factors, dtype = [f for f in (factor_of(a), factor_of(b)) if f], a.input.dtype
    if len(factors) < 2 or dtype not in NARROW or b.input.dtype != dtype:
        return False
    if any(each.input_unsigned or each.input.data is not None for each in (a, b)):
        return False
    if factors == [1, 1]:
        return True
    after = sole_consumer(r, operator.output)
    if not isinstance(operator, Sum) or not after or factor_of(after) is None:
        return False
    is_fixed = min(factors) < max(factors) == FIXED_FACTORS[dtype]
    return after.outputs[0].dtype in NARROW and (is_fixed or all(map(is_short, factors)))
