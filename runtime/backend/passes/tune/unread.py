"""Compute only the rows that a SLICE keeps, such as a transformer's class token or its last one."""

from collections import Counter

from tosagen.backend.passes.layers import Windowed
from tosagen.backend.passes.rewriter import Rewriter
from tosagen.backend.passes.strips.parts import Part, Strip, recipe_for, widen
from tosagen.generated import ops
from tosagen.generated.enums import DType
from tosagen.tosa.graph import Operator, Tensor


def unread_rows(r: Rewriter, cut: ops.Slice) -> Tensor | None:
    """Go back through the operators of whose results at most half is read, by this run alone."""
    axes = [at for at, size in enumerate(cut.output.shape) if size < cut.input1.shape[at]]
    if len(axes) != 1:
        return None
    kept = Part(axes[0], 0, cut.output.shape[axes[0]])
    wanted, reads = {cut.output: kept}, Counter[Tensor]()
    run, pending = list[Operator](), list[Operator]([cut])
    while pending:
        operator = pending.pop()
        (result,) = operator.outputs
        part, recipe = wanted[result], recipe_for(operator, wanted[result])
        is_small = 2 * (part.stop - part.start) <= result.shape[part.axis]
        if recipe is None or not (is_small or operator is cut):
            if result.dtype in (DType.INT32, DType.INT48) and r.uses(result) == 1:
                return None  # A cut here would part sums from their RESCALE.
            continue
        run.append(operator)
        for x, read in zip(operator.operands, recipe.reads, strict=True):
            reads[x] += widen(wanted, x, read)
            if x in wanted and x.producer and len(x.producer.outputs) == 1:
                pending += [x.producer] * (reads[x] == r.uses(x))
    if not any(isinstance(operator, Windowed | ops.Matmul) for operator in run):
        return None
    strip = Strip(run[::-1], kept)
    return strip.emit(r) if strip.recipes else None
