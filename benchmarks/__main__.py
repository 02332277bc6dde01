"""Run the benchmark, or some of its parts, and update docs/performance.md."""

from compileall import compile_dir
from pathlib import Path

import click

from benchmarks.harness import REPOSITORY
from benchmarks.models import MODELS
from benchmarks.parts import PARTS, Options
from benchmarks.report import report


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "report"]))
@click.option("--model", "models", multiple=True, type=click.Choice(list(MODELS)))
@click.option(
    "--folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=REPOSITORY / "build" / "bench",
    help="Where lowered files and quantised programs are kept.",
)
@click.option(
    "--peer-python",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The Python of an environment that has ExecuTorch.",
)
def main(
    parts: tuple[str, ...], models: tuple[str, ...], folder: Path, peer_python: Path | None
) -> None:
    """Run the named parts, by default all. The report exits with 1 if a target is missed."""
    folder.mkdir(parents=True, exist_ok=True)
    for package in ("codegen", "generated", "runtime"):
        compile_dir(REPOSITORY / package, quiet=1)  # As pip does when it installs.
    options = Options(list(models or MODELS), folder, peer_python and peer_python.absolute())
    for name, part in PARTS.items():
        if name in parts or not parts:
            part(options)
    if ("report" in parts or not parts) and not report():
        raise SystemExit(1)


if __name__ == "__main__":
    main()
