"""Run the benchmark, or some of its parts, and update docs/performance.md."""

from compileall import compile_dir
from pathlib import Path

import click

from benchmarks.harness import REPOSITORY
from benchmarks.models import MODELS
from benchmarks.parts import PARTS, Options
from benchmarks.report import report
from benchmarks.trained import TRAINED


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "tosagen", "report"]))
@click.option("--model", "models", multiple=True, type=click.Choice([*MODELS, *TRAINED]))
@click.option(
    "--folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=REPOSITORY / "build" / "bench",
    help="Where the lowered files are kept.",
)
@click.option(
    "--peer-python",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The Python of an environment that has ExecuTorch.",
)
def main(
    parts: tuple[str, ...], models: tuple[str, ...], folder: Path, peer_python: Path | None
) -> None:
    """Run the named parts, by default all, and rewrite the page from the stored figures.

    `tosagen` stands for every part but `executorch`, and `report` for none.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for package in ("codegen", "generated", "runtime"):
        compile_dir(REPOSITORY / package, quiet=1)  # As pip does when it installs.
    options = Options(
        list(models or [*MODELS, *TRAINED]), folder, peer_python and peer_python.absolute()
    )
    for name, part in PARTS.items():
        if name in parts or not parts or ("tosagen" in parts and name != "executorch"):
            part(options)
    report()


if __name__ == "__main__":
    main()
