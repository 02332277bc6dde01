"""Running a program on arrays from files, for `tosagen run`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from tosagen.errors import TosagenError
from tosagen.files import about, check_distinct, check_output, commit
from tosagen.pytorch.files.arrays import match_arrays, npz_bytes, read_arrays
from tosagen.pytorch.program import Port, Program
from tosagen.pytorch.program.loading import load
from tosagen.tosa.graph import NDArray

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


def run_file(file: str, input_files: Sequence[str], output: str) -> dict[str, NDArray]:
    """Run the file, at the sizes of the inputs if it leaves any open, and write the outputs."""
    check_distinct(output, [file, *input_files])
    program = load(file)
    names = [port.name for port in program.outputs]
    check_output(output, "outputs of that name", lambda path: {*read_arrays(str(path))} <= {*names})
    given = _read_inputs(input_files, program)
    values = program.run(*map(_as_tensor, program.inputs, given))
    # NumPy's files have no bfloat16 or 8-bit floats, all of which float32 holds exactly.
    results = {
        name: (x.float() if x.is_floating_point() and x.dtype not in _NUMPY_FLOATS else x).numpy()
        for name, x in zip(names, values, strict=False)
    }
    commit({Path(output): npz_bytes(results)})
    return results


def _read_inputs(paths: Sequence[str], program: Program) -> list[NDArray]:
    """State can be left out, and then has its initial value."""
    names, found = [port.name for port in program.inputs], []
    for path in paths:
        with about(path):
            found.append(read_arrays(path))
    if sum(map(len, found)) < len(names):
        names = names[: len(names) - len(program.initial_state)]
    if len(paths) == 1:
        with about(paths[0]):
            matched = match_arrays(found[0], names)
        return [matched[name] for name in names]
    if [len(arrays) for arrays in found] != [1] * len(names):
        raise TosagenError(
            f"the model's inputs are {', '.join(names) or 'none'};"
            " give a .npy file for each, or one .npz file with them all"
        )
    return [array for arrays in found for array in arrays.values()]


def _as_tensor(port: Port, array: NDArray) -> torch.Tensor:
    """Floats are rounded to the port's type, or left for its scale. Integers must stay the same."""
    subject = f"the input {port.name!r} is {str(port.dtype).removeprefix('torch.')}"
    if array.dtype.kind not in "fiub":
        raise TosagenError(f"{subject}, and got {array.dtype}")
    is_float = array.dtype.kind == "f"
    given = torch.from_numpy(array.astype(np.float64 if is_float else np.int64))
    if is_float and port.qparams:
        is_moved = port.channels_last and given.shape == port.shape
        return (given.movedim(-1, 1) if is_moved else given).to(port.torch_dtype or torch.float32)
    result = given.to(port.dtype)
    back = result.to(torch.float64 if result.is_floating_point() else given.dtype)
    lost = given.isfinite() & ~back.isfinite() if result.is_floating_point() else back != given
    if lost.any():
        advice = "" if result.is_floating_point() else "; a quantised port takes integer codes"
        raise TosagenError(f"{subject}, which cannot hold {given[lost][0].item()}{advice}")
    return result
