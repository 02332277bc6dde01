"""The jinja2 templates, which only arrange what Python computed."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from tosagen.codegen.render.names import literal


def render(template: str, /, **context: object) -> str:
    return _environment().get_template(f"{template}.jinja").render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tosagen.templates", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["literal"] = literal
    return environment
