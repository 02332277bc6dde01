"""The benchmark's parts. Each stores its figures, so each can be run again on its own."""

import os
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from benchmarks.harness import REPOSITORY, SETTINGS, SPECS, measure, run, store
from benchmarks.inspection import inspect
from benchmarks.models import MODELS
from benchmarks.trained import TRAINED

WRITERS = ("TOSA-0.80+MI", "TOSA-1.0+FP")
"""One target for each of the two writers."""


@dataclass(frozen=True)
class Options:
    models: list[str]
    """Names from `MODELS` and from `TRAINED`."""
    folder: Path
    """Holds both tools' files."""
    peer_python: Path | None

    def among(self, names: Collection[str]) -> list[str]:
        return [name for name in self.models if name in names]


def executorch(options: Options) -> None:
    if options.peer_python is None:
        raise SystemExit("the executorch part needs --peer-python: a Python that has ExecuTorch")
    for name in options.among(MODELS):
        for mode in SPECS:
            figures = measure("executorch", name, mode, options.folder, python=options.peer_python)
            files = [options.folder / file for file in figures.pop("files")]
            figures |= {"partitions": len(files)} | inspect(files, mode)
            store("executorch", f"{name} {mode}", figures)
    for name in options.among(TRAINED):
        store("executorch", name, measure("executorch_accuracy", name, python=options.peer_python))


def lowering(options: Options) -> None:
    for name in options.among(MODELS):
        for mode in SPECS:
            figures = measure("lowering", name, mode, options.folder)
            file = options.folder / figures.pop("file")
            store("tosagen", f"{name} {mode}", figures | inspect([file], mode))


def accuracy(options: Options) -> None:
    for name in options.among(TRAINED):
        for setting in SETTINGS:
            store("tosagen", f"{name} {setting}", measure("accuracy", name, setting))


def scaling(_: Options) -> None:
    store("tosagen", "scaling", measure("scaling", *WRITERS))
    store("tosagen", "sequences", {steps: measure("sequences", steps) for steps in (50, 500)})


def memory(_: Options) -> None:
    store("tosagen", "memory", {spec: measure("memory", spec, 1) for spec in WRITERS})
    store("tosagen", "oversize", measure("memory", SPECS["float"], 2.1))


def imports(_: Options) -> None:
    runs = [measure("imports", "TOSA-1.0+INT+FP") for _ in range(3)]
    store("tosagen", "imports", sorted(runs, key=lambda f: f["seconds"] / f["torch_seconds"])[1])


def generation(_: Options) -> None:
    with tempfile.TemporaryDirectory() as folder:
        generate = ("tosagen", "generate", "--out", Path(folder, "generated"))
        check = ("black", "--check", "--no-cache", "--config", REPOSITORY / "pyproject.toml")
        seconds, elapsed = _time_module(*generate)
        figures = {
            "seconds": seconds,
            "elapsed_seconds": elapsed,
            "again_seconds": _time_module(*generate)[0],
            "black_seconds": _time_module(*check, generate[-1])[0],
        }
    store("tosagen", "generation", figures)


def _time_module(*words: object) -> tuple[float, float]:
    """Give the CPU seconds of a command and all its children, and the seconds that passed."""
    before, start = os.times(), perf_counter()
    run(sys.executable, "-m", *words)
    after, elapsed = os.times(), perf_counter() - start
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system, elapsed


PARTS: dict[str, Callable[[Options], None]] = {
    part.__name__: part
    for part in (executorch, lowering, accuracy, scaling, memory, imports, generation)
}
