"""Type annotations, shared by the operators' functions and the builder's methods."""

from collections.abc import Sequence

from tosagen.codegen.render.names import literal
from tosagen.codegen.render.plan import ArgumentPlan

_ANNOTATIONS = {
    "tensor": "Tensor",
    "tensors": "Sequence[Tensor]",
    "shape": "Constant",
    "shapes": "Sequence[Constant]",
    "constant": "Constant",
    "data": "Constant",
    "number": "Constant",
    "int": "int",
    "ints": "Sequence[int]",
    "bool": "bool",
    "enum": "str",
    "dtype": "DType",
    "string": "str",
    "graph": "TosaGraph",
}


def parameter(argument: ArgumentPlan, name: str, required: bool) -> str:
    if argument.category == "output":
        return f"{name}: Sequence[Tensor]" if argument.is_list else f"{name}: Output = None"
    is_blob = argument.kind == "string" and "[ubyte]" in argument.fields.values()
    annotation = "str | bytes" if is_blob else _ANNOTATIONS[argument.kind]
    if required:
        return f"{name}: {annotation}"
    if argument.default is None:
        return f"{name}: {annotation} | None = None"
    return f"{name}: {annotation} = {literal(argument.default)}"


def parameter_list(positional: Sequence[str], keywords: Sequence[str]) -> str:
    return ", ".join([*positional, *["*"] * bool(keywords), *keywords])


def result_annotation(outputs: Sequence[ArgumentPlan]) -> str:
    if len(outputs) == 1:
        return "list[Tensor]" if outputs[0].is_list else "Tensor"
    return f"tuple[{', '.join(['Tensor'] * len(outputs))}]" if outputs else "None"
