"""What the template of an operator's visitor arranges."""

from collections.abc import Sequence

from tosagen.codegen.bindings import Binding
from tosagen.codegen.render.names import Code, call, literal
from tosagen.codegen.render.plan import OperatorPlan


def visitor_context(plan: OperatorPlan, bindings: Sequence[Binding]) -> dict[str, object]:
    return {
        "visitor": plan.namer.claim("".join(map(str.capitalize, plan.name.split("_"))) + "Visitor"),
        "targets": (f"tosa.{plan.name}.default", *(binding.target for binding in bindings)),
        "bindings": [
            call(
                "Binding",
                target=binding.target,
                recipe=binding.recipe,
                arguments=Code(literal(binding.arguments)),
                constants=binding.constants,
                quantized=binding.quantized,
            )
            for binding in bindings
        ],
    }
