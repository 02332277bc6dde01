"""What a rewrite tells the placement about a node that it made."""

from dataclasses import dataclass

import torch

MARK = "tosagen_mark"


@dataclass(frozen=True)
class Mark:
    """The node is quantised, with the same scale as the others in its group."""

    group: str
    dtype: torch.dtype | None = None
    """By default, the precision of the node's module."""
