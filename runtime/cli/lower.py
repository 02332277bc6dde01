"""`tosagen lower`."""

import json
from typing import Any

import click

from tosagen.cli.options import errors_as_json, json_option, model_argument, spec_option


@click.command(short_help="Lower a torch.export program to a .tosa file.")
@model_argument
@spec_option
@click.option("-o", "--output", required=True, metavar="MODEL.tosa", help="The file to write.")
@click.option(
    "--calibration",
    metavar="DATA",
    help="Quantise first, with a .npy or .npz file of samples along the first axis.",
)
@click.option("--verify", is_flag=True, help="Compare the reference model with PyTorch.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    help="The relative error that --verify allows; implies it. By default 1e-4 for float32, 1e-2"
    " for float16 and 5e-2 for bfloat16 (largest error), and 0.1 if quantised (RMS error).",
)
@click.option("--channels-last", is_flag=True, help="Make ports of rank 4 NHWC.")
@click.option("--mlir", metavar="FILE", help="Also write the graph as TOSA MLIR.")
@click.option("--trace", metavar="FILE", help="Also write each operator's source line, as JSON.")
@click.option("--test-dir", metavar="DIR", help="Also write a test for tosa_reference_model.")
@json_option
@errors_as_json
def lower(spec: str, verify: bool, as_json: bool, **options: Any) -> None:
    """Lower MODEL.pt2, which torch.export.save wrote, to one TOSA file.

    If it cannot be lowered or fails --verify, nothing is written. Loading a .pt2 file can run code:
    use only files that you trust.

    \b
    Examples:
      tosagen lower model.pt2 --spec TOSA-1.0+FP -o model.tosa --verify
      tosagen lower model.pt2 --spec TOSA-1.0+INT -o model.tosa --calibration images.npy
    """
    from tosagen.cli.support.progress import steps
    from tosagen.core.specification import as_specification

    target = as_specification(spec)
    with steps() as begin:
        begin(f"Loading {options['model']}")
        from tosagen.cli.support.lowering_job import LoweringJob

        verify = verify or options["tolerance"] is not None
        summary = LoweringJob(spec=target, verify=verify, **options).run(begin)
    click.echo(json.dumps(summary.as_dict(), indent=2) if as_json else str(summary))
    if not summary.ok:
        message = f"error: the outputs are not PyTorch's, so {summary.file} was not written"
        click.echo(message, err=True)
        raise SystemExit(1)
