"""Bounds on what data from someone else may cost: in its shape, and in the work that it asks for."""

import gc
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import psutil

from tsr.errors import InputError

MAX_DEPTH, MAX_VALUES, MAX_TEXT = 32, 10_000, 4096


def require_plain(data: Any, what: str, most: int = MAX_VALUES) -> None:
    """Refuse anything but mappings, lists, text and numbers, and too much of those."""
    waiting, count = [(data, 0)], 0
    while waiting:
        value, depth = waiting.pop()
        count += 1
        require_small(what, count, depth, len(value) if isinstance(value, str) else 0, most)
        if isinstance(value, dict | list):
            members = [*value, *value.values()] if isinstance(value, dict) else value
            require_small(what, count + len(waiting) + len(members), most=most)
            waiting += [(member, depth + 1) for member in members]
        elif not isinstance(value, str | int | float | None) or (isinstance(value, str) and "\0" in value):
            raise InputError(f"{what} holds {value!r:.40}, which is neither text nor a number.")
        elif isinstance(value, int) and value.bit_length() > 64:
            raise InputError(f"{what} holds a whole number of more than 64 bits, the limit.")


def require_small(what: str, values: int, depth: int = 0, text: int = 0, most: int = MAX_VALUES) -> None:
    if values > most:
        raise InputError(f"{what} holds more than {most:,} keys and values, the limit.")
    if depth > MAX_DEPTH:
        raise InputError(f"{what} is nested more than {MAX_DEPTH} deep, the limit.")
    if text > MAX_TEXT:
        raise InputError(f"{what} holds a text of more than {MAX_TEXT:,} characters, the limit.")


def stays_within(work: Callable[[], object], memory: int, seconds: float) -> bool:
    """Whether `work` ends within these bytes and CPU seconds, in a copy of this process. Only Linux can tell."""
    if sys.platform != "linux":
        return True
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads: hence the deadline
        child = os.fork()
    if not child:
        status = 1
        try:
            _confine(memory, seconds)
            work()
            status = 0
        finally:
            os._exit(status)
    deadline = time.monotonic() + 30 * seconds
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.002)
    return ended[1] == 0


def is_out_of_memory(error: BaseException | None) -> bool:
    """OpenCV and torch say so only in their messages."""
    if error is None:
        return False
    said = re.search("memory|alloc", str(error), re.IGNORECASE) and not isinstance(error, InputError)
    return isinstance(error, MemoryError) or bool(said) or is_out_of_memory(error.__cause__)


def _confine(memory: int, seconds: float) -> None:
    import resource  # not on Windows

    gc.freeze()  # the parent's objects are not this copy's to finalise
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    wanted = psutil.Process().memory_info().vms + memory
    resource.setrlimit(resource.RLIMIT_AS, (wanted if soft == resource.RLIM_INFINITY else min(wanted, soft), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.setitimer(signal.ITIMER_PROF, seconds)
