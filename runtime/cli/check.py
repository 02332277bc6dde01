"""`tosagen check`."""

import json

import click

from tosagen.cli.options import errors_as_json, json_option, model_argument, spec_option


@click.command(short_help="List the nodes of a model that cannot be lowered.")
@model_argument
@spec_option
@json_option
@click.pass_context
@errors_as_json
def check(context: click.Context, model: str, spec: str, as_json: bool) -> None:
    """List every node of MODEL.pt2 that cannot be lowered to SPEC, with the reason.

    Exits with 1 if there is any. Loading a .pt2 file can run code: use only files that you trust.

    \b
    Examples:
      tosagen check model.pt2 --spec TOSA-1.0+FP
      tosagen check model.pt2 --spec TOSA-1.0+INT+8k --json
    """
    import tosagen
    from tosagen.cli.support.progress import steps
    from tosagen.core.specification import as_specification

    target = as_specification(spec)
    with steps() as begin:
        begin(f"Loading {model}")
        from tosagen.cli.support.model_file import load_program

        exported = load_program(model)
        begin("Checking")
        report = tosagen.check(exported, target)
    click.echo(json.dumps(report.as_dict(), indent=2) if as_json else str(report))
    context.exit(0 if report.ok else 1)
