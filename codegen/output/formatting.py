"""Runs black over rendered source, on every core."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import black
from black.mode import TargetVersion
from black.parsing import InvalidInput

from tosagen.codegen.problems import Problem, SpecError
from tosagen.errors import TosagenError

_MODE = black.Mode(target_versions={TargetVersion.PY311}, line_length=100)
_FILES_WORTH_A_PROCESS = 4


def format_sources(sources: Mapping[str, str]) -> dict[str, str]:
    """Format Python files, given by path."""
    # Longest first, so that no core is left with a big file at the end.
    texts = sorted(set(sources.values()), key=len, reverse=True)
    results = dict(zip(texts, _format_all(texts), strict=True))
    formatted: dict[str, str] = {}
    problems = []
    for path, source in sources.items():
        if isinstance(result := results[source], str):
            formatted[path] = result
        else:
            problems.append(Problem(path, None, f"the templates gave invalid Python: {result}"))
    if problems:
        raise SpecError(problems)
    return formatted


def _format_all(texts: list[str]) -> list[str | ValueError]:
    workers = min(_cores(), len(texts) // _FILES_WORTH_A_PROCESS)
    if workers < 2:
        return list(map(_format, texts))
    try:
        pool = ProcessPoolExecutor(workers, initializer=_start_worker)
    except (OSError, NotImplementedError):  # Some containers have no shared memory.
        return list(map(_format, texts))
    others = set(multiprocessing.active_children())
    try:
        # Not `pool.map`, which cancels its futures on an interrupt: a broken pool trips on those.
        futures = [pool.submit(_format, text) for text in texts]
        return [future.result() for future in futures]
    except BrokenProcessPool:
        raise TosagenError("a formatting process was killed; nothing was written") from None
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()  # An interrupt does not wait for a long file.
        raise
    finally:
        pool.shutdown()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent winds the pool down.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # Collections then skip all that was inherited.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _format(source: str) -> str | ValueError:
    try:
        return black.format_str(source, mode=_MODE)
    except InvalidInput as error:
        return ValueError(str(error))
