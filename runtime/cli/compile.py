"""`tosagen compile`."""

import os
from pathlib import Path
from typing import Any

import click

from tosagen.cli import settings
from tosagen.cli.options import errors_as_json, json_option
from tosagen.errors import TosagenError


def _size(_: click.Context, option: click.Parameter, text: str | None) -> int | None:
    from tosagen.deploy.ethos_u.budget import parse_size

    try:
        return parse_size(text, "it")
    except TosagenError as error:
        raise click.BadParameter(str(error)) from None


@click.command("compile", short_help="Compile a model for a device.")
@click.argument("model")
@click.option(
    "--board",
    metavar="NAME|FILE.json",
    help="The NPU, the memory mode and the budgets of a board. `tosagen boards` lists them.",
)
@click.option("--spec", metavar="SPEC", help="Without a board, the target, such as ethos-u55-128.")
@click.option(
    "--sram", metavar="SIZE", callback=_size, help="The most SRAM for the model, such as 512K."
)
@click.option(
    "--flash", metavar="SIZE", callback=_size, help="The most flash for the model, such as 2M."
)
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write to.")
@click.option(
    "--format",
    type=click.Choice(["raw", "c", "tflite", "vgf", "pte"]),
    help="Vela's .npz file; that and C sources for the Ethos-U core driver; that and a model for"
    " TFLite Micro; a VGF file for Vulkan; or an ExecuTorch program, in which what cannot be"
    " lowered stays on the CPU. By default c for a board, and otherwise raw.",
)
@click.option("--name", help="What the files' names start with. By default, the name of MODEL.")
@settings.lowering_options
@click.option("--config", metavar="FILE.ini", help="Vela's configuration file.")
@click.option("--system-config", metavar="NAME", help="Vela's system configuration.")
@click.option("--memory-mode", metavar="NAME", help="Vela's memory mode. By default Shared_Sram.")
@click.option(
    "--optimise",
    type=click.Choice(["Size", "Performance"]),
    help="What Vela favours. By default, performance.",
)
@click.option(
    "--arena-cache-size",
    type=click.IntRange(min=0),
    metavar="BYTES",
    help="The SRAM that Vela aims for. It may use more; --sram sets a limit.",
)
@click.option(
    "--separate-io-regions",
    is_flag=True,
    help="Give the ports regions of their own, in a COP2 stream, as Linux's driver needs.",
)
@click.option(
    "--report",
    metavar="FILE.html",
    help="Also write a page with each layer's cycles, memory and error.",
)
@json_option
@errors_as_json
@settings.naming_options()
def compile_(model: str, spec: str | None, output: str, as_json: bool, **options: Any) -> None:
    """Compile MODEL, a .pt2 or a .tosa file, into what a device runs.

    If any step fails, or the model does not fit or does not agree with PyTorch, DIR is left as it
    was.

    \b
    Examples:
      tosagen compile model.pt2 --board corstone-300 --calibration images.npy -o out
      tosagen compile model.tosa --spec ethos-u55-128 --sram 512K --flash 2M --format tflite -o out
      tosagen compile model.pt2 --spec TOSA-1.0+FP --format vgf -o out
    """
    import tosagen
    from tosagen.cli.support.progress import steps
    from tosagen.tosa.targets.specification import as_specification

    options = settings.given(options)
    if "report" in options and (
        options.get("format") == "vgf" or (spec and not as_specification(spec).npu)
    ):  # Saving would refuse it too, but only after all the work.
        raise click.UsageError("--report shows Vela's estimates, which this format and spec lack")
    if os.path.lexists(output) and not os.path.isdir(output):
        raise TosagenError(f"cannot write to {output}: it is not a folder")
    with steps() as begin:
        begin(f"Loading {model}")
        from tosagen.cli.support.summary import print_summary, summarising_failure
        from tosagen.deploy.by_products import ByProducts

        asked = {name: options.pop(name, None) for name in (*settings.BY_PRODUCTS, "report")}
        ByProducts(**asked).check(model)
    file = os.path.join(output, f"{options.get('name', Path(model).stem)}.tosa")
    with summarising_failure(file, as_json), steps() as begin:
        keywords = settings.as_keywords(options)
        compiled = tosagen.compile(model, spec, progress=begin, **keywords)
        written = compiled.save(output, **asked)
    print_summary(compiled, file, written, as_json)
