"""Time `import torch`, and then importing `tosagen.lower` and the visitors of SPEC."""

import json
import sys
from importlib import import_module

from benchmarks.harness import timed


def _import_tosagen(spec: str) -> object:
    from tosagen import TosaSpecification, get_node_visitors, lower

    return lower, get_node_visitors(None, TosaSpecification.create_from_string(spec))


def main(spec: str) -> None:
    _, torch_seconds = timed(lambda: import_module("torch"))
    _, seconds = timed(lambda: _import_tosagen(spec))
    print(json.dumps({"torch_seconds": torch_seconds, "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1])
