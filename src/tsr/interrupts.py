"""Ctrl-C and SIGTERM in a process of tsr's own: run the registered clean-ups, then exit with 130 or 143.

The handler raises nothing. An exception from it could land in an import or a destructor, and be swallowed there.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FrameType

from tsr.scope import once_per_call

Cleanup = Callable[[], object]
INSISTING = 3  # so many signals in a row do not wait


@dataclass
class _Handler:
    installed: bool = False
    cleanups: list[tuple[int, Cleanup]] = field(default_factory=list)
    received: list[int] = field(default_factory=list)
    holds: int = 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.received.append(number)
        if len(self.received) >= INSISTING:
            os._exit(128 + self.received[0])
        if not self.holds:
            self.exit()

    def exit(self) -> None:
        self.holds += 1
        for process, cleanup in reversed(self.cleanups):
            if process == os.getpid():
                with suppress(Exception):  # the next command that opens the store finishes the job
                    cleanup()
        os._exit(128 + self.received[0])


@once_per_call
def _handler() -> _Handler:
    return _Handler()


def handle_interrupts() -> None:
    """For the rest of this process's life. A forked worker never leaves the blocks that its parent was in."""
    handler = _handler()
    handler.installed, handler.holds = True, 0
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)


def is_own_process() -> bool:
    """Whether this is a command or a worker, and not a user's program."""
    return _handler().installed


@contextmanager
def deferring_ctrl_c() -> Iterator[list[int]]:
    """In a user's program, let KeyboardInterrupt wait for the end of the block. Gives the signals that are waiting."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield received
        return

    def defer(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) >= INSISTING:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, defer)
    try:
        yield received
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if received:
            raise KeyboardInterrupt


def ignore_interrupts() -> None:
    """For when the work is done: while it shuts down, Python would let a signal replace the exit status."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def always_on_interrupt(cleanup: Cleanup) -> None:
    """A clean-up for the rest of this call, to run after all others."""
    _handler().cleanups.insert(0, (os.getpid(), cleanup))


@contextmanager
def on_interrupt(cleanup: Cleanup) -> Iterator[None]:
    """Inner clean-ups run first, and only in the process that registered them."""
    entry, cleanups = (os.getpid(), cleanup), _handler().cleanups
    cleanups.append(entry)
    try:
        yield
    finally:
        cleanups.remove(entry)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Let a signal wait for the end of the block."""
    handler = _handler()
    handler.holds += 1
    try:
        yield
    finally:
        handler.holds -= 1
        if handler.received and not handler.holds:
            handler.exit()
