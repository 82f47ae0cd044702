"""Ctrl-C and SIGTERM.

In a process of tsr's own, a signal runs the registered clean-ups and exits with 130 or 143. It raises nothing, since an
exception could land in an import or a destructor, and be swallowed there. In a user's program, Ctrl-C raises
KeyboardInterrupt, and the handlers are the program's own again when the call ends.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from tsr.scope import once_per_call, when_call_ends

Cleanup = Callable[[], object]


@dataclass
class _Handler:
    exits: bool = False
    cleanups: list[tuple[int, Cleanup]] = field(default_factory=list)
    received: list[int] = field(default_factory=list)
    holds: int = 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.received.append(number)
        if len(self.received) >= 3 and self.exits:
            os._exit(128 + self.received[0])
        if not self.holds or len(self.received) >= 3:
            self.act()

    def act(self) -> None:
        if not self.exits and signal.SIGTERM not in self.received:
            self.received.clear()
            raise KeyboardInterrupt
        self.holds += 1
        self.clean_up()
        os._exit(128 + self.received[0])

    def clean_up(self) -> None:
        for process, cleanup in reversed(self.cleanups):
            if process == os.getpid():
                with suppress(Exception):  # the next command that opens the store finishes the job
                    cleanup()


@once_per_call
def _handler() -> _Handler:
    return _Handler()


def handle_interrupts() -> None:
    """For the rest of this process's life. A forked worker never leaves the blocks that its parent was in."""
    handler = _handler()
    handler.exits, handler.holds = True, 0
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)


def is_own_process() -> bool:
    """Whether this is a command or a worker, and not a user's program."""
    return _handler().exits


@contextmanager
def borrowing_interrupts() -> Iterator[None]:
    """For a call from Python. A signal that the program handles in its own way is left to it."""
    handler = _handler()
    if not handler.exits and threading.current_thread() is threading.main_thread():
        usual: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        for number, default in usual.items():
            if (before := signal.getsignal(number)) is not None:
                when_call_ends(partial(signal.signal, number, before))  # Lightning changes them too
            if before == default:
                signal.signal(number, handler)
    try:
        yield
    except KeyboardInterrupt:
        handler.clean_up()
        raise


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
    """Let a signal wait for the end of the block. The third in a row does not wait."""
    handler = _handler()
    handler.holds += 1
    try:
        yield
    finally:
        handler.holds -= 1
        if handler.received and not handler.holds:
            handler.act()
