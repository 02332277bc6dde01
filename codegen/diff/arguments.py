"""Compares an operator's arguments: names, categories, types, shapes, ranks and limits."""

import re
from collections.abc import Iterator, Mapping, Sequence

from tosagen.codegen.diff.changes import Finding
from tosagen.codegen.diff.features import Features
from tosagen.codegen.diff.rows import element_type
from tosagen.codegen.expression import evaluate
from tosagen.codegen.model import Argument, Operator, Spec
from tosagen.codegen.render.facts import lookup

Pairs = Sequence[tuple[Argument, Argument]]


def pair_arguments(old: Operator, new: Operator, aliases: Mapping[str, str]) -> Pairs:
    """Match arguments by name or alias, and then those that took the place of one like them."""

    def neutral(argument: Argument) -> str:
        return lookup(aliases, new.name, argument.name) or argument.name

    by_name = {neutral(each): each for each in new.arguments}
    partners = {a.name: by_name.pop(neutral(a)) for a in old.arguments if neutral(a) in by_name}
    for category in ("input", "attribute", "output"):
        before = [each for each in old.arguments if each.category == category]
        after = [each for each in new.arguments if each.category == category]
        for was, now in zip(before, after, strict=False):
            unmatched = was.name not in partners and now not in partners.values()
            if unmatched and _type(was, old, now, new) == _type(now, new, was, old):
                partners[was.name] = now
    return [(each, partners[each.name]) for each in old.arguments if each.name in partners]


def compare_arguments(
    old: Operator, new: Operator, pairs: Pairs, new_spec: Spec, features: Features
) -> Iterator[Finding]:
    before, after = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    for argument in old.arguments:
        if argument not in before:
            message = f"{argument.category} {argument.name} is gone"
            yield "argument-removed", (argument.name,), True, message
    for argument in new.arguments:
        if argument not in after:
            optional = "optional " if argument.optional else ""
            message = f"new {optional}{argument.category} {argument.name}"
            yield "argument-added", (argument.name,), not argument.optional, message
    yield from _order(new, pairs)
    shapes_only_renamed = _shape_pattern(before) == _shape_pattern(after)
    for was, now in pairs:
        yield from _role(was, now, features)
        if _type(was, old, now, new) != _type(now, new, was, old):
            message = f"{now.name} is {_show_type(now)}; was {_show_type(was)}"
            yield "argument-type-changed", (now.name,), True, message
            if _container(was) != _container(now):
                continue  # Its shape and its rank go with that.
        if _shape(was) != _shape(now):
            message = f"{now.name} has shape {_shape(now)}; had {_shape(was)}"
            yield "shape-changed", (now.name,), not shapes_only_renamed, message
        if was.element_names != now.element_names and was.element_names and now.element_names:
            items, earlier = (", ".join(each.element_names) for each in (now, was))
            message = f"{now.name} lists {items}; listed {earlier}"
            breaking = not set(was.element_names).isdisjoint(now.element_names)
            yield "argument-items-changed", (now.name,), breaking, message
        yield from _rank(was, now, new_spec)
    yield from _limits(old, new)


def _order(new: Operator, pairs: Pairs) -> Iterator[Finding]:
    for category in ("input", "attribute", "output"):
        earlier = [now.name for was, now in pairs if was.category == now.category == category]
        order = [each.name for each in new.arguments if each.name in earlier]
        if order != earlier:
            message = f"{category}s come as {', '.join(order)}; came as {', '.join(earlier)}"
            # Attributes are passed and stored by name.
            yield "arguments-reordered", (category,), category != "attribute", message


