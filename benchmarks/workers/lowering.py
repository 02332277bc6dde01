"""Time this process's first `tosagen.lower`: MODEL MODE FOLDER.

MODE is "float", "int8" (quantised by tosagen) or "int8-peer" (the program that ExecuTorch
quantised, from FOLDER). The file is written into FOLDER.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.executorch_cast import define_executorch_cast
from benchmarks.harness import SPECS, timed
from benchmarks.models import MODELS
from tosagen import lower


def main(name: str, mode: str, folder: Path) -> None:
    spec = SPECS[mode.removesuffix("-peer")]
    if mode == "int8-peer":
        import_module("torch.ao.quantization.fx._decomposed")  # Defines the Q and DQ operators.
        define_executorch_cast()
        exported = torch.export.load(folder / f"{name}.pt2")
    else:
        module, inputs = MODELS[name]()
        exported = torch.export.export(module, inputs)
        if mode == "int8":
            from tosagen import quantize

            exported = quantize(exported, [inputs], spec)
    flatbuffer, seconds = timed(lambda: lower(exported, spec).flatbuffer)
    file = folder / f"tosagen-{name}-{mode}.tosa"
    file.write_bytes(flatbuffer)
    print(json.dumps({"seconds": seconds, "file": file.name}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
