"""The ways to lower one call, in the order in which they are tried.

A strategy is given the walk, the call, and the visitor that is registered for its target. It
returns the result, or DECLINED to leave the call to the next. An error ends the search.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

from tosagen.errors import TosagenError, UnsupportedError
from tosagen.lowering.call import DECLINED, Call, Outcome
from tosagen.lowering.floats.narrow.subclasses import lower_subclass
from tosagen.lowering.floats.narrow.weight_only import widen_at_run_time
from tosagen.lowering.floats.nn.dropout import refuse_training
from tosagen.lowering.floats.tensor.complex_numbers import lower_complex
from tosagen.lowering.walk.context import Context
from tosagen.lowering.walk.control_flow import lower_higher_order
from tosagen.lowering.walk.folding import broadcasts_widely, filled, fold, is_filler, reads_strides
from tosagen.lowering.walk.users_visitors import run_users_visitor
from tosagen.lowering.walk.visits import run_generated_visitor
from tosagen.pytorch.aten.categories import CONVOLUTIONS, DROPOUTS
from tosagen.pytorch.aten.decomposition import DATA_DEPENDENT
from tosagen.pytorch.aten.operands import (
    Argument,
    TensorLike,
    are_constant,
    map_tensors,
    tensors_in,
)
from tosagen.pytorch.aten.subclasses import is_subclass
from tosagen.pytorch.graphs.analysis import QUANTIZE_NAMESPACE
from tosagen.tosa.debug import target_name
from tosagen.tosa.visitors.registry import is_users
from tosagen.tosa.visitors.visitor import FunctionVisitor, NodeVisitor, OperatorVisitor

Strategy: TypeAlias = Callable[[Context, Call, NodeVisitor | None], Outcome]

_READS_A_NUMBER = ("item", "_local_scalar_dense")
_CONVOLUTION = "aten.convolution.default"


def pick_result(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Take one of a node's several results."""
    if call.target is not operator.getitem:
        return DECLINED
    picked: Argument = call.named("0")[call.named("1")]
    if picked is None and isinstance(call.expected, torch.Tensor) and call.node:
        source = target_name(call.node.all_input_nodes[0].target)
        raise UnsupportedError(f"result {call.args[1]} of {source} is used, and has no lowering")
    return picked


def users_visitor(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Call a visitor of the user's. That of `aten.convolution` also gets `conv2d` and its kin."""
    if visitor and is_users(visitor):
        return run_users_visitor(walk, visitor, call)
    spelt_out = call.name in CONVOLUTIONS and call.name != "convolution"
    if spelt_out and is_users(walk.session.visitor(_CONVOLUTION)):
        return walk.expand(call)
    return DECLINED


def higher_order(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Lower a branch or a loop to subgraphs, and inline a wrapper."""
    if not isinstance(call.target, HigherOrderOperator):
        return DECLINED
    return lower_higher_order(walk, call.target.name(), call)


def training_mode(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Refuse an operator that is random in training, before it can be tabulated or decomposed."""
    if call.name in DROPOUTS or call.name == "native_dropout":
        refuse_training("dropout", call.named("train") is not False and call.named("p") != 0)
    elif call.signature.is_aten and "scaled_dot_product" in call.name:
        refuse_training("attention dropout", call.named("dropout_p", 0) != 0)
    elif call.name.startswith("rrelu"):
        refuse_training("RReLU", call.named("training"))
    return DECLINED


def known_result(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Give an empty result, or one that holds a single number, as a constant."""
    if isinstance(call.expected, torch.Tensor) and not call.expected.numel():
        return torch.empty(tuple(call.result.shape), dtype=call.result.dtype)
    return filled(call) if is_filler(call.signature) else DECLINED


def narrow_weights(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Keep torchao's weights in their own types, where folding would store them as floats."""
    if any(map(is_subclass, call.tensors)):
        return lower_subclass(call, walk.array)
    return widen_at_run_time(call)


def constant_folding(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Have PyTorch compute a call whose operands are all constants."""
    schema = call.signature
    if schema.namespace == QUANTIZE_NAMESPACE or not are_constant(call.args):
        return DECLINED
    if schema.draws(call.args) or (visitor and not schema.is_aten) or reads_strides(call):
        return DECLINED
    if isinstance(call.target, OpOverloadPacket):
        return DECLINED
    if not walk.session.quantized and broadcasts_widely(call):

        def at_run_time(constant: TensorLike) -> TensorLike:
            floats = isinstance(constant, torch.Tensor) and constant.is_floating_point()
            return walk.m.value(walk.array(constant)) if floats else constant

        moved = call.with_args(map_tensors(at_run_time, call.args))
        try:
            return fold(call) if are_constant(moved.args) else walk.lower(moved, visitor)
        except UnsupportedError:
            pass  # A large constant is better than a refusal.
    return fold(call)


def data_dependence(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Refuse a call whose result has no static shape."""
    schema = call.signature
    unknown = call.expected is None and schema.is_aten and not are_constant(call.args)
    if unknown and schema.base_name not in _READS_A_NUMBER:
        raise UnsupportedError(DATA_DEPENDENT)
    return DECLINED


def complex_numbers(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Compute on real and imaginary parts."""
    if not any(tensor.dtype.is_complex for tensor in tensors_in([call.args, call.expected])):
        return DECLINED
    result = lower_complex(walk.dequantized(call))
    return walk.expand(call) if result is DECLINED else result


def generated_visitor(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Call a generated module's `define_node`, for floats and for quantised operands."""
    if not isinstance(visitor, OperatorVisitor):
        return DECLINED
    return run_generated_visitor(walk, visitor, call)


def integer_lowering(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Compute in fixed point what lies between Q/DQ nodes, and lower those nodes."""
    return walk.in_integers(call, has_float_form=visitor is not None)


def hand_written_lowering(walk: Context, call: Call, visitor: NodeVisitor | None) -> Outcome:
    """Call a function in `floats/`, with any quantised operands turned into floats."""
    if not isinstance(visitor, FunctionVisitor):
        return DECLINED
    return walk.dequantized(call).apply(type(visitor).function)


def decomposition(walk: Context, call: Call, visitor: NodeVisitor | None) -> Argument:
    """Expand the call as PyTorch does, and lower its parts. This is the last resort."""
    target, schema = call.target, call.signature
    if isinstance(target, OpOverloadPacket):
        overloads = ", ".join(f"{target}.{name}" for name in target.overloads())
        raise TosagenError(f"a node's target must be one overload: {overloads}")
    if not isinstance(target, OpOverload):
        raise UnsupportedError(f"{schema.name} is not an ATen operator, and has no visitor")
    if schema.namespace == "tosa":
        walk.graph.definition(schema.base_name)  # Refuses an operator of another version.
    if schema.random and not target._can_decompose():
        raise UnsupportedError(
            f"{target} is random, and TOSA is not; call eval() on the model before"
            " exporting it, or pass the random numbers in as an input"
        )
    if schema.base_name in ("is_nonzero", "equal"):
        raise UnsupportedError(DATA_DEPENDENT)
    return walk.expand(call)


STRATEGIES: tuple[Strategy, ...] = (
    pick_result,
    users_visitor,
    higher_order,
    training_mode,
    known_result,
    narrow_weights,
    constant_folding,
    data_dependence,
    complex_numbers,
    generated_visitor,
    integer_lowering,
    hand_written_lowering,
    decomposition,
)
