"""How each family of ATen operators is computed in integers. Every TOSA version shares these."""

from tosagen.quantization.recipes import (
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
from tosagen.quantization.recipes.base import BY_NAME, BY_OPERATOR, Call, leaves

__all__ = [
    "BY_NAME",
    "BY_OPERATOR",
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
