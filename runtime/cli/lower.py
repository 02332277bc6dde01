"""`tosagen lower`."""

from pathlib import Path
from typing import Any

import click

from tosagen.cli import settings
from tosagen.cli.options import errors_as_json, json_option, spec_option


@click.command(short_help="Lower a torch.export program to a .tosa file.")
@click.argument("model", metavar="MODEL.pt2")
@spec_option
@click.option("-o", "--output", required=True, metavar="MODEL.tosa", help="The file to write.")
@settings.lowering_options
@json_option
@errors_as_json
@settings.naming_options()
def lower(model: str, spec: str, output: str, as_json: bool, **options: Any) -> None:
    """Lower MODEL.pt2, which torch.export.save wrote, to one TOSA file.

    If it cannot be lowered, or the file does not agree with PyTorch, nothing is written.

    \b
    Examples:
      tosagen lower model.pt2 --spec TOSA-1.0+FP -o model.tosa
      tosagen lower model.pt2 --spec TOSA-1.0+INT -o model.tosa --calibration images.npy
    """
    import tosagen
    from tosagen.backend.wire.paths import check_tosa_output, is_tosa_file
    from tosagen.cli.support.progress import steps
    from tosagen.files import check_output, commit
    from tosagen.tosa.targets.specification import as_specification

    target, options = as_specification(spec), settings.given(options)
    check_output(output, "a TOSA file", is_tosa_file)
    with steps() as begin:
        begin(f"Loading {model}")
        from tosagen.cli.support.summary import print_summary, summarising_failure
        from tosagen.deploy.by_products import ByProducts

        asked = ByProducts(*(options.pop(name, None) for name in settings.BY_PRODUCTS))
        asked.check(model, output)
    with summarising_failure(output, as_json), steps() as begin:
        keywords = settings.as_keywords(options)
        compiled = tosagen.compile(model, target, format="tosa", progress=begin, **keywords)
        (flatbuffer,) = compiled.files.values()
        check_tosa_output(output)
        commit({**compiled.by_products(asked), Path(output): flatbuffer})
    print_summary(compiled, output, [], as_json)
