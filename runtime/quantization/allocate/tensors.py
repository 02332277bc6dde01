"""Giving 16 bits to single tensors between the products, where the noise model says that it pays.

Such are the gate of an MLP or a patch embedding, whose usual values are far below their peaks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import torch
from torch.fx import Node

from tosagen.generated.enums import DType
from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import name
from tosagen.pytorch.qdq.lookahead import readers
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.allocate.annotation import Annotation
from tosagen.quantization.noise import Costs, elements, rounding_noise
from tosagen.quantization.observe.calibration import Calibration
from tosagen.quantization.observe.meters import Meters
from tosagen.quantization.observe.ranges import Room
from tosagen.quantization.observe.samples import MIN_SAMPLES
from tosagen.quantization.observe.statistics import MIN_ROWS, usual_mean
from tosagen.tosa.targets.specification import TosaSpecification

_ARITHMETIC = ops.SUMS | ops.NORMS | {"cat", "div", "mean", "mul", "neg", "sum"}
"""Every integer profile has these in 16 bits."""
_SMOOTH = frozenset({"gelu", "mish", "pow", "sigmoid", "silu", "tanh"})
"""An int16 TABLE follows these closely."""
_KEPT = 1021
"""So many values of each sample tell a tensor's usual power. A prime does not favour a channel."""


class WideTensors:
    """Asks `meters` for the usual power of each int8 tensor that could have 16 bits."""

    def __init__(
        self,
        annotation: Annotation,
        calibration: Calibration,
        meters: Meters,
        spec: TosaSpecification,
    ) -> None:
        self._annotation, self._calibration = annotation, calibration
        has_tables = spec.supports("TABLE", input1=DType.INT16)
        self._kinds = _ARITHMETIC | _SMOOTH if has_tables else _ARITHMETIC
        sharing = Counter(calibration.leaders[site.group] for _, site in annotation.sites())
        self._values = {
            node: meters.of([node], _SomeValues)
            for node, site in annotation.outputs.items()
            if site.dtype == torch.int8 and sharing[site] == 1 and not site.hint.masks
            if self._can_be_wide(node)
        }

    def chosen(self, all_qparams: Mapping[str, QParams], costs: Costs) -> dict[str, QParams]:
        """The quantisation of each group that is widened."""
        wide = {}
        for node, kept in self._values.items():
            site, values = self._annotation.outputs[node], torch.cat(kept.parts)
            values = values.clamp(site.hint.low, site.hint.high)
            if len(values) < MIN_ROWS:
                continue
            power = float(usual_mean((values - values.median()).square()))
            noise = rounding_noise(all_qparams[site.group].scale) / power if power else 0.0
            # With their headroom, 16 bits also spare new inputs about as much noise from clipping.
            if costs.pays(2 * noise, 0.0, elements(node)):
                wide[site.group] = self._calibration.ranges[site].qparams(torch.int16, Room.DOUBLE)
        return wide

    def _can_be_wide(self, node: Node) -> bool:
        """Whether it is computed and read only by operators that take 16 bits on this target."""
        annotation = self._annotation

        def is_move(user: Node) -> bool:
            kinds = ops.VIEWS | {"cat", "div", "getitem", "mul"}
            return annotation.shows_codes(user) and name(user) in kinds

        if name(node) not in self._kinds | ops.CONVOLUTIONS | {"linear"}:
            return False
        return all(
            name(user) in self._kinds and annotation.placement.is_quantized(user)
            for _, user in readers(node, is_move)
        )


class _SomeValues:
    def __init__(self) -> None:
        self.parts: list[torch.Tensor] = []

    def observe(self, x: torch.Tensor) -> None:
        if len(self.parts) < MIN_SAMPLES or sum(map(torch.numel, self.parts)) < MIN_ROWS:
            self.parts.append(x.reshape(-1)[:: x.numel() // _KEPT | 1].clone())
