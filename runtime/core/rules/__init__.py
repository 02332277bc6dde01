"""Output shapes and `ERROR_IF` conditions: what the XML lacks, written by hand.

`specs/reviews.json` records the conditions that each rule was reviewed against.
"""

from tosagen.core.rules import (  # noqa: F401 (importing a family registers its rules)
    block_scaled,
    control_flow,
    conversion,
    convolution,
    elementwise,
    fourier,
    gather,
    layout,
    matmul,
    pooling,
    reduction,
    resize,
    shapes,
    variables,
)
from tosagen.core.rules.base import RULES, OperatorUse

__all__ = ["RULES", "OperatorUse"]
