"""Progress on a terminal, and nothing elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from tqdm import tqdm

_SECONDS_PER_TICK = 0.5


@contextmanager
def steps() -> Iterator[Callable[[str], None]]:
    """Give a function that names the step in hand. It is shown with a running clock."""
    finished = Event()
    with tqdm(bar_format="{desc}... {elapsed}", disable=None, leave=False) as line:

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
