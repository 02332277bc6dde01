"""The `tosagen` command, with one module for each subcommand.

Those modules import what does the work inside their functions, so that `--help` is instant.
"""

from typing import Any

import click

from tosagen.cli.convert import convert
from tosagen.cli.diff import diff
from tosagen.cli.generate import generate
from tosagen.errors import TosagenError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except TosagenError as error:
            click.echo(f"error: {error}", err=True)
            context.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tosagen", message="%(package)s %(version)s")
def main() -> None:
    """Lower PyTorch programs to TOSA, with a backend generated from the TOSA specification.

    \b
    Examples:
      tosagen diff 1.0 1.1         What changed between two versions
      tosagen generate tosa.xml    Import a new specification and regenerate

    Exits with 0 for success, 1 for a finding or a refusal, and 2 for wrong usage.
    """


main.add_command(convert)
main.add_command(diff)
main.add_command(generate)
