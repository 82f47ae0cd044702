"""A file that says when a run was last alive, from which a run that is killed outright gets its end time.

A thread writes it, since an epoch may take many minutes. It stays out of the store, and so takes no lock that a fork
could inherit, draws no random number, and never waits for a server.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SECONDS = 2.0


class Heartbeat:
    def __init__(self, file: Path) -> None:
        self.file = file

    @contextmanager
    def beating(self) -> Iterator[None]:
        stopped = threading.Event()

        def keep_beating() -> None:
            while not stopped.wait(SECONDS):
                self.beat()

        self.beat()
        (thread := threading.Thread(target=keep_beating, name="heartbeat", daemon=True)).start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def beat(self) -> None:
        """The time is the content, which survives a copy. It overwrites the last, so a kill leaves no empty file."""
        with suppress(OSError):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            file = os.open(self.file, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.write(file, b"%.3f" % time.time())
            finally:
                os.close(file)

    def last(self) -> float:
        """Zero if there is none."""
        try:
            return float(self.file.read_bytes())
        except OSError, ValueError:
            return 0.0

    def clear(self) -> None:
        with suppress(OSError):
            self.file.unlink()
