"""Who is working on a run, so that a run whose process has died can be told from one that is alive elsewhere."""

import hashlib
import json
import socket
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from tsr.tracking.jobs import Job, SlurmError, Ticket, known_jobs, this_queue


def this_process() -> str:
    process = psutil.Process()
    owner = {"host": socket.gethostname(), "machine": _machine(), "pid": process.pid, "born": _born(process)}
    return json.dumps(owner)


def job_owner(ticket: Ticket, submitting: bool = False) -> str:
    """A Slurm job. Until that starts, the process that is `submitting` it shares the run."""
    return json.dumps((json.loads(this_process()) if submitting else {}) | {"queue": this_queue(), "ticket": ticket})


def ticket_of(owner: str) -> Ticket | None:
    known = json.loads(owner or "{}")
    return Ticket(*known["ticket"]) if "ticket" in known else None


def is_alive(owner: str, jobs: Callable[[], dict[Ticket, Job]] = known_jobs) -> bool | None:
    """None where this machine cannot tell."""
    known = json.loads(owner or "{}")
    if not (ticket := ticket_of(owner)):
        return _process_is_alive(known)
    submitter = "pid" in known and _process_is_alive(known)  # first: once that is dead, the queue cannot grow
    try:
        if known["queue"] != this_queue():
            return None
        job = jobs().get(ticket)
    except SlurmError:
        return None
    return not job.is_over if job else submitter


def describe_owner(owner: str) -> str:
    if ticket := ticket_of(owner):
        return f"Slurm job {ticket.name}[{ticket.place}]"
    known = json.loads(owner or "{}")
    return f"process {known.get('pid')} on {known.get('host')}"


def _process_is_alive(known: dict[str, Any]) -> bool | None:
    if known.get("machine") != _machine():
        return None
    try:
        process = psutil.Process(known["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(_born(process) - known["born"]) < 2
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def _born(process: psutil.Process) -> float:
    """Seconds since boot, which tell a reused process id, and which setting the clock does not change."""
    return round(process.create_time() - psutil.boot_time(), 2)


@cache
def _machine() -> str:
    """The space in which a process id has its meaning. Containers may share a host name, but not a namespace."""
    identity, namespace = Path("/etc/machine-id"), Path("/proc/self/ns/pid")
    parts = [socket.gethostname(), identity.exists() and identity.read_text()]
    return hashlib.sha256(repr([*parts, namespace.exists() and namespace.stat().st_ino]).encode()).hexdigest()[:16]
