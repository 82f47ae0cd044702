"""Logs and progress bars, on standard error."""

import logging
import sys
import time
from contextlib import ExitStack
from types import TracebackType
from typing import Self, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from tsr.interrupts import on_interrupt
from tsr.scope import once_per_call, when_call_ends
from tsr.streams import Lasting, as_text

log = logging.getLogger(__name__)


def show_logs() -> None:
    """Send tsr's logs to standard error, until the call ends. A program that has set their level keeps its own way."""
    logger = logging.getLogger("tsr")
    if logger.level or logger.handlers:
        return
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_Handler()], False

    def undo() -> None:
        logger.setLevel(logging.NOTSET)
        logger.handlers, logger.propagate = [], True

    when_call_ends(undo)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Prints above a live bar."""
        _console().print(as_text(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()))


@once_per_call
def _console() -> Console:
    """A live bar needs a stream that takes control codes. So all text that goes to it passes `as_text` here."""
    stream = cast(TextIO, Lasting(sys.stderr.stream)) if isinstance(sys.stderr, Lasting) else sys.stderr
    return Console(file=stream, highlight=False, markup=False, emoji=False, soft_wrap=True, force_jupyter=False)


class Bar:
    """A live bar on a terminal, and a plain line now and then in a log file.

    It redraws only when it is updated: a drawing thread would make it unsafe to fork.
    """

    def __init__(self, title: str, total: float, done: float = 0) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[note]}", markup=False),
        )
        self.shown = log.isEnabledFor(logging.INFO)
        self.live = self.shown and _console().is_terminal and _console().file.isatty()
        self.progress = Progress(
            *columns,
            console=_console(),
            auto_refresh=False,
            transient=True,
            speed_estimate_period=600,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self.live,
        )
        self.task = self.progress.add_task(as_text(title), total=total, completed=round(done), note="")
        self.started = self.drawn = time.monotonic()
        self.stack = ExitStack()

    def __enter__(self) -> Self:
        if self.live:
            self.stack.enter_context(on_interrupt(self.progress.stop))
            self.stack.enter_context(self.progress)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.stack.close()

    def update(self, done: float, note: str = "") -> None:
        pause = 0.2 if self.live else max(10, (self.drawn - self.started) / 5)
        if not self.shown or time.monotonic() - self.drawn < pause:
            return
        self.drawn = time.monotonic()
        self.progress.update(self.task, completed=done, note=as_text(note), refresh=True)
        if not self.live:
            task = self.progress.tasks[0]
            left = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
            log.info("%s: %.0f%%%s  %s", task.description, task.percentage, left, note)
