"""Importing this registers every hand-written lowering."""

from tosagen.lowerings import linalg, nn, special, tensor

__all__ = ["linalg", "nn", "special", "tensor"]
