"""Lays an operator's type rows out as the text that `core.type_rows.parse_rows` reads."""

from tosagen.codegen.model import TypeRow
from tosagen.codegen.render.names import dtype_name
from tosagen.codegen.render.plan import OperatorPlan

_BLANK = "-"


def type_table(plan: OperatorPlan) -> list[str]:
    """Give a header and a line for each row: those of the profiles first, then by extension."""
    if not plan.operator.rows:
        return []
    rows = sorted(plan.operator.rows, key=lambda row: _place(plan, row))
    lines = [[*plan.operator.type_variables, "needs"], *(_cells(plan, row) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines]


def _cells(plan: OperatorPlan, row: TypeRow) -> list[str]:
    needs = "|".join(plan.target.needs(row.needs)) or _BLANK
    mark = " unwritable" if plan.unwritable_types(row.types) else ""
    return [*(dtype_name(each) if each else _BLANK for each in row.types), needs + mark]


def _place(plan: OperatorPlan, row: TypeRow) -> tuple[bool, int, list[int], tuple[str, ...]]:
    profiles = list(map(plan.target.feature, plan.target.profiles))
    needs = plan.target.needs(row.needs)
    own = [profiles.index(need) for need in needs if need in profiles]
    return not own, min((need.count("+") for need in needs), default=0), own[:1], needs
