"""Options that several commands share."""

import json
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from tosagen.errors import TosagenError

spec_option = click.option(
    "--spec", required=True, metavar="SPEC", help="The target, such as TOSA-1.0+INT."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
model_argument = click.argument("model", metavar="MODEL.pt2")


def _parse_shapes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, ...]] | None:
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"(.+)=[\[(]?((?:\s*[0-9]+\s*[,x])*\s*[0-9]*)\s*[])]?", text)
        if match is None:
            raise click.BadParameter(f"{text!r} is not a name and its sizes, such as x=1,64")
        if match[1] in shapes:
            raise click.BadParameter(f"{match[1]} is given twice")
        shapes[match[1]] = tuple(map(int, re.findall("[0-9]+", match[2])))
    return shapes or None


shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZES",
    callback=_parse_shapes,
    help="The shape of an input that has dynamic sizes, such as x=1,64. Repeat it for each.",
)

_LOWERING_OPTIONS = (
    click.option(
        "--calibration",
        metavar="DATA",
        help="Quantise first, with a .npy or .npz file of samples along the first axis.",
    ),
    click.option("--verify", is_flag=True, help="Compare the reference model with PyTorch."),
    click.option(
        "--tolerance",
        type=click.FloatRange(min=0),
        help="The relative error that --verify allows; implies it. By default 1e-4 for float32,"
        " 1e-2 for float16 and 5e-2 for bfloat16 (largest error), and 0.1 if quantised"
        " (RMS error).",
    ),
    shape_option,
    click.option("--channels-last", is_flag=True, help="Make ports of rank 4 NHWC."),
    click.option("--mlir", metavar="FILE", help="Also write the graph as TOSA MLIR."),
    click.option(
        "--trace", metavar="FILE", help="Also write each operator's source line, as JSON."
    ),
    click.option("--test-dir", metavar="DIR", help="Also write a test for tosa_reference_model."),
)


def lowering_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `lower` and `compile`. Each is a field of `LoweringJob`."""
    for option in reversed(_LOWERING_OPTIONS):
        command = option(command)
    return command


def errors_as_json(command: Callable[..., None]) -> Callable[..., None]:
    """With --json, a command that fails still prints a document."""

    @wraps(command)
    def run(*args: Any, **options: Any) -> None:
        try:
            command(*args, **options)
        except TosagenError as error:
            if options["as_json"]:
                details = error.report.as_dict() if hasattr(error, "report") else {}
                click.echo(json.dumps({**details, "ok": False, "error": str(error)}, indent=2))
            raise

    return run
