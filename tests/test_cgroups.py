"""A container's limits, in the files that each version of Linux's control groups has."""

import os
import subprocess
import sys

import pytest

from tsr import cgroups
from tsr.data.memory import available_memory, usable_memory
from tsr.processes import usable_cores

MB = 2**20
LAYOUTS = {
    "version 2, in a container": (
        "0::/",
        {"cpu.max": "150000 100000", "memory.max": 900 * MB, "memory.high": "max"}
        | {"memory.stat": f"anon {300 * MB}\nfile {500 * MB}\n"},
    ),
    "version 2, with limits above the process's own group": (
        "0::/user.slice/job/step",
        {"user.slice/cpu.max": "150000 100000", "user.slice/job/step/cpu.max": "max 100000"}
        | {"user.slice/job/memory.high": 900 * MB, "user.slice/job/memory.stat": f"anon {300 * MB}"}
        | {"user.slice/job/step/memory.max": 2000 * MB},
    ),
    "version 1, in a container": (
        "4:memory:/docker/a1\n2:cpu,cpuacct:/docker/a1\n1:name=systemd:/docker/a1\n0::/",
        {"cpu/cpu.cfs_quota_us": 150000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 900 * MB}
        | {"memory/memory.stat": f"rss {MB}\ntotal_rss {300 * MB}\ntotal_cache {500 * MB}\n"},
    ),
}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def write(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limits_hold(confine, layout):
    confine(*LAYOUTS[layout])
    assert (usable_cores(), usable_memory(), available_memory()) == (1, 900 * MB, 600 * MB)


def test_without_limits_the_whole_machine_is_used(confine):
    assert usable_cores() == os.process_cpu_count()
    confine("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory.max": "max"})
    assert usable_cores() == os.process_cpu_count()
    assert 1000 * MB < available_memory() < usable_memory()


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="no quota is less than one core")
def test_libraries_are_told_of_a_quota():
    program = """import importlib, os, tsr, tsr.cgroups
os.environ.pop("OMP_NUM_THREADS", None)
tsr.cgroups.cpu_quota = lambda: 1.5
importlib.reload(tsr)
import torch
assert torch.get_num_threads() == 1"""
    subprocess.run([sys.executable, "-c", program], check=True)
