"""Sweeps on a cluster with limits, which stand-ins for Slurm's commands enforce. Their jobs end without running."""

import os
from collections import Counter

import pytest
from cli import TINY

from tsr.tracking.owner import ticket_of
from tsr.tracking.record import Tag

SWEEP = ("train", "-m", "hydra/launcher=submitit_slurm", "hydra.launcher.allow_sqlite=true", *TINY, "seed=range(7)")
NO_PAUSES = "import time; time.sleep = lambda seconds: None"
COMMANDS = {
    "srun": "",
    "scontrol": 'echo "ClusterName = test"; echo "MaxArraySize            = $STATED"',
    "sbatch": r"""
        if [ "$1" = --test-only ]; then script="$* $(cat)"; else script=$(cat "$1"); fi
        last=$(echo "$script" | sed -n 's/.*--array=0-\([0-9]*\).*/\1/p')
        name=$(echo "$script" | sed -n 's/.*--job-name=//p')
        refuse() { echo "sbatch: error: $1" >&2; echo "$1" >> refusals; exit 1; }
        [ ${last:-0} -lt $ARRAY ] || refuse "Invalid job array specification"
        [ $(($(wc -l < queue) + ${last:-0})) -lt $JOBS ] || refuse QOSMaxSubmitJobPerUserLimit
        [ "$1" != --test-only ] || exit 0
        for place in $(seq 0 ${last:-0}); do echo "$$_$place $place PENDING $name" | tee -a sent >> queue; done
        echo "$SBATCH_EXPORT" > exported
        echo "Submitted batch job $$"
        """,
    "squeue": "cat queue; sed -i 1d queue",
}


@pytest.fixture
def cluster(trained, monkeypatch):
    for name, text in COMMANDS.items():
        trained.write(f"bin/{name}", f"#!/bin/sh\n{text}").chmod(0o755)
    monkeypatch.setenv("PATH", f"{trained.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    trained.write("queue", "")
    return trained


def arrays(cluster):
    """The sizes of those that were accepted, after checking that each trial got one job."""
    jobs = [line.split() for line in (cluster.folder / "sent").read_text().splitlines()]
    (cluster.folder / "sent").unlink()
    tickets = [ticket_of(run.record.tags[Tag.OWNER]) for run in cluster.sweep()[1]]
    assert len(tickets) == 7 and tickets == [(name, int(place)) for _, place, _, name in jobs]
    return list(Counter(name for name, _ in tickets).values())


@pytest.mark.slow
def test_a_sweep_and_its_resumption_stay_within_the_limits(cluster):
    options = {"status": 1, "before": NO_PAUSES}
    cluster.tsr(*SWEEP, **options, STATED=3, ARRAY=3, JOBS=100, SBATCH_EXPORT="NONE")
    assert arrays(cluster) == [3, 3, 1] and not (cluster.folder / "refusals").exists()
    assert (cluster.folder / "exported").read_text() == "ALL\n"

    cluster.tsr("resume", "latest", **options, STATED=1001, ARRAY=4, JOBS=100)
    assert arrays(cluster) == [3, 3, 1]

    cluster.write("queue", "".join(f"{job} N/A RUNNING other\n" for job in range(6)))
    assert "follow as jobs end" in cluster.tsr("resume", "latest", **options, STATED=1001, ARRAY=1001, JOBS=2).err
    assert max(arrays(cluster)) <= 2


def test_a_limit_that_waiting_cannot_meet_is_refused(cluster):
    assert "QOSMaxSubmitJobPerUserLimit" in cluster.refuses(*SWEEP, STATED=1001, ARRAY=1001, JOBS=0)


@pytest.mark.slow
def test_a_stored_sweeps_commands_run_only_for_a_user_who_agreed_to_them(cluster, tmp_path):
    options = {"before": NO_PAUSES, "STATED": 9, "ARRAY": 9, "JOBS": 9}
    cluster.tsr(*SWEEP, "seed=0", "hydra.launcher.setup=['module load cuda']", status=1, **options)
    cluster.tsr("resume", "latest", status=1, **options)
    options["TSR_CACHE"] = tmp_path / "someone else's"
    assert "module load cuda" in cluster.refuses("resume", "latest", **options)
    cluster.tsr("resume", "latest", "--allow-job-commands", status=1, **options)
    assert len((cluster.folder / "sent").read_text().splitlines()) == 3
