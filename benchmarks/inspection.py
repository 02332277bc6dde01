"""What Arm's tools say about a tool's output."""

import csv
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tosa_tools import tosa_serializer

from benchmarks.harness import Figures, run


def inspect(files: list[Path], mode: str) -> Figures:
    """Sum the operators, and for int8 Vela's cycles, over the files that one model became."""
    counts = sum(map(_operators, files), Counter[str]())
    figures = {"operators": counts.total(), "transposes": counts["TRANSPOSE"]}
    return figures | ({"cycles": sum(map(_vela_cycles, files))} if mode == "int8" else {})


def _operators(file: Path) -> Counter[str]:
    graph = tosa_serializer.TosaSerializer("")
    if not graph.deserializeFlatbuffer(file.read_bytes()):
        raise SystemExit(f"{file} is not a TOSA 1.x file")
    blocks = [block for region in graph.regions for block in region.basicBlocks]
    names = (operator.op.name for block in blocks for operator in block.operators)
    return Counter(name for name in names if not name.startswith("CONST"))


def _vela_cycles(file: Path) -> int:
    with tempfile.TemporaryDirectory() as folder:
        run(
            Path(sys.executable).with_name("vela"),
            "--accelerator-config=ethos-u85-256",
            "--config=Arm/vela.ini",
            "--system-config=Ethos_U85_SYS_DRAM_Mid",
            "--memory-mode=Sram_Only",
            "--output-format=raw",
            f"--output-dir={folder}",
            file,
        )
        summary = next(Path(folder).glob("*summary*.csv")).read_text()
    return int(float(next(csv.DictReader(summary.splitlines()))["cycles_total"]))
