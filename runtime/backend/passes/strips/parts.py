"""What each operator reads to compute a part of its result, and the operators for one strip."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from tosagen.backend.builder import FoldingBuilder
from tosagen.backend.passes.editing import trace_to
from tosagen.backend.passes.layers import Planar, Windowed, kernel_of
from tosagen.backend.passes.simplify.movable import with_operands
from tosagen.generated import ops
from tosagen.tosa.graph import Operator, Shape, Tensor
from tosagen.tosa.operators.views import Elementwise, Reduction


class Part(NamedTuple):
    """A range along one axis of a tensor, and all of its other axes."""

    axis: int
    start: int
    stop: int

    def of(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], self.stop - self.start, *shape[self.axis + 1 :])

    def clipped(self, start: int, stop: int, x: Tensor) -> Part:
        """Another range along this axis, less what lies outside `x`."""
        return Part(self.axis, max(start, 0), min(stop, x.shape[self.axis]))


class Recipe(NamedTuple):
    made: Part
    """It may be more than was asked for."""
    reads: Sequence[Part | None]
    """The part of each operand, or None for all of it."""
    changes: ops.Arguments


class Strip:
    """All that a run of operators computes for one part of the last one's result."""

    def __init__(self, operators: Sequence[Operator], part: Part) -> None:
        self.recipes: dict[Operator, Recipe] = {}
        """In reverse order. It is empty if the run cannot be cut in this way."""
        self._result, self._part = operators[-1].outputs[0], part
        inside, wanted = set(operators), {self._result: part}
        for operator in reversed(operators):
            if operator.outputs[0] not in wanted:
                continue
            recipe = recipe_for(operator, wanted[operator.outputs[0]])
            if recipe is None or not all(
                widen(wanted, x, read)
                for x, read in zip(operator.operands, recipe.reads, strict=True)
                if x.producer in inside
            ):
                self.recipes.clear()
                return
            self.recipes[operator] = recipe

    def shapes(self) -> dict[Tensor, Shape]:
        made = ((operator.outputs[0], recipe.made) for operator, recipe in self.recipes.items())
        return {tensor: part.of(tensor.shape) for tensor, part in made}

    def emit(self, b: FoldingBuilder) -> Tensor:
        """Add the operators, and give the part."""
        pieces: dict[Tensor, tuple[Tensor, list[int]]] = {}
        """What holds a part of each tensor, and the place in it of that tensor's first element."""

        def take(x: Tensor, part: Part) -> Tensor:
            holder, origin = pieces.get(x, (x, [0] * x.rank))
            start = [at + part.start * (axis == part.axis) for axis, at in enumerate(origin)]
            return b.block(holder, start, part.of(x.shape))

        for operator, (made, reads, changes) in reversed(self.recipes.items()):
            (result,), first = operator.outputs, len(b.graph.operators)
            if isinstance(operator, ops.Slice):  # Slices of slices would be copied.
                holder, origin = pieces.get(operator.input1, (operator.input1, [0] * result.rank))
                pieces[result] = holder, list(map(sum, zip(origin, operator.start, strict=True)))
                continue
            pairs = zip(operator.operands, reads, strict=True)
            operands = [take(x, p) if p else x for x, p in pairs if not p or p.start < p.stop]
            if isinstance(operator, ops.Concat) and len(operands) == 1:
                piece = operands[0]
            else:
                arguments = {**with_operands(operator, operands), **changes}
                (piece,) = b.graph.emit(operator.op, arguments, [result.dtype])
            origin = [-made.start * (axis == made.axis) for axis in range(result.rank)]
            pieces[result] = piece, origin
            for added in b.graph.operators[first:]:
                trace_to(operator, added)
        return take(self._result, self._part)


