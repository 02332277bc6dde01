"""Lowerings take their arguments by the names in PyTorch's schemas."""

from collections import defaultdict
from inspect import Parameter, signature
from operator import attrgetter

import torch

import tosagen
from tosagen.tosa.visitors.visitor import FunctionVisitor


def test_every_named_parameter_is_an_argument_of_the_operator():
    """A misspelt name would leave a parameter at its default, without an error."""
    schemas = defaultdict(list)
    for target, visitor in tosagen.get_node_visitors(None, "TOSA-0.80+MI").items():
        if isinstance(visitor, FunctionVisitor) and target.startswith("aten."):
            if target == "aten.cholesky.default" and not hasattr(torch.ops.aten, "cholesky"):
                continue  # torch 2.15 has dropped it.
            arguments = attrgetter(target)(torch.ops)._schema.arguments
            schemas[type(visitor).function].append({argument.name for argument in arguments})
    assert len(schemas) > 150
    for function, overloads in schemas.items():
        for parameter in list(signature(function).parameters.values())[2:]:
            if parameter.kind != Parameter.POSITIONAL_ONLY:
                enough = all if parameter.default is Parameter.empty else any
                assert enough(parameter.name in names for names in overloads), (function, parameter)
