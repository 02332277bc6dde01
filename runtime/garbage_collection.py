"""Keep Python's cycle collector out of bursts of allocation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Put collection off until the end, when only the new objects are examined.

    A full collection visits all of PyTorch's objects, and takes longer than lowering a model.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
