"""Progress on a terminal, and nothing elsewhere."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from threading import Event, Thread
from typing import TextIO

from tqdm import tqdm

_SECONDS_PER_TICK = 0.5


class _WithoutBars(io.StringIO):
    """Passes text on, except what redraws a line, as the library's own progress bars do."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if text.startswith("\r") else self._stream.write(text)


@contextmanager
def steps() -> Iterator[Callable[[str], None]]:
    """Give a function that names the step in hand. It is shown with a running clock."""
    if not sys.stderr.isatty():
        with redirect_stderr(_WithoutBars(sys.stderr)):
            yield lambda step: None
        return
    finished = Event()
    with tqdm(bar_format="{desc}... {elapsed}", leave=False) as line:

        def tick() -> None:
            while not finished.wait(_SECONDS_PER_TICK):
                line.refresh()

        clock = Thread(target=tick, daemon=True)
        clock.start()
        try:
            yield line.set_description_str
        finally:
            finished.set()
            clock.join()
