"""Call tosa-tools' reference model executable.

Its Python binding would abort the interpreter on a bad graph, and cannot pass int4, int48 or shape
values. The executable starts in a few milliseconds.
"""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from math import prod
from pathlib import Path

import numpy as np

from tosagen.core.dtypes import NUMPY_TYPES
from tosagen.core.graph import Array, Tensor
from tosagen.errors import TosagenError

_UNPREDICTABLE = 2
_NOISE = re.compile(
    r"Attaching debugger|Backtrace|Caught signal|ERROR AT |WARNING AT |^\(?true\)?$"
)
_SOURCE_PLACE = re.compile(r"\w+\(\) fails AT \S+ \S+ ")
_MOST_LINES = 6


def execute(
    flatbuffer: bytes, inputs: Sequence[tuple[Tensor, Array]], outputs: Sequence[Tensor]
) -> list[Array]:
    """Run a 1.x file, given its input tensors with their values, and its output tensors."""
    distinct = {tensor.name: tensor for tensor in outputs}
    output_files = {name: f"output{index}.npy" for index, name in enumerate(distinct)}
    input_files = [f"input{index}.npy" for index in range(len(inputs))]
    description = {
        "tosa_file": "graph.tosa",
        "ifm_name": [tensor.name for tensor, _ in inputs],
        "ifm_file": input_files,
        "ofm_name": list(output_files),
        "ofm_file": list(output_files.values()),
    }
    try:
        with tempfile.TemporaryDirectory(prefix="tosagen-") as name:
            folder = Path(name)
            (folder / "graph.tosa").write_bytes(flatbuffer)
            (folder / "desc.json").write_text(json.dumps(description))
            for file, (_, array) in zip(input_files, inputs, strict=True):
                np.save(folder / file, np.asarray(array, order="C"))
            _call(folder)
            return [_load(folder / output_files[tensor.name], tensor) for tensor in outputs]
    except OSError as error:
        raise TosagenError(f"cannot run the reference model: {error}") from None


def _call(folder: Path) -> None:
    executable = files("tosa_tools") / "bin" / "tosa_reference_model"
    done = subprocess.run(
        [str(executable), "--test_desc=./desc.json"],
        cwd=folder,
        # On a failure the model starts gdb and waits for it, unless it cannot find one.
        env={**os.environ, "PATH": os.devnull},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise TosagenError(_explain(done.returncode, done.stderr))


def _explain(status: int, log: str) -> str:
    lines = (line.strip() for line in _SOURCE_PLACE.sub("\n", log).splitlines())
    reasons = list(dict.fromkeys(line for line in lines if line and not _NOISE.search(line)))
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    heading = "found the result unpredictable" if status == _UNPREDICTABLE else "failed"
    return f"the reference model {heading}: " + "\n  ".join(reasons[:_MOST_LINES] or [str(ending)])


def _load(path: Path, tensor: Tensor) -> Array:
    """Read a version 1 .npy file. NumPy rejects the names that the model gives some types."""
    raw = path.read_bytes()
    start = 10 + int.from_bytes(raw[8:10], "little")
    storage = NUMPY_TYPES[tensor.dtype]
    if len(raw) - start != prod(tensor.shape) * storage.itemsize:
        raise TosagenError(
            f"the reference model gave {tensor.name!r} a size that is not the file's"
        )
    return np.frombuffer(raw, storage, offset=start).reshape(tensor.shape)
