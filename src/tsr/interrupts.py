"""Ctrl-C and SIGTERM: run the registered clean-ups, then exit with 130 or 143.

The handler raises nothing. An exception from it could land in an import or a destructor, and be swallowed there.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_cleanups: list[tuple[int, Callable[[], object]]] = []
_received: list[int] = []
_holds = 0


def handle_interrupts() -> None:
    signal.signal(signal.SIGINT, _on_signal)
    signal.signal(signal.SIGTERM, _on_signal)


def ignore_interrupts() -> None:
    """For when the work is done: while it shuts down, Python would let a signal replace the exit status."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def always_on_interrupt(cleanup: Callable[[], object]) -> None:
    """A clean-up for the rest of this process's life, to run after all others."""
    _cleanups.insert(0, (os.getpid(), cleanup))


@contextmanager
def on_interrupt(cleanup: Callable[[], object]) -> Iterator[None]:
    """Inner clean-ups run first, and only in the process that registered them."""
    entry = (os.getpid(), cleanup)
    _cleanups.append(entry)
    try:
        yield
    finally:
        _cleanups.remove(entry)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Let a signal wait for the end of the block. The third in a row does not wait."""
    global _holds
    _holds += 1
    try:
        yield
    finally:
        _holds -= 1
        if _received and not _holds:
            _exit()


def release_holds() -> None:
    """For a forked worker, which never leaves the blocks that its parent was in."""
    global _holds
    _holds = 0


def _on_signal(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    if len(_received) >= 3:
        os._exit(128 + _received[0])
    if not _holds:
        _exit()


def _exit() -> None:
    global _holds
    _holds += 1
    for process, cleanup in reversed(_cleanups):
        if process == os.getpid():
            with suppress(Exception):  # the next command that opens the store finishes the job
                cleanup()
    os._exit(128 + _received[0])
