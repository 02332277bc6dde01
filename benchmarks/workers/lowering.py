"""Time this process's first way from an exported float program to a file: MODEL MODE FOLDER.

The file is written into FOLDER.
"""

import json
import sys
from pathlib import Path

import torch

from benchmarks.harness import SPECS, Figures, timed
from benchmarks.models import MODELS, calibration_samples, without_lookup
from tosagen import lower, quantize


def main(name: str, mode: str, folder: Path) -> None:
    spec, example = SPECS[mode], MODELS[name]()
    module, inputs = without_lookup(example) if mode == "u55" else example
    exported = torch.export.export(module, inputs)
    figures: Figures = {"file": f"tosagen-{name}-{mode}.tosa"}
    if mode != "float":
        samples = calibration_samples(inputs)
        exported, figures["quantize_seconds"] = timed(lambda: quantize(exported, samples, spec))
    flatbuffer, figures["seconds"] = timed(lambda: lower(exported, spec).flatbuffer)
    if mode != "float":
        with torch.no_grad():
            _, figures["forward_seconds"] = timed(lambda: [module(*each) for each in samples])
    (folder / figures["file"]).write_bytes(flatbuffer)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
