"""`tsr.train`, `tsr.sweep` and `tsr.results`: what the commands do, as functions. `tsr train` calls them.

Imports wait until they are needed, so that a misspelt key is answered at once.
"""

import shlex
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tsr.errors import InputError, TsrError
from tsr.interrupts import borrowing_interrupts, is_own_process
from tsr.outcomes import Run, Sweep, table_of
from tsr.own_process import in_own_process
from tsr.progress import show_logs
from tsr.tracking.record import FINISHED, Tag, ranked
from tsr.trust import Folders, Trust, trusted, trusting

if TYPE_CHECKING:
    import pandas as pd

    from tsr.config.plan import Plan

_training = threading.RLock()  # torch's random generator belongs to the process


class IsSweepError(InputError):
    """`tsr.train` was given an experiment that holds a grid or a search."""


class SweepError(TsrError):
    """Some trials did not finish. `sweep` has the results of the others."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        self.sweep = sweep

    def __str__(self) -> str:
        return f"{self.sweep.record.cause or 'the sweep was deleted'}. To try them again: {self.sweep.resume_command}"


def train(
    *overrides: str, config_dir: Folders = None, config_name: str | None = None, trust: str | Iterable[str] = ()
) -> Run:
    """Train one run in this process, as `tsr train` does, and log it to the same store.

    Ctrl-C marks the run KILLED and raises KeyboardInterrupt. `tsr resume` then continues it.

    Args:
        overrides: each as on the command line, such as "model=lenet" or "optimizer.lr=0.003".
        config_dir: a folder, or several, with your own configs and code. Its modules are imported anew for each call.
        config_name: your own primary config in that folder, if it is not `config.yaml`.
        trust: installed modules that a model file in `init_from` may name.

    Returns:
        The finished run, with `id`, `metrics`, `config`, `curves` and `load()`.

    Raises:
        tsr.errors.InputError: the config or the data is wrong. No run was made.
        tsr.errors.TsrError: the run failed. The exception that caused it is chained.

    Example:
        >>> run = tsr.train("model=lenet", "loss=focal", "trainer.max_epochs=5")
        >>> run.metrics["val_f1"]
        >>> run.curves.plot(y=["train_acc", "val_acc"])
        >>> run.load().predict("photo.jpg")
    """
    with _call(overrides, config_dir, trust):
        if (plan := _plan(overrides, config_name, multirun=False)).is_sweep:
            raise IsSweepError("this experiment holds a sweep. Run it with tsr.sweep.")
        from tsr.runs.preflight import preflight
        from tsr.runs.train import train_new
        from tsr.tracking.store import open_store
        from tsr.training.hardware import restoring_process

        with _training, restoring_process():
            _note_code(plan)
            (trial,) = plan.with_configs(preflight([plan.trials[0].config])).trials
            store = open_store(create=True)
            return Run(train_new(store, trial.config, {Tag.COMMAND: trial.command()}), store.reference, trusted())


def sweep(
    *overrides: str, config_dir: Folders = None, config_name: str | None = None, trust: str | Iterable[str] = ()
) -> Sweep:
    """Run a grid or a search, as `tsr train -m` does, and wait for it.

    The trials run in other processes, so a script needs no `if __name__ == "__main__"`, and your own components must
    be in files. Ctrl-C marks the sweep and its running trials KILLED, and raises KeyboardInterrupt.

    Args:
        overrides: each as on the command line. Commas give several values, as in "seed=0,1,2".
        config_dir: a folder, or several, with your own configs and code.
        config_name: your own primary config in that folder, if it is not `config.yaml`.
        trust: installed modules that a model file in `init_from` may name.

    Returns:
        The finished sweep, with `id`, `trials`, `best` and `report()`.

    Raises:
        tsr.errors.InputError: some trial's config or data is wrong. No run was made.
        tsr.SweepError: some trials failed. Its attribute `sweep` has the results of the others.

    Example:
        >>> sweep = tsr.sweep("loss=cross_entropy,focal", "seed=0,1,2", "trainer.monitor=val_f1")
        >>> sweep.trials.groupby("loss")["val_f1"].mean()
        >>> sweep.best.config.loss
        >>> sweep.report()
    """
    with _call(overrides, config_dir, trust):
        arguments = overrides, config_name, trusted()
        # Trials are forked, which is safe only in a process where nothing has started torch's threads.
        done = _sweep(*arguments) if is_own_process() else in_own_process(_sweep, *arguments)
    if done.status != FINISHED:
        raise SweepError(done)
    return done


def results(reference: str | Run | Sweep | None = None) -> "pd.DataFrame":
    """A table of runs from the store, the best by validation first.

    Args:
        reference: a sweep's id, the start of one, or "latest" for the newest sweep; or a single run's id. By default,
            every training run.

    Returns:
        A row for each run. The columns are `run_id`, `name` and `status`, then each param under the key that overrides
        it (`loss`, `optimizer.lr`), and then each metric (`val_f1`).

    Raises:
        tsr.errors.InputError: there is no such run, or no store.

    Example:
        >>> table = tsr.results("latest")
        >>> table.pivot_table("val_f1", index="loss", columns="seed")
    """
    from tsr.tracking.record import SWEEP
    from tsr.tracking.store import open_store

    with trusting(None, ()):
        store = open_store()
        if reference is None:
            return table_of(ranked(store.trainings()))
        wanted = reference if isinstance(reference, str) else reference.id
        found = store.find(wanted, SWEEP if wanted == "latest" else None).record
        return table_of(ranked(store.trials(found)) if found.is_sweep else [found])


@contextmanager
def _call(overrides: tuple[str, ...], config_dir: Folders, trust: str | Iterable[str]) -> Iterator[None]:
    for wrong in (override for override in overrides if not isinstance(override, str)):
        raise InputError(f"an override is text, such as 'model=lenet', and not {wrong!r:.80}. Unpack a list with *.")
    with trusting(config_dir, trust):
        show_logs()
        with borrowing_interrupts():
            yield


def _plan(overrides: tuple[str, ...], config_name: str | None, multirun: bool) -> "Plan":
    from tsr.config.compose import Composer
    from tsr.config.plan import make_plan

    return make_plan(Composer(trusted().folders, config_name), overrides, multirun)


def _note_code(plan: "Plan") -> None:
    """Note the user's code as it is imported, since reading the data leaves time to edit it."""
    from tsr.runs.provenance import user_code
    from tsr.runs.rehearsal import try_components

    for trial in plan.trials if trusted().folders else ():
        try_components(trial.config)  # which imports what it needs only as it runs
    user_code(trial.config for trial in plan.trials)


def _sweep(overrides: tuple[str, ...], config_name: str | None, consent: Trust) -> Sweep:
    consent.pass_on()
    plan = _plan(overrides, config_name, multirun=True)
    from tsr.sweeps.sweep import start_sweep

    _note_code(plan)
    named = ["--config-name", config_name] if config_name else []
    started = start_sweep(plan, shlex.join(["tsr", "train", "-m", *consent.flags(), *named, *overrides]))
    return Sweep(started.run(), started.ranking, started.store.reference, trusted())
