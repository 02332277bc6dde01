"""Importing this registers every hand-written lowering."""

from tosagen.lowerings import nn, tensor

__all__ = ["nn", "tensor"]
