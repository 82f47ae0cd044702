"""Starting workers beside a GPU, where a command cannot fork: a server imports once, and forks them all.

Nothing here imports torch, so that the server's imports can overlap the command's own.
"""

import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from tsr.scope import variables

PRELOAD = "tsr.sweeps.launchers.preload"


def expect_workers() -> None:
    """Start the server now, if this looks like a machine that will need it."""
    if Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        clean_context()


def clean_context() -> Any:
    """For processes that inherit nothing from this one."""
    if sys.platform == "linux":
        with suppress(OSError):  # the path of its socket may be too long
            _start_server()
            return multiprocessing.get_context("forkserver")
    return multiprocessing.get_context("spawn")


def _start_server() -> None:
    from multiprocessing import forkserver, resource_tracker

    forkserver.set_forkserver_preload([PRELOAD])
    resource_tracker.ensure_running()  # which would unblock the signal
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # or Ctrl-C during its imports prints a traceback
    try:
        with variables(
            PYTHONPATH=os.pathsep.join(sys.path),  # it must import what this process does
            PYTHONSAFEPATH="1",  # and nothing from the working directory
            PYTORCH_NVML_BASED_CUDA_CHECK="1",  # or an import that looks for a GPU would spoil it for the forks
        ):
            forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
