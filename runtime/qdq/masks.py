"""What counts as a mask on the way into a softmax, for the quantiser and the lowering alike."""

USUAL_MASK = -1e4
"""The least extreme number that models add to a score in order to hide it."""
MASKED = 0.9 * USUAL_MASK
"""Anything down here stands for minus infinity. The tenth leaves room for a rounded mask."""
MASK_MARGIN = 20.0
"""A score this far below another has no weight."""
