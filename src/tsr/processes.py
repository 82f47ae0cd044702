"""Worker processes: how many may run, how they start, and that none outlives its parent."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from tsr.cgroups import cpu_quota
from tsr.interrupts import handle_interrupts
from tsr.streams import guard_streams


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    return max(1, int(min(os.process_cpu_count() or 1, cpu_quota())))


def worker_context() -> Any:
    """A fork inherits the imports, which take seconds, but it is safe only on Linux."""
    return multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def map_on_cores(function: Callable[[Any], Any], items: Sequence[Any], chunk: int = 1) -> Iterator[Any]:
    """Results in order, from a process for each core. Each takes `chunk` items at a time, and few results wait."""
    if len(items) <= chunk:
        yield from map(function, items)
        return
    workers = min(usable_cores(), -(-len(items) // chunk))
    pool = ProcessPoolExecutor(workers, worker_context(), become_worker)
    try:
        yield from pool.map(function, items, chunksize=chunk, buffersize=3 * workers)
    finally:
        pool.shutdown(cancel_futures=True)


def become_worker() -> None:
    """Leave Ctrl-C and the display to the parent, and end at once if it dies."""
    handle_interrupts()
    guard_streams()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("tsr").setLevel(logging.ERROR)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
