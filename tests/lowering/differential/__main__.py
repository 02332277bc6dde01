"""The long sweep: `python -m tests.lowering.differential --count 3000 --workers 2`."""

import textwrap
from functools import partial

from tests.lowering.differential.command import run_sweep
from tests.lowering.differential.generator import generate
from tests.lowering.differential.judge import MODES, judge, spec_for
from tests.lowering.differential.shrinking import shrink

MAX_REFUSED = 0.03


def fails(program, mode, kind):
    return judge(program, mode, trials=40).kind == kind


def examine(seed, chosen, shrinks):
    """Judge one program in each mode. Gives the kind of each verdict, and a report if it is bad."""
    program, results = generate(seed), []
    exported = program.export()
    for mode in chosen:
        verdict, small = judge(program, mode, exported), program
        if verdict.kind != "ok" and shrinks:
            small = shrink(program, partial(fails, mode=mode, kind=verdict.kind))
        detail = verdict.detail if small is program else judge(small, mode).detail
        heading = f"{verdict.kind}: seed {seed}, {mode}, {spec_for(program, mode)}"
        body = f"{textwrap.shorten(detail, 500)}\n{small if shrinks else ''}".strip()
        results.append((mode, verdict.kind, f"{heading}\n{textwrap.indent(body, '    ')}"))
    return results


def main():
    description = "Compare files of random programs with PyTorch."
    return run_sweep(description, examine, "--modes", MODES, 3000, MAX_REFUSED)


if __name__ == "__main__":
    raise SystemExit(main())
