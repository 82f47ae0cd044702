"""What Slurm knows about this user's jobs. submitit asks sacct, which needs accounting and lags; this asks squeue."""

import getpass
import hashlib
import os
import re
import subprocess
from typing import NamedTuple

from tsr.errors import TsrError
from tsr.scope import once_per_call

BROKEN = ("FAILED", "OUT_OF_MEMORY", "COMPLETED")  # of a job that did not close its run
STOPPED = ("CANCELLED", "PREEMPTED", "TIMEOUT", "DEADLINE", "NODE_FAIL", "BOOT_FAIL")
MAX_ARRAY = 1000  # each job's run is created before the first one starts


class SlurmError(TsrError):
    pass


class Ticket(NamedTuple):
    """A job's name and its place in an array. Unlike its id, they are known before it is submitted."""

    name: str
    place: int


class Job(NamedTuple):
    id: str
    state: str

    @property
    def is_over(self) -> bool:
        return self.state in (*BROKEN, *STOPPED)


def slurm(*command: str, script: str = "") -> str:
    """The output of one of Slurm's commands, without the filters that the user may have set for it."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command, input=script, capture_output=True, text=True, errors="replace", env=environment, timeout=120,
            start_new_session=True,  # out of Ctrl-C's reach
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"cannot run {command[0]}: {getattr(error, 'strerror', 'it does not answer')}.") from error
    if done.returncode:
        raise SlurmError(done.stderr.strip() or f"{command[0]} failed.")
    return done.stdout


def known_jobs() -> dict[Ticket, Job]:
    """Those that wait or run, and those that ended in the last minutes."""
    listing = slurm("squeue", "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i %K %T %j")
    rows = re.findall(r"^(\S+) (\S+) (\S+) (.*)$", listing, re.MULTILINE)
    return {Ticket(name, int(place) if place.isdecimal() else 0): Job(job, state) for job, place, state, name in rows}


def cancel(name: str) -> None:
    slurm("scancel", f"--user={os.getuid()}", f"--name={name}")


def is_over_limit(error: SlurmError) -> bool:
    """Whether sbatch refused jobs because a user, an account or the cluster may queue no more."""
    return bool(re.search("MaxSubmit|GrpSubmit|temporarily", str(error)))


def largest_array() -> int:
    """How many jobs the cluster takes in one array. With arrays turned off, that is one."""
    limits = re.findall(r"\b(?:MaxArraySize *= *|max_array_tasks=)(\d+)", _configuration())
    return max(1, min([MAX_ARRAY, *map(int, limits)]))


@once_per_call
def this_queue() -> str:
    """The space in which a ticket has its meaning: one user's jobs on one cluster."""
    cluster = re.findall(r"^(?:ClusterName|SlurmctldHost).*", _configuration(), re.MULTILINE)
    return hashlib.sha256(repr([cluster, getpass.getuser()]).encode()).hexdigest()[:16]


def _configuration() -> str:
    return slurm("scontrol", "show", "config")
