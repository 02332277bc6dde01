"""Samples, from the forms in which people keep them to a program's flat inputs."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from math import gcd
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from torch._export.utils import _check_input_constraints_for_graph
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

from tosagen.errors import TosagenError
from tosagen.pytorch.aten.operands import is_dynamic
from tosagen.pytorch.files.sample_files import saved_samples
from tosagen.pytorch.graphs.running import Sample
from tosagen.pytorch.graphs.stored import placeholders, user_inputs
from tosagen.pytorch.qdq.port_settings import PortSetting


class Samples(Sequence[Sample]):
    """Checked samples. Each is converted when it is read, so that the data is held only once.

    Their tensors can share memory with the user's, and must not be changed.
    """

    def __init__(self, data: _Data, indices: Sequence[int]) -> None:
        self._data, self._indices = data, indices

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> Sample | Samples:
        if isinstance(index, slice):
            return Samples(self._data, self._indices[index])
        return self._data.sample(self._indices[index])

    def take(self, indices: Iterable[int]) -> Samples:
        return Samples(self._data, [self._indices[index] for index in indices])

    def place(self, index: int) -> str:
        """Where the user can find a sample, such as "calibration sample 3"."""
        return self._data.place(self._indices[index])


def read_samples(
    exported: ExportedProgram,
    given: Iterable[object] | os.PathLike[str],
    ports: Mapping[str, PortSetting] | None = None,
    *,
    role: str = "calibration",
    channels_last: bool = False,
) -> Samples:
    """Check a series of samples, or the path of saved ones, and regroup them into batches.

    With `channels_last`, saved images may be NHWC.
    """
    if isinstance(given, Samples):
        return given
    data = _Data(exported, ports or {})
    if isinstance(given, str | os.PathLike):
        role, names = os.fspath(given), [n for n, x in data.examples.items() if torch.is_tensor(x)]
        for path, arrays, layouts in saved_samples(role, names):
            layouts = dict.fromkeys(names if channels_last else (), "either") | layouts
            data.add(path, list((data.examples | arrays).values()), layouts)
    elif isinstance(given, torch.Tensor | np.ndarray | Mapping) or not isinstance(given, Iterable):
        raise TosagenError(f"{role} must be a series of samples, such as [example_inputs]")
    else:
        for index, sample in enumerate(given):
            place = f"{role} sample {index}"
            leaves = _leaves(
                exported, data, place, sample, has_labels=isinstance(given, DataLoader)
            )
            # A generator may well reuse its tensors.
            data.add(place, leaves, {}, copy=not isinstance(given, list | tuple))
    samples = Samples(data, range(data.count))
    if not samples:
        raise TosagenError(f"{role} holds no samples")
    for _ in samples:  # Converting a sample checks its values.
        pass
    data.is_checked = True
    return samples


def example_sample(exported: ExportedProgram) -> Sample:
    """The inputs that the program was exported with, or seeded noise if it has none."""
    saved, examples = pytree.tree_leaves(exported.example_inputs), user_inputs(exported).values()
    if exported.example_inputs and len(saved) == len(examples):
        return [leaf.detach() if torch.is_tensor(leaf) else leaf for leaf in saved]
    generator = torch.Generator().manual_seed(0)

    def noise(example: torch.Tensor) -> torch.Tensor:
        values = torch.randn(tuple(example.shape), generator=generator)
        return (values if example.is_floating_point() else values > 0).to(example.dtype)

    return [noise(example) if torch.is_tensor(example) else example for example in examples]


def tensors_of(sample: Sample) -> tuple[torch.Tensor, ...]:
    """The inputs that have ports."""
    return tuple(leaf for leaf in sample if isinstance(leaf, torch.Tensor))


class _Chunk(NamedTuple):
    """Inputs that were given together. The first axis of each tensor counts rows."""

    place: str
    start: int
    stop: int
    leaves: list[Any]


class _Data:
    """All the data, as one series of rows. A row is usually one item of each input's batch."""

    def __init__(self, exported: ExportedProgram, ports: Mapping[str, PortSetting]) -> None:
        self.examples, self.structure = user_inputs(exported), exported.call_spec.in_spec
        self._exported, self._ports, self._chunks = exported, ports, list[_Chunk]()
        self._placeholders = [
            n for name, n in placeholders(exported).items() if name in self.examples
        ]
        tensors = tensors_of(list(self.examples.values()))
        self._regroups = not is_dynamic([*self.examples.values()]) and all(
            map(torch.numel, tensors)
        )
        sizes = [len(x) if x.ndim else 1 for x in tensors] if self._regroups else []
        self._rows_per_sample = gcd(*sizes) or 1
        self._rows, self.is_checked = 0, False

    @property
    def count(self) -> int:
        return -(-self._rows // self._rows_per_sample)

    def add(
        self, place: str, leaves: list[Any], layouts: Mapping[str, str], copy: bool = False
    ) -> None:
        rows, checked = {}, list(leaves)
        for at, (name, example) in enumerate(self.examples.items()):
            if isinstance(example, torch.Tensor):
                given = _as_tensor(place, name, leaves[at])
                given = given.clone() if copy else given
                if self._regroups:
                    leaves[at] = self._as_rows(place, name, given, layouts.get(name, "nchw"))
                else:
                    leaves[at] = given[None]
                rows[name], checked[at] = len(leaves[at]), example if self._regroups else given
        if len(set(rows.values())) > 1:
            counts = ", ".join(f"{n / self._rows_per_sample:g} of {x}" for x, n in rows.items())
            raise _misfit(place, f"the inputs have different numbers of samples: {counts}")
        call = pytree.tree_unflatten(checked, self.structure)
        paths, ranges = pytree.tree_flatten_with_path(call)[0], self._exported.range_constraints
        try:
            _check_input_constraints_for_graph(self._placeholders, paths, ranges)
        except RuntimeError as error:
            raise _misfit(place, str(error)) from None
        start, self._rows = self._rows, self._rows + max(rows.values(), default=1)
        self._chunks.append(_Chunk(place, start, self._rows, leaves))

    def sample(self, index: int) -> Sample:
        """A short last batch is filled from the start."""
        row, stop = index * self._rows_per_sample, (index + 1) * self._rows_per_sample
        parts = []
        while row < stop:
            chunk = self._chunk_at(row % self._rows)
            first = row % self._rows - chunk.start
            count = min(stop - row, chunk.stop - chunk.start - first)
            parts.append((chunk, slice(first, first + count)))
            row += count
        sample = list(parts[0][0].leaves)
        for at, (name, example) in enumerate(self.examples.items()):
            if isinstance(example, torch.Tensor):
                pieces = [self._converted(c.place, name, c.leaves[at][rows]) for c, rows in parts]
                whole = torch.cat(pieces) if pieces[1:] else pieces[0].contiguous()
                sample[at] = whole.reshape(example.shape) if self._regroups else whole[0]
        return sample

    def place(self, index: int) -> str:
        chunk = self._chunk_at(row := index * self._rows_per_sample)
        several = chunk.stop - chunk.start > self._rows_per_sample
        return chunk.place + (f", item {row - chunk.start}" if several else "")

    def _chunk_at(self, row: int) -> _Chunk:
        return self._chunks[bisect_right(self._chunks, row, key=lambda chunk: chunk.stop)]

    def _as_rows(self, place: str, name: str, given: torch.Tensor, layout: str) -> torch.Tensor:
        example = self.examples[name]
        size, *item = example.shape or (1,)
        items = _as_items(given, size, item)
        moved = _as_items(given, size, [*item[1:], item[0]]) if example.ndim == 4 else None
        if layout == "either" and items is not None and moved is not None and item[0] > 1:
            raise TosagenError(
                f"{place}: {name} has shape {list(given.shape)}, which could be NCHW or NHWC;"
                f" say which by the array's name, as in np.savez(path, {name}_nhwc=images)"
                f" or {name}_nchw"
            )
        if layout == "nhwc" or (layout == "either" and items is None):
            items = None if moved is None else moved.movedim(-1, 1)
        # An input's only axis need not be a batch, unless another input has such a batch.
        is_batch = size == 1 or any(
            x.shape[:1] == (size,) and x.ndim > 1 for x in tensors_of([*self.examples.values()])
        )
        per_row = size // self._rows_per_sample
        if items is None or len(items) % per_row or not (is_batch or given.shape[-1:] == (size,)):
            shapes = [["N", *example.shape], *([["N", *item]] if is_batch and example.ndim else [])]
            expected = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
            advice = "" if moved is None else "; it looks like NHWC, which needs --channels-last"
            raise _misfit(place, f"{name} has shape {list(given.shape)}, not {expected}{advice}")
        return items.reshape(len(items) // per_row, per_row, *item)

    def _converted(self, place: str, name: str, given: torch.Tensor) -> torch.Tensor:
        dtype = self.examples[name].dtype
        given = self._ports[name].decode(given) if name in self._ports else given
        if given.is_floating_point() != dtype.is_floating_point:
            advice = "; scale and normalise it as the model expects" * dtype.is_floating_point
            raise _misfit(place, f"{name} is {given.dtype}, and the program takes {dtype}{advice}")
        if not self.is_checked and given.sum().isnan() and given.isnan().any():
            raise TosagenError(f"{place} holds NaN")
        held = given.to(dtype, copy=given.is_inference())
        exact = not (dtype.is_floating_point or dtype.is_complex)
        if exact and not self.is_checked and not torch.equal(held.double(), given.double()):
            raise _misfit(place, f"{name} holds values outside {dtype}")
        return held


def _as_items(given: torch.Tensor, size: int, item: list[int]) -> torch.Tensor | None:
    """The items of an input's batch that a tensor holds: one, several, or several batches."""
    outer = given.ndim - len(item)
    if not 0 <= outer <= 2 or list(given.shape[outer:]) != item:
        return None
    fits = outer < 2 or given.shape[1] == size
    return given.reshape(given.shape[:outer].numel(), *item) if fits else None


def _as_tensor(place: str, name: str, given: object) -> torch.Tensor:
    if isinstance(given, np.ndarray | np.generic) and given.dtype.kind in "biuf":
        native = np.float64 if given.dtype.type is np.longdouble else given.dtype.newbyteorder("=")
        return torch.from_numpy(np.require(np.asarray(given), np.dtype(native), ["C", "W"]))
    if not isinstance(given, torch.Tensor):
        kind = getattr(given, "dtype", type(given).__name__)
        raise _misfit(place, f"{name} must be a tensor or an array of numbers, not {kind}")
    return given.detach().to_dense().cpu()


def _leaves(
    exported: ExportedProgram, data: _Data, place: str, sample: object, has_labels: bool
) -> list[Any]:
    """Flatten a tuple, a dict by name, a pair of both or a lone input, as export did its own."""
    structure, signature = data.structure, exported.module_call_graph[0].signature
    by_position, by_keyword = pytree.tree_unflatten(list(data.examples), structure)
    declared = (signature and signature.forward_arg_names) or list(map(str, by_position))
    positional = declared[: len(by_position)]
    names, args, kwargs = [*positional, *by_keyword], [sample], {}
    if isinstance(sample, Mapping):
        args, kwargs = [], dict(sample)
    elif isinstance(sample, tuple | list):
        args = list(sample)
        if pytree.tree_structure(sample) == structure:
            args, kwargs = list(sample[0]), sample[1]
    if has_labels and set(names[len(args) :]) <= set(kwargs):
        args, kwargs = args[: len(names)], {n: kwargs[n] for n in names if n in kwargs}
    given = dict(zip(names, args, strict=False)) | kwargs
    if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
        held = ", ".join(map(str, kwargs)) or f"{len(args)} item{'s' * (len(args) != 1)}"
        taken = ", ".join(names) or "nothing"
        raise _misfit(place, f"it holds {held}, and the program takes {taken}")
    call = tuple(given[n] for n in positional), {n: given[n] for n in by_keyword}
    leaves, found = pytree.tree_flatten(call)
    if found != structure:
        raise _misfit(place, "its inputs are not nested as those of the export were")
    return leaves


def _misfit(place: str, reason: str) -> TosagenError:
    return TosagenError(f"{place} does not fit the exported program: {reason}")
