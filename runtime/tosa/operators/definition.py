"""One operator of one version, as seen by callers that name no version."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tosagen.errors import TosagenError, UnsupportedError, counted
from tosagen.generated.enums import DType
from tosagen.tosa.dtypes import is_float
from tosagen.tosa.graph import Tensor, TosaGraph
from tosagen.tosa.operators.packing import unpacked
from tosagen.tosa.operators.parameters import Implied, Output, Parameter
from tosagen.tosa.operators.type_rows import Row, TypeTable

if TYPE_CHECKING:
    from tosagen.tosa.targets.specification import TosaSpecification


class OperatorDefinition:
    """Adapts version-neutral arguments, and those of a file, to a generated function."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        parameters: tuple[Parameter, ...],
        type_variables: tuple[str, ...] = (),
        rows: tuple[Row, ...] = (),
        implied: tuple[Implied, ...] = (),
        attribute_table: str | None = None,
        unwritable: str | None = None,
    ) -> None:
        self.name = str(name)
        self.function = function
        self.parameters = parameters
        self.type_variables = type_variables
        self.rows = rows
        self.implied = {argument.name: argument for argument in implied}
        self.attribute_table = attribute_table
        self.unwritable = unwritable
        """Why no file can hold this operator, if none can."""
        self.inputs = tuple(p for p in parameters if p.category == "input")
        self.attributes = tuple(p for p in parameters if p.category == "attribute")
        self.outputs = tuple(p for p in parameters if p.category == "output")
        self._by_name = {p.name: p for p in parameters} | {p.neutral: p for p in parameters}
        self._taken = {p.neutral: p for p in self.inputs + self.attributes}
        self._required = {p.keyword or p.name: p for p in self._taken.values() if p.required}
        self._table = TypeTable(self.name, type_variables, rows, parameters)
        self._selected: dict[Hashable, dict[str, Any]] = {}

    def __repr__(self) -> str:
        return f"<OperatorDefinition {self.name} of {self.function.__module__}>"

    def parameter(self, name: str) -> Parameter:
        """Find a parameter by this version's name for it, or by the neutral one."""
        if name not in self._by_name:
            known = ", ".join(p.neutral for p in self.parameters)
            raise TosagenError(f"{self.name} has no argument {name!r}; it has {known}")
        return self._by_name[name]

    def supports(self, spec: TosaSpecification, arguments: Mapping[str, Any]) -> bool:
        """Tell whether the target has a row for these types, and these attribute values."""
        types = []
        for name, value in arguments.items():
            if name in self.implied:
                implied = self.implied[name]
                if implied.type_of:
                    types.append((implied.type_of, value))
                elif not self._is_implied(implied, value, arguments.get(self.inputs[0].neutral)):
                    return False
                continue
            parameter = self.parameter(name)
            if not _offers(spec, parameter, value):
                return False
            if parameter.variable or parameter.dtype:
                types.append((parameter.neutral, value))
        return self.unwritable is None and self._table.has(spec, types)

    def select_types(self, spec: TosaSpecification, given: Mapping[str, Any]) -> dict[str, Any]:
        """Pick the type row for the generated function, which always gives the same names."""
        key = (spec.features, *given.values())
        types = self._selected.get(key)
        if types is None:
            types = self._selected[key] = self._table.select(spec, given)
        return types

    def bind(self, inputs: Sequence[object], attributes: Mapping[str, object]) -> dict[str, object]:
        """Give the neutral arguments for inputs in the spec's order, and attributes by name.

        An input may be among the attributes instead, and trailing ones may take their defaults.
        """
        arguments: dict[str, object] = {}
        for name, value in attributes.items():
            if name not in self.implied:
                parameter = self.parameter(name)
                if parameter.neutral_values and name == parameter.name:
                    value = self._mapped(parameter.name, value, parameter.neutral_values)
                name = parameter.neutral
            if name in arguments:
                raise TosagenError(f"{self.name}: {name} is given twice")
            arguments[name] = value
        slots = [p for p in self.inputs if p.neutral not in arguments]
        least = max((i + 1 for i, p in enumerate(slots) if p.required), default=0)
        return self._distribute(inputs, slots, least) | arguments

    def emit(
        self,
        graph: TosaGraph,
        arguments: Mapping[str, object],
        outputs: Sequence[Output] | None = None,
    ) -> list[Tensor]:
        """Check the operator and add it. Outputs go in order, and a None argument is not given."""
        keywords = self.keywords(graph.spec, arguments)
        if self.outputs and self.outputs[0].is_list:
            keywords[self.outputs[0].keyword or self.outputs[0].name] = outputs or ()
        elif outputs is not None:
            if len(outputs) != len(self.outputs):
                expected = counted(len(self.outputs), "output")
                raise TosagenError(f"{self.name} has {expected}, and got {len(outputs)}")
            for parameter, output in zip(self.outputs, outputs, strict=True):
                keywords[parameter.keyword or parameter.name] = output
        result = self.function(graph, **keywords)
        return [result] if isinstance(result, Tensor) else list(result or ())

    def keywords(
        self, spec: TosaSpecification, arguments: Mapping[str, object]
    ) -> dict[str, object]:
        """Turn version-neutral arguments into those of the generated function."""
        if self.unwritable:
            raise UnsupportedError(self.unwritable)
        keywords: dict[str, object] = {}
        for name, value in arguments.items():
            if value is None:
                continue
            parameter = self._taken.get(name)
            if parameter is None:
                self._check_implied(spec, name, arguments)
                continue
            if parameter.neutral_values:
                own_values = {neutral: own for own, neutral in parameter.neutral_values.items()}
                value = self._mapped(name, value, own_values)
            keywords[parameter.keyword or parameter.name] = value
        if not self._required.keys() <= keywords.keys():
            missing = [p.neutral for name, p in self._required.items() if name not in keywords]
            raise TosagenError(f"{self.name} needs {', '.join(missing)}")
        return keywords

    def from_wire(
        self, inputs: Sequence[Tensor], attributes: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> dict[str, Any]:
        """Give the neutral arguments of an operator as this version's files hold it."""
        slots = [p for p in self.inputs if not p.fields]
        arguments = self._distribute(inputs, slots, len(slots))
        for slot in slots:  # A caller may pass any constant as a shape. A file may not.
            if slot.kind in ("shape", "shapes"):
                given = arguments[slot.neutral]
                for tensor in given if slot.is_list else [given]:
                    if tensor.dtype != DType.SHAPE:
                        raise TosagenError(
                            f"{self.name}: {slot.name} must be a shape, not {tensor.dtype}"
                        )
        for parameter in self._taken.values():
            if parameter.neutral in arguments or parameter.derived:
                continue
            if parameter.fields:
                value = _decode(parameter, attributes, inputs)
            elif parameter.kind == "data" and parameter.name not in attributes and outputs:
                value = outputs[0].data
            else:
                value = attributes.get(parameter.name)
            if value is not None:
                arguments[parameter.neutral] = value
        for implied in self.implied.values():
            value = arguments[implied.type_of].dtype if implied.type_of else implied.value
            arguments[implied.name] = value
        return arguments

    def _distribute(
        self, inputs: Sequence[object], slots: Sequence[Parameter], least: int
    ) -> dict[str, Any]:
        """Name positional inputs. A list takes those that the other slots leave."""
        values = list(inputs)
        start = next((i for i, slot in enumerate(slots) if slot.is_list), None)
        if start is not None and len(values) >= len(slots) - 1:
            stop = start + len(values) - len(slots) + 1
            if stop - start != 1 or not _is_list_of_operands(values[start]):
                values[start:stop] = [values[start:stop]]
        if not least <= len(values) <= len(slots):
            names = ", ".join(slot.name for slot in slots)
            expected = f"{counted(len(slots), 'input')} ({names})" if slots else "no inputs"
            raise TosagenError(f"{self.name} takes {expected}, and got {len(inputs)}")
        return {slot.neutral: value for slot, value in zip(slots, values, strict=False)}

    def _mapped(self, name: str, value: object, values: Mapping[Hashable, object]) -> object:
        if not isinstance(value, Hashable) or value not in values:
            choices = " or ".join(map(str, values))
            raise UnsupportedError(f"{self.name}: in this version {name} is {choices}, not {value}")
        return values[value]

    def _check_implied(
        self, spec: TosaSpecification, name: str, arguments: Mapping[str, object]
    ) -> None:
        if name not in self.implied:
            known = ", ".join(self._taken) or "none"
            raise TosagenError(f"{self.name} takes no argument {name!r}; it takes {known}")
        implied = self.implied[name]
        operand = arguments.get(implied.type_of or self.inputs[0].neutral)
        if isinstance(operand, Tensor) and not self._is_implied(
            implied, arguments[name], operand.dtype
        ):
            only = operand.dtype if implied.type_of else implied.value
            raise UnsupportedError(
                f"{self.name} with {name} {arguments[name]} is not in {spec}: "
                f"this version has no {name}, and works as with {only}"
            )

    @staticmethod
    def _is_implied(implied: Implied, value: object, dtype: DType | None) -> bool:
        if implied.floats_only and dtype is not None and not is_float(dtype):
            return True
        return bool(value == (dtype if implied.type_of else implied.value))


def _offers(spec: TosaSpecification, parameter: Parameter, value: Any) -> bool:
    if not parameter.writable:
        return bool(value == parameter.default)
    if parameter.neutral_values:
        return value in parameter.neutral_values.values()
    if parameter.members is None:
        return True
    member = parameter.members.get(value)
    return bool(member and member.wire and member.extension in (None, *spec.extensions))


def _decode(parameter: Parameter, attributes: Mapping[str, Any], inputs: Sequence[Tensor]) -> Any:
    """Undo the encoding of one attribute. None stands for one that the file leaves out."""
    value = attributes.get(parameter.fields[0])
    if len(parameter.fields) == 2:
        if is_float(inputs[0].dtype):
            return unpacked(bytes(attributes.get(parameter.fields[1], b"")), DType.FP32)
        return value
    if value is None:
        return None
    if parameter.kind == "number":
        return unpacked(bytes(value), inputs[0].dtype)
    if parameter.neutral_values:
        return parameter.neutral_values[value]
    if parameter.members is not None:
        names = {member.wire: name for name, member in parameter.members.items()}
        return None if value == "UNKNOWN" else names.get(value, value)
    return value


def _is_list_of_operands(value: object) -> bool:
    return isinstance(value, list | tuple) and not any(isinstance(item, int) for item in value)
