"""How each family of ATen operators is computed in integers. Every TOSA version shares these."""

from tosagen.integer.lowerings import (
    attention,
    boundaries,
    elementwise,
    layers,
    merging,
    movement,
    norms,
    pointwise,
    pooling,
    reductions,
    softmax,
)
from tosagen.integer.lowerings.base import BY_NAME, INTEGER_LOWERINGS, Call, leaves

__all__ = [
    "BY_NAME",
    "INTEGER_LOWERINGS",
    "Call",
    "attention",
    "boundaries",
    "elementwise",
    "layers",
    "leaves",
    "merging",
    "movement",
    "norms",
    "pointwise",
    "pooling",
    "reductions",
    "softmax",
]
