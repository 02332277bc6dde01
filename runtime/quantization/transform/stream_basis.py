"""Holding a residual stream in another basis, which folds into the layers around it.

A norm gives the same rows in any orthogonal basis that keeps their means. So its factors and
offsets can move into the layers that read it, and the stream can be rotated, as in QuaRot. Its
outlying channels then vanish, and 16 bits mostly hold it. If only layer norms read it, the layers
can also write rows whose mean is zero, so that no norm computes one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch.fx import Node

from tosagen.pytorch.graphs.editing import Rewriter, arguments, value
from tosagen.pytorch.qdq.rows import note_centred
from tosagen.quantization.noise import Costs, LayerNoise, elements, rounding_noise, some_rows
from tosagen.quantization.pins import Pins
from tosagen.quantization.settings import LARGEST_CODES, Settings
from tosagen.quantization.transform.channels import Channels, store
from tosagen.quantization.transform.equalization import add_to_bias
from tosagen.quantization.transform.rotation import (
    add_product,
    cost_of_rotating,
    hadamard,
    in_blocks,
    wide,
)
from tosagen.quantization.transform.streams import Stream, is_row_norm

aten = torch.ops.aten
Basis = Callable[[torch.Tensor], torch.Tensor]
"""It takes rows of a stream to another basis."""


def centred(rows: torch.Tensor) -> torch.Tensor:
    return rows - rows.mean(-1, keepdim=True)


def rotated(rows: torch.Tensor) -> torch.Tensor:
    return in_blocks(rows, hadamard(rows.shape[-1]))


def centring_saves(stream: Stream) -> bool:
    """Each entry then has its mean subtracted, which takes about as long as in two norms."""
    has_means = all(is_row_norm(node, ["layer_norm"]) for node in stream.readers)
    return has_means and len(stream.readers) > 2 * len(stream.entries)


def can_rotate(stream: Stream) -> bool:
    """A factor of zero hides what a norm's channel holds."""
    shown = all(_affine(group)[0].all() for group in stream.norms.values())
    return shown and len(hadamard(stream.width)) > 1


def net_cost(stream: Stream, costs: Costs) -> float:
    """That of a rotation at each entry and exit, less the passes of the norms' parameters."""
    block, ends = len(hadamard(stream.width)), (*stream.entries, *stream.exits)
    cost = sum(cost_of_rotating(x, stream.width, block, costs) for x in ends)
    for norm, group in stream.norms.items():
        factors, offsets = _affine(group)
        cost -= elements(norm) * (bool((factors != 1).any()) + bool(offsets.any()))
    return cost


def noise_of_writers(
    stream: Stream, settings: Settings, change: Basis, spreads: bool = False
) -> float:
    """The noise of their weights. A channel counts as much as the norms' factors make it.

    After a change that `spreads`, an error comes back spread over its block.
    """
    squares = torch.stack([_affine(group)[0].square() for group in stream.norms.values()])
    counts = (squares / squares.sum(1, keepdim=True)).nan_to_num(0.0).sum(0)
    spread = in_blocks(counts, hadamard(stream.width).square()) if spreads else counts
    noise = 0.0
    for layer in stream.writers:
        columns = some_rows(value(layer.args[1]).T)
        steps = change(columns).abs().amax(0) / LARGEST_CODES[settings.of(layer).weights]
        signal = columns.square().mean(0) @ counts
        noise += float((rounding_noise(steps) @ spread / signal).nan_to_num(0.0))
    return noise


def noise_once_rotated(group: Channels, layer: Node, noise: LayerNoise) -> float:
    """For a layer that reads a norm, and takes in its factors and offsets."""
    factors, offsets = _affine(group)
    rows = rotated(some_rows(value(layer.args[1])) * factors)
    return noise.in_basis(rows, noise.seen.moved(factors, offsets), len(hadamard(len(factors))))


def centre(stream: Stream) -> tuple[Stream, Pins]:
    pins, entries = Pins(), {}
    _write(stream, centred)
    for x, users in stream.entries.items():
        new = Rewriter(users[0])
        mean = new(aten.mean.dim, x, [-1], True)
        rows = new(aten.sub.Tensor, x, mean)
        for user in users:
            user.replace_input_with(x, rows)
        entries[rows] = users
        pins |= wide(x) | wide(mean)
    for norm in stream.readers:
        note_centred(norm)
    return replace(stream, entries=entries), pins


def rotate(stream: Stream) -> Pins:
    pins, rotation = Pins(), hadamard(stream.width)
    _write(stream, rotated)
    for x, users in (*stream.entries.items(), *stream.exits.items()):
        pins |= add_product(x, users, rotation)  # The rotation is its own inverse.
    for norm, group in stream.norms.items():
        factors, offsets = _affine(group)
        for layer in group.readers:
            weight = value(layer.args[1])
            store(layer.all_input_nodes[1], rotated(weight * factors))
            if offsets.any():
                add_to_bias(layer, weight @ offsets)
        if group.maker is not norm:
            group.maker.replace_all_uses_with(norm)
        plain = arguments(norm).items()
        norm.args = tuple(None if role in ("weight", "bias") else x for role, x in plain)
        norm.kwargs = {}
    return pins


def _write(stream: Stream, change: Basis) -> None:
    for parameter in (node for layer in stream.writers for node in layer.all_input_nodes[1:]):
        store(parameter, change(value(parameter).t()).t().contiguous())


def _affine(group: Channels) -> tuple[torch.Tensor, torch.Tensor]:
    """What a norm multiplies its rows by, and what it then adds."""
    factors, *offsets = (value(n) for n in group.maker.all_input_nodes if n.op == "get_attr")
    return factors, offsets[0] if offsets else torch.zeros_like(factors)
