"""The first and last step of a generated `define_node`: its operands, and its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import cast

from tosagen.errors import TosagenError
from tosagen.generated.enums import DType
from tosagen.generated.ops import OperatorName
from tosagen.lowering.call import DECLINED, Call
from tosagen.lowering.integer.fixed_point.fixed import Quantized
from tosagen.lowering.maths import Array, Maths
from tosagen.lowering.walk.context import Context, reals
from tosagen.lowering.walk.recipes import by_other_means, prepare
from tosagen.lowering.walk.tosa_nodes import node_arguments, node_outputs
from tosagen.pytorch.aten.operands import Argument, TensorLike, map_tensors, tensors_in
from tosagen.tosa.graph import Tensor
from tosagen.tosa.visitors.visitor import Binding, Operands, OperatorVisitor


def operands_of(
    walk: Context, visitor: OperatorVisitor, call: Call, finish: Callable[[Argument], None]
) -> Operands | None:
    """Give the generated function's arguments, or lower a call that it cannot serve alone."""
    m, definition, schema, qparams = walk.m, visitor.definition, call.signature, None
    binding = visitor.bindings.get(schema.name) or visitor.bindings.get(schema.short_name)
    if binding and schema.is_aten and (result := walk.in_integers(call, True)) is not DECLINED:
        finish(result)
        return None
    if not schema.is_aten and any(isinstance(x, Quantized) for x in call.tensors):
        # An operator that is not PyTorch's gets codes, and gives those of the next Q node.
        qparams = walk.qparams_of(call.origin)
    call = _on_codes(m, call) if qparams else walk.dequantized(call)

    def give(values: Sequence[Array]) -> None:
        results = [reals(m.value(x), qparams) if qparams else x for x in values]
        several = isinstance(call.expected, list | tuple) or len(results) > 1
        finish(walk.conform(results if several else next(iter(results), None), call.expected))

    def write(written: Tensor | Sequence[Tensor] | None) -> None:
        tensors = [written] if isinstance(written, Tensor) else written or ()
        pairs = zip_longest(tensors, tensors_in([call.expected])[: len(tensors)])
        give([_value(m, tensor, example, bool(qparams)) for tensor, example in pairs])

    if binding is None:
        arguments = node_arguments(walk, definition, call)
        outputs = node_outputs(walk, definition, call, arguments, qparams)
    else:
        op, outputs = cast(OperatorName, definition.name), {}
        operands = prepare(walk, call, binding.recipe, op, _bound(call, binding), bool(qparams))
        if (other := by_other_means(m, op, operands, binding.attributes)) is not None:
            give([other])
            return None
        arguments = {**dict(zip(binding.operands, operands, strict=True)), **binding.attributes}
        names = [name for name in binding.operands if definition.parameter(name).kind == "tensor"]
        aligned = m.align([arguments[name] for name in names])
        arguments.update(zip(names, (value.tensor for value in aligned), strict=True))
    defaults = {p.keyword or p.name: p.default for p in definition.parameters}
    return Operands(defaults | definition.keywords(m.spec, arguments) | outputs, write)


def _bound(call: Call, binding: Binding) -> list[Argument]:
    """The binding's operands. A call that lacks their names gives them in order."""
    names = [name for name in binding.operands.values() if isinstance(name, str)]
    if len(call.args) < len(names):
        raise TosagenError(f"{call.signature.name} takes {', '.join(names)}")
    given = {name: call.named(name, value) for name, value in zip(names, call.args, strict=False)}
    return [given[each] if isinstance(each, str) else each for each in binding.operands.values()]


def _on_codes(m: Maths, call: Call) -> Call:
    def codes(x: TensorLike) -> TensorLike:
        return x.materialize(m).data if isinstance(x, Quantized) else x

    return call.with_args(map_tensors(codes, call.args))


def _value(m: Maths, tensor: Tensor, example: TensorLike | None, holds_codes: bool) -> Array:
    """What the operator wrote, in PyTorch's shape and type."""
    if example is None:
        return m.wrap(tensor)
    # PyTorch's int64 also stands for int48 and for shapes.
    fits = not holds_codes and tensor.dtype in (m.storage(example.dtype), DType.INT48, DType.SHAPE)
    return m.broadcast(m.wrap(tensor, example.dtype if fits else None), tuple(example.shape))
