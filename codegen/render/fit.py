"""What stops an operator from being rendered, with its bindings."""

from collections.abc import Iterator

from tosagen.codegen.bindings import Binding
from tosagen.codegen.problems import Problem
from tosagen.codegen.render.names import python_name
from tosagen.codegen.render.plan import ArgumentPlan, OperatorPlan
from tosagen.codegen.render.target import Target
from tosagen.codegen.render.visitor import RECIPES
from tosagen.errors import suggestion

_KINDS = {
    "input": {"tensor", "tensors", "shape", "shapes", "constant"},
    "output": {"tensor", "tensors", "shape"},
}
_ON_TENSOR = {
    "constant": ["data"],
    "variable": ["string", "ints", "dtype", "data"],
    "variable_access": ["string"],
}
"""The attributes that a tensor has room for."""


def misfits(binding: Binding, plan: OperatorPlan) -> Iterator[Problem]:
    """Find where a binding's arguments are not the operator's, citing both."""
    spec = plan.target.spec
    taken = {argument.neutral: argument for argument in plan.taken if not argument.derived}
    known = {*taken, *(implied.name for implied in plan.implied)}
    given = {**binding.arguments, **binding.constants}
    causes = [
        f"has no argument {name!r}{suggestion(name, known)}" for name in given if name not in known
    ]
    if binding.recipe not in RECIPES:
        causes.append(f"has no recipe {binding.recipe!r}{suggestion(binding.recipe, RECIPES)}")
    causes += [
        f"needs {name!r}, which the binding does not give"
        for name, argument in taken.items()
        if argument.required and name not in given
    ]
    causes += [
        f"cannot take {value!r} as {name!r}"
        for name, value in binding.constants.items()
        if name in taken and value is not None and not _accepts(plan, taken[name], value)
    ]
    place = f" ({spec.source}:{plan.operator.line})" if spec.source else ""
    for cause in causes:
        subject = f"{plan.name} of TOSA {plan.target.label}{place}"
        yield Problem(binding.source, binding.line, f"{binding.target}: {subject} {cause}")


def _accepts(plan: OperatorPlan, argument: ArgumentPlan, value: object) -> bool:
    if argument.flag_values:
        return value in argument.flag_values.values()
    if argument.enum:
        return isinstance(value, str) and value in plan.members(argument)
    if argument.kind in ("tensors", "graph"):
        return False
    expected = {"bool": bool, "int": int, "string": str, "ints": list}.get(argument.kind)
    return type(value) is expected if expected else type(value) in (int, float, list)


def name_clashes(target: Target) -> Iterator[Problem]:
    """Find names that differ in the spec, and not in a spec string or as modules."""
    spec = target.spec
    parts = [(name, spec.line) for name in spec.profiles]
    parts += [(each.name, each.line) for each in spec.extensions]
    parts += [(each.name, each.line) for each in spec.levels]
    spellings = {
        "in a spec string": [(name, target.feature(name).lower(), line) for name, line in parts],
        "as a module": [(each.name, python_name(each.name), each.line) for each in spec.operators],
    }
    for where, names in spellings.items():
        first: dict[str, str] = {}
        for name, spelling, line in names:
            key = spelling.replace("-", "_")
            if key in first:
                yield Problem(spec.source, line, f"{name!r} and {first[key]!r} are one {where}")
            first.setdefault(key, name)
    if not target.profiles:
        yield Problem(spec.source, spec.line, "every profile makes inputs of attributes")


def unsupported_forms(plan: OperatorPlan) -> Iterator[Problem]:
    """Find arguments of a form that a generated function cannot have."""
    source = plan.target.spec.source
    seen = set()
    for argument in plan.arguments:
        subject = f"{plan.name}: the {argument.category} {argument.name!r}"
        cause = None
        if argument.kind not in _KINDS.get(argument.category, {argument.kind}):
            cause = f"cannot be of type {argument.spec.type}"
        elif argument.category == "output" and argument.is_list and len(plan.outputs) > 1:
            cause = "is a list, and must then be the only output"
        elif argument.category == "input" and not argument.required and argument.default is None:
            cause = "is optional, and needs a default in specs/renames.json"
        elif argument.kind in ("constant", "number") and not (argument.variable or argument.dtype):
            cause = None if argument.switched or plan.unwritable else "has no element type"
        elif argument.neutral in seen:
            cause = f"is a second {argument.neutral!r}, by specs/renames.json"
        seen.add(argument.neutral)
        if cause:
            yield Problem(source, argument.spec.line, f"{subject} {cause}")
    kinds = [argument.kind for argument in plan.attributes]
    if plan.on_tensor and not plan.unwritable and kinds != _ON_TENSOR.get(plan.on_tensor):
        cause = f"{plan.name}: its attributes do not fit on a tensor, as specs/encoding.json says"
        yield Problem(source, plan.operator.line, cause)
