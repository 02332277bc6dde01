"""NumPy's files, as the commands read and write them."""

import io
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from tosagen.core.graph import NDArray
from tosagen.errors import TosagenError


def read_arrays(path: str) -> dict[str, NDArray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except OSError as error:
        raise TosagenError(f"cannot read it: {error.strerror or error}") from None
    except MemoryError:
        raise TosagenError("it declares more data than fits in memory") from None
    except Exception:  # A damaged header can raise anything.
        raise TosagenError("it is not a whole .npy or .npz file of numbers") from None


def match_arrays(arrays: dict[str, NDArray], names: Sequence[str]) -> dict[str, NDArray]:
    """Give each input its array: by name, or else in order."""
    if arrays.keys() >= set(names):
        return arrays
    unnamed = [f"arr_{index}" for index in range(len(names))]
    if len(arrays) == len(names) and (len(names) == 1 or list(arrays) == unnamed):
        return dict(zip(names, arrays.values(), strict=True))
    raise TosagenError(
        f"the model's inputs are {', '.join(names) or 'none'}, and the file holds"
        f" {', '.join(arrays) or 'nothing'}; give a .npz file with an array for each input"
    )


def npz_bytes(arrays: Mapping[str, NDArray]) -> bytes:
    """`np.savez` takes names as keywords, and so cannot store an array named "file"."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return content.getvalue()
