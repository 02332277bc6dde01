"""Rotating a linear layer's input in blocks of channels, and its weights back, as in QuaRot.

A rotation spreads a peak over its block, whichever channel it is in. So it also serves the peaks
that no sample showed, which no factor can. Between attention's values and their projection it
folds into the weights. After a function or a norm it is a small product, whose cycles must pay.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import log, pi, sqrt

import torch
from torch.fx import Node

from tosagen.pytorch.graphs.editing import Rewriter, name, value
from tosagen.quantization.allocate.annotation import WeightSite
from tosagen.quantization.noise import Costs
from tosagen.quantization.pins import Pin, Pins
from tosagen.quantization.rounding.weights import round_weights
from tosagen.quantization.transform.channels import example_shape, origin_of, store, tied_embeddings

aten = torch.ops.aten
_BLOCK = 64
"""A longer block would spread a peak further, but the usual values then set the range anyway."""


def block_size(width: int) -> int:
    sizes = (size for size in range(1, width + 1) if width % size == 0)
    return min(sizes, key=lambda size: abs(log(size / _BLOCK)))


def cost_of_rotating(layer: Node, width: int, block: int, costs: Costs) -> float:
    """For so many of a layer's inputs. A product of 16-bit operands takes twice as long."""
    count = torch.Size(example_shape(layer)[:-1]).numel() * width
    return costs.of_products(count, 2 * block)


def rotate_at_run_time(x: Node, layers: Sequence[Node]) -> Pins:
    rotation = round_weights(_rotation(block_size(value(x).shape[-1])), WeightSite(None)).reals()
    pins = add_product(x, layers, rotation)
    for layer in layers:
        _rotate_back(layer, rotation)
        for embedding in tied_embeddings(layer):  # The table is still stored only once.
            pins |= add_product(embedding, sorted(embedding.users), rotation.T)
    return pins


def add_product(x: Node, users: Sequence[Node], rotation: torch.Tensor) -> Pins:
    """Rotate what these users read of `x`, which is then computed in 16 bits."""
    new = Rewriter(users[0])
    blocks = new(aten.reshape.default, x, [-1, len(rotation)])
    rotated = new(aten.linear.default, blocks, new.constant(rotation.contiguous()))
    sizes = [
        size if isinstance(size, int) else new(aten.sym_size.int, x, dim)
        for dim, size in enumerate(value(x).shape)
    ]
    result = new(aten.reshape.default, rotated, sizes)
    for user in users:
        user.replace_input_with(x, result)
    pins = wide(x) | Pins({}, frozenset([rotated.name]))
    return pins | wide(rotated) if name(x) == "embedding" else pins


def wide(x: Node) -> Pins:
    """Give 16 bits to a tensor, unless it is a port."""
    source = origin_of(x)
    return Pins({source.name: Pin(source.name, torch.int16)} if name(source) else {})


def rotate_in_weights(maker: Node, layer: Node, size: int) -> None:
    rotation = _rotation(size)
    for parameter in maker.all_input_nodes[1:]:
        data = value(parameter)
        store(parameter, (rotation @ data.reshape(len(data) // size, size, -1)).view(data.shape))
    _rotate_back(layer, rotation)


def _rotate_back(layer: Node, rotation: torch.Tensor) -> None:
    weight = value(layer.args[1])
    blocks = weight.reshape(-1, len(rotation)) @ rotation.inverse()
    store(layer.all_input_nodes[1], blocks.view(weight.shape))


def in_blocks(rows: torch.Tensor, rotation: torch.Tensor) -> torch.Tensor:
    return (rows.reshape(-1, len(rotation)) @ rotation.T).view(rows.shape)


def hadamard(width: int) -> torch.Tensor:
    """A rotation for blocks of a row, which int8 holds exactly and which keeps the row's mean."""
    rotation = torch.ones(1, 1)
    while len(rotation) < _BLOCK and width % (4 * len(rotation)) == 0:
        rotation = torch.kron(rotation, 0.5 - torch.eye(4))
    return rotation


def _rotation(size: int) -> torch.Tensor:
    """Hartley's transform, which exists in every size. Its random signs spread an offset too."""
    angles = torch.arange(size).outer(torch.arange(size)) % size * (2 * pi / size)
    signs = torch.randint(2, (size,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return (angles.cos() + angles.sin()) * signs / sqrt(size)
