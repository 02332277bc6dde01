"""Measure the time and the memory that quantising an LSTM takes, on Linux: STEPS."""

import json
import sys

import torch

from benchmarks.harness import SPECS, resident_bytes, timed
from benchmarks.models import calibration_samples, lstm
from tosagen import quantize


def main(steps: int) -> None:
    module, inputs = lstm(steps)
    exported, samples = torch.export.export(module, inputs), calibration_samples(inputs)
    before = resident_bytes("VmRSS")
    _, seconds = timed(lambda: quantize(exported, samples, SPECS["u85"]))
    print(json.dumps({"seconds": seconds, "added": resident_bytes("VmHWM") - before}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
