"""What lowers, Vela compiles: random programs for each family of NPU.

The long sweep is `python -m tests.deploy.ethos_u.sweep --count 500 --workers 2`.
"""

import textwrap

import tosagen
from tests.lowering.differential.command import run_sweep
from tests.lowering.differential.generator import generate
from tests.lowering.differential.judge import MODES, Verdict, judge
from tests.lowering.differential.shrinking import shrink
from tests.support.vela import SYSTEMS, VelaError, compile_for

MAX_REFUSED = 0.05
"""A few programs have samples that cannot be calibrated, or a lookup that is too large."""


def mode_of(program):
    return "int16" if program.seed % 4 == 3 else "int8"


def verdicts(program, npus=tuple(SYSTEMS)):
    """For each NPU: "ok", "refused", or what went wrong in Vela or on the reference model."""
    mode, exported, judged, found = mode_of(program), program.export(), {}, {}
    for npu in npus:
        try:
            quantized = tosagen.quantize(
                exported, program.samples(), npu, activations=MODES[mode][0], min_sqnr_db=None
            )
            file = tosagen.lower(quantized, npu, channels_last=program.seed % 5 == 0).flatbuffer
            compile_for(npu, file)
        except tosagen.TosagenError as error:
            found[npu] = Verdict("refused", str(error))
        except VelaError as error:
            found[npu] = Verdict("not compiled", str(error)[-300:])
        except Exception as error:
            found[npu] = Verdict("crash", f"{type(error).__name__}: {error}")
        else:
            if file not in judged:  # U55 and U65 get the same file.
                judged[file] = judge(program, mode, exported, npu)
            found[npu] = judged[file]
    return found


def examine(seed, chosen, shrinks):
    program, results = generate(seed), []
    for npu, verdict in verdicts(program, chosen).items():
        small = ""
        if shrinks and verdict.kind not in ("ok", "refused"):
            small = shrink(program, lambda p, n=npu, v=verdict: verdicts(p, [n])[n].kind == v.kind)
        body = f"{textwrap.shorten(verdict.detail, 400)}\n{small}".strip()
        heading = f"{verdict.kind}: seed {seed}, {mode_of(program)}, {npu}"
        results.append((npu, verdict.kind, f"{heading}\n{textwrap.indent(body, '    ')}"))
    return results


def main():
    description = "Compile random programs with Vela."
    return run_sweep(description, examine, "--npus", SYSTEMS, 600, MAX_REFUSED)


if __name__ == "__main__":
    raise SystemExit(main())
