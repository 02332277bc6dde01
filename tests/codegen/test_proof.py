"""The proof behind `./noxw -s rules` finds faults on either side. The pseudocode is invented."""

import shutil

import pytest

from tests.codegen.samples import TINY
from tosagen.codegen.proof.__main__ import main
from tosagen.tosa.operators.rules import RULES

POOL = """\
ERROR_IF(smallest(stride[0], stride[1]) < 1 or smallest(kernel_y, kernel_x) < 1);
for_each(0 <= side < 4) {
    ERROR_IF(!(0 <= pad[side] < kernel[side / 2]));
}
ERROR_IF((OH - 1) * stride[0] + kernel_y != pad[0] + IH + pad[1]);
ERROR_IF((OW - 1) * stride[1] + kernel_x != pad[2] + IW + pad[3]);
"""
LIBRARY = "int smallest(int a, int b) { return a < b ? a : b; }"


@pytest.fixture
def prove(tmp_path, own_backends, capsys):
    shutil.copy(TINY, tmp_path / "tosa.xml")
    (tmp_path / "pseudocode" / "operators").mkdir(parents=True)

    def prove(pool):
        (tmp_path / "pseudocode" / "operators" / "MAX_POOL2D.tosac").write_text(LIBRARY + pool)
        return main([str(tmp_path), "--operator", "MAX_POOL2D"]), capsys.readouterr().out

    return prove


def test_a_rule_that_follows_the_conditions_passes(prove):
    status, output = prove(POOL)
    assert status == 0 and "4 of 4 conditions evaluated" in output


def test_a_condition_that_the_rule_lacks_fails(prove):
    status, output = prove(POOL + "ERROR_IF(stride[1] == 2);")
    assert status == 1 and "accepted, though it breaks pseudocode/operators/MAX_POOL2D" in output


def test_a_rule_that_refuses_too_much_fails(prove, monkeypatch):
    rule = RULES["MAX_POOL2D"]

    def strict(call):
        if call.arguments["stride"][0] == 2:
            raise call.error("too strict")
        return rule.apply(call)

    monkeypatch.setitem(RULES, "MAX_POOL2D", rule._replace(apply=strict))
    status, output = prove(POOL)
    assert status == 1 and "refused, though valid: MAX_POOL2D: too strict" in output


def test_a_condition_that_cannot_be_understood_is_not_counted(prove):
    assert "4 of 5 conditions evaluated" in prove(POOL + "ERROR_IF(the window is odd);")[1]
