"""Keeping OpenMP's threads from spinning while other programs need the cores.

Between two operations its threads spin for some milliseconds. That makes a lone run a quarter faster than if they
slept, but two runs that share cores ten times slower. GNU OpenMP reads that setting only as it loads. However, it all
but stops spinning whenever a process has more OpenMP threads than cores (see GOMP_SPINCOUNT in its manual). So while
the cores are contested, tsr keeps a team of sleeping threads. They do no work, and so change no result.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

PERIOD = 0.2  # seconds between two looks
CONTESTED = 0.1  # the share of its time that the training thread waits for a core
CALM = 3  # looks in a row below that, after which spinning starts again


def spin_only_when_alone() -> None:
    """For the calling thread, from now on. It does nothing without Linux and GNU OpenMP."""
    if sys.platform == "linux":
        _start_watching(threading.get_native_id())


@cache
def _start_watching(thread: int) -> None:
    threading.Thread(target=_watch, args=(Path(f"/proc/self/task/{thread}/schedstat"),), daemon=True).start()


def _watch(statistics: Path) -> None:
    with suppress(OSError, RuntimeError):  # no such library or statistics, or no more threads are allowed
        start_team = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).GOMP_parallel
        looks = _contested(statistics)
        while any(looks):
            with _sleeping_team(start_team, (os.process_cpu_count() or 1) + 1):
                while any(next(looks) for _ in range(CALM)):
                    pass


def _contested(statistics: Path) -> Iterator[bool]:
    def waited() -> float:
        return int(statistics.read_text().split()[1]) / 1e9

    while True:
        before = waited()
        time.sleep(PERIOD)
        yield waited() - before > CONTESTED * PERIOD


@contextmanager
def _sleeping_team(start_team: Callable[..., object], size: int) -> Iterator[None]:
    """A team lasts as long as the thread that started it."""
    _require_threads(2 * size)
    with ThreadPoolExecutor(1) as owner:
        nothing = ctypes.CDLL(None).getpid
        owner.submit(start_team, nothing, None, size, 0).result()
        yield


def _require_threads(count: int) -> None:
    """Python raises a RuntimeError if it cannot start a thread, where OpenMP would end the process."""
    release = threading.Event()
    with ThreadPoolExecutor(count) as pool:
        try:
            for _ in range(count):
                pool.submit(release.wait)
        finally:
            release.set()
