"""The body of an operator's function: its checks, then its encoding."""

import re

from tosagen.codegen.render.encoding import emission, neutral_arguments
from tosagen.codegen.render.names import Code, call, dtype_code, literal
from tosagen.codegen.render.plan import ArgumentPlan, OperatorPlan
from tosagen.codegen.render.symbols import Statement, Symbols, UnboundError

_PLAIN_CHECKS = {"bool": "flag", "string": "text", "graph": "subgraph"}
_RANK_OF_ONE = re.compile(r"(rank|length)\(\w+\)")


def function_body(plan: OperatorPlan) -> list[str]:
    return _Body(plan).lines()


class _Body:
    def __init__(self, plan: OperatorPlan) -> None:
        self.plan = plan
        self.symbols = Symbols(plan)
        self.postponed: list[ArgumentPlan] = []

    def lines(self) -> list[str]:
        plan = self.plan
        lists = [output for output in plan.outputs if output.is_list]
        paragraphs: list[list[Statement]] = [
            [
                "check = Checker(OPERATOR, graph)",
                *(line for a in plan.inputs + lists for line in self.ranks(a)),
                *(line for a in plan.attributes for line in self.attribute(a)),
                *self.types(),
                f"arguments = {literal(neutral_arguments(plan))}",
            ],
            [
                *(line for a in plan.taken for line in self.constant(a)),
                *(line for a in plan.taken if self.is_checked(a) for line in self.shape(a)),
            ],
            [*self.outputs(), *self.postponed_shapes()],
            self.limits(),
            [*emission(plan)],
        ]
        written = [self.symbols.write(paragraph) for paragraph in paragraphs]
        return [line for lines in written if lines for line in ["", *lines]][1:]

    @staticmethod
    def is_checked(argument: ArgumentPlan) -> bool:
        """Whether the function holds a value for it, in a known form, before the rule runs."""
        return argument.writable and (argument.required or argument.default is not None)

    def ranks(self, argument: ArgumentPlan) -> list[str]:
        if argument.kind not in ("tensor", "tensors") and argument.category == "input":
            return []
        least, most = (argument.rank if argument.kind != "shape" else None) or ("0", "MAX_RANK")
        stated = [least, most] if most != "MAX_RANK" else [least] * (least != "0")
        try:
            bounds = list(map(self.symbols.compile, stated))
        except UnboundError as error:
            bounds = []
            self.skip(f"the rank of {argument.name}", error)
        method = "check.tensors" if argument.is_list else "check.tensor"
        check = call(method, argument.name, Code(argument.local), *bounds)
        return [f"{argument.local} = {check}" if argument.is_list else check]

    def attribute(self, argument: ArgumentPlan) -> list[str]:
        """Check an attribute whose form does not depend on the type row."""
        name, local = argument.name, Code(argument.local)
        if not argument.writable and not argument.required:
            return [call("check.unset", name, local)]
        if argument.derived:
            return []
        if argument.kind == "enum":
            return [call("check.member", name, local)]
        if argument.kind in ("int", "ints"):
            dtype = "INT32" if argument.dtype == "SHAPE" else argument.dtype or "INT32"
            method = "check.integer" if argument.kind == "int" else "check.integers"
            check = call(method, name, local, *[dtype_code(dtype)] * (dtype != "INT32"))
        elif argument.kind == "string" and "[ubyte]" in argument.fields.values():
            check = call("check.blob", name, local)
        elif argument.kind in _PLAIN_CHECKS:
            check = call(f"check.{_PLAIN_CHECKS[argument.kind]}", name, local)
        else:
            return []
        optional = not argument.required and argument.default is None
        return [f"{local} = {check}" + f" if {local} is not None else None" * optional]

    def types(self) -> list[str]:
        entries, resolved = [], []
        for argument in self.plan.arguments:
            name, local = argument.name, Code(argument.local)
            if argument.kind == "dtype":
                fallback = f" or {self.dtype(argument)}" * (not argument.required)
                resolved.append(f"{local} = {call('check.dtype', name, Code(local + fallback))}")
            if not (argument.variable or argument.dtype):
                continue
            if argument.kind == "tensors" and argument.spec.scale_type:
                entries.append(f"**{call('check.scaled_types', argument.neutral, local)}")
                continue
            if argument.kind == "tensors":
                value = call("check.common_type", name, local)
            elif argument.category == "output" or argument.kind == "dtype":
                value = call("check.type_of", name, local)
                if self.plan.on_tensor == "variable_access" and self.plan.attributes:
                    value = Code(f"{value} or check.variable_type({self.plan.attributes[0].local})")
            elif argument.kind == "tensor":
                value = Code(f"{local}.dtype")
            elif argument.kind == "constant" and self.plan.picks_row(argument):
                value = Code(f"{local}.dtype if isinstance({local}, Tensor) else None")
            else:
                continue
            entries.append(f"{literal(argument.neutral)}: {value}")
        return [f"types = check.types({{{', '.join(entries)}}})", *resolved]

    def dtype(self, argument: ArgumentPlan) -> Code:
        """The element type that the argument must have, once the row is known."""
        if argument.variable:
            return Code(f"types[{literal(argument.variable)}]")
        switched = argument.switched
        if switched and (flag := self.plan.argument(switched.flag)):
            choices = dtype_code(switched.when_set), dtype_code(switched.otherwise)
            return Code(f"{choices[0]} if {flag.local} else {choices[1]}")
        if switched:
            return dtype_code(switched.when_set)
        return dtype_code(argument.dtype) if argument.dtype else Code("None")

    def constant(self, argument: ArgumentPlan) -> list[str]:
        """Put a constant in the form that the file holds it in: a tensor, or plain numbers."""
        name, local = argument.name, Code(argument.local)
        flag = self.plan.argument(argument.unsigned_if)
        unsigned = flag and Code(flag.local)
        if not self.is_checked(argument):
            return []
        if argument.kind == "shapes":
            check = call("check.shape_values", name, local)
        elif argument.kind == "shape" and argument.is_operand:
            check = call("check.shape_value", name, local)
        elif argument.kind == "shape":
            width = "".join(argument.fields.values()).strip("[]").upper()
            check = call("check.integers", name, local, dtype_code(width))
        elif argument.kind == "number":
            check = call("check.number", name, local, self.dtype(argument))
        elif argument.kind == "constant" and (argument.is_operand or argument.is_scalar):
            method = "check.constant" if argument.is_operand else "check.integer"
            check = call(method, name, local, self.dtype(argument), unsigned=unsigned)
        elif argument.kind == "constant":
            check = call("check.integers", name, local, self.dtype(argument))
        else:
            return []
        lines = [f"{local} = {check}"]
        if argument.kind == "constant" and argument.is_operand and argument.spec.shape:
            dimensions = argument.spec.shape
            if not all(dimension.isdecimal() for dimension in dimensions):
                lines.append(call("check.tensor", name, local, len(dimensions), len(dimensions)))
        return lines

    def shape(self, argument: ArgumentPlan) -> list[Statement]:
        statements = self.symbols.bind(argument)
        try:
            return statements + self.symbols.shape_check(argument)
        except UnboundError:
            self.postponed.append(argument)
            return statements

    def postponed_shapes(self) -> list[Statement]:
        statements: list[Statement] = []
        for argument in self.postponed:
            try:
                statements += self.symbols.shape_check(argument)
            except UnboundError as error:
                self.skip(f"the shape of {argument.name}", error)
        return statements

    def outputs(self) -> list[Statement]:
        plan = self.plan
        declared = [f"*{a.local}" if a.is_list else a.local for a in plan.outputs]
        is_one_list = len(plan.outputs) == 1 and plan.outputs[0].is_list
        listed = plan.outputs[0].local if is_one_list else f"[{', '.join(declared)}]"
        rule = f"check.rule(arguments, types, {listed})"
        statements: list[Statement] = [f"shapes = {rule}" if declared else rule]
        if plan.rule is None:
            statements.insert(
                0, "# This operator has no rule: its ERROR_IF conditions go unchecked."
            )
        for index, output in enumerate(plan.outputs):
            name, local = output.name, Code(output.local)
            if output.is_list:
                statements += [call("check.output_list", name, local, Code("shapes"))]
                statements += self.symbols.bind(output)
                continue
            inferred = Code(f"shapes[{index}]")
            stated = self.shape_of_data(output) or self.symbols.stated_shape(output)
            made = call("check.output", name, local, self.dtype(output), inferred, otherwise=stated)
            statements += [f"{local} = {made}", *self.ranks(output), *self.shape(output)]
        for argument in plan.attributes:
            if argument.derived:
                values = Code(argument.local), Code(plan.outputs[0].local)
                shape = call("check.output_shape", argument.name, *values)
                statements.append(f"{argument.local} = {shape}")
        return statements

    def shape_of_data(self, output: ArgumentPlan) -> Code | None:
        for argument in self.plan.attributes:
            if argument.kind == "data" and argument.required:
                data = call("check.data", argument.name, Code(argument.local))
                return Code(f"({data}.size,)" if output.kind == "shape" else f"{data}.shape")
        return None

    def limits(self) -> list[Statement]:
        statements = []
        for argument in self.plan.arguments:
            is_tensor = argument.kind in ("tensor", "tensors", "data")
            for limit in argument.spec.limits:
                if is_tensor and limit.limit == "MAX_RANK" and _RANK_OF_ONE.fullmatch(limit.value):
                    continue  # Every tensor's rank is checked against the level.
                try:
                    statements.append(self.symbols.limit_check(limit.value, limit.limit))
                except UnboundError as error:
                    self.skip(f"the limit on {limit.value}", error)
        return statements

    def skip(self, what: str, error: UnboundError) -> None:
        self.plan.target.notice(f"{self.plan.name}: {what} is not checked: {error} has no value")
