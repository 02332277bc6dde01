"""Measure the peak memory that lowering adds, on Linux: SPEC GIBIBYTES of weights."""

import json
import re
import sys
from pathlib import Path
from time import process_time

import torch

from benchmarks.harness import Figures
from benchmarks.models import stack
from tosagen import TosagenError, lower

_WIDTH = 2048


def _status(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def main(spec: str, gibibytes: float) -> None:
    module, inputs = stack(round(gibibytes * 2**30 / (4 * _WIDTH**2)), _WIDTH)
    exported = torch.export.export(module, inputs)
    figures: Figures = {"weights": sum(parameter.nbytes for parameter in module.parameters())}
    before, start = _status("VmRSS"), process_time()
    try:
        figures["file"] = len(lower(exported, spec).flatbuffer)
    except TosagenError as error:
        figures["refusal"] = str(error)
    figures |= {"added": _status("VmHWM") - before, "seconds": process_time() - start}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
