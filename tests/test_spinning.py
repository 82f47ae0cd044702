"""OpenMP's threads spin only while nothing else wants the cores."""

import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch  # noqa: F401 (it loads OpenMP)
from cli import wait_until

from tsr.training import spinning

pytestmark = pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="it needs Linux's statistics")


def test_the_sleeping_team_comes_with_contest_and_goes_after_a_calm(monkeypatch):
    looks, process = queue.Queue(), psutil.Process()

    def contested(_):
        while (look := looks.get()) is not None:
            yield look
            looks.task_done()

    def native():
        return {thread.id for thread in process.threads()} - {thread.native_id for thread in threading.enumerate()}

    monkeypatch.setattr(spinning, "_contested", contested)
    before = native()
    threading.Thread(target=spinning._watch, args=(None,), daemon=True).start()
    for look in (False, True, False, False, True, False, False):
        looks.put(look)
    looks.join()
    team = native() - before
    assert len(team) >= os.process_cpu_count()
    looks.put(False)
    looks.put(None)
    wait_until(lambda: not team & native())


@pytest.mark.slow
@pytest.mark.skipif(os.process_cpu_count() < 2, reason="with one core, nothing spins")
def test_threads_sleep_between_operations_beside_a_busy_program():
    program = """import os, resource, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import subprocess, sys, torch
from tsr.training.hardware import set_up_process

def sleeps():
    before, x = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw, torch.ones(2**17)
    for _ in range(200):
        x.add_(1)
        sum(range(5000))
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before

torch.set_num_threads(2)
print(sleeps())
busy = [subprocess.Popen(["timeout", "60", sys.executable, "-c", "while True: pass"]) for _ in range(2)]
set_up_process("cpu", 2)
end = time.monotonic() + 2
while time.monotonic() < end:
    sleeps()
print(sleeps())
for process in busy:
    process.terminate()"""
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    output = subprocess.run([sys.executable, "-c", program], env=environment, stdout=subprocess.PIPE, check=True).stdout
    spinning, sleeping = map(int, output.split())
    assert sleeping > max(100, spinning)
