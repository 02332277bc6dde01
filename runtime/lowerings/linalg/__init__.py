"""Lowerings of `torch.linalg`'s factorisations and matrix functions."""

from tosagen.lowerings.linalg import (  # noqa: F401
    lu,
    matrix_exp,
    qr,
)
