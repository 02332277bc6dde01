"""The observers that measure a tensor's range for PT2E, and the specs that name them."""

from dataclasses import replace
from typing import Any

import torch

from tosagen.errors import TosagenError
from tosagen.pytorch.qdq import pt2e
from tosagen.pytorch.qdq.masks import USUAL_MASK
from tosagen.quantization.allocate.annotation import WeightSite
from tosagen.quantization.observe.hints import RangeHint
from tosagen.quantization.observe.ranges import SMALLEST_SCALE, Range

_MIN_COVERED = 0.75
_NEVER_RUN = "the prepared model was never calibrated; run it on real inputs before convert_pt2e"


class CalibrationObserver(pt2e.MinMaxObserver):  # type: ignore[misc]
    """Chooses a range in the way that `quantize` does."""

    def __init__(self, hint: RangeHint, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._range, self._ran = Range(hint, self.dtype == torch.int8), False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self._range.observe(x.detach().to("cpu", copy=True))  # The model may overwrite x later.
        self._ran = True
        return x

    def calculate_qparams(self) -> Any:
        if not self._ran:
            raise TosagenError(_NEVER_RUN)
        qparams = self._range.qparams(self.dtype)
        self.quant_min, self.quant_max = qparams.low, qparams.high
        return torch.tensor([qparams.scale]), torch.tensor([qparams.zero_point])


class TrainingObserver(pt2e.MovingAverageMinMaxObserver):  # type: ignore[misc]
    """Follows a range that moves as the model trains."""

    def __init__(self, hint: RangeHint, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # A moving average cannot say that a mask has only two values, so masks are cut instead.
        self.hint = replace(hint, masks=hint.masks and hint.masks._replace(most=USUAL_MASK))
        self._ran = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        sample, self._ran = self.hint.sample(x), True
        super().forward(sample)
        if sample.numel():  # What is clipped gets no gradient, so a range must not lag far behind.
            self.min_val.clamp_(max=_MIN_COVERED * sample.min())
            self.max_val.clamp_(min=_MIN_COVERED * sample.max())
        return x

    def calculate_qparams(self) -> Any:
        if not self._ran and self.min_val > self.max_val:  # A checkpoint may have set the range.
            raise TosagenError(_NEVER_RUN)
        return self._calculate_qparams(*self.hint.widened(self.min_val, self.max_val))


def activation_spec(dtype: torch.dtype, hint: RangeHint, qat: bool) -> Any:
    """Affine for int8. Symmetric for int16, to which TOSA gives no zero point."""
    limits = torch.iinfo(dtype)
    observer = TrainingObserver if qat else CalibrationObserver
    return pt2e.QuantizationSpec(
        dtype,
        _constructor(observer, qat, hint=hint),
        limits.min,
        limits.max,
        torch.per_tensor_affine if dtype == torch.int8 else torch.per_tensor_symmetric,
    )


def weight_spec(site: WeightSite, qat: bool) -> Any:
    dtype, limits = torch.int16 if site.largest > 127 else torch.int8, (-site.largest, site.largest)
    if site.axis is None:
        observer = _constructor(pt2e.MinMaxObserver, qat)
        return pt2e.QuantizationSpec(dtype, observer, *limits, torch.per_tensor_symmetric)
    observer = _constructor(pt2e.PerChannelMinMaxObserver, qat, ch_axis=site.axis)
    return pt2e.QuantizationSpec(dtype, observer, *limits, torch.per_channel_symmetric, site.axis)


def _constructor(observer: Any, qat: bool, **options: Any) -> Any:
    if qat:
        return pt2e.FakeQuantize.with_args(observer=observer, eps=SMALLEST_SCALE, **options)
    return observer.with_args(eps=SMALLEST_SCALE, **options)
