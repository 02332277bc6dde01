"""Compiles the spec's dimensions and limits into statements over a function's own variables."""

import ast
from dataclasses import dataclass, field

from tosagen.codegen.expression import parse_expression
from tosagen.codegen.render.names import Code, call, literal
from tosagen.codegen.render.plan import ArgumentPlan, OperatorPlan


class UnboundError(Exception):
    """An expression uses a name that has no value, or none yet."""


@dataclass
class Unpack:
    """Names a shape's dimensions. Only those that something goes on to use are written."""

    symbols: list[str | None]
    source: str


@dataclass
class Guarded:
    """A check that needs the values of constant inputs, which a dynamic graph may not have."""

    code: str
    constants: list[str] = field(default_factory=list)


Statement = str | Unpack | Guarded


class Symbols:
    """What each of the spec's names stands for, at the current point of the function."""

    def __init__(self, plan: OperatorPlan) -> None:
        self._plan = plan
        self._dimensions: dict[str, str] = {}
        self._shapes: dict[str, ArgumentPlan] = {}
        self._shape_names = {name for a in plan.arguments for name in a.spec.shape_names}
        self._ready = {argument.name for argument in plan.taken if not argument.derived}
        self._used: set[str] = set()
        self._constants: list[str] = []
        self._pending: set[str] = set()

    def bind(self, argument: ArgumentPlan) -> list[Statement]:
        """Give values to the names that first appear in this argument's shape."""
        self._ready.add(argument.name)
        if argument.is_list or argument.kind == "data":
            return []
        if argument.is_operand:
            for name in argument.spec.shape_names:
                self._shapes.setdefault(name, argument)
        fresh: list[str | None] = []
        for dimension in self._dimensions_of(argument):
            is_new = dimension.isidentifier() and not self._is_known(dimension)
            if is_new:
                self._dimensions[dimension] = self._plan.namer.claim(dimension)
            fresh.append(dimension if is_new else None)
        if None in fresh:
            self._pending.add(argument.name)
        local = argument.local
        return [Unpack(fresh, f"{local}.shape" if argument.is_operand else f"len({local})")]

    def shape_check(self, argument: ArgumentPlan) -> list[Statement]:
        """Check the dimensions of a bound argument that its binding did not define."""
        local = argument.local
        for name in argument.spec.shape_names:
            owner = self._shapes.get(name, argument)
            if owner is not argument and argument.is_operand and not argument.is_list:
                shapes = Code(f"{local}.shape"), Code(f"{owner.local}.shape")
                return [call("check.shape", argument.name, *shapes)]
        if argument.name not in self._pending:
            return []
        self._constants = []
        expected = self._compile_all(self._dimensions_of(argument))
        if argument.is_operand:
            code = call("check.shape", argument.name, Code(f"{local}.shape"), expected)
        else:
            code = call("check.length", argument.name, Code(local), expected[0])
        return [Guarded(code, self._constants)]

    def stated_shape(self, output: ArgumentPlan) -> Code | None:
        """Give an output's shape, if the inputs' shapes and the attributes determine it."""
        for name in output.spec.shape_names:
            if name in self._shapes:
                return Code(f"{self._shapes[name].local}.shape")
        if output.spec.shape is None:
            return None
        self._constants = []
        try:
            shape = self._compile_all(output.spec.shape)
        except UnboundError:
            return None
        return None if self._constants else Code(literal(shape))

    def limit_check(self, value: str, limit: str) -> Statement:
        self._constants = []
        return Guarded(call("check.limit", value, self.compile(value), limit), self._constants)

    def compile(self, expression: str) -> Code:
        return self._compile_all([expression])[0]

    def write(self, statements: list[Statement]) -> list[str]:
        """Give the lines of a function body, now that all uses of names are known."""
        lines = []
        open_guard: list[str] = []
        for statement in statements:
            guard = sorted(set(statement.constants)) if isinstance(statement, Guarded) else []
            if guard and guard != open_guard:
                lines.append(f"if {' and '.join(f'check.is_known({name})' for name in guard)}:")
            open_guard = guard
            if isinstance(statement, Unpack):
                lines += self._unpacking(statement)
            elif isinstance(statement, Guarded):
                lines.append("    " * bool(guard) + statement.code)
            else:
                lines.append(statement)
        return lines

    def _unpacking(self, unpack: Unpack) -> list[str]:
        if self._used.isdisjoint(unpack.symbols):
            return []
        names = [self._dimensions[s] if s and s in self._used else "_" for s in unpack.symbols]
        index = "[0]" if len(names) == 1 and unpack.source.endswith(".shape") else ""
        return [f"{', '.join(names)} = {unpack.source}{index}"]

    def _dimensions_of(self, argument: ArgumentPlan) -> tuple[str, ...]:
        """The dimensions as held: an attribute is a flat list, whatever its stated shape."""
        shape = argument.spec.shape or ()
        if not argument.is_operand and not argument.is_sequence:
            return ()
        is_own_length = shape == (f"rank({argument.name})",)
        if is_own_length and argument.name not in self._shape_names:
            return ()
        if argument.is_operand or len(shape) < 2:
            return shape
        return (" * ".join(f"({dimension})" for dimension in shape),)

    def _is_known(self, name: str) -> bool:
        plan = self._plan
        return (
            name in self._dimensions
            or name in plan.operator.type_variables
            or name in plan.target.limits
            or any(name in (a.name, *a.spec.element_names) for a in plan.arguments)
        )

    def _compile_all(self, expressions: tuple[str, ...] | list[str]) -> tuple[Code, ...]:
        used = set(self._used)
        try:
            return tuple(Code(self._expression(parse_expression(text))) for text in expressions)
        except UnboundError:
            self._used = used
            raise

    def _expression(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value=int(value)):
                return str(value)
            case ast.Name(id=name):
                return self._value(name)
            case ast.Call(args=[ast.Call() as inner]):
                return self._expression(inner)
            case ast.Call(args=[ast.Name(id=name)]):
                return self._extent(name)
            case ast.BinOp(left=left, op=op, right=right):
                sides = [ast.parse(self._expression(s), mode="eval").body for s in (left, right)]
                if isinstance(op, ast.Div) and not isinstance(right, ast.Constant):
                    return call("check.quotient", *(Code(ast.unparse(side)) for side in sides))
                op = ast.FloorDiv() if isinstance(op, ast.Div) else op
                return ast.unparse(ast.BinOp(sides[0], op, sides[1]))
        raise UnboundError(ast.unparse(node))

    def _value(self, name: str) -> str:
        plan = self._plan
        if name in self._dimensions:
            self._used.add(name)
            return self._dimensions[name]
        if name in plan.operator.type_variables and name.isupper():
            return f"types[{literal(name)}]"
        if name in plan.target.limits:
            return f"check.level[{literal(name)}]"
        for argument in plan.taken:
            if not argument.writable or (not argument.required and argument.default is None):
                continue
            if name in argument.spec.element_names and argument.is_sequence:
                return self._item(argument, argument.spec.element_names.index(name))
            if name == argument.name:
                if argument.kind == "enum":
                    return f"{argument.enum_local}[{argument.local}].number"
                if argument.kind == "int":
                    return argument.local
                if argument.kind == "constant" and argument.is_operand:
                    return self._item(argument, 0)
        raise UnboundError(name)

    def _item(self, argument: ArgumentPlan, index: int) -> str:
        if not argument.is_operand:
            return f"{argument.local}[{index}]"
        self._constants.append(argument.local)
        return f"check.item({argument.local}, {index})"

    def _extent(self, name: str) -> str:
        """The rank of a named shape or a tensor, or the length of a shape value or a list."""
        if name in self._shapes:
            return f"{self._shapes[name].local}.rank"
        argument = self._plan.argument(name)
        if argument is None or name in self._shape_names or name not in self._ready:
            raise UnboundError(name)
        if argument.is_operand and not argument.is_list:
            return f"{argument.local}.{'shape[0]' if argument.kind == 'shape' else 'rank'}"
        if argument.is_list or argument.is_sequence:
            return f"len({argument.local})"
        raise UnboundError(name)
