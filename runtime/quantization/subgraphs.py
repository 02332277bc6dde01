"""Quantising the branches of `torch.cond` and the bodies of `while_loop`, as models of their own.

Each is calibrated on the operands that it is called with. Its ports have the quantisations of the
tensors outside, and what a loop carries has 16 bits, since it is rounded again at every turn.

Where floats decide when a loop ends, clipping would change the number of turns. Such a loop
computes in 16 bits with headroom, and fails rather than go on from a value that does not fit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from tosagen.backend.reference.model import LOOP_FAILURE
from tosagen.pytorch.graphs.analysis import results_of
from tosagen.pytorch.graphs.editing import Rewriter, is_float, is_state, name, value
from tosagen.pytorch.graphs.lifting import copy_of
from tosagen.pytorch.graphs.running import Runner, Sample
from tosagen.pytorch.graphs.writes import remove_writes
from tosagen.pytorch.qdq.lookahead import storage_qparams
from tosagen.pytorch.qdq.port_settings import PortGroup, PortSetting
from tosagen.pytorch.qdq.qparams import QParams, qparams_of
from tosagen.quantization.observe.ranges import HEADROOM
from tosagen.tosa.targets.specification import TosaSpecification

Quantize = Callable[[GraphModule, list[Sample], list[PortGroup], bool], GraphModule]
"""Quantises a float module, given its samples, its ports, and whether it decides a loop's end."""

aten = torch.ops.aten
_COND, _LOOP = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop
_SPARE_TURNS, _MIN_TURNS = 16, 1000
"""Rounded values may never end a loop, so it fails after so many times its most turns."""


class Subgraphs:
    """The calls that a float module's samples make to its branches and loops."""

    def __init__(
        self,
        model: GraphModule,
        samples: Iterable[Sample],
        spec: TosaSpecification,
        complain: Callable[[str], None],
    ) -> None:
        """If `complain` returns, what no sample runs is calibrated on the operands around it."""
        nodes = [n for n in model.graph.nodes if n.target in (_COND, _LOOP) and _has_floats(n)]
        # With floats they stay in float. Without +cf, only an NPU's branches can be lowered.
        if spec.support_float() or not spec.supports("COND_IF"):
            nodes = [node for node in nodes if node.target is _COND and spec.npu]
        # Both branches' operands, or the condition's and the body's, by the name of the node.
        self._calls = {node.name: (list[Sample](), list[Sample]()) for node in nodes}
        self._turns = dict.fromkeys(self._calls, 1)
        seen: dict[Node, Any] = {}
        watchers = {x: [partial(seen.__setitem__, x)] for n in nodes for x in n.all_input_nodes}
        for _ in Runner(model).run(samples, watchers) if nodes else ():
            for node in nodes:
                record = self._record_branch if node.target is _COND else self._record_loop
                record(node.name, *map_arg(node.args, seen.__getitem__))
        for node in [node for node in nodes if not all(self._calls[node.name])]:
            part = "one branch" if node.target is _COND else "the body"
            complain(
                f"no calibration sample runs {part} of {node.name}, so the range of its results is"
                " not known; add a sample that does"
            )
            first, second = self._calls[node.name]
            self._calls[node.name] = first or second, second or first

    def _record_branch(self, key: str, taken: Any, _: Any, __: Any, operands: Any) -> None:
        self._calls[key][0 if taken else 1].append(operands)

    def _record_loop(self, key: str, goes_on: Any, body: Any, carried: Any, others: Any) -> None:
        states = [(*carried, *others)]
        while goes_on(*states[-1]):
            states.append((*body(*states[-1]), *others))
        self._calls[key][0].extend(states)
        self._calls[key][1].extend(states[:-1])
        self._turns[key] = max(self._turns[key], len(states) - 1)

    def quantize(self, model: GraphModule, quantize: Quantize) -> None:
        """Finish a copy of the module that has its own Q/DQ nodes already."""
        for node in [node for node in model.graph.nodes if node.name in self._calls]:
            finish = self._quantize_branches if node.target is _COND else self._quantize_loop
            finish(node, quantize)

    def _quantize_branches(self, node: Node, quantize: Quantize) -> None:
        _, first, second, operands = cast(Any, node.args)
        settings, calls = _settings(operands), self._calls[node.name]
        results = {cast(int, user.args[1]): storage_qparams(user, False) for user in node.users}
        branches = {}
        for read, own in zip((first, second), calls, strict=True):
            module, samples, groups = _apart(read, operands, settings, own)
            groups += [PortGroup(f"{at}", _setting(q), [], [at]) for at, q in results.items() if q]
            branches[read] = quantize(module, samples, groups, False)
        _install(node, branches)

    def _quantize_loop(self, node: Node, quantize: Quantize) -> None:
        first, second, carried, others = cast(Any, node.args)
        count, (tested, passed) = len(carried), self._calls[node.name]
        operands = [*[None] * count, *others]  # What is carried is not stored, however it starts.
        settings = _settings(operands)
        body, samples, groups = _apart(second, operands, settings, passed)
        by_floats = _ends_by_floats(value(first), value(second))
        ends = {}
        for at, x in enumerate(_inputs(body)[:count]):
            if is_float(x):
                seen = torch.stack([torch.as_tensor(state[at]) for state in tested])
                peak = float(seen.nan_to_num(0, 0, 0).abs().max())
                ends[at] = QParams.covering(torch.int16, 0, HEADROOM * peak)
                setting = PortSetting(torch.int16, ends[at] if by_floats else None)
                groups.append(PortGroup(x.name, setting, [x.name], [at]))
        body = quantize(body, samples, groups, by_floats)
        settings[:count] = (storage_qparams(x, False) for x in _inputs(body)[:count])
        condition = quantize(*_apart(first, operands, settings, tested), by_floats)
        if by_floats:
            start = Rewriter(node).constant(torch.zeros((), dtype=torch.int32))
            node.update_arg(2, (*carried, start))
            node.meta["val"] = (*value(node), start.meta["val"])
            _add_input(condition, count, start)
            most = max(_SPARE_TURNS * self._turns[node.name], _MIN_TURNS)
            _guard(body, _add_input(body, count, start), most, ends)
        condition.graph.output_node().args = (results_of(condition.graph)[0],)
        _install(node, {first: condition, second: body})


