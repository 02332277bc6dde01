"""Pass a graph that was read from a file through another specification's checks."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from tosagen.backend.passes.conversion.equivalents import emit_equivalent
from tosagen.backend.passes.conversion.scalars import lifted_arguments, needs_lifting
from tosagen.backend.passes.conversion.sizes import closed_sizes
from tosagen.backend.passes.conversion.unsigned import SIGNED, unsigned_arguments
from tosagen.backend.passes.defects.rules import find_defects
from tosagen.backend.passes.legalize.limits import violations
from tosagen.backend.passes.pipeline import PASSES, AfterPass, printer, run_passes
from tosagen.backend.passes.rewriter import Rewriter
from tosagen.errors import TosagenError, UnsupportedError, by_reason
from tosagen.generated.enums import DType, Op
from tosagen.tosa.dtypes import BLOCK_SCALED, NUMPY_TYPES
from tosagen.tosa.graph import Operator, Tensor, TosaGraph
from tosagen.tosa.targets.defects import DEFECTS
from tosagen.tosa.targets.specification import TosaSpecification

_MAX_LISTED = 20


def convert_graph(
    source: TosaGraph, spec: TosaSpecification, print_after: str | Sequence[str] = ()
) -> TosaGraph:
    """Give `source` as `spec` encodes it, or refuse with every operator that stands in the way."""
    converter = _Converter(source, spec, after_pass=printer(print_after))
    if converter.failures:
        raise _refusal(converter.failures, spec)
    return converter.graphs[source]


def obstacles(source: TosaGraph, spec: TosaSpecification) -> list[tuple[str, TosagenError]]:
    """List each place that `convert_graph` would refuse, with the reason."""
    return _Converter(source, spec).failures


def miscompiled(source: TosaGraph, spec: TosaSpecification) -> list[tuple[str, TosagenError]]:
    """List each place that the NPU's compiler gets wrong unless `convert_graph` rewrites it."""
    if spec.npu is None:
        return []
    converter, defects = _Converter(source, replace(spec, npu=None)), spec.npu.defects
    found = [] if converter.failures else find_defects(converter.graphs[source], defects)
    return [
        (
            _describe(operator),
            TosagenError(
                f"Vela {', '.join(defects[name])} can miscompile {DEFECTS[name]} (the defect"
                f" {name}). `tosagen compile` and `tosagen convert` rewrite it, with equal results."
            ),
        )
        for operator, name in found
    ]


def conforms(source: TosaGraph, spec: TosaSpecification) -> bool:
    """Tell whether `spec`, which is of the graph's own version, takes every operator unchanged."""
    return not _Converter(source, spec, exact=True).failures


