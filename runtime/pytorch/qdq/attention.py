"""How 8 bits hold attention's weights.

Where one key draws most of a row, the many small weights round to zero, and they may carry all the
meaning. Rounding the larger of them up makes good the mass that the rest lose, and a second byte
keeps them all. Only data can tell which is needed, so calibration notes that on the nodes.
"""

import torch
from torch.fx import Node

from tosagen.pytorch.qdq.notes import add_note

STEPS = 255
"""A row's largest weight is so many steps of one byte."""
_MARK, _LEAST = "tosagen_small_weights", "tosagen_least_weight"


def note_small_weights(node: Node) -> None:
    """`node` is attention, or the product of a softmax. Export and saving keep the note."""
    add_note(node, _MARK, True)


def has_small_weights(node: Node) -> bool:
    return _MARK in node.meta.get("custom", ())


def note_least_weight(node: Node, least: float) -> None:
    add_note(node, _LEAST, least)


def least_weight(node: Node) -> float:
    """The share of a step from which a weight is rounded up to one step."""
    return float(node.meta.get("custom", {}).get(_LEAST, 0.5))


def whole_steps(weights: torch.Tensor, least: float | torch.Tensor) -> torch.Tensor:
    """Round weights that are given in steps."""
    return weights.round().maximum(weights >= least)