def _role(was: Argument, now: Argument, features: Features) -> Iterator[Finding]:
    name = now.name
    if was.name != name:
        yield "argument-renamed", (was.name,), True, f"{was.name} is now {name}"
    if (was.category, features.translate(was.input_in)) != (now.category, now.input_in):
        yield "argument-moved", (name,), True, f"{name} is {_category(now)}; was {_category(was)}"
    if was.optional != now.optional:
        state = "optional" if now.optional else "required"
        yield f"argument-now-{state}", (name,), was.optional, f"{name} is now {state}"
    constant_in, unless = features.translate(was.constant_in), was.constant_unless
    if was.category == now.category and (constant_in, unless) != (
        now.constant_in,
        now.constant_unless,
    ):
        tighter = not {*now.constant_in} <= {*constant_in} or not {*unless} <= {
            *now.constant_unless
        }
        message = f"{name} must be constant {_constancy(now)}; was {_constancy(was)}"
        yield "constant-rule-changed", (name,), tighter and bool(now.constant_in), message


def _category(argument: Argument) -> str:
    exception = f" (an input in {', '.join(argument.input_in)})" if argument.input_in else ""
    return f"an {argument.category}{exception}"


def _constancy(argument: Argument) -> str:
    unless = f" without {', '.join(argument.constant_unless)}" if argument.constant_unless else ""
    return f"in {', '.join(argument.constant_in) or 'no profile'}{unless}"


def _container(argument: Argument) -> str | None:
    """None for a single value, however the dialect writes that."""
    is_scalar = argument.shape is None and not argument.shape_names
    holds_many = argument.type.startswith(("shape", "tensor_list")) or not is_scalar
    return argument.type if holds_many else None


def _type(
    argument: Argument, operator: Operator, partner: Argument, other: Operator
) -> tuple[str | bool | None, ...]:
    """What the type rows do not already compare."""
    in_rows = (
        element_type(argument) in operator.type_variables
        or element_type(partner) in other.type_variables
    )
    return _container(argument), in_rows or element_type(argument), bool(argument.scale_type)


def _show_type(argument: Argument) -> str:
    if _container(argument) is None:
        holds_shape = argument.element_type == "shape_t"  # As a tensor of rank 0 may, in 0.80.
        return f"{argument.type}<shape_t>" if holds_shape else element_type(argument)
    parts = ", ".join(filter(None, (argument.element_type, argument.scale_type)))
    return f"{argument.type}{f'<{parts}>' if parts else ''} {_shape(argument)}".removesuffix(" []")


def _shape(argument: Argument) -> str:
    if argument.shape is not None:
        return f"[{', '.join(argument.shape)}]"
    return ", ".join(argument.shape_names) or "[]"


def _shape_pattern(arguments: Sequence[Argument]) -> str:
    """The shapes with their names numbered, which is equal where names alone differ."""
    numbers: dict[str, str] = {}
    return re.sub(
        r"\b[A-Za-z]\w*\b(?!\()",
        lambda name: numbers.setdefault(name[0], f"#{len(numbers)}"),
        ";".join(map(_shape, arguments)),
    )


def _rank(was: Argument, now: Argument, spec: Spec) -> Iterator[Finding]:
    before, after = (each.rank or ("0", "0") for each in (was, now))
    if before == after:
        return
    wider = all(
        evaluate(after[0], level.limits) <= evaluate(before[0], level.limits)
        and evaluate(after[1], level.limits) >= evaluate(before[1], level.limits)
        for level in spec.levels
    )
    has, had = (" to ".join(dict.fromkeys(rank)) for rank in (after, before))
    message = f"{now.name} has rank {has}; had {had}"
    yield "rank-widened" if wider else "rank-narrowed", (now.name,), not wider, message


def _limits(old: Operator, new: Operator) -> Iterator[Finding]:
    before, after = _limits_of(old), _limits_of(new)
    for limit in sorted(before - after):
        yield "limit-removed", (limit.replace(" ", ""),), False, f"no longer requires {limit}"
    for limit in sorted(after - before):
        yield "limit-added", (limit.replace(" ", ""),), True, f"requires {limit}"


def _limits_of(operator: Operator) -> set[str]:
    """1.0 writes a list's length as `tensor_list_shape(x)`, and 1.1 puts `length` round that."""
    limits = (limit for argument in operator.arguments for limit in argument.limits)
    return {
        re.sub(r"length\((tensor_list_shape\(\w+\))\)", r"\1", f"{limit.value} <= {limit.limit}")
        for limit in limits
    }
