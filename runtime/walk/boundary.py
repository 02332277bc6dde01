"""The edge of the file: input and output ports, and the state that outlives a call."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from tosagen.aten.aliases import written_placeholders
from tosagen.aten.analysis import is_only_overwritten
from tosagen.aten.dtypes import TORCH_TYPES
from tosagen.aten.operands import is_dynamic
from tosagen.aten.stored import overlap, stored_tensors, user_inputs
from tosagen.errors import TosagenError, UnsupportedError
from tosagen.integer import dispatch as integer
from tosagen.maths import Quantized, Value
from tosagen.program.ports import Port
from tosagen.walk.bridge import Scaling, quantize
from tosagen.walk.state import Variable, can_be_variable
from tosagen.walk.walk import UNKNOWN, Walk

_logger = logging.getLogger("tosagen")
_TO_CHANNELS_LAST, _FROM_CHANNELS_LAST = (0, 2, 3, 1), (0, 3, 1, 2)
_BUFFER_KINDS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


@dataclass
class _State:
    """A stored tensor that the program changes."""

    node: Node
    scaling: Scaling | None
    variable: Variable | None


class Boundary:
    """Lowers a whole program, from its ports inwards."""

    def __init__(self, walk: Walk, channels_last: bool) -> None:
        self.walk = walk
        self.channels_last = channels_last
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.initial_state: list[torch.Tensor] = []
        """The first values of the state that is held in ports."""
        self._states: list[_State] = []
        self._unread: dict[Node, torch.Tensor] = {}

    def lower(self) -> None:
        walk, program = self.walk, self.walk.session.program
        signature, stored = program.graph_signature, stored_tensors(program)
        placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        names = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
        returned_state = {
            names[spec.target]: index
            for index, spec in enumerate(signature.output_specs)
            if spec.kind in (*_BUFFER_KINDS, OutputKind.USER_INPUT_MUTATION) and spec.target
        }
        changed = written_placeholders(program.graph) | returned_state.keys()

        values: dict[str, Any] = dict(stored)
        for name, example in user_inputs(program).items():
            node = placeholders[name]
            values[name] = self._guarded(node, self._user_input, node, example)
        if any(is_dynamic(node.meta.get("val")) for node in placeholders.values()):
            return
        used = {name: tensor for name, tensor in stored.items() if placeholders[name].users}
        for name, node in placeholders.items():
            if name in changed and name in stored:
                values[name] = self._guarded(node, self._read_state, node, stored[name], used)
            elif name in changed:
                _logger.warning(
                    "the model changes its input %s in place, which a TOSA graph cannot;"
                    " return it if the caller needs the new value",
                    name,
                )

        results = walk.run(program.graph_module, [values.get(name) for name in placeholders])

        sources = program.graph.output_node().args[0]
        assert isinstance(sources, list | tuple)
        for spec, source, result in zip(signature.output_specs, sources, results, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT and not isinstance(result, str | None):
                origin = source if isinstance(source, Node) else program.graph.output_node()
                name = f"output{len(self.outputs)}"
                self._guarded(origin, self.add_output, result, name, self.channels_last)
        final = {node: walk.values[node] for node in placeholders.values()}
        final |= {placeholders[name]: results[index] for name, index in returned_state.items()}
        for node in self._unread:
            self._guarded(node, self._hold_unread_state, node, final[node])
        for state in self._states:
            self._guarded(state.node, self._write_state, state, final[state.node])

    def add_output(self, result: Any, name: str, channels_last: bool = False) -> None:
        """Make a value the file's next output."""
        if result is UNKNOWN:
            return
        m, scale, zero_point = self.walk.m, None, None
        if isinstance(result, int | float):
            result = torch.tensor(result)
        torch_dtype = result.dtype
        if 0 in result.shape:
            raise TosagenError(_empty("output", result.shape))
        if isinstance(result, Quantized) and m.spec.support_integer():
            result, scale, zero_point = result.codes(m)
        result = self.walk.dispatcher.dequantize(result)
        if not isinstance(result, Value | torch.Tensor) or result.dtype.is_complex:
            raise UnsupportedError("TOSA has no complex ports; return torch.view_as_real of it")
        moved = channels_last and result.ndim == len(_TO_CHANNELS_LAST)
        value = m.value(m.permute(result, _TO_CHANNELS_LAST) if moved else result)
        graph, source = self.walk.graph, value.tensor
        while name in graph.tensors:
            name += "_"
        output = graph.add_intermediate(source.shape, source.dtype, name)
        graph.outputs.append(m.builder.identity(source, output=output))
        self.outputs.append(_port(name, value, scale, zero_point, torch_dtype, moved))

    def _guarded(self, node: Node, function: Any, *args: Any) -> Any:
        self.walk.locate(node)
        try:
            return function(*args)
        except TosagenError as error:
            return self.walk.fail(node, error)

    def _user_input(self, node: Node, example: Any) -> Any:
        if is_dynamic(example):
            raise TosagenError(
                "the input has a dynamic shape, and TOSA files have static ones;"
                " export without dynamic_shapes, once for each size that you need"
            )
        if not isinstance(example, torch.Tensor):
            return example
        scaling = self.walk.bridge.quantization_of(node)
        return self._add_input(node.name, example, scaling, self.channels_last)

    def _add_input(
        self, name: str, example: torch.Tensor, scaling: Scaling | None, channels_last: bool
    ) -> Any:
        shape = tuple(map(int, example.shape))
        if 0 in shape:
            raise TosagenError(_empty("input", shape))
        moved = channels_last and len(shape) == len(_TO_CHANNELS_LAST)
        shape = tuple(shape[dim] for dim in _TO_CHANNELS_LAST) if moved else shape
        scale, zero_point, dtype = scaling or (None, None, example.dtype)
        port = self.walk.declare(shape, dtype, name)
        self.walk.graph.inputs.append(port.tensor)
        self.inputs.append(_port(port.tensor.name, port, scale, zero_point, example.dtype, moved))
        return _scaled(self.walk.m.permute(port, _FROM_CHANNELS_LAST) if moved else port, scaling)

    def _read_state(self, node: Node, initial: torch.Tensor, used: dict[str, torch.Tensor]) -> Any:
        for name, other in used.items():
            if name != node.name and overlap(initial, other):
                raise UnsupportedError(
                    f"the model changes it, and it shares memory with {name};"
                    " keep one buffer, and take the view in forward()"
                )
        if self.walk.session.quantized and is_only_overwritten(node):
            self._unread[node] = initial
            return initial
        return self._hold_state(node, initial, self.walk.bridge.quantization_of(node))

    def _hold_unread_state(self, node: Node, result: Any) -> None:
        """No Q node says how such state is stored, so it is stored as its new value is."""
        scaling = None
        if isinstance(result, Quantized) and self.walk.m.spec.support_integer():
            codes, scale, zero_point = result.codes(self.walk.m)
            scaling = Scaling(scale, zero_point, codes.dtype)
        self._hold_state(node, self._unread[node], scaling)

    def _hold_state(self, node: Node, initial: torch.Tensor, scaling: Scaling | None) -> Any:
        held = initial
        if scaling:
            limits = torch.iinfo(scaling.dtype)
            codes = (initial / scaling.scale).round() + scaling.zero_point
            held = codes.clamp(limits.min, limits.max).to(scaling.dtype)
        if initial.numel() and can_be_variable(self.walk.m, held.dtype):
            variable = Variable(self.walk.m, node.name, held)
            self._states.append(_State(node, scaling, variable))
            return _scaled(variable.read(), scaling)
        value = self._add_input(node.name, initial, scaling, False)
        self._states.append(_State(node, scaling, None))
        self.initial_state.append(initial)
        return value

    def _write_state(self, state: _State, result: Any) -> None:
        if result is UNKNOWN:
            return
        held = state.node.meta["val"]
        if (tuple(result.shape), result.dtype) != (held.shape, held.dtype):
            # A decomposed program leaves the last copy's broadcast and cast to its caller.
            empty = self.walk.m.full(held.shape, 0, held.dtype)
            result = self.walk.m.call(torch.ops.aten.copy.default, empty, result)
        if state.scaling:
            result = quantize(self.walk, result, state.scaling)
        result = self.walk.dispatcher.dequantize(result)
        if state.variable:
            state.variable.write(result)
        else:
            value = _scaled(self.walk.m.value(result), state.scaling)
            self.add_output(value, f"{state.node.name}_next")


def _scaled(value: Any, scaling: Scaling | None) -> Any:
    return integer.from_codes(value, scaling.scale, scaling.zero_point) if scaling else value


def _port(
    name: str,
    value: Value,
    scale: float | None,
    zero_point: int | None,
    torch_dtype: torch.dtype,
    channels_last: bool,
) -> Port:
    dtype = TORCH_TYPES[value.tensor.dtype]
    return Port(
        name,
        value.shape,
        dtype,
        scale,
        zero_point,
        torch_dtype=None if torch_dtype == dtype else torch_dtype,
        channels_last=channels_last,
    )


def _empty(role: str, shape: Any) -> str:
    return (
        f"the {role} is empty (shape {list(shape)}), and TOSA has no empty tensors;"
        " leave it out of the model, or export with sizes of at least 1"
    )
