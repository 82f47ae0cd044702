"""`tsr.train`, `tsr.sweep`, `tsr.extend` and `tsr.results`: what the commands do, as functions. The commands call them.

A config is composed in the caller's process, and trained in one of tsr's own. So nothing that the caller has imported,
seeded or set can change a result, and nothing that training sets stays behind.

Imports wait until they are needed, so that a misspelt key is answered at once.
"""

import shlex
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from tsr.errors import InputError, TsrError
from tsr.interrupts import deferring_ctrl_c, is_own_process
from tsr.outcomes import Run, Sweep, table_of
from tsr.own_process import in_own_process
from tsr.progress import show_logs
from tsr.scope import call_scope
from tsr.sweeps.launchers.fork_server import expect_workers
from tsr.tracking.record import FINISHED, SWEEP, Tag, ranked
from tsr.trust import Folders, Trust, trusted, trusting

if TYPE_CHECKING:
    import pandas as pd

    from tsr.config.plan import Plan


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
    """Train one run, as `tsr train` does, and log it to the same store.

    It trains in a new process, so your own components must be in files, and a script needs no main guard.
    Ctrl-C marks the run KILLED and raises KeyboardInterrupt. `tsr resume` then continues it.

    Args:
        overrides: each as on the command line, such as "model=lenet" or "optimizer.lr=0.003".
        config_dir: a folder, or several, with your own configs and code.
        config_name: your own primary config in that folder, if it is not `config.yaml`.
        trust: installed modules that a model file in `init_from` may name.

    Returns:
        The finished run, with `id`, `metrics`, `config`, `curves` and `load()`.

    Raises:
        tsr.errors.InputError: the config or the data is wrong. No run was made.
        tsr.errors.TsrError: the run failed. A note on the error gives the traceback of its cause.

    Example:
        >>> run = tsr.train("model=lenet", "loss=focal", "trainer.max_epochs=5")
        >>> run.metrics["val_f1"]
        >>> run.curves.plot(y=["train_acc", "val_acc"])
        >>> run.load().predict("photo.jpg")
    """
    plan, consent = _plan(overrides, config_dir, config_name, trust, multirun=False)
    if plan.is_sweep:
        raise IsSweepError("this experiment holds a sweep. Run it with tsr.sweep.")
    return _carry_out(_train, plan, consent)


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
    plan, consent = _plan(overrides, config_dir, config_name, trust, multirun=True)
    named = ["--config-name", config_name] if config_name else []
    command = shlex.join(["tsr", "train", "-m", *consent.flags(), *named, *overrides])
    done = _carry_out(partial(_sweep, command=command), plan, consent)
    if done.status != FINISHED:
        raise SweepError(done)
    return done


def extend(
    reference: str | Run | Sweep,
    *overrides: str,
    config_dir: Folders = None,
    trust: str | Iterable[str] = (),
    force: bool = False,
    allow_changed_code: bool = False,
    allow_job_commands: bool = False,
) -> Run | Sweep:
    """Add to a sweep, or train a finished run on, as `tsr extend` does.

    Args:
        reference: a run or a sweep, or its name or id.
        overrides: for a grid, values to add, such as "seed=3,4". For a search, seeds or "hydra.sweeper.n_trials=40".
            For a run, "trainer.max_epochs=30". Epochs and trials are totals.
        config_dir: the folder with your own configs and code. A `Run` or a `Sweep` remembers it.
        trust: installed modules that the saved configs may name.
        force: take over a sweep that another machine left RUNNING.
        allow_changed_code: go on although your code has changed, and mark each run that trains with the new code.
        allow_job_commands: let a Slurm sweep that you did not start run the commands in its settings.

    Returns:
        The same sweep with all its trials, or a new run.

    Raises:
        tsr.errors.InputError: it cannot be extended so. Nothing was changed.
        tsr.SweepError: some trials failed. Its attribute `sweep` has the results of the others.

    Example:
        >>> sweep = tsr.sweep("loss=cross_entropy,focal", "seed=0,1,2")
        >>> sweep = tsr.extend(sweep, "seed=3,4")
        >>> longer = tsr.extend(sweep.best, "trainer.max_epochs=30")
    """
    if not isinstance(reference, str | Run | Sweep):
        raise InputError(f"tsr.extend takes a run, a sweep, or a name or id, and not {reference!r:.80}.")
    _require_texts(overrides)
    if not overrides:
        raise InputError("say what to add, such as seed=3,4, hydra.sweeper.n_trials=40 or trainer.max_epochs=30.")
    with trusting(config_dir, trust):
        if not isinstance(reference, str):
            reference.consent.pass_on()
        wanted, uri = (reference, None) if isinstance(reference, str) else (reference.id, reference.store)
        work = partial(_extend, wanted, uri, overrides, trusted(), force, allow_changed_code, allow_job_commands)
    done = work() if is_own_process() else in_own_process(work, stop_with_caller=False)  # Slurm's jobs go on
    if isinstance(done, Sweep) and done.status != FINISHED:
        raise SweepError(done)
    return done


