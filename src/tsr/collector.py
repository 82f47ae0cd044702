"""Keeping Python's garbage collector from slowing a command down."""

import atexit
import gc
import os
import sys


def spare_the_collector() -> None:
    """Importing the stack makes millions of objects that all stay alive. Collecting them at exit takes seconds."""
    gc.set_threshold(100_000)
    atexit.register(_leave)  # the first to be registered is the last to run


def _leave() -> None:
    gc.freeze()
    # Libraries that are built with nanobind, such as Triton, would list each object that is left as a leak.
    if sys.stderr:
        sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
