"""Reads one `<operator>` of `tosa.xml`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from tosagen.codegen.expression import ExpressionError, names_in
from tosagen.codegen.model import Argument, Category, Limit, Operator
from tosagen.codegen.problems import quoted
from tosagen.codegen.reading.supplement import Errata, supplement
from tosagen.codegen.reading.xml_rows import read_rows
from tosagen.codegen.reading.xml_tree import Element

_BY_PROFILE = re.compile(r"(input|attribute)\(([^()]+)\)")


def read_operator(
    element: Element, group: str, profiles: Sequence[str], errata: Errata
) -> Operator:
    name_element = element.child("name", required=True)
    name = name_element.text() if name_element else ""
    if name_element and not name:
        name_element.fault("<name> is empty")
    supports = element.children("typesupport")
    variables = [each.required("name") for each in element.items("types", "type")]
    variables += [
        variable
        for variable in errata.undeclared_variables.get(name, ())
        if variable not in variables and any(variable in each.attributes for each in supports)
    ]
    sources = element.items("arguments", "argument", required=True)
    arguments = [_read_argument(each, name, variables, errata) for each in sources]
    unexplained = _names_in_limits(arguments)
    return Operator(
        name=name,
        group=group,
        arguments=tuple(
            replace(argument, element_names=_element_names(argument, source, unexplained))
            for argument, source in zip(arguments, sources, strict=True)
        ),
        type_variables=tuple(variables),
        rows=read_rows(supports, variables, profiles, errata.unset_variables.get(name, ())),
        line=(name_element or element).line,
    )


def _read_argument(
    element: Element, operator: str, variables: Sequence[str], errata: Errata
) -> Argument:
    def element_type(attribute: str) -> str | None:
        found = element.optional(attribute)
        if not found or found == "-":
            return None
        return found if found in variables else supplement().aliases.get(found, found)

    def limit(source: Element) -> Limit:
        value = source.required("value")
        value = errata.limits.get(f"{operator}.{name}: {value}", value)
        return Limit(value, source.required("limit"), source.line)

    def profiles_in(tag: str) -> tuple[str, ...]:
        return tuple(each.required("name") for each in element.items(tag, "op_profile"))

    name = element.required("name")
    category, input_in = _read_category(element)
    shape, shape_names = _read_shape(element.required("shape"))
    rank = element.child("rank")
    return Argument(
        name=name,
        category=category,
        type=element.required("type"),
        element_type=element_type("tensor-element-type"),
        scale_type=element_type("tensor-element-scale-type"),
        shape=shape,
        shape_names=shape_names,
        rank=(rank.required("min"), rank.required("max")) if rank else None,
        limits=tuple(map(limit, element.children("levellimit"))),
        optional=element.flag("optional"),
        input_in=input_in,
        constant_in=profiles_in("ctc"),
        constant_unless=profiles_in("ctc_remove"),
        line=element.line,
    )


def _read_category(element: Element) -> tuple[Category, tuple[str, ...]]:
    """Read "input", or 0.80's "input(MT)|attribute(BI,MI)"."""
    text = "".join(element.required("category").split())
    if text in ("input", "attribute", "output"):
        return cast(Category, text), ()
    parts = [_BY_PROFILE.fullmatch(part) for part in text.split("|")]
    profiles = {part[1]: tuple(part[2].split(",")) for part in parts if part}
    if len(profiles) < len(parts):
        if text:
            element.fault(f"unknown category {quoted(text)}")
    elif "attribute" in profiles:
        return "attribute", profiles.get("input", ())
    return "input", ()


def _read_shape(text: str) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """Read "-", "[N,H,W/2 + 1]", "shape1" or "(value_shape1, scale_shape1)"."""
    if text in ("-", ""):
        return None, ()
    inside = text[1:-1].strip()
    items = tuple(item.strip() for item in inside.split(",")) if inside else ()
    if text[0] + text[-1] == "[]":
        return items, ()
    return None, items if text[0] + text[-1] == "()" else (text,)


def _names_in_limits(arguments: Sequence[Argument]) -> set[str]:
    """The names that limits use and that no shape explains. Validation reports bad expressions."""
    used: set[str] = set()
    explained: set[str] = set()
    for argument in arguments:
        explained.update((argument.name, *argument.shape_names, *(argument.shape or ())))
        for limit in argument.limits:
            with suppress(ExpressionError):
                used |= names_in(limit.value)
    return used - explained


def _element_names(argument: Argument, source: Element, wanted: set[str]) -> tuple[str, ...]:
    """Name a list's items as its description does ("[kernel_y, kernel_x]"), or else as usual."""
    description = source.child("description")
    lists = re.findall(r"\[([\w ,]+)\]", description.text()) if description else []
    described = [tuple(name.strip() for name in each.split(",")) for each in lists]
    candidates = (*described, *supplement().element_names.get(argument.name, ()))
    fitting = [names for names in candidates if argument.shape == (str(len(names)),)]
    # Prose may also mention another argument's items, so limits and names say whose they are.
    limited = _names_in_limits([argument])
    own = [
        names
        for names in fitting
        if limited.intersection(names) or all(name.startswith(argument.name) for name in names)
    ]
    return max([(), *own], key=lambda names: len(wanted.intersection(names)))
