"""Put the stored figures into docs/performance.md and its chart."""

import re
from collections.abc import Iterable, Sequence

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import REPOSITORY, Figures, load
from benchmarks.models import MODELS
from benchmarks.targets import SAME_GRAPH, speed_ups, verdicts

PAGE = REPOSITORY / "docs" / "performance.md"


def report() -> bool:
    """Rewrite the page's marked sections, and tell whether every target is met."""
    ours, peer = load("tosagen"), load("executorch")
    try:
        results = list(verdicts(ours, peer))
        rows = [(*verdict[:3], "yes" if verdict.met else "**no**") for verdict in results]
        sections = {
            "targets": _table(("What", "Measured", "Target", "Met"), rows),
            "times": _times(ours, peer),
            "output": _output(ours, peer),
            "machine": f"Measured on {ours['machine']}.",
        }
    except KeyError as missing:
        raise SystemExit(f"no figure is stored for {missing}: run its part first") from None
    if ours["machine"] != peer["machine"]:
        raise SystemExit(f"ExecuTorch was timed on {peer['machine']}: run its part here too")
    page = PAGE.read_text()
    for name, text in sections.items():
        page = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{text}\n\n\2", page)
    PAGE.write_text(page)
    _draw(ours, peer)
    print(sections["targets"])
    return all(verdict.met for verdict in results)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _times(ours: Figures, peer: Figures) -> str:
    ratios, rows = speed_ups(ours, peer), []
    for name in MODELS:
        row = [name]
        for mode, same in SAME_GRAPH.items():
            own, other = ours[f"{name} {same}"]["seconds"], peer[f"{name} {mode}"]["seconds"]
            row += [f"{own:.3f}", f"{other:.1f}", f"{ratios[f'{name} {mode}']:.0f}x"]
        rows.append([*row, f"{ours[f'{name} int8']['seconds']:.3f}"])
    columns = [c for mode in SAME_GRAPH for c in (f"{mode}: tosagen", "ExecuTorch", "Speed-up")]
    return _table(("Model", *columns, "int8, own quantiser"), rows)


def _output(ours: Figures, peer: Figures) -> str:
    columns = {
        "float: operators": ("float", "operators"),
        "TRANSPOSE": ("float", "transposes"),
        "int8: operators": ("int8", "operators"),
        "Vela cycles": ("int8", "cycles"),
    }
    rows = [
        [
            name,
            *(
                " / ".join(f"{tool[f'{name} {mode}'][figure]:,}" for tool in (ours, peer))
                for mode, figure in columns.values()
            ),
            ", ".join(str(peer[f"{name} {mode}"]["outside"]) for mode in SAME_GRAPH),
        ]
        for name in MODELS
    ]
    return _table(("Model", *columns, "Nodes that ExecuTorch leaves out (float, int8)"), rows)


def _draw(ours: Figures, peer: Figures) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (mode, same) in zip(panels, SAME_GRAPH.items(), strict=True):
        own = [ours[f"{name} {same}"]["seconds"] for name in MODELS]
        other = [peer[f"{name} {mode}"]["seconds"] for name in MODELS]
        axes.hlines(list(MODELS), own, other, color="0.8", zorder=1)
        axes.scatter(own, list(MODELS), color="#0b6fb8", label="tosagen")
        axes.scatter(other, list(MODELS), color="#d9730d", marker="s", label="ExecuTorch")
        for row, (fast, slow) in enumerate(zip(own, other, strict=True)):
            axes.text((fast * slow) ** 0.5, row - 0.1, f"{slow / fast:.0f}x", ha="center")
        axes.set(xscale="log", title=mode, xlabel="CPU seconds", ylim=(len(MODELS) - 0.5, -0.8))
        axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    with matplotlib.rc_context({"svg.hashsalt": "tosagen", "svg.fonttype": "none"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