def results(reference: str | Run | Sweep | None = None) -> "pd.DataFrame":
    """A table of runs from the store, the best by validation first.

    Args:
        reference: a sweep's name or id, the start of an id, or "latest" for the newest sweep; or a single run's.
            By default,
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
    from tsr.tracking.store import open_store

    if not isinstance(reference, str | Run | Sweep | None):
        raise InputError(f"tsr.results takes a name or an id, as text, and not {reference!r:.80}.")
    with call_scope():
        store = open_store(uri=reference.store if isinstance(reference, Run | Sweep) else None)
        if reference is None:
            return table_of(ranked(store.trainings()))
        wanted = reference if isinstance(reference, str) else reference.id
        found = store.find(wanted, SWEEP if wanted == "latest" else None).record
        return table_of(ranked(store.trials(found)) if found.is_sweep else [found])


def _require_texts(overrides: tuple[str, ...]) -> None:
    for wrong in (override for override in overrides if not isinstance(override, str)):
        raise InputError(f"an override is text, such as 'model=lenet', and not {wrong!r:.80}. Unpack a list with *.")


def _plan(
    overrides: tuple[str, ...], folders: Folders, config_name: str | None, modules: str | Iterable[str], multirun: bool
) -> tuple[Plan, Trust]:
    _require_texts(overrides)
    with deferring_ctrl_c(), trusting(folders, modules):  # an import that is cut short may stay broken
        from tsr.config.compose import Composer
        from tsr.config.plan import make_plan

        show_logs()
        return make_plan(Composer(trusted().folders, config_name), overrides, multirun), trusted()


def _carry_out[Result](work: Callable[[Plan], Result], plan: Plan, consent: Trust) -> Result:
    if is_own_process():
        return _with_code(work, plan, consent)
    return in_own_process(partial(_with_code, work, plan, consent), stop_with_caller=not plan.on_slurm)


def _with_code[Result](work: Callable[[Plan], Result], plan: Plan, consent: Trust) -> Result:
    """Note the user's code as it is imported, since reading the data leaves time to edit it."""
    if plan.is_sweep and not plan.on_slurm:
        expect_workers()
    from tsr.runs.provenance import user_code
    from tsr.runs.rehearsal import try_components

    consent.pass_on()
    for trial in plan.trials if consent.folders else ():
        try_components(trial.config)  # which imports what it needs only as it runs
    user_code(trial.config for trial in plan.trials)
    return work(plan)


def _train(plan: Plan) -> Run:
    from tsr.runs.preflight import preflight
    from tsr.runs.train import train_new
    from tsr.tracking.store import open_store

    (trial,) = plan.with_configs(preflight([plan.trials[0].config])).trials
    store = open_store(create=True)
    return Run(
        train_new(store, trial.config, {Tag.COMMAND: trial.command()}, plan.given_name), store.reference, trusted()
    )


def _sweep(plan: Plan, command: str) -> Sweep:
    from tsr.sweeps.start import start_sweep

    started = start_sweep(plan, command)
    return Sweep(started.run(), started.ranking, started.store.reference, trusted())


def _extend(reference: str, uri: str | None, overrides: tuple[str, ...], consent: Trust, *allowed: bool) -> Run | Sweep:
    from tsr.config.plan import typed_name
    from tsr.runs.extend import extend_run
    from tsr.runs.resume import Permits
    from tsr.sweeps.extend import extend_sweep
    from tsr.tracking.finding import last_started
    from tsr.tracking.store import open_store

    consent.pass_on()
    name, lines = typed_name(overrides)
    store = open_store(uri=uri)
    found = store.find(reference, None, latest=lambda: last_started(store))
    command = " ".join(["tsr extend", found.record.reference, shlex.join([*consent.flags(), *overrides])])
    if not found.record.is_sweep:
        return Run(extend_run(store, found, lines, name, command, Permits(*allowed)), store.reference, trusted())
    done = extend_sweep(store, found, lines, name, command, Permits(*allowed))
    return Sweep(done.parent.record, done.ranking, store.reference, trusted())
