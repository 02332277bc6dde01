"""The end of an operator's function: adding the operator as its version's files hold it."""

from tosagen.codegen.render.facts import ImpliedArgument
from tosagen.codegen.render.names import Code, call, literal
from tosagen.codegen.render.plan import ArgumentPlan, OperatorPlan


def neutral_arguments(plan: OperatorPlan) -> dict[str, object]:
    """The function's arguments as any version's `emit` takes them."""
    arguments: dict[str, object] = {}
    for argument in plan.taken:
        if flags := argument.flag_values:
            choice = f"{literal(flags[True])} if {argument.local} else {literal(flags[False])}"
            arguments[argument.neutral] = Code(choice)
        elif not argument.derived:
            arguments[argument.neutral] = Code(argument.local)
    return arguments | {implied.name: _implied_value(plan, implied) for implied in plan.implied}


def emission(plan: OperatorPlan) -> list[str]:
    if plan.unwritable:
        return ["raise check.unwritable(OPERATOR.name)"]
    attributes = [Code(argument.local) for argument in plan.attributes]
    if plan.on_tensor == "constant":
        line = call("check.fill", plan.attributes[0].name, Code(plan.outputs[0].local), *attributes)
    elif plan.on_tensor == "variable":
        line = call("check.declare_variable", *attributes)
    else:
        inputs = [argument for argument in plan.inputs if argument.is_operand]
        line = call(
            "graph.append",
            Code("OPERATOR.name"),
            Code("arguments"),
            _flattened(inputs),
            _wire_attributes(plan),
            _flattened(plan.outputs),
        )
    results = ", ".join(output.local for output in plan.outputs)
    return [line, f"return {results}"] if results else [line]


def _flattened(operands: list[ArgumentPlan]) -> list[Code]:
    return [Code("*" * operand.is_list + operand.local) for operand in operands]


def _wire_attributes(plan: OperatorPlan) -> dict[str, object]:
    if plan.on_tensor:
        return {argument.neutral: Code(argument.local) for argument in plan.attributes}
    attributes: dict[str, object] = {}
    for argument in plan.taken:
        attributes.update(zip(argument.fields, _encoded(argument), strict=False))
    for implied in plan.implied:
        if implied.name in plan.table_fields:
            attributes[implied.name] = _implied_value(plan, implied)
    return attributes


def _encoded(argument: ArgumentPlan) -> list[Code]:
    local = Code(argument.local)
    if argument.kind == "enum":
        return [Code(f"{argument.enum_local}[{local}].wire")]
    if argument.kind == "number":
        packers = ["packed"] if len(argument.fields) == 1 else ["integer_field", "float_field"]
        dtype = Code(f"types[{literal(argument.variable)}]")
        return [call(packer, local, dtype) for packer in packers]
    return [local]


def _implied_value(plan: OperatorPlan, implied: ImpliedArgument) -> object:
    for argument in plan.inputs:
        if argument.neutral == implied.type_of:
            return Code(f"{argument.local}.dtype")
    return plan.default_of(implied)
