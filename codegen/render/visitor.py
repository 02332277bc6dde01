"""What the template of an operator's visitor arranges: the lines of its `define_node`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from tosagen.codegen.bindings import Binding
from tosagen.codegen.render.names import Code, Namer, literal
from tosagen.codegen.render.plan import ArgumentPlan, OperatorPlan


class Recipe(NamedTuple):
    """What a binding's `recipe` means."""

    step: str
    """The shared step that prepares the operands."""
    reads_constants: bool = False
    """Whether the binding's constants are among those operands."""


RECIPES = {
    "elementwise": Recipe("promote"),
    "shift": Recipe("promote"),
    "comparison": Recipe("promote_to_compare"),
    "floating": Recipe("promote_to_float"),
    "logical": Recipe("promote_to_bool"),
    "select": Recipe("promote_branches"),
    "clamp": Recipe("fit_bounds", reads_constants=True),
    "stored_table": Recipe("load_table", reads_constants=True),
}


@dataclass(frozen=True)
class Reading:
    """How some targets' arguments are read."""

    targets: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Branch:
    """The targets that take the same steps, once their arguments are read."""

    targets: str
    may_be_quantized: bool
    quantized: str
    readings: list[Reading]
    prepare: str
    fallback: str
    equalize: str
    call: str


def visitor_context(plan: OperatorPlan, bindings: Sequence[Binding]) -> dict[str, object]:
    writer = _Writer(plan)
    groups: dict[object, list[Binding]] = {}
    for binding in bindings:
        operands, constants = writer.split(binding)
        key = (binding.recipe, binding.quantized, *(a.name for a in operands), repr(constants))
        groups.setdefault(key, []).append(binding)
    return {
        "visitor": plan.namer.claim("".join(map(str.capitalize, plan.name.split("_"))) + "Visitor"),
        "targets": (f"tosa.{plan.name}.default", *(binding.target for binding in bindings)),
        "branches": list(map(writer.branch, groups.values())),
        "tosa_lines": writer.tosa_lines(),
    }


class _Writer:
    def __init__(self, plan: OperatorPlan) -> None:
        self.plan = plan
        namer = Namer()
        for taken in (plan.function, "output"):
            namer.claim(taken)
        self.locals = {argument.name: namer.claim(argument.name) for argument in plan.taken}
        self.result = namer.claim("result")
        self.results = [namer.claim(f"result_{n}") for n, _ in enumerate(plan.outputs, 1)]

    def split(self, binding: Binding) -> tuple[list[ArgumentPlan], dict[str, object]]:
        """Give the operands that the recipe prepares, and the constants that it leaves alone."""
        reads = RECIPES[binding.recipe].reads_constants
        given = {*binding.arguments, *(binding.constants if reads else ())}
        operands = [argument for argument in self.plan.taken if argument.neutral in given]
        return operands, {} if reads else dict(binding.constants)

    def branch(self, bindings: Sequence[Binding]) -> Branch:
        first = bindings[0]
        operands, constants = self.split(first)
        names = self._names(operands)
        tensors = self._names(argument for argument in operands if argument.kind == "tensor")
        readings: dict[tuple[str, ...], list[Binding]] = {}
        for binding in bindings:
            readings.setdefault(self._reading(binding, operands), []).append(binding)
        fixed = [f"{name}={literal(value)}" for name, value in constants.items()]
        return Branch(
            targets=_targets(bindings),
            may_be_quantized=any(binding.target.startswith("aten.") for binding in bindings),
            quantized=literal(first.quantized) if first.quantized else "",
            readings=[Reading(_targets(group), lines) for lines, group in readings.items()],
            prepare=_step(names, RECIPES[first.recipe].step, names),
            fallback=", ".join([*names, *fixed]),
            equalize=_step(tensors, "equalize_ranks", tensors),
            call=self._bound_call(operands, constants),
        )

    def tosa_lines(self) -> list[str]:
        taken, outputs = self.plan.taken, self.plan.outputs
        values = {argument.name: self.locals[argument.name] for argument in taken}
        keywords = [literal(argument.local) for argument in taken]
        lines = [_step(list(values.values()), "tosa_arguments", keywords)] if taken else []
        if outputs and outputs[0].is_list:
            values[outputs[0].name] = "steps.tosa_outputs()"
        elif outputs:
            results = self.results if len(outputs) > 1 else [self.result]
            lines.append(_step(results, "tosa_outputs", []))
            values |= {output.name: local for output, local in zip(outputs, results, strict=True)}
        call = self._call(values)
        return [*lines, *([f"steps.write({call})"] if outputs else [call, "steps.write(None)"])]

    def _reading(self, binding: Binding, operands: Sequence[ArgumentPlan]) -> tuple[str, ...]:
        read = [argument for argument in operands if argument.neutral in binding.arguments]
        fixed = [argument for argument in operands if argument not in read]
        sources = [literal(binding.arguments[argument.neutral]) for argument in read]
        values = ", ".join(literal(binding.constants[argument.neutral]) for argument in fixed)
        lines = (_step(self._names(read), "arguments", sources),)
        return (*lines, f"{', '.join(self._names(fixed))} = {values}") if fixed else lines

    def _bound_call(self, operands: Sequence[ArgumentPlan], constants: dict[str, object]) -> str:
        values = {argument.neutral: Code(self.locals[argument.name]) for argument in operands}
        given = values | constants
        plain = {a.neutral: a.name for a in self.plan.taken if not a.flag_values}
        if given.keys() <= plain.keys():
            return self._call({plain[name]: literal(value) for name, value in given.items()})
        # This version lacks a constant, or spells it another way. The definition translates it.
        return f"OPERATOR.emit(tosa_graph, {literal(given)})"

    def _call(self, values: dict[str, str]) -> str:
        positional = list(takewhile(lambda argument: argument.required, self.plan.inputs))
        keywords = [a for a in self.plan.arguments if a.name in values and a not in positional]
        arguments = [values[a.name] for a in positional]
        arguments += [f"{a.local}={values[a.name]}" for a in keywords]
        return f"{self.plan.function}({', '.join(['tosa_graph', *arguments])})"

    def _names(self, arguments: Iterable[ArgumentPlan]) -> list[str]:
        return [self.locals[argument.name] for argument in arguments]


def _step(results: Sequence[str], step: str, arguments: Sequence[str]) -> str:
    unpacked = f"({results[0]},)" if len(results) == 1 else ", ".join(results)
    return f"{unpacked} = steps.{step}({', '.join(arguments)})"


def _targets(bindings: Sequence[Binding]) -> str:
    return ", ".join(literal(binding.target) for binding in bindings)
