"""Options that several commands share."""

import click

spec_option = click.option(
    "--spec", required=True, metavar="SPEC", help="The target, such as TOSA-1.0+INT."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
model_argument = click.argument("model", metavar="MODEL.pt2")