class _Converter:
    def __init__(
        self,
        source: TosaGraph,
        spec: TosaSpecification,
        exact: bool = False,
        after_pass: AfterPass | None = None,
    ) -> None:
        self._exact = exact
        self.failures: list[tuple[str, TosagenError]] = []
        self.graphs: dict[TosaGraph, TosaGraph] = {}
        self._tensors: dict[Tensor, Tensor] = {}
        self._same_version = source.spec.version == spec.version
        self._lifts_scalars = needs_lifting(source, spec)
        target = TosaGraph(spec)
        for name, variable in source.variables.items():
            self._declare_variable(target, name, variable)
        if not self.failures:
            self._fill(source, target)
        if self._same_version:
            for original, tensor in self._tensors.items():
                if original.dtype in SIGNED:  # The checks know only signless types.
                    tensor.dtype, tensor.data = original.dtype, original.data
        if not self.failures:
            run_passes(target, () if exact else PASSES, from_file=True, after_pass=after_pass)
            self.failures += [(_describe(o), error) for o, error in violations(target)]

    def _fill(self, source: TosaGraph, target: TosaGraph) -> None:
        self.graphs[source] = target
        for tensor in source.tensors.values():
            self._tensors[tensor] = self._declare(tensor, target)
        target.inputs = [self._tensors[tensor] for tensor in source.inputs]
        target.outputs = [self._tensors[tensor] for tensor in source.outputs]
        known_failures = len(self.failures)
        for operator in source.operators:
            first = len(target.operators)
            try:
                self._operator(operator, source, target)
            except TosagenError as error:
                self.failures.append((_describe(operator), error))
            for added in target.operators[first:]:
                added.location = operator.location
        if len(self.failures) == known_failures:
            for tensor in dict.fromkeys(target.inputs + target.constants()):
                try:
                    _check_source(tensor, target)
                except TosagenError as error:
                    self.failures.append((f"the tensor {tensor.name!r}", error))

    def _declare(self, original: Tensor, target: TosaGraph) -> Tensor:
        shape, dtype = original.shape, SIGNED.get(original.dtype, original.dtype)
        if dtype == DType.SHAPE and not self._same_version:
            shape = (prod(shape),)  # 0.80's shape values have any rank.
        elif self._lifts_scalars:
            shape = shape or (1,)
        tensor = target.add_intermediate(shape, dtype, original.name)
        if original.data is not None:
            tensor.data = original.data.view(NUMPY_TYPES[dtype]).reshape(shape)
        return tensor

    def _declare_variable(self, target: TosaGraph, name: str, variable: Tensor) -> None:
        arguments = {
            "name": name,
            "var_shape": variable.shape,
            "type": variable.dtype,
            "initial_value": variable.data,
        }
        try:
            target.emit(Op.VARIABLE, arguments)
        except TosagenError as error:
            self.failures.append((f"the variable {name!r}", error))

    def _operator(self, operator: Operator, source: TosaGraph, target: TosaGraph) -> None:
        inputs = [self._tensors[tensor] for tensor in operator.inputs]
        outputs = [self._tensors[tensor] for tensor in operator.outputs]
        graphs = {field: self._subgraph(each, target) for field, each in operator.subgraphs.items()}
        attributes = operator.attributes | graphs
        arguments: dict[str, Any] = source.definition(operator.op).from_wire(
            inputs, attributes, outputs
        )
        arguments |= unsigned_arguments(source, operator)
        if self._lifts_scalars:
            arguments |= lifted_arguments(target, operator, arguments)
        # Arm's conformance tests require a 1.x SLICE with a size of -1 to be refused.
        if operator.op != Op.SLICE or source.spec.schema.legacy:
            arguments |= closed_sizes(operator.op, arguments)
        if self._exact or (self._same_version and operator.op == Op.DIM):
            target.emit(operator.op, arguments, outputs)
        else:
            unchecked = source.class_of(operator.op)(operator.op, arguments, inputs, {}, outputs)
            from_0_80 = source.spec.version < (1, 0) <= target.spec.version
            emit_equivalent(Rewriter(target), unchecked, from_0_80)

    def _subgraph(self, source: TosaGraph, parent: TosaGraph) -> TosaGraph:
        if source not in self.graphs:
            self._fill(source, TosaGraph(parent.spec, source.name, parent))
        return self.graphs[source]


def _check_source(tensor: Tensor, graph: TosaGraph) -> None:
    """Check a constant or an input, which may reach an output without meeting any operator."""
    schema = graph.spec.schema
    stored = BLOCK_SCALED[tensor.dtype].scale if tensor.dtype in BLOCK_SCALED else tensor.dtype
    if stored not in schema.enums["DType"].values:
        raise UnsupportedError(f"a TOSA {schema.name} file has no type {tensor.dtype}")
    if tensor.data is not None and tensor.dtype != DType.SHAPE:
        graph.emit(
            Op.CONST, {"values": tensor.data}, [Tensor(tensor.name, tensor.shape, tensor.dtype)]
        )


def _describe(operator: Operator) -> str:
    result = f" writing {operator.outputs[0].name!r}" if operator.outputs else ""
    return f"{operator.op}{result}"


def _refusal(failures: list[tuple[str, TosagenError]], spec: TosaSpecification) -> TosagenError:
    lines = [
        f"{found[0]}{f' and {len(found) - 1} more' if found[1:] else ''}: {reason}"
        for reason, found in by_reason(failures).items()
    ]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"... and {len(lines) - _MAX_LISTED} more"]
    message = "\n  ".join([f"cannot convert to {spec}:", *lines])
    unsupported = [error for _, error in failures if isinstance(error, UnsupportedError)]
    if len(unsupported) < len(failures):
        return TosagenError(message)
    remedies = [r for r in unsupported[0].remedies if all(r in e.remedies for e in unsupported)]
    return UnsupportedError(message, tuple(remedies))
