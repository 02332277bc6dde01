"""The spec's small expression language, in which it writes dimensions, ranks and limits.

It has whole numbers, names, `+ - * /`, parentheses and the functions in `FUNCTIONS`.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import cache

from tosagen.codegen.problems import quoted
from tosagen.errors import TosagenError

FUNCTIONS = ("length", "rank", "tensor_list_shape")
MAX_LENGTH = 200

_TOKENS = re.compile(r"(?:(?:[A-Za-z][A-Za-z0-9_]*|[0-9]+)\b|[-+*/() ])+")
_ARITHMETIC: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


class ExpressionError(TosagenError):
    def __init__(self, text: str) -> None:
        super().__init__(
            f"{quoted(text)} is not in the spec's expression language (whole numbers, names, "
            f"+ - * /, and {', '.join(f'{name}()' for name in FUNCTIONS)}; "
            f"at most {MAX_LENGTH} characters)"
        )


def parse_expression(text: str) -> ast.expr:
    """Give a fresh tree of Constant, Name, BinOp and Call nodes, or raise ExpressionError."""
    source = " ".join(text.split())
    if len(source) > MAX_LENGTH or not _TOKENS.fullmatch(source):
        raise ExpressionError(text)
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError:
        raise ExpressionError(text) from None
    if not _is_allowed(tree):
        raise ExpressionError(text)
    return tree


@cache
def canonical(text: str) -> str:
    """Spell an expression in the one way that the model holds it: "C*M" is "C * M"."""
    return ast.unparse(parse_expression(text))


@cache
def names_in(text: str) -> frozenset[str]:
    nodes = list(ast.walk(parse_expression(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and node not in called)


def evaluate(text: str, values: Mapping[str, int]) -> float:
    """Work out an expression over `values`. Gives NaN where they do not decide it."""

    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return values.get(name, math.nan)
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return value(left) / (value(right) or math.nan)
            case ast.BinOp(left=left, op=op, right=right):
                return _ARITHMETIC[type(op)](value(left), value(right))
        return math.nan

    return value(parse_expression(text))


def _is_allowed(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value=value):
            return type(value) is int
        case ast.Name():
            return True
        case ast.BinOp(op=ast.Div(), right=ast.Constant(value=0)):
            return False
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            return _is_allowed(node.left) and _is_allowed(node.right)
        case ast.Call(func=ast.Name(id=function), args=[ast.Name() | ast.Call() as operand]):
            return function in FUNCTIONS and not node.keywords and _is_allowed(operand)
    return False
