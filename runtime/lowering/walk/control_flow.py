"""PyTorch's higher-order operators: branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, repeat

import torch
from torch.fx import GraphModule

from tosagen.errors import UnsupportedError
from tosagen.lowering.call import Call
from tosagen.lowering.integer.fixed_point.fixed import Quantized
from tosagen.lowering.maths import Array, Value
from tosagen.lowering.walk.context import Context, reals
from tosagen.pytorch.aten.decomposition import DATA_DEPENDENT
from tosagen.pytorch.aten.operands import Argument, is_dynamic, tensors_in
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.tosa.graph import TosaGraph


def lower_higher_order(walk: Context, name: str, call: Call) -> Argument:
    args = call.args[: call.signature.positional]
    modules = [argument for argument in args if isinstance(argument, GraphModule)]
    if name not in ("cond", "while_loop"):
        raise UnsupportedError(f"{name} has no lowering; use torch.cond, while_loop or a for loop")
    if len(tensors_in([call.expected])) != len(_items(call.expected)):
        raise UnsupportedError(f"{name} can give only tensors; use torch.tensor for its numbers")
    if is_dynamic(call.expected):
        raise UnsupportedError(DATA_DEPENDENT)
    if name == "cond":
        return _cond(walk, call, modules[0], modules[1], _items(args[3]))
    if not walk.graph.spec.supports("WHILE_LOOP"):
        raise UnsupportedError(
            f"{walk.graph.spec} has no loops, which need +controlflow; export unrolls a for loop",
            () if walk.graph.spec.npu else ("+controlflow",),
        )
    return _while_loop(walk, modules[0], modules[1], _items(args[2]), _items(args[3]))


def _items(argument: Argument) -> Sequence[Argument]:
    return argument if isinstance(argument, list | tuple) else [argument]


def _cond(
    walk: Context,
    call: Call,
    then_module: GraphModule,
    else_module: GraphModule,
    operands: Sequence[Argument],
) -> Argument:
    predicate, examples = call.args[0], tensors_in([call.expected])
    if not isinstance(predicate, Value):
        return walk.run(then_module if predicate else else_module, operands)
    # A result that is quantised next leaves both branches in that quantisation.
    picks = {user.args[1]: walk.qparams_of(user) for user in call.origin.users}
    all_qparams = [picks.get(index) for index in range(len(examples))]
    if walk.graph.spec.npu and not walk.graph.spec.supports("COND_IF"):
        modules = then_module, else_module
        branches = [_computed(walk, each, operands, all_qparams) for each in modules]
        taken = walk.m.reshape(walk.m.cast(predicate, torch.bool), ())
        pairs = zip(*branches, strict=True)
        chosen = [walk.m.value(walk.m.where(taken, *pair)) for pair in pairs]
        return list(map(reals, chosen, all_qparams))
    passed = _run_time(walk, operands)
    outputs = [
        walk.declare(example.shape, (qparams or example).dtype)
        for example, qparams in zip(examples, all_qparams, strict=True)
    ]
    walk.m.builder.cond_if(
        walk.m.tensor(walk.m.cast(predicate, torch.bool)),
        [value.tensor for value in passed],
        then_graph=subgraph(walk, "then", then_module, operands, all_qparams),
        else_graph=subgraph(walk, "else", else_module, operands, all_qparams),
        output_list=[output.tensor for output in outputs],
    )
    return list(map(reals, outputs, all_qparams))


def _computed(
    walk: Context,
    branch: GraphModule,
    operands: Sequence[Argument],
    all_qparams: Sequence[QParams | None],
) -> list[Array]:
    """The results of a branch that runs whether it is taken or not."""
    known = len(walk.graph.operators)
    pairs = zip(_items(walk.run(branch, operands)), all_qparams, strict=True)
    results = [walk.quantize(x, qparams) if qparams else walk.array(x) for x, qparams in pairs]
    for operator in walk.graph.operators[known:]:
        if operator.op in ("GATHER", "SCATTER", "INTDIV") and operator.inputs[1].data is None:
            raise UnsupportedError(
                f"{walk.graph.spec} runs both branches, so neither may have a computed index or an"
                " integer divisor that its condition guards; move that out of the branch"
            )
    return results


def _while_loop(
    walk: Context,
    condition: GraphModule,
    body: GraphModule,
    carried: Sequence[Argument],
    captured: Sequence[Argument],
) -> Argument:
    # What the body quantises is carried in that quantisation.
    all_qparams = list(map(walk.qparams_of, body.graph.find_nodes(op="placeholder")))[
        : len(carried)
    ]
    changing = [
        reals(walk.m.value(walk.quantize(x, qparams) if qparams else walk.array(x)), qparams)
        for x, qparams in zip(carried, all_qparams, strict=True)
    ]
    operands = [*changing, *captured]
    passed = _run_time(walk, operands)
    outputs = [walk.declare(value.shape, value.dtype) for value in passed]
    walk.m.builder.while_loop(
        [value.tensor for value in passed],
        cond_graph=subgraph(walk, "condition", condition, operands),
        # TOSA's loop carries the captured values too.
        body_graph=subgraph(walk, "body", body, operands, all_qparams, slice(len(changing), None)),
        output_list=[output.tensor for output in outputs],
    )
    return list(map(reals, outputs, all_qparams))


def subgraph(
    walk: Context,
    name: str,
    module: GraphModule,
    operands: Sequence[Argument],
    all_qparams: Sequence[QParams | None] = (),
    passes_on: slice = slice(0),
) -> TosaGraph:
    """Lower `module` to a graph whose inputs are the run-time operands. Constants are inlined.

    The graph gives its results in `all_qparams`, and then the inputs that it `passes_on`.
    """
    inner, inputs = walk.nested(name), list[Value]()

    def receive(operand: Argument) -> Argument:
        fixed = operand.materialize(walk.m) if isinstance(operand, Quantized) else None
        value = fixed.data if fixed else operand
        if not isinstance(value, Value):
            return operand
        inputs.append(inner.declare(value.shape, value.dtype))
        return reals(inputs[-1], fixed.qparams if fixed else None)

    known = len(walk.session.problems)
    results = _items(inner.run(module, [receive(operand) for operand in operands]))
    inner.graph.inputs += [value.tensor for value in inputs]
    wanted = chain(all_qparams, repeat(None))
    if len(walk.session.problems) > known:
        examples = (node.meta["val"] for node in module.graph.output_node().all_input_nodes)
        pairs = zip(examples, wanted, strict=False)
        results = [inner.declare(x.shape, (qparams or x).dtype) for x, qparams in pairs]
    else:
        pairs = zip(results, wanted, strict=False)
        results = [inner.quantize(x, qparams) if qparams else x for x, qparams in pairs]
    for result in [*tensors_in(results), *inputs[passes_on]]:
        inner.graph.outputs.append(inner.m.builder.identity(inner.m.tensor(inner.array(result))))
    return inner.graph


def _run_time(walk: Context, operands: Sequence[Argument]) -> list[Value]:
    values = (x.materialize(walk.m).data if isinstance(x, Quantized) else x for x in operands)
    return [value for value in values if isinstance(value, Value)]
