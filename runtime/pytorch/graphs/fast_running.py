"""Running many samples through a module in less time than its own operators take."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.nn.functional import hardtanh_

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import name
from tosagen.pytorch.graphs.onednn import fast_layer
from tosagen.pytorch.graphs.running import Runner

_KEPT_BYTES = 31 * 2**20
_IN_PLACE = {torch.ops.aten.relu.default: torch.relu_, torch.ops.aten.hardtanh.default: hardtanh_}
_MAKE_NEW = ops.MULTIPLIERS | ops.SUMS | {"gelu", "hardtanh", "layer_norm", "mul", "relu"}
"""No other node's result shares the memory of theirs."""

StandIns = Mapping[str, Callable[..., torch.Tensor]]
_Product = Callable[[torch.Tensor, float], torch.Tensor]


class FastRunner(Runner):
    """Gives a `Runner`'s results to within float32's rounding.

    Any Q and DQ nodes must be `quantize`'s. Only the nodes in `watched` can be watched, and they
    must not be Q nodes. `stand_ins` run in place of the nodes that they name, and are given the
    node before its arguments.
    """

    def __init__(
        self, model: GraphModule, watched: Container[Node] = (), stand_ins: StandIns | None = None
    ) -> None:
        # glibc keeps twice the largest block that was freed, if that is below 32 MiB. It would
        # otherwise return each sample's memory to the system, and fault it in again for the next.
        torch.empty(_KEPT_BYTES, dtype=torch.uint8)
        self._watched, self._stand_ins = watched, stand_ins or {}
        # oneDNN gives channels last, and `as_strided` would read other elements of those.
        is_strided = any(name(node).startswith("as_strided") for node in model.graph.nodes)
        self._has_onednn = torch.backends.mkldnn.is_available() and not is_strided
        super().__init__(model)

    def _function(self, node: Node) -> Callable[..., object]:
        if node.name in self._stand_ins:
            return partial(self._stand_ins[node.name], node)
        if name(node) == "dequantize_per_channel":
            return _weights
        if self._has_onednn and (layer := fast_layer(node)):
            return layer
        if _is_paired(node):
            return partial(_rounded, torch.Tensor.mul_ if self._may_overwrite(node) else torch.mul)
        if node.target in _IN_PLACE and self._may_overwrite(node):
            return _IN_PLACE[node.target]
        if name(node) == "dequantize_per_tensor" and _is_paired(node.all_input_nodes[0]):
            return lambda reals, *_: reals
        return super()._function(node)

    def _may_overwrite(self, node: Node) -> bool:
        """Whether nothing else sees the operand's memory, which is still in the cache."""
        x = node.all_input_nodes[0]
        return name(x) in _MAKE_NEW and len(x.users) == 1 and x not in self._watched


def _is_paired(node: Node) -> bool:
    """Whether this is a Q node whose codes are only turned back into reals."""
    return name(node) == "quantize_per_tensor" and all(
        name(user) == "dequantize_per_tensor" and user.args[1:] == node.args[1:]
        for user in node.users
    )


def _rounded(
    mul: _Product, x: torch.Tensor, scale: float, zero_point: int, low: int, high: int, _: object
) -> torch.Tensor:
    """A Q node and a DQ node, in at most one new tensor. They take seven. NaN has the code 0."""
    steps = mul(x, 1 / scale).round_().clamp_(low - zero_point, high - zero_point)
    return steps.nan_to_num_(-zero_point).mul_(scale)


def _weights(
    codes: torch.Tensor, scales: torch.Tensor, _: torch.Tensor, axis: int, *__: Any
) -> torch.Tensor:
    """Weights have no zero point, which PyTorch would subtract in 64 bits."""
    return codes.float().mul_(scales.view(-1, *[1] * (codes.ndim - 1 - axis)))
