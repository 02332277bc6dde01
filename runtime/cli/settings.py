"""The options that `lower` and `compile` share. Most are keywords of `tosagen.compile`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import click
from click.core import ParameterSource

from tosagen.cli.options import print_option, shape_option
from tosagen.errors import SettingError

BY_PRODUCTS = ("mlir", "trace", "test_dir")

_MODULE_WORDS: dict[str, tuple[str, object]] = {
    **{name: ("activations", name) for name in ("int8", "int16", "float32")},
    **{f"{name}-weights": ("weights", name) for name in ("int8", "int4", "int16")},
    **{f"int16-{field}": (field, "int16") for field in ("outputs", "probabilities")},
    "compensated": ("compensated", True),
    "per-channel": ("per_channel", True),
    "per-tensor": ("per_channel", False),
}


def _by_name(parse: Callable[[str], object], example: str) -> Callable[..., dict[str, object]]:
    """A callback for an option that is repeated as NAME=SETTING."""

    def callback(
        _: click.Context, __: click.Parameter, texts: tuple[str, ...]
    ) -> dict[str, object]:
        given = {}
        for text in texts:
            name, equals, setting = (part.strip() for part in text.rpartition("="))
            if not (equals and setting):
                raise click.BadParameter(f"{text!r} is not a name and its setting, as in {example}")
            if name in given:
                raise click.BadParameter(f"{name} is given twice")
            given[name] = parse(setting)
        return given

    return callback


def _port(text: str) -> dict[str, object]:
    dtype, *numbers = (part.strip() for part in text.split(","))
    try:
        if dtype not in ("int8", "uint8", "int16") or len(numbers) > 2:
            raise ValueError
        parts = [dtype, *(float(Fraction(n)) for n in numbers[:1]), *map(int, numbers[1:])]
        return dict(zip(("dtype", "scale", "zero_point"), parts, strict=False))
    except (ValueError, ArithmeticError):
        raise click.BadParameter(
            f"{text!r} is not int8, uint8 or int16, with or without a scale and a zero point"
        ) from None


def _module(text: str) -> dict[str, object]:
    words = [word.strip() for word in text.split(",")]
    setting = dict(_MODULE_WORDS[word] for word in words if word in _MODULE_WORDS)
    if len(setting) < len(words):
        raise click.BadParameter(f"{text!r} must be compatible words of {', '.join(_MODULE_WORDS)}")
    return setting


def _goal(text: str) -> float | None:
    return None if text.lower() in ("off", "none") else float(text)


_OPTIONS = (
    click.option(
        "--calibration",
        metavar="DATA",
        help="Quantise first, with the samples in a .npy, .npz or .pt file, or a folder of them.",
    ),
    click.option(
        "--validation",
        metavar="DATA",
        help="The samples to judge on. By default, some are held out of --calibration.",
    ),
    click.option(
        "--min-sqnr",
        "min_sqnr_db",
        type=_goal,
        metavar="DB|off",
        help="Give int16 to as few layers as reach this SQNR. By default 20.",
    ),
    click.option("--activations", type=click.Choice(["int8", "int16", "float32"])),
    click.option("--weights", type=click.Choice(["int8", "int4", "int16"])),
    click.option("--per-channel/--per-tensor", default=True, help="How weights get their scales."),
    click.option(
        "--module",
        "modules",
        multiple=True,
        metavar="PATH=WORDS",
        callback=_by_name(_module, "head=int16"),
        help="Settings for a module, or a class such as torch.nn.Linear, as in"
        f" head=int16,per-tensor. The words are {', '.join(_MODULE_WORDS)}. Repeat it for each.",
    ),
    click.option(
        "--port",
        "ports",
        multiple=True,
        metavar="NAME=TYPE[,SCALE[,ZERO_POINT]]",
        callback=_by_name(_port, "image=uint8,1/255,0"),
        help="Fix a port's quantisation, such as image=uint8,1/255,0. Repeat it for each.",
    ),
    click.option(
        "--feedback",
        multiple=True,
        metavar="INPUT=OUTPUT",
        callback=_by_name(lambda key: int(key) if re.fullmatch("-?[0-9]+", key) else key, "h=1"),
        help="Give one quantisation to an input and the output that returns to it, such as h=1.",
    ),
    click.option(
        "--without",
        multiple=True,
        metavar="TECHNIQUE",
        help="Turn off one of the quantiser's techniques, such as rotation. Repeat it for each.",
    ),
    click.option(
        "--dynamic",
        is_flag=True,
        help="Calibrate at the samples' own sizes, so that every --shape gets the same scales.",
    ),
    click.option(
        "--unsigned-ports", is_flag=True, help="Keep as uint8 the ports that the program has so."
    ),
    click.option(
        "--verify/--no-verify",
        default=True,
        help="Compare the file with PyTorch, on the reference model. This is the default.",
    ),
    click.option(
        "--verify-seconds",
        type=click.FloatRange(min=0),
        help="How long to compare a stateless model for; inf uses every sample. By default, as"
        " long as the rest took.",
    ),
    click.option(
        "--tolerance",
        type=click.FloatRange(min=0),
        help="The relative error that the comparison allows. By default 1e-4 for float32, 1e-2 for"
        " float16 and 5e-2 for bfloat16 (largest error), and 0.1 if quantised (RMS error).",
    ),
    shape_option,
    click.option("--channels-last", is_flag=True, help="Make ports of rank 4 NHWC."),
    print_option,
    click.option("--mlir", metavar="FILE", help="Also write the graph as TOSA MLIR."),
    click.option(
        "--trace", metavar="FILE", help="Also write each operator's source line, as JSON."
    ),
    click.option("--test-dir", metavar="DIR", help="Also write a test for tosa_reference_model."),
)


def lowering_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only the options that the user gave, so that `tosagen.compile` supplies the defaults."""
    source = click.get_current_context().get_parameter_source
    return {name: x for name, x in options.items() if source(name) == ParameterSource.COMMANDLINE}


@contextmanager
def naming_options() -> Iterator[None]:
    """Report a keyword that `tosagen.compile` refuses as wrong usage of the option that gave it."""
    try:
        yield
    except SettingError as error:
        context = click.get_current_context()
        option = next(each for each in context.command.params if each.name == error.setting)
        names = option.secondary_opts if context.params[error.setting] is False else option.opts
        raise click.UsageError(f"{names[-1]} {error.reason}") from None


def as_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Replace the names of types and of classes by PyTorch's own."""
    import torch

    def typed(settings: dict[str, Any]) -> dict[str, Any]:
        keys = settings.keys() & {"dtype", "activations", "weights", "outputs", "probabilities"}
        return settings | {key: getattr(torch, settings[key]) for key in keys}

    def module(path: str) -> str | type:
        prefix, _, name = path.rpartition(".")
        return getattr(torch.nn, name, path) if prefix == "torch.nn" else path

    keywords = typed(options)
    if "ports" in options:
        keywords["ports"] = {name: typed(each) for name, each in options["ports"].items()}
    if "modules" in options:
        keywords["modules"] = {module(p): typed(each) for p, each in options["modules"].items()}
    return keywords
