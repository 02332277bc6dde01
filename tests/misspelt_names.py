"""Misspelt names that mypy must refuse. The `lint` session checks this file; nothing runs it.

Strict mypy reports an ignore comment that hides no error, so a name that passed would fail `lint`.
"""

from tosagen.backend.passes.rewriter import Rewriter
from tosagen.generated import ops
from tosagen.generated.enums import Op
from tosagen.lowering.maths import Maths, Value
from tosagen.tosa.operators.rules import OperatorUse
from tosagen.tosa.operators.rules.operands import integers


def in_a_pass(r: Rewriter, layer: ops.Conv2d) -> None:
    r.again(layer, Op.CONV2D, stride=layer.stride)
    r.again(layer, Op.CONV_2D)  # type: ignore[attr-defined]
    r.again(layer, strides=layer.stride)  # type: ignore[call-arg]
    r.again(layer, stride=layer.strides)  # type: ignore[attr-defined]
    isinstance(layer, ops.Conv2D)  # type: ignore[attr-defined]


def in_a_lowering(m: Maths, x: Value) -> None:
    m.builder.reverse(x.tensor, axis=0)
    m.builder.reversed(x.tensor, axis=0)  # type: ignore[attr-defined]
    m.builder.reverse(x.tensor, axis=0, dim=0)  # type: ignore[call-arg]
    m.elementwise("INT_DIV", [x, x])  # type: ignore[arg-type]
    m.supports("MAT_MUL")  # type: ignore[arg-type]


def in_a_rule(call: OperatorUse) -> None:
    integers(call, "stride", call.arguments["input"].rank)
    integers(call, "strides")  # type: ignore[arg-type]
    call.arguments["inputs"]  # type: ignore[index]
    call.arguments.get("unsigned")  # type: ignore[call-overload]
