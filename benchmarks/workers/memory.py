"""Measure the peak memory that lowering adds, on Linux: SPEC GIBIBYTES of weights."""

import json
import sys
from time import process_time

import torch

from benchmarks.harness import Figures, resident_bytes
from benchmarks.models import stack
from tosagen import TosagenError, lower

_WIDTH = 2048


def main(spec: str, gibibytes: float) -> None:
    module, inputs = stack(round(gibibytes * 2**30 / (4 * _WIDTH**2)), _WIDTH)
    exported = torch.export.export(module, inputs)
    figures: Figures = {"weights": sum(parameter.nbytes for parameter in module.parameters())}
    before, start = resident_bytes("VmRSS"), process_time()
    try:
        figures["file"] = len(lower(exported, spec).flatbuffer)
    except TosagenError as error:
        figures["refusal"] = str(error)
    figures |= {"added": resident_bytes("VmHWM") - before, "seconds": process_time() - start}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
