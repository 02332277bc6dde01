"""Dividing one power by another, and raising to a tensor of exponents, by way of logarithms.

A power spans more than 16 bits can hold, and integer division would take no more than that of its
dividend. Its logarithm fits, and keeps a quiet band as precise as a loud one.
"""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from tosagen.pytorch.aten import categories as ops
from tosagen.pytorch.graphs.editing import Rewriter, is_float, name, value, varying_nodes
from tosagen.pytorch.qdq.powers import FILTERS, exponent_of
from tosagen.pytorch.qdq.qparams import QParams
from tosagen.quantization.pins import Pin, Pins
from tosagen.quantization.prepare.powers import is_made_of
from tosagen.quantization.settings import Settings
from tosagen.tosa.targets.specification import TosaSpecification

aten = torch.ops.aten
_POSITIVE = ("exp", "pow", "sqrt", "rsqrt", "reciprocal")
_ANY_LOGARITHM = QParams.covering(torch.int16, -88.0, 88.0)
"""It holds that of any float32, so silence is right even if the samples had none."""


def in_logarithms(graph: Graph, settings: Settings, spec: TosaSpecification) -> Pins:
    """The module's constants must have been folded."""
    varying, logarithms = varying_nodes(graph), list[Node]()
    powers, spectra, gains = set[Node](), set[Node](), set[Node]()
    # Spectra are the powers that sum several squares. Gains are pointwise functions of one power.
    for node in [n for n in graph.nodes if n in varying and n.op == "call_function"]:
        if not is_float(node) or settings.of(node).is_float:
            continue
        kind, operands = name(node), [n for n in node.all_input_nodes if n in varying]
        x, other = operands[0], operands[-1]
        x, other = (other, x) if kind == "mul" and other in spectra else (x, other)
        is_gain = x is other and ops.is_pointwise(node.target) and (x in powers or x in gains)
        is_pair = kind in ("mul", "div") and x is not other and not node.kwargs
        is_positive = other in powers or (other in gains and name(other) in _POSITIVE)
        if exponent_of(node) == 2 or is_made_of(node, powers, varying):
            powers.add(node)
            if x in spectra or x is not other or kind in FILTERS | {"sum", "mean"}:
                spectra.add(node)
        elif is_pair and x in spectra and is_positive:
            new, step = Rewriter(node), aten.add.Tensor if kind == "mul" else aten.sub.Tensor
            terms = _logarithm(new, x), _logarithm(new, other)
            logarithms += [*terms, new(step, *terms)]
            new.finish(node := new(aten.exp.default, logarithms[-1]))
        elif _has_exponents(node, powers) and not spec.support_float():
            term = _logarithm(new := Rewriter(node), x)
            logarithms += [term, new(aten.mul.Tensor, term, node.args[1])]
            new.finish(node := new(aten.exp.default, logarithms[-1]))
        varying.add(node)
        gains.update([node] if is_gain else [])
    return Pins({n.name: Pin(n.name, torch.int16, _ANY_LOGARITHM) for n in logarithms})


def _logarithm(new: Rewriter, x: Node) -> Node:
    return new(aten.log.default, new(aten.clamp.default, x, torch.finfo(torch.float32).tiny))


def _has_exponents(node: Node, powers: set[Node]) -> bool:
    """Whether a node raises to stored exponents what cannot be negative."""
    if node.target is not aten.pow.Tensor_Tensor:
        return False
    base, exponents = node.all_input_nodes[0], node.all_input_nodes[-1]
    if exponents.op != "get_attr" or value(exponents).numel() == 1 or not is_float(base):
        return False
    return base in powers or bool((value(exponents) % 1).all())
