"""From specs to the source of a backend, and to its reference page."""

from tosagen.codegen.render.docs import render_operator_docs
from tosagen.codegen.render.package import Rendered, render_package

__all__ = ["Rendered", "render_operator_docs", "render_package"]
