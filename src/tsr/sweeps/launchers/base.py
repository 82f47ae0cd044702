"""What a sweep needs of whatever runs its trials: `local.py` or `slurm.py`."""

from typing import Protocol

from tsr.config.plan import Trial
from tsr.runs.watchers import Pruner
from tsr.tracking.run import Run


class Launcher(Protocol):
    slots: int  # trials at once

    @property
    def busy(self) -> int:
        """The trials that it holds."""

    @property
    def has_room(self) -> bool: ...

    @property
    def progress(self) -> float:
        """The work done by the trials that it holds, in trials."""

    def adopt(self, run: Run) -> bool:
        """Take over a trial that has outlived an earlier command, if this is one."""

    def launch(self, run: Run, trial: Trial, pruner: Pruner) -> None: ...

    def wait(self) -> list[Run]:
        """The runs that end within a moment, with their true status."""

    def stop(self) -> None:
        """End every trial, at the user's wish."""

    def close(self) -> None:
        """End the trials that cannot go on without this process."""
