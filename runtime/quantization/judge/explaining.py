"""Telling the user what was widened, or why the goal was missed and what would help."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from math import floor, isfinite

import torch

from tosagen.generated.enums import DType
from tosagen.pytorch.accuracy import Accuracy
from tosagen.pytorch.qdq.port_settings import PortGroup
from tosagen.pytorch.samples import Samples
from tosagen.quantization.allocate.search import Trial
from tosagen.quantization.judge.measuring import CLEAR_DB, Judge
from tosagen.tosa.targets.specification import TosaSpecification

_MAX_LISTED = 5
_WIDENED = {
    "activations": "modules",
    "outputs": "output ports of",
    "probabilities": "attention probabilities of",
    "weights": "weights of",
}


def what_was_widened(plain: Trial, best: Trial, goal: float) -> str:
    """It is empty if the goal took no more cycles."""
    parts = [
        f"the {words} {_listed(modules)}"
        for kind, words in _WIDENED.items()
        if (modules := [module for field, module in best.widening if field == kind])
    ]
    if not parts:
        return ""
    doubt = ", which leaves too little for other inputs" * (plain.verdict.sqnr_db >= goal)
    return (
        f"int16 was given to {' and '.join(parts)}, to reach {goal:g} dB. Without that,"
        f" {plain.verdict.worst}{doubt}. With it, the least is {best.verdict.sqnr_db:.1f} dB."
    )


@dataclass(frozen=True)
class Shortfall:
    """The best trial missed the goal. The other fields hold what may have kept it back."""

    best: Trial
    blame: Counter[tuple[str, str]]
    judge: Judge
    spec: TosaSpecification
    samples: Samples
    ports: Collection[PortGroup]
    fixed_scales: Mapping[str, Accuracy]
    chosen_int8: Collection[str]
    """The modules for which the user asked for int8."""
    unsupported: Collection[str]
    """The modules that the target cannot run in int16."""
    per_channel: bool

    def __str__(self) -> str:
        worst, goal = self.best.verdict.worst, self.judge.goal
        sentences = [f"{goal:g} dB is out of reach on {self.spec}: at best, {worst}."]
        sentences += [*self._data(), *self._ports(), *self._layers()]
        if isfinite(worst.accuracy.sqnr_db):
            least = floor(worst.accuracy.sqnr_db)
            sentences.append(f"To accept this, pass min_sqnr_db={least} (--min-sqnr {least}).")
        return " ".join(sentences)

    def _data(self) -> Iterator[str]:
        worst, calibration = self.best.verdict.worst, self.judge.cases[0]
        if calibration.outliers:
            yield (
                f"{self.samples.place(min(calibration.outliers)).capitalize()} is far larger than"
                " the usual ones, and sets their scales; if it is a mistake, leave it out."
            )
        own = [f.accuracy.sqnr_db for f in self.best.verdict if f.case is calibration]
        if min(own) >= self.judge.goal:
            yield (
                "The calibration samples meet the goal. Add more that are like those which miss"
                " it, or export a narrower range of sizes."
                if len(worst.case.streams) > 1
                else "The calibration samples meet the goal, so add more that are like these."
            )
        if "small channels" in (worst.accuracy.limited_by or ""):
            yield "A tensor has one scale, so return those channels as an output of their own."

    def _ports(self) -> Iterator[str]:
        for name, accuracy in self.fixed_scales.items():
            if accuracy.sqnr_db < self.judge.goal + CLEAR_DB:
                yield f"The scale that was given to the {name} port alone leaves {accuracy}."
        narrow = [g.name for g in self.ports if g.setting.dtype in (torch.int8, torch.uint8)]
        if narrow:
            yield f"These ports keep the 8 bits that were asked for: {', '.join(narrow)}."

    def _layers(self) -> Iterator[str]:
        blame = +self.blame
        if blame:
            shares = (
                f"the {part} of {module!r} ({noise / blame.total():.0%})"
                for (part, module), noise in blame.most_common(_MAX_LISTED)
            )
            yield f"Most of the noise comes from {', '.join(shares)}."
        if self.chosen_int8:
            yield f"These keep the int8 that was asked for: {_listed(self.chosen_int8)}."
        if self.unsupported:
            kept = _listed(self.unsupported)
            yield f"For the target to run the model, these stay in int8: {kept}."
        if not self.per_channel:
            yield "per_channel=True would round the weights more finely."
        if not self.spec.supports("CONV2D", input=DType.INT16):
            yield "No convolution or matrix product can be widened without +int16."
        if blame and self.spec.support_float():
            module = blame.most_common(1)[0][0][1]
            yield f"modules={{{module!r}: torch.float32}} would keep the noisiest in float."


def _listed(modules: Collection[str]) -> str:
    """By the names that `modules=` takes."""
    names = [repr(path) if path else "'' (the model's own operators)" for path in sorted(modules)]
    more = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {more} more" if more > 0 else "")