def even_parts(tensor: Tensor, axis: int, count: int) -> Iterator[Part]:
    size = tensor.shape[axis]
    return (Part(axis, size * at // count, size * (at + 1) // count) for at in range(count))


def widen(wanted: dict[Tensor, Part], x: Tensor, part: Part | None) -> bool:
    """Widen what is wanted of a tensor, unless that takes all of it or another axis."""
    if part is None or part.start >= part.stop:
        return part is not None
    axis, start, stop = wanted.get(x, part)
    wanted[x] = Part(axis, min(start, part.start), max(stop, part.stop))
    return axis == part.axis


def recipe_for(operator: Operator, part: Part) -> Recipe | None:
    axis, start, stop = part
    if len(operator.outputs) != 1 or not operator.has_constant_parameters:
        return None
    if isinstance(operator, Windowed):
        return _window(operator, part)
    match operator:
        case ops.Rescale(per_channel=True) if axis == operator.output.rank - 1:
            return None
        case Elementwise():
            size = operator.outputs[0].shape[axis]
            reads = [part if x.shape[axis] == size else None for x in operator.operands]
            return Recipe(part, reads, {})
        case Reduction() | ops.Reverse() | ops.Concat() if axis != operator.axis:
            return Recipe(part, [part] * len(operator.operands), {})
        case ops.Concat():
            reads = []
            for x in operator.operands:
                reads.append(part.clipped(start, stop, x))
                start, stop = start - x.shape[axis], stop - x.shape[axis]
            return Recipe(part, reads, {})
        case ops.Argmax():
            return Recipe(part, [part._replace(axis=axis + (axis >= operator.axis))], {})
        case ops.Identity():
            return Recipe(part, [part], {})
        case ops.Tile() if operator.multiples[axis] == 1:
            return Recipe(part, [part], {})
        case ops.Transpose():
            return Recipe(part, [part._replace(axis=operator.perms[axis])], {})
        case ops.Slice():
            offset = operator.start[axis]
            return Recipe(part, [Part(axis, start + offset, stop + offset)], {})
        case ops.Pad():
            before = operator.padding[2 * axis]
            read, padding = _padded(part, start - before, stop - before, operator.input1)
            amounts = [*operator.padding[: 2 * axis], *padding, *operator.padding[2 * axis + 2 :]]
            return Recipe(part, [read], {"padding": amounts}) if read.start < read.stop else None
        case ops.Matmul() if axis < 2:
            return Recipe(part, [part, None if axis else part], {})
        case ops.Reshape():
            return _reshape(operator, part)
        case ops.Resize() if axis in (1, 2):
            return _resize(operator, part)
    return None


def _padded(part: Part, start: int, stop: int, x: Tensor) -> tuple[Part, tuple[int, int]]:
    read = part.clipped(start, stop, x)
    return read, (read.start - start, stop - read.stop)


def _window(layer: Windowed, part: Part) -> Recipe | None:
    if part.axis not in (1, 2):
        return None
    at, pad = part.axis - 1, layer.pad
    dilation = layer.dilation[at] if isinstance(layer, Planar) else 1
    first, last = (row * layer.stride[at] - pad[2 * at] for row in (part.start, part.stop - 1))
    extent = (kernel_of(layer)[at] - 1) * dilation + 1
    read, pad[2 * at : 2 * at + 2] = _padded(part, first, last + extent, layer.input)
    reads = [read, *[None] * len(layer.operands[1:])]
    return Recipe(part, reads, {"pad": pad}) if read.start < read.stop else None


def _reshape(reshape: ops.Reshape, part: Part) -> Recipe | None:
    """The axis must start where one of the operand's does, and be it, split it or merge it."""
    old, new = reshape.input1.shape, reshape.output.shape
    size = new[part.axis]
    for axis, other in enumerate(old):
        rows = min(size, other)
        if rows > 1 and prod(old[:axis]) == prod(new[: part.axis]) and not max(size, other) % rows:
            start, stop = part.start * rows // size, -(-part.stop * rows // size)
            made = Part(part.axis, start * size // rows, stop * size // rows)
            read = Part(axis, start * other // rows, stop * other // rows)
            return Recipe(made, [read], {"shape": made.of(new)})
    return None


def _resize(resize: ops.Resize, part: Part) -> Recipe:
    """Output `i` lies at `(i * step + offset) / unit` among the inputs."""
    at, offset, border = part.axis - 1, resize.offset, resize.border
    unit, step = resize.scale[2 * at : 2 * at + 2]
    is_nearest = resize.mode != "BILINEAR"
    if is_nearest and not unit % step:  # Whole pixels keep the form that an NPU may insist on.
        factor = unit // step
        start, stop = part.start // factor * factor, -(-part.stop // factor) * factor
        part = part.clipped(start, stop, resize.output)
    first, last = (row * step + offset[at] for row in (part.start, part.stop - 1))
    if is_nearest:
        low, high = ((2 * place + unit) // (2 * unit) for place in (first, last))
    else:
        low, high = first // unit, -(-last // unit)
    read = part.clipped(min(low, resize.input.shape[part.axis] - 1), max(high, 0) + 1, resize.input)
    offset[at], border[at] = first - read.start * unit, last - (read.stop - 1) * unit
    return Recipe(part, [read], {"offset": offset, "border": border})
