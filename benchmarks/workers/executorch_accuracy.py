"""Measure, in PyTorch, what ExecuTorch's quantiser makes of a trained model: MODEL."""

import json
import sys

import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

from benchmarks.harness import PEER_SPECS
from benchmarks.trained import TRAINED
from benchmarks.workers.executorch import quantize


def main(name: str) -> None:
    trained = TRAINED[name]()
    exported = torch.export.export(trained.module, trained.calibration[0])
    quantized = quantize(exported, trained.calibration, TosaCompileSpec(PEER_SPECS["u85"]))
    print(json.dumps(trained.scores(quantized.module())))


if __name__ == "__main__":
    main(sys.argv[1])
