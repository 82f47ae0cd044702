"""Calling one of tsr's functions in a new interpreter, which then is tsr's own, as a command's is.

multiprocessing would either fork a program that may not be safe to fork, or run its script again.
"""

import _thread
import codecs
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any, BinaryIO, cast

from tsr.collector import spare_the_collector
from tsr.errors import InputError, TsrError, one_line
from tsr.interrupts import deferring_ctrl_c, handle_interrupts, ignore_interrupts
from tsr.progress import show_logs
from tsr.reimport import KeptPath
from tsr.scope import call_scope
from tsr.streams import guard_streams

START = "import sys; sys.path[:] = sys.argv[2:]; from tsr.own_process import serve; serve(sys.argv[1])"


def in_own_process[T](function: Callable[[], T], stop_with_caller: bool = True) -> T:
    """Its output appears in this program's, and its errors are raised here. Ctrl-C interrupts it.

    If this program dies, it ends too: as by SIGTERM with `stop_with_caller`, and otherwise without any clean-up.
    """
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        level = logging.getLogger("tsr").level or logging.INFO
        Path(scratch, "call").write_bytes(pickle.dumps((pickle.dumps(function), level, stop_with_caller)))
        out, err = (stack.enter_context(Path(scratch, name).open("ab")) for name in ("stdout", "stderr"))
        relays = [_Relay(stack.enter_context(Path(file.name).open("rb"))) for file in (out, err)]
        path = [str(entry) for entry in sys.path if not isinstance(entry, KeptPath)]
        command = [sys.executable, "-u", "-c", START, scratch, *path]
        environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
        with (
            deferring_ctrl_c() as waiting,  # or one could strike while the process starts, and leave it behind
            subprocess.Popen(
                command, stdin=PIPE, stdout=out, stderr=err, env=environment, start_new_session=True
            ) as child,
        ):
            try:
                _wait(child, relays, until=waiting)
            finally:
                if child.poll() is None:
                    with suppress(OSError):
                        os.write(cast(BinaryIO, child.stdin).fileno(), b"!")
                    _wait(child, relays)  # while it marks its runs
        if not (answer := Path(scratch, "answer")).exists():
            raise TsrError(f"the process that trains ended with status {child.returncode}, before it was done.")
        result, error = pickle.loads(answer.read_bytes())
    if error:
        raise error
    return result


class _Relay:
    """From a file that the process writes to the stream of the same name. Unlike a pipe, it needs no thread."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.decoder = file, codecs.getincrementaldecoder("utf-8")("replace")

    def pass_on(self) -> None:
        if text := self.decoder.decode(self.file.read()):
            print(text, end="", file=getattr(sys, Path(self.file.name).name), flush=True)


def _wait(child: subprocess.Popen[bytes], relays: list[_Relay], until: Sequence[int] = ()) -> None:
    """For its end, or for a signal in `until`."""
    running = True
    while running and not until:
        running = child.poll() is None
        for relay in relays:
            relay.pass_on()
        time.sleep(0.05 * running)


@call_scope()
def serve(scratch: str) -> None:
    handle_interrupts()
    guard_streams()
    spare_the_collector()
    function, level, stop_with_caller = pickle.loads(Path(scratch, "call").read_bytes())
    threading.Thread(target=_obey_caller, args=[stop_with_caller], daemon=True).start()
    show_logs()
    logging.getLogger("tsr").setLevel(level)
    answer: tuple[Any, Exception | None]
    try:
        answer = pickle.loads(function)(), None
    except Exception as error:
        answer = None, _portable(error)
    Path(scratch, "answer").write_bytes(pickle.dumps(answer))
    ignore_interrupts()


def _portable(error: Exception) -> Exception:
    """One that the caller can unpickle, with the traceback of what went wrong in other code."""
    if isinstance(error, OSError):
        return error
    portable = (InputError if isinstance(error, InputError) else TsrError)(one_line(error))
    cause = error.__cause__ if isinstance(error, TsrError) else error
    if cause and not isinstance(cause, TsrError):
        portable.add_note("\nThe cause:\n" + "".join(traceback.format_exception(cause)).rstrip())
    return portable


def _obey_caller(stop_with_caller: bool) -> None:
    """A byte means Ctrl-C. The end of the input means that the caller has died."""
    while os.read(0, 1):
        _signal_self(signal.SIGINT)
    if not stop_with_caller:
        os._exit(1)
    _signal_self(signal.SIGTERM)


def _signal_self(number: signal.Signals) -> None:
    if sys.platform == "win32":
        _thread.interrupt_main(number)
    else:
        signal.pthread_kill(cast(int, threading.main_thread().ident), number)  # which also ends a sleep
