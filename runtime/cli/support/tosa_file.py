"""What `check` prints about a `.tosa` file."""

from tosagen.backend.passes.conversion.graphs import miscompiled, obstacles
from tosagen.backend.passes.conversion.sizes import read_static
from tosagen.errors import UnsupportedError, listing
from tosagen.files import about, read_file
from tosagen.tosa.input_shapes import Shapes
from tosagen.tosa.targets.specification import TosaSpecification


class FileReport:
    """What `check` says of a TOSA file: what `convert` would refuse, and Vela miscompile."""

    def __init__(self, path: str, spec: TosaSpecification, shapes: Shapes | None) -> None:
        flatbuffer = read_file(path)
        with about(path):
            graph = read_static(flatbuffer, spec, shapes)
        self._spec = spec
        self._same_version = graph.spec.version == spec.version
        self._problems = obstacles(graph, spec) + miscompiled(graph, spec)
        self.ok = not self._problems

    def as_dict(self) -> dict[str, object]:
        problems = [
            {
                "node": place,
                "reason": str(error),
                "remedies": error.remedies if isinstance(error, UnsupportedError) else (),
            }
            for place, error in self._problems
        ]
        return {"ok": self.ok, "spec": str(self._spec), "problems": problems}

    def __str__(self) -> str:
        if self.ok:
            converted = "" if self._same_version else ", once the file is converted to that version"
            return f"Every operator fits {self._spec}{converted}."
        return listing(f"The file does not fit {self._spec}.", self._problems)
