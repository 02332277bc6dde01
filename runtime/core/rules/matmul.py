"""Batched matrix products."""

from tosagen.core.graph import Shape
from tosagen.core.rules.base import Call, rule
from tosagen.core.rules.operands import check_equal, check_zero_point, shape_of


def product_with_transpose(call: Call, a: Shape, b: Shape) -> list[Shape]:
    check_equal(call, "the last axes of A and B", a[2], b[2])
    if b[0] not in (1, a[0]):
        raise call.error(f"B has a batch of {b[0]}, and needs 1 or {a[0]}")
    return [(a[0], a[1], b[1])]


def _operands(call: Call) -> tuple[Shape, Shape]:
    check_zero_point(call, "A_zp", call.arguments["A"].dtype)
    check_zero_point(call, "B_zp", call.arguments["B"].dtype)
    return shape_of(call, "A"), shape_of(call, "B")


@rule("MATMUL")
def matmul(call: Call) -> list[Shape]:
    a, b = _operands(call)
    check_equal(call, "the batches of A and B", a[0], b[0])
    check_equal(call, "the columns of A and the rows of B", a[2], b[1])
    return [(a[0], a[1], b[2])]


@rule("MATMUL_T")
def matmul_transposed(call: Call) -> list[Shape]:
    return product_with_transpose(call, *_operands(call))
