"""Executing Vela's raw output on arrays from files, for `tosagen run`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tosagen.deploy.ethos_u.stream.archive import Slot, VelaArchive
from tosagen.errors import TosagenError
from tosagen.files import about, check_distinct, check_output, commit, read_file
from tosagen.pytorch.files.arrays import npz_bytes, read_arrays
from tosagen.tosa.graph import NDArray


def run_archive(file: str, input_files: Sequence[str], output: str) -> dict[str, NDArray]:
    """Vela's ports have no names, so inputs go in order, and the outputs are numbered."""
    check_distinct(output, [file, *input_files])
    data = read_file(file)
    with about(file):
        archive = VelaArchive(data)
    names = [f"output{index}" for index in range(len(archive.outputs))]
    check_output(output, "outputs of that name", lambda path: {*read_arrays(str(path))} <= {*names})
    given: list[NDArray] = []
    for path in input_files:
        with about(path):
            given += read_arrays(path).values()
    if len(given) != len(archive.inputs):
        raise TosagenError(
            f"{file} takes {len(archive.inputs)} input{'s' * (len(archive.inputs) != 1)}, not"
            f" {len(given)}; state counts as an input, and one that nothing reads does not"
        )
    inputs = [
        _as_codes(*each) for each in zip(range(len(given)), archive.inputs, given, strict=True)
    ]
    with about(file):
        results = dict(zip(names, archive.run(inputs), strict=True))
    commit({Path(output): npz_bytes(results)})
    return results


def _as_codes(index: int, slot: Slot, array: NDArray) -> NDArray:
    """The archive gives only a port's width, so it takes both signed and unsigned numbers."""
    bits = 8 * slot.element_size
    if array.dtype.kind not in "iub":
        raise TosagenError(
            f"input {index} takes integer codes of {bits} bits, not {array.dtype}: a command stream"
            " has no scales"
        )
    for kind in "iu":
        codes = array.astype(f"{kind}{slot.element_size}")
        if np.array_equal(codes, array):
            return codes
    raise TosagenError(
        f"input {index} has {bits} bits, and cannot hold {array.min()} to {array.max()}"
    )
