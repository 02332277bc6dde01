"""Lowerings of neural-network layers. Importing a family registers it."""

from tosagen.lowerings.nn import (  # noqa: F401
    activations,
    attention,
    convolution,
    dropout,
    einsum,
    norms,
    patches,
    pools,
    products,
    recurrent,
    resize,
    sampling,
    softmax,
)
