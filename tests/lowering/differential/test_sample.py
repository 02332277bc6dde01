"""A few programs of the long sweep, and the judge's own ability to fail."""

import pytest

from tests.lowering.differential.generator import generate
from tests.lowering.differential.judge import MODES, judge
from tests.lowering.differential.shrinking import shrink
from tosagen.pytorch.program import Program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(0, 60, 3))
def test_a_random_program_is_right(seed):
    programs = [generate(seed + offset) for offset in range(3)]
    verdicts = [judge(program, mode) for program in programs for mode in MODES]
    assert {verdict.kind for verdict in verdicts} <= {"ok", "refused"}, verdicts
    assert sum(verdict.kind == "ok" for verdict in verdicts) >= 6, verdicts


@pytest.mark.parametrize(("mode", "factor"), [("float", 1.001), ("int8", 1.2), ("int16", 1.05)])
def test_a_file_that_is_a_little_off_is_found_and_its_program_shrinks(mode, factor, monkeypatch):
    run = Program.run

    def spoilt(self, *inputs):
        return [y * factor if y.is_floating_point() else y for y in run(self, *inputs)]

    monkeypatch.setattr(Program, "run", spoilt)
    wrong = [p for p in map(generate, range(10)) if judge(p, mode, trials=40).kind == "wrong"]
    assert len(wrong) >= 7
    small = shrink(wrong[0], lambda program: judge(program, mode, trials=10).kind == "wrong")
    assert len(small.steps) < len(wrong[0].steps)


def test_two_samples_whose_values_do_not_overlap():
    """In this program, the ends that a quarter of the samples pass have crossed."""
    assert judge(generate(1986), "int8").kind == "ok"


@pytest.mark.parametrize(("seed", "mode"), [(100, "int8"), (947, "int16"), (1690, "int8")])
def test_a_squared_divisor_and_a_nearly_constant_row_keep_their_bits(seed, mode):
    assert judge(generate(seed), mode).kind == "ok"