def _guard(body: GraphModule, turns: Node, most: int, floats: dict[int, QParams]) -> None:
    """Count the turns, and fail where the loop could go on for ever or end at the wrong turn.

    TOSA has no assertion, so the count is divided by whether all is well.
    """
    new, results = Rewriter(body.graph.output_node()), results_of(body.graph)
    is_well = new(aten.lt.Scalar, turns, most)
    for at, qparams in floats.items():
        peak = new(aten.max.default, new(aten.abs.default, results[at]))
        fits = new(aten.lt.Scalar, peak, qparams.scale * (qparams.high - 0.5))
        is_well = new(aten.logical_and.default, is_well, fits)
    new(aten._assert_async.msg, is_well, LOOP_FAILURE)
    divisor = new(aten._to_copy.default, is_well, dtype=torch.int32)
    counted = new(aten.div.Tensor_mode, turns, divisor, rounding_mode="trunc")
    new.old.args = ((*results, new(aten.add.Tensor, counted, 1)),)


def _has_floats(node: Node) -> bool:
    return any(map(is_float, (node, *node.all_input_nodes)))


def _ends_by_floats(condition: GraphModule, body: GraphModule) -> bool:
    """Whether floats have a part in a loop's condition, by way of any number of turns."""
    inputs, results = _inputs(body), results_of(body.graph)
    following = dict(zip(inputs, results, strict=False))
    reached = [x for x, seen in zip(inputs, _inputs(condition), strict=True) if seen.users]
    known = set(reached)
    for node in reached:
        for source in (*node.all_input_nodes, following.get(node)):
            if isinstance(source, Node) and source not in known:
                known.add(source)
                reached.append(source)
    return any(is_float(node) and node.users for node in (*reached, *condition.graph.nodes))


def _inputs(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _is_stored(operand: object) -> bool:
    return isinstance(operand, Node) and operand.op == "get_attr" and not is_state(operand)


def _settings(operands: Sequence[Any]) -> list[QParams | None]:
    """The quantisation in which each operand arrives."""
    coded = (x if name(x) == "dequantize_per_tensor" else None for x in operands)
    return [x and qparams_of(*x.args[1:]) for x in coded]


def _setting(qparams: QParams) -> PortSetting:
    return PortSetting(qparams.dtype, qparams)


def _apart(
    read: Node, operands: Sequence[Any], settings: Sequence[QParams | None], calls: list[Sample]
) -> tuple[GraphModule, list[Sample], list[PortGroup]]:
    """A subgraph as a model. It holds its stored operands, so that they can be layers' weights."""
    module = copy_of(value(read))
    inputs, output = _inputs(module), module.graph.output_node()
    output.args = (tuple(tree_leaves(output.args)),)
    around = next(iter(read.users)).meta.get("nn_module_stack", {})
    for node in module.graph.nodes:  # The settings of the modules around it apply inside.
        node.meta["nn_module_stack"] = {**around, **node.meta.get("nn_module_stack", {})}
    for x, operand in zip(inputs, operands, strict=True):
        if _is_stored(operand):
            if x.users:
                start = next(node for node in module.graph.nodes if node.op != "placeholder")
                x.replace_all_uses_with(Rewriter(start).constant(value(operand)))
            module.graph.erase_node(x)
    remove_writes(module)
    kept = [not _is_stored(operand) for operand in operands]
    pairs = zip(inputs, settings, strict=True)
    groups = [PortGroup(x.name, _setting(q), [x.name]) for x, q in pairs if q]
    return module, [list(compress(call, kept)) for call in calls], groups


def _install(node: Node, modules: dict[Node, GraphModule]) -> None:
    """Put the modules in place. A program has no tensors in its subgraphs, so they are operands."""
    before = cast(Any, node.args[3])
    operands = [x for x in before if not _is_stored(x)]
    reads = [x for module in modules.values() for x in module.graph.find_nodes(op="get_attr")]
    for read in [x for x in reads if isinstance(value(x), torch.Tensor)]:
        operands.append(Rewriter(node).constant(value(read)))
        for module in modules.values():
            added = _add_input(module, len(_inputs(module)), operands[-1])
            if read.graph is module.graph:
                read.replace_all_uses_with(added)
        read.graph.erase_node(read)
    for module in modules.values():
        for path, _ in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            delattr(module, path)
    node.update_arg(3, tuple(operands))
    for unread in {x for x in before if _is_stored(x) and not x.users}:
        node.graph.erase_node(unread)
    for read, module in modules.items():
        module.recompile()
        setattr(node.graph.owning_module, str(read.target), module)


def _add_input(module: GraphModule, place: int, like: Node) -> Node:
    with module.graph.inserting_before(list(module.graph.nodes)[place]):
        added = module.graph.placeholder(like.name)
    added.target, added.meta["val"] = added.name, like.meta["val"]
    return added
