"""`tosagen generate`."""

from pathlib import Path

import click


@click.command(short_help="Generate the backend from the TOSA specification.")
@click.argument("spec_files", metavar="[SPEC_FILE]...", nargs=-1, type=Path)
@click.option(
    "--out",
    metavar="DIR",
    type=str,
    help="Write an importable package into DIR, and leave specs/ and generated/ alone.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Write nothing; exit with 1 if a file is changed, missing or stray.",
)
def generate(spec_files: tuple[Path, ...], out: str | None, check: bool) -> None:
    """Generate the backend: by default, from specs/ into generated/.

    SPEC_FILE is Arm's tosa.xml or a JSON file as in specs/. Without --out it is imported into
    specs/, and the run ends with a report of what changed. A flatbuffer schema is imported too,
    for the version in its name (tosa-1.0.fbs) or else that of the specification given with it.
    With --out, only the versions given are generated.

    Bad input is reported all at once, and leaves every file as it was.

    \b
    Examples:
      tosagen generate
      tosagen generate --check
      tosagen generate path/to/tosa.xml path/to/tosa.fbs
      tosagen generate cut-down.xml --out my_backend
    """
    from tosagen.codegen.generation import plan_generation
    from tosagen.codegen.output.transaction import exit_on_termination

    if out == "":
        raise click.BadParameter("the folder's name is empty", param_hint="--out")
    with exit_on_termination():
        plan = plan_generation(spec_files, None if out is None else Path(out))
        if not check:
            plan.apply()
    for notice in plan.notices:
        click.echo(f"warning: {notice}", err=True)
    if check:
        click.echo(plan.staleness())
        if plan.edits or plan.strays:
            raise SystemExit(1)
        return
    for stray in plan.strays:
        click.echo(f"warning: kept {plan.show(stray)}, which tosagen did not write", err=True)
    click.echo("\n\n".join([*plan.reports, plan.summary()]))
