"""Dropout, which does nothing outside training. The walk refuses it in training."""

from tosagen.errors import UnsupportedError
from tosagen.lowering.maths import Array, Maths
from tosagen.lowering.registration import lowering


def refuse_training(what: str, training: bool) -> None:
    if training:
        raise UnsupportedError(f"{what} is in training mode: call model.eval() before export")


@lowering(
    "aten.dropout.default",
    "aten.alpha_dropout.default",
    "aten.feature_dropout.default",
    "aten.feature_alpha_dropout.default",
)
def dropout(m: Maths, x: Array) -> Array:
    return x


@lowering("aten.native_dropout.default")
def native_dropout(m: Maths, x: Array) -> tuple[Array, Array]:
    return x, m.constant(True).expand(x.shape)
