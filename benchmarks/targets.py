"""Hold the stored figures against the project's targets."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.harness import Figures
from benchmarks.models import MODELS

SAME_GRAPH = {"float": "float", "int8": "int8-peer"}
"""For each of ExecuTorch's modes, the mode in which tosagen lowers the very same graph."""


class Verdict(NamedTuple):
    what: str
    measured: str
    target: str
    met: bool


def speed_ups(ours: Figures, peer: Figures) -> dict[str, float]:
    return {
        f"{name} {mode}": peer[f"{name} {mode}"]["seconds"] / ours[f"{name} {same}"]["seconds"]
        for name in MODELS
        for mode, same in SAME_GRAPH.items()
    }


def verdicts(ours: Figures, peer: Figures) -> Iterator[Verdict]:
    ratios = speed_ups(ours, peer)
    mean, least = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    yield Verdict("Speed-up, geometric mean", f"{mean:.0f}x", "at least 100x", mean >= 100)
    measured = f"{ratios[least]:.0f}x ({least})"
    yield Verdict("Speed-up, least", measured, "at least 15x", ratios[least] >= 15)
    for spec, figures in ours["scaling"].items():
        yield _scaling(spec, figures["80"], figures["800"])
    for spec, figures in ours["memory"].items():
        ratio = figures["added"] / figures["weights"]
        what, met = f"Peak memory added to 1 GiB of weights, {spec}", "file" in figures
        yield Verdict(what, f"{ratio:.2f}x the weights", "at most 3.5x", met and ratio <= 3.5)
    yield _oversize(ours["oversize"])
    figures = ours["imports"]
    share = figures["seconds"] / figures["torch_seconds"]
    measured = f"{share:.0%} of `import torch` ({figures['seconds']:.2f} s)"
    yield Verdict("Importing `lower` and 1.0's visitors", measured, "at most 15%", share <= 0.15)
    yield from _generation(ours["generation"])


def _scaling(spec: str, small: Figures, large: Figures) -> Verdict:
    short, long = (f["seconds"] - f["serializer_seconds"] for f in (small, large))
    measured = f"{long / short:.1f}x ({short:.2f} s to {long:.2f} s)"
    if large["serializer_seconds"]:
        first, second = (f["serializer_seconds"] / f["seconds"] for f in (small, large))
        measured += (
            f" without tosa-tools' serializer, which is {first:.0%} and {second:.0%} of the whole"
            f" ({small['tensors']:,} and {large['tensors']:,} tensors)"
        )
    return Verdict(f"From 80 to 800 blocks, {spec}", measured, "at most 12x", long <= 12 * short)


def _oversize(figures: Figures) -> Verdict:
    written = "file" in figures
    explained = "2 GiB" in figures.get("refusal", "")
    early = figures["added"] < figures["weights"] / 10
    measured = (
        f"{'written' if written else 'refused'} in {figures['seconds']:.2f} s,"
        f" with {figures['added'] / 2**20:.0f} MiB added"
    )
    met = written or (explained and early)
    return Verdict("2.1 GiB of weights", measured, "written, or refused at once", met)


def _generation(figures: Figures) -> Iterator[Verdict]:
    seconds = figures["seconds"]
    ratio, again = seconds / figures["black_seconds"], figures["again_seconds"] / seconds
    measured = (
        f"{ratio:.1f}x `black --check` ({seconds:.1f} s of CPU,"
        f" {figures['elapsed_seconds']:.1f} s elapsed)"
    )
    yield Verdict("Generating from nothing", measured, "at most 3x", ratio <= 3)
    measured = f"{again:.0%} of that ({figures['again_seconds']:.1f} s)"
    yield Verdict("Generating with nothing changed", measured, "at most 20%", again <= 0.2)
