"""The limits that a container, systemd or Slurm sets through Linux's control groups, of version 1 or 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    """In bytes."""

    total: float
    available: float


def cpu_quota() -> float:
    """In cores, and infinite without a limit."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():
                quotas.append(int(quota) / int(period))
    return min(quotas)


def memory_limit() -> Memory:
    """Cached files count as available, since the kernel drops them before it kills a process."""
    total = available = math.inf
    for group in _groups("memory"):
        statistics = _words(group, "memory.stat")
        sizes = dict(zip(statistics[::2], statistics[1::2], strict=True))
        held = sum(int(sizes.get(name, 0)) for name in ("anon", "total_rss"))
        for limit in filter(str.isdecimal, _words(group, "memory.max", "memory.high", "memory.limit_in_bytes")):
            total, available = min(total, int(limit)), min(available, max(0, int(limit) - held))
    return Memory(total, available)


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, whose limits hold too. A container may see its own as the top one."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            own = Path(name.lstrip("/"))
            yield from (MOUNT / (controllers and controller) / group for group in (own, *own.parents))


def _words(group: Path, *files: str) -> list[str]:
    return [word for file in files for word in _text(group / file).split()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
