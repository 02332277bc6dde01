"""Lowering one call of a PyTorch operator: by folding, a visitor or a decomposition."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from tosagen.aten.analysis import QUANTIZE_NAMESPACE
from tosagen.aten.decomposition import DATA_DEPENDENT, Decompositions
from tosagen.aten.operands import is_constant, is_dynamic, map_tensors, meta_tensor, tensors_in
from tosagen.aten.signatures import CONVOLUTIONS, Signature, functional_twin, signature
from tosagen.core.visitor import Binding, FunctionVisitor, NodeVisitor, OperatorVisitor, is_users
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.integer import dispatch as integer
from tosagen.lowerings.recipes import RECIPES, BoundCall
from tosagen.lowerings.tensor.complex_numbers import lower_complex
from tosagen.maths import Maths, Quantized, Value
from tosagen.walk.folding import broadcasts_widely, filled, fold, is_filler
from tosagen.walk.report import Problem
from tosagen.walk.tosa_nodes import lower_tosa_node

if TYPE_CHECKING:
    from torch._ops import OpOverload
    from torch.export import ExportedProgram

    from tosagen.walk.walk import Walk

    Target = OpOverload[..., Any]

# Their result's shape depends on the values of later arguments only, which may be constants.
_SHAPED_BY_CONSTANTS = {
    *("index", "masked_select", "repeat_interleave", "tensor_split", "combinations"),
}
_READS_A_NUMBER = ("item", "_local_scalar_dense")
_CONVOLUTION = "aten.convolution.default"


@dataclass
class Session:
    """What all graphs of one lowering share."""

    program: ExportedProgram
    visitors: dict[str, NodeVisitor]
    quantized: bool
    """Whether the program has Q/DQ nodes."""
    problems: dict[torch.fx.Node, Problem] = field(default_factory=dict)
    decompositions: Decompositions = field(default_factory=Decompositions)

    def visitor(self, name: str) -> NodeVisitor | None:
        """Look a target up by its full name, then without its namespace."""
        return self.visitors.get(name) or self.visitors.get(name.partition(".")[2])


class Dispatcher:
    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.session = walk.session
        self.m = Maths(walk.graph, self.call)
        self._has_integers = self.session.quantized and walk.graph.spec.support_integer()

    def call(self, target: Target, *args: Any, **kwargs: Any) -> Any:
        """Lower an operator on behalf of a lowering."""
        bound = signature(target).bind(args, kwargs)
        return self.apply(target, bound, infer(target, bound))

    def apply(
        self,
        target: Target,
        args: list[Any],
        expected: Any,
        node: torch.fx.Node | None = None,
        visitor: NodeVisitor | None = None,
    ) -> Any:
        """Lower a call whose PyTorch result looks like `expected`.

        `node` is given if the call is that node's own; `visitor` overrides the registry.
        """
        if is_dynamic(expected):
            expected = infer(target, args)
        former, self.m.result = self.m.result, expected
        try:
            return self._conform(self._lower(target, args, expected, node, visitor), expected)
        finally:
            self.m.result = former

    def _lower(
        self,
        target: Target,
        args: list[Any],
        expected: Any,
        node: torch.fx.Node | None,
        chosen: NodeVisitor | None,
    ) -> Any:
        schema = signature(target)
        visitor = chosen or self.session.visitor(schema.name)
        if visitor is None and (twin := functional_twin(target)):
            return self._lower(twin, args, expected, node, None)
        if visitor and not chosen and is_users(visitor):
            return self.walk.bridge.run_visitor(visitor, target, args, expected, node)
        if schema.base_name in CONVOLUTIONS and is_users(self.session.visitor(_CONVOLUTION)):
            return self._expand(target, args)
        if isinstance(expected, torch.Tensor) and not expected.numel():
            return torch.empty(tuple(expected.shape), dtype=expected.dtype)
        if is_filler(schema) and (constant := filled(schema, args, expected)) is not None:
            return constant
        tensors = tensors_in(args)
        builtin = schema.namespace in ("aten", "prims")
        lower = partial(self._at_run_time, target, schema, visitor)
        if schema.namespace == QUANTIZE_NAMESPACE or not all(map(is_constant, tensors)):
            if expected is None and builtin and schema.base_name not in _READS_A_NUMBER:
                raise UnsupportedError(DATA_DEPENDENT)
            return lower(args)
        if schema.random or (visitor and not builtin) or _reads_strides(schema, args, node):
            return lower(args)
        if not self.session.quantized and broadcasts_widely(schema, args, expected):
            try:
                return lower(map_tensors(self._at_run_time_if_float, args))
            except UnsupportedError:
                pass  # A large constant is better than a refusal.
        return fold(target, schema, args, expected)

    def _at_run_time_if_float(self, constant: torch.Tensor) -> Any:
        return self.m.value(constant) if constant.is_floating_point() else constant

    def _at_run_time(
        self, target: Target, schema: Signature, visitor: NodeVisitor | None, args: list[Any]
    ) -> Any:
        m, binding = self.m, None
        if isinstance(visitor, OperatorVisitor):
            names = (schema.name, schema.short_name)
            binding = next((b for b in visitor.bindings if b.target in names), None)
            if binding is None or (binding.quantized is None and schema.namespace != "aten"):
                return self._on_codes(partial(self._run, visitor, schema, binding), args)
        has_quantized = any(isinstance(tensor, Quantized) for tensor in tensors_in(args))
        makes_floats = self._has_integers and any(
            tensor.dtype.is_floating_point for tensor in tensors_in([m.result])
        )
        if has_quantized or makes_floats or schema.namespace == QUANTIZE_NAMESPACE:
            result = integer.lower_quantized(m, target, args, binding)
            if result is not NotImplemented:
                return result
            if has_quantized and visitor and not m.spec.support_float():
                with suppress(UnsupportedError):  # Its parts may have integer recipes.
                    return self._expand(target, args)
        if any(tensor.dtype.is_complex for tensor in tensors_in([args, m.result])):
            result, visitor = lower_complex(m, target, self.dequantize(args)), None
            if result is not NotImplemented:
                return result
        if visitor is None:
            if schema.namespace == "tosa":
                m.graph.definition(schema.base_name)  # Refuses an operator of another version.
            if schema.random and not target._can_decompose():
                raise UnsupportedError(
                    f"{target} is random, and TOSA is not; call eval() on the model before"
                    " exporting it, or pass the random numbers in as an input"
                )
            if schema.base_name in ("is_nonzero", "equal"):
                raise UnsupportedError(DATA_DEPENDENT)
            return self._expand(target, args)
        return self._run(visitor, schema, binding, self.dequantize(args) if has_quantized else args)

    def _expand(self, target: Target, args: list[Any]) -> Any:
        with self.session.decompositions.expand(target, args) as module:
            return self.walk.run_expansion(module, tensors_in(args))

    def _run(self, visitor: NodeVisitor, schema: Signature, binding: Any, args: list[Any]) -> Any:
        if isinstance(visitor, FunctionVisitor):
            return type(visitor).function(self.m, *args)
        assert isinstance(visitor, OperatorVisitor)
        given = dict(zip(schema.names, args, strict=True))
        if binding is None:
            return lower_tosa_node(self.walk, visitor.definition, given, self.m.result)
        return self._run_recipe(visitor, binding, given)

    def _run_recipe(self, visitor: OperatorVisitor, binding: Binding, given: dict[str, Any]) -> Any:
        if binding.recipe not in RECIPES:
            raise TosagenError(
                f"the binding of {binding.target} names no known recipe: {binding.recipe}"
            )
        call = BoundCall(visitor.definition.name, binding, given, self.session.program.state_dict)
        return RECIPES[binding.recipe](self.m, call)

    def apply_untyped(
        self, visitor: OperatorVisitor, name: str, given: dict[str, Any], expected: Any
    ) -> Any:
        """Lower a generated visitor's target that has no schema. Positional keys are numbers."""
        binding = next((b for b in visitor.bindings if f".{name}".endswith(f".{b.target}")), None)

        def run(args: list[Any]) -> Any:
            named = dict(zip(given, args, strict=True))
            if binding is None:
                return lower_tosa_node(self.walk, visitor.definition, named, expected)
            if len(args) < len(binding.arguments):
                raise TosagenError(f"{name} takes {', '.join(binding.arguments.values())}")
            mapped = dict(zip(binding.arguments.values(), args, strict=False))
            return self._run_recipe(visitor, binding, mapped | named)

        former, self.m.result = self.m.result, expected
        try:
            return self._on_codes(run, list(given.values()))
        finally:
            self.m.result = former

    def _on_codes(self, run: Callable[[list[Any]], Any], args: list[Any]) -> Any:
        """Give a TOSA operator the integers of quantised operands; the next Q node scales it."""
        if not any(isinstance(tensor, Quantized) for tensor in tensors_in(args)):
            return run(args)
        output = self.walk.bridge.quantization_of(self.m.node)
        if output is None:
            return run(self.dequantize(args))
        codes = map_tensors(lambda t: t.codes(self.m)[0] if isinstance(t, Quantized) else t, args)
        return integer.from_codes(run(codes), output.scale, output.zero_point)

    def dequantize(self, argument: Any) -> Any:
        return map_tensors(
            lambda t: t.dequantize(self.m) if isinstance(t, Quantized) else t, argument
        )

    def _conform(self, result: Any, expected: Any) -> Any:
        """Give a result PyTorch's type, and make sure that it has PyTorch's shape."""
        if isinstance(expected, list | tuple) and isinstance(result, list | tuple):
            return [self._conform(*pair) for pair in zip(result, expected, strict=True)]
        if result is None or not isinstance(expected, torch.Tensor):
            return result
        if not expected.numel():
            return torch.empty(tuple(expected.shape), dtype=expected.dtype)
        if tuple(result.shape) != expected.shape:
            raise TosagenError(
                f"its lowering gave the shape {list(result.shape)}, not {list(expected.shape)}"
            )
        if result.dtype != expected.dtype and isinstance(result, Value | torch.Tensor):
            return self.m.cast(result, expected.dtype)
        return result


def infer(target: Target, args: list[Any]) -> Any:
    """What PyTorch would return, or None if that depends on values."""
    schema = signature(target)
    if schema.base_name in _SHAPED_BY_CONSTANTS and all(map(is_constant, tensors_in(args[1:]))):
        stand_ins = [torch.zeros((), dtype=args[0].dtype).expand(tuple(args[0].shape)), *args[1:]]
    else:
        stand_ins = [torch.device("meta") if isinstance(a, torch.device) else a for a in args]
        stand_ins = map_tensors(meta_tensor, stand_ins)
    positional, keywords = schema.split(stand_ins)
    try:
        return target(*positional, **keywords)
    except RuntimeError:
        return None


def _reads_strides(schema: Signature, args: list[Any], node: torch.fx.Node | None) -> bool:
    """Whether the operator sees memory layout, and its constant's is not the traced one."""
    if not schema.base_name.startswith("as_strided") or node is None:
        return False
    return bool(args[0].stride() != node.all_input_nodes[0].meta["val"].stride())
