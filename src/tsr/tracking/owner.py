"""Who is working on a run, so that a run whose process has died can be told from one that is alive elsewhere."""

import hashlib
import json
import socket
from functools import cache
from pathlib import Path

import psutil


def this_process() -> str:
    process = psutil.Process()
    owner = {"host": socket.gethostname(), "machine": _machine(), "pid": process.pid, "born": _born(process)}
    return json.dumps(owner)


def is_alive(owner: str) -> bool | None:
    """None where this machine cannot tell."""
    known = json.loads(owner or "{}")
    if known.get("machine") != _machine():
        return None
    try:
        process = psutil.Process(known["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(_born(process) - known["born"]) < 2
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None


def describe_owner(owner: str) -> str:
    known = json.loads(owner or "{}")
    return f"process {known.get('pid')} on {known.get('host')}"


def _born(process: psutil.Process) -> float:
    """Seconds since boot, which tell a reused process id, and which setting the clock does not change."""
    return round(process.create_time() - psutil.boot_time(), 2)


@cache
def _machine() -> str:
    """The space in which a process id has its meaning. Containers may share a host name, but not a namespace."""
    identity, namespace = Path("/etc/machine-id"), Path("/proc/self/ns/pid")
    parts = [socket.gethostname(), identity.exists() and identity.read_text()]
    return hashlib.sha256(repr([*parts, namespace.exists() and namespace.stat().st_ino]).encode()).hexdigest()[:16]
