"""What the template of one operator's module arranges."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from tosagen.codegen.bindings import Binding
from tosagen.codegen.render.function import function_body
from tosagen.codegen.render.names import Code, call, dtype_code
from tosagen.codegen.render.plan import ArgumentPlan, OperatorPlan
from tosagen.codegen.render.signatures import parameter, parameter_list, result_annotation
from tosagen.codegen.render.type_table import type_table
from tosagen.codegen.render.visitor import visitor_context

_TYPED_KINDS = ("tensor", "tensors", "constant", "shape")


def operator_context(plan: OperatorPlan, bindings: Sequence[Binding]) -> dict[str, Any]:
    _give_notices(plan)
    positional = list(takewhile(lambda argument: argument.required, plan.inputs))
    keywords = plan.taken[len(positional) :] + plan.outputs
    return {
        "name": plan.name,
        "label": plan.target.label,
        "function": plan.function,
        "enums": {a.enum_local: _members(plan, a) for a in plan.arguments if a.enum},
        "signature": parameter_list(
            ["graph: TosaGraph", *(parameter(a, a.local, True) for a in positional)],
            [parameter(a, a.local, a.required) for a in keywords],
        ),
        "result": result_annotation(plan.outputs),
        "body": function_body(plan),
        "parameters": [_parameter(plan, argument) for argument in plan.arguments],
        "type_variables": plan.operator.type_variables,
        "rows": type_table(plan),
        "implied": tuple(
            call(
                "Implied",
                implied.name,
                value=plan.default_of(implied),
                type_of=implied.type_of,
                floats_only=implied.floats_only or None,
            )
            for implied in plan.implied
        ),
        "table": plan.table,
        "unwritable": plan.unwritable,
        **visitor_context(plan, bindings),
    }


def _members(plan: OperatorPlan, argument: ArgumentPlan) -> dict[str, Code]:
    return {
        name: call("Member", number, wire, extension=extension)
        for name, (number, wire, extension) in plan.members(argument).items()
    }


def _parameter(plan: OperatorPlan, argument: ArgumentPlan) -> Code:
    least = argument.rank[0] if argument.rank and argument.kind.startswith("tensor") else "0"
    is_typed = argument.kind in _TYPED_KINDS
    unless = argument.spec.constant_unless if argument.constant else ()
    return call(
        "Parameter",
        argument.name,
        argument.category,
        argument.kind,
        alias=argument.neutral if argument.neutral != argument.name else None,
        keyword=argument.local if argument.local != argument.name else None,
        variable=argument.variable,
        scale_variable=argument.spec.scale_type,
        dtype=dtype_code(argument.dtype) if argument.dtype and is_typed else None,
        min_rank=int(least) or None if least.isdecimal() else None,
        required=None if argument.required else False,
        default=argument.default,
        constant=argument.constant or None,
        constant_unless=tuple(map(plan.target.feature, unless)),
        members=Code(argument.enum_local) if argument.enum else None,
        neutral_values=argument.flag_values,
        derived=argument.derived or None,
        fields=tuple(argument.fields),
        writable=None if argument.writable else False,
    )


def _give_notices(plan: OperatorPlan) -> None:
    """Say what the file format cannot carry."""
    if plan.unwritable:
        plan.target.notice(plan.unwritable)
        return
    rows = plan.operator.rows
    lost = [f"type {name}" for row in rows for name in plan.unwritable_types(row.types)]
    for argument in plan.attributes:
        if not argument.writable:
            lost.append(f"attribute {argument.name}")
        else:
            members = plan.members(argument).items()
            lost += [f"{argument.name} {name}" for name, member in members if member[1] is None]
    if lost:
        plan.target.notice(
            f"{plan.name} cannot be written with {', '.join(dict.fromkeys(lost))}: "
            f"the {plan.target.wire.name} file format lacks it"
        )
