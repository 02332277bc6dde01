"""Time ExecuTorch on one model, in its own environment: MODEL MODE FOLDER.

Writes each TOSA partition into FOLDER.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import torch
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from benchmarks.harness import PEER_SPECS, Figures, timed
from benchmarks.models import MODELS, calibration_samples


def quantize(
    exported: ExportedProgram, samples: list[tuple[torch.Tensor, ...]], spec: TosaCompileSpec
) -> ExportedProgram:
    quantizer = TOSAQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(exported.module(check_guards=False), quantizer)
    with torch.no_grad():
        for sample in samples:
            prepared(*sample)
    return torch.export.export(convert_pt2e(prepared), samples[0])


def main(name: str, mode: str, folder: Path) -> None:
    module, inputs = MODELS[name]()
    exported = torch.export.export(module, inputs)
    compile_spec = TosaCompileSpec(PEER_SPECS[mode])
    figures: Figures = {"version": version("executorch")}
    if mode != "float":
        samples = calibration_samples(inputs)
        exported, figures["quantize_seconds"] = timed(
            lambda: quantize(exported, samples, compile_spec)
        )
    edge, seconds = timed(
        lambda: to_edge_transform_and_lower(
            exported,
            partitioner=[TOSAPartitioner(compile_spec)],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
    )
    graph_module = edge.exported_program().graph_module
    files = []
    for index, (_, lowered, _) in enumerate(get_lowered_submodules(graph_module)):
        files.append(f"executorch-{name}-{mode}-{index}.tosa")
        (folder / files[-1]).write_bytes(lowered.processed_bytes)
    outside = sum(
        node.op == "call_function" and "aten." in str(node.target)
        for node in graph_module.graph.nodes
    )
    print(json.dumps(figures | {"seconds": seconds, "files": files, "outside": outside}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
