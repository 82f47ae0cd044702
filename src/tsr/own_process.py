"""Calling one of tsr's functions in a new interpreter, which then is tsr's own, as a command's is.

multiprocessing would either fork a program that may not be safe to fork, or run its script again.
"""

import _thread
import codecs
import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from tsr.errors import InputError, TsrError
from tsr.interrupts import handle_interrupts, on_interrupt
from tsr.progress import show_logs
from tsr.scope import call_scope
from tsr.streams import guard_streams

T = TypeVar("T")
START = "import sys; sys.path[:] = sys.argv[2:]; from tsr.own_process import serve; serve(sys.argv[1])"


def in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """Its output appears on this program's standard error, and its errors are raised here. It dies with the caller."""
    with tempfile.TemporaryDirectory() as scratch:
        call, answer, output = (Path(scratch, name) for name in ("call", "answer", "output"))
        call.write_bytes(pickle.dumps((function, arguments, logging.getLogger("tsr").getEffectiveLevel())))
        with output.open("ab") as written, output.open("rb") as unread:
            child = subprocess.Popen(
                [sys.executable, "-u", "-c", START, scratch, *map(str, sys.path)],
                stdin=subprocess.PIPE, stdout=written, stderr=written, start_new_session=True,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            )  # fmt: skip
            with child, on_interrupt(lambda: _stop(child, unread)):
                try:
                    _relay(child, unread)
                except BaseException:
                    _stop(child, unread)
                    raise
        if not answer.exists():
            raise TsrError(f"tsr's process ended with status {child.returncode}. What it printed may say why.")
        result, error = pickle.loads(answer.read_bytes())
    if error:
        raise error
    return result


def _relay(child: "subprocess.Popen[bytes]", output: BinaryIO) -> None:
    decoder, running = codecs.getincrementaldecoder("utf-8")("replace"), True
    while running:
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
        running = child.returncode is None
        if text := decoder.decode(output.read()):
            print(text, end="", file=sys.stderr, flush=True)


def _stop(child: "subprocess.Popen[bytes]", output: BinaryIO) -> None:
    """Interrupt it, and wait while it marks its runs."""
    assert child.stdin
    with suppress(OSError):
        os.write(child.stdin.fileno(), b"!")
    _relay(child, output)


@call_scope()
def serve(scratch: str) -> None:
    handle_interrupts()
    guard_streams()
    threading.Thread(target=_obey_caller, daemon=True).start()
    gc.set_threshold(100_000)  # importing the stack makes millions of objects that all stay alive
    function, arguments, level = pickle.loads(Path(scratch, "call").read_bytes())
    show_logs()
    logging.getLogger("tsr").setLevel(level)
    answer: tuple[Any, Exception | None]
    try:
        answer = function(*arguments), None
    except TsrError as error:
        answer = None, (InputError if isinstance(error, InputError) else TsrError)(str(error))
    except OSError as error:
        answer = None, error
    Path(scratch, "answer").write_bytes(pickle.dumps(answer))
    gc.freeze()  # spares the interpreter a second of collecting on its way out


def _obey_caller() -> None:
    """A byte means Ctrl-C. The end of the input means that the caller has died."""
    while os.read(0, 1):
        if sys.platform == "win32":
            _thread.interrupt_main()
        else:
            os.kill(os.getpid(), signal.SIGINT)  # which also ends a sleep
    os._exit(1)
