"""Options that several commands share."""

import json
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
