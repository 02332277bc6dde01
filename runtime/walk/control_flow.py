"""PyTorch's higher-order operators: branches, loops, and wrappers that are simply inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule

from tosagen.aten.decomposition import DATA_DEPENDENT
from tosagen.aten.operands import is_dynamic, tensors_in
from tosagen.core.graph import TosaGraph
from tosagen.errors import UnsupportedError
from tosagen.integer import dispatch as integer
from tosagen.maths import Quantized, Value
from tosagen.walk.bridge import Scaling, quantize

if TYPE_CHECKING:
    from tosagen.walk.walk import Walk

_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast", "hints_wrapper", "wrap")


def lower_higher_order(walk: Walk, name: str, args: Sequence[Any], expected: Any) -> Any:
    if name in _WRAPPERS:
        start = next(i for i, argument in enumerate(args) if isinstance(argument, GraphModule))
        operands = args[start + 1] if name == "hints_wrapper" else args[start + 1 :]
        return walk.run(args[start], operands)
    if name not in ("cond", "while_loop"):
        raise UnsupportedError(f"{name} has no lowering; use torch.cond, while_loop or a for loop")
    if len(tensors_in([expected])) != len(expected):
        raise UnsupportedError(f"{name} can give only tensors; use torch.tensor for its numbers")
    if is_dynamic(expected):
        raise UnsupportedError(DATA_DEPENDENT)
    return _cond(walk, expected, *args) if name == "cond" else _while_loop(walk, *args)


def _cond(
    walk: Walk,
    expected: Any,
    predicate: Any,
    then_module: GraphModule,
    else_module: GraphModule,
    operands: Sequence[Any],
) -> Any:
    if not isinstance(predicate, Value):
        return walk.run(then_module if predicate else else_module, operands)
    passed = _run_time(walk, operands)
    # A result that is quantised next leaves both branches in that coding.
    picks = {user.args[1]: walk.bridge.quantization_of(user) for user in walk.m.node.users}
    scalings = [picks.get(index) for index in range(len(expected))]
    outputs = [
        walk.declare(example.shape, (scaling or example).dtype)
        for example, scaling in zip(expected, scalings, strict=True)
    ]
    walk.m.builder.cond_if(
        walk.m.tensor(walk.m.cast(predicate, torch.bool)),
        [value.tensor for value in passed],
        then_graph=subgraph(walk, "then", then_module, operands, scalings=scalings),
        else_graph=subgraph(walk, "else", else_module, operands, scalings=scalings),
        output_list=[output.tensor for output in outputs],
    )
    return [
        integer.from_codes(output, scaling.scale, scaling.zero_point) if scaling else output
        for output, scaling in zip(outputs, scalings, strict=True)
    ]


def _while_loop(
    walk: Walk,
    condition: GraphModule,
    body: GraphModule,
    carried: Sequence[Any],
    captured: Sequence[Any],
) -> Any:
    changing = [walk.m.value(value) for value in walk.dispatcher.dequantize(carried)]
    operands = [*changing, *captured]
    passed = _run_time(walk, operands)
    outputs = [walk.declare(value.shape, value.dtype) for value in passed]
    walk.m.builder.while_loop(
        [value.tensor for value in passed],
        cond_graph=subgraph(walk, "condition", condition, operands),
        # TOSA's loop carries the captured values too.
        body_graph=subgraph(walk, "body", body, operands, lambda own: own[len(changing) :]),
        output_list=[output.tensor for output in outputs],
    )
    return outputs[: len(changing)]


def subgraph(
    walk: Walk,
    name: str,
    module: GraphModule,
    operands: Sequence[Any],
    also_returns: Callable[[list[Value]], list[Value]] = lambda inputs: [],
    scalings: Sequence[Scaling | None] = (),
) -> TosaGraph:
    """Lower `module` to a graph whose inputs are the run-time operands. Constants are inlined."""
    inner = type(walk)(walk.session, walk.graph.add_subgraph(name))
    inner.locate(walk.m.node)
    inputs: list[Value] = []

    def receive(operand: Any) -> Any:
        if isinstance(operand, Quantized):
            codes, scale, zero_point = operand.codes(walk.m)
            return integer.from_codes(receive(codes), scale, zero_point)
        if not isinstance(operand, Value):
            return operand
        inputs.append(inner.declare(operand.shape, operand.dtype))
        return inputs[-1]

    known = len(walk.session.problems)
    results = inner.run(module, [receive(operand) for operand in operands])
    inner.graph.inputs += [value.tensor for value in inputs]
    failed = len(walk.session.problems) > known
    if failed:
        returned = module.graph.output_node().all_input_nodes
        results = [inner.declare(n.meta["val"].shape, n.meta["val"].dtype) for n in returned]
    if any(scalings):
        results = [
            quantize(inner, result, scaling) if scaling else result
            for result, scaling in zip(results, scalings, strict=True)
        ]
    for result in [*tensors_in([inner.dispatcher.dequantize(results)]), *also_returns(inputs)]:
        inner.graph.outputs.append(inner.m.builder.identity(inner.m.tensor(result)))
    return inner.graph


def _run_time(walk: Walk, operands: Sequence[Any]) -> list[Value]:
    values = (o.codes(walk.m)[0] if isinstance(o, Quantized) else o for o in operands)
    return [value for value in values if isinstance(value, Value)]
