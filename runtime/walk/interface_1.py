"""Lowering with packages of interface 1, whose visitors list bindings and have no `define_node`."""

from tosagen.core.bridge import Steps
from tosagen.core.graph import TosaGraph
from tosagen.core.visitor import OperatorVisitor

_STEP_OF_RECIPE = {
    "elementwise": "promote",
    "shift": "promote",
    "comparison": "promote_to_compare",
    "floating": "promote_to_float",
    "logical": "promote_to_bool",
    "select": "promote_branches",
    "clamp": "fit_bounds",
    "stored_table": "load_table",
}


def follow_bindings(steps: Steps, visitor: OperatorVisitor, graph: TosaGraph) -> None:
    """Take the steps that today's generator would write out."""
    definition = visitor.definition
    taken = definition.inputs + definition.attributes
    binding = next((each for each in visitor.bindings if steps.is_call_of(each.target)), None)
    if binding is None:
        names = [parameter.keyword or parameter.name for parameter in taken]
        keywords = dict(zip(names, steps.tosa_arguments(*names), strict=True))
        steps.write(definition.call(graph, keywords, steps.tosa_outputs()))
        return
    if steps.lower_quantized(binding.quantized):
        return
    given = dict(zip(binding.arguments, steps.arguments(*binding.arguments.values()), strict=True))
    constants = dict(binding.constants)
    if binding.recipe in ("clamp", "stored_table"):
        given, constants = given | constants, {}
    names = [parameter.neutral for parameter in taken if parameter.neutral in given]
    operands = getattr(steps, _STEP_OF_RECIPE[binding.recipe])(*(given[name] for name in names))
    if steps.fall_back(*operands, **constants):
        return
    count = sum(definition.parameter(name).kind == "tensor" for name in names)
    operands = [*steps.equalize_ranks(*operands[:count]), *operands[count:]]
    steps.write(definition.emit(graph, dict(zip(names, operands, strict=True)) | constants))
