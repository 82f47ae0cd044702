"""The metric that a report ranks by, from the name that its user gave."""

from collections.abc import Sequence

from tsr.errors import InputError, TsrError, suggest
from tsr.monitor import Monitor
from tsr.tracking.artifacts import CONFIG
from tsr.tracking.record import RunRecord
from tsr.tracking.store import Store

HIGHER_IS_BETTER = {"val_acc": True, "val_f1": True, "val_loss": False}


def chosen_monitor(store: Store, trials: Sequence[RunRecord], wanted: str) -> Monitor:
    """`wanted` is like val_f1 or f1. After a colon may follow max or min, for a metric that does not say."""
    name, _, mode = wanted.partition(":")
    if mode not in ("", "max", "min"):
        raise InputError(f"--metric is '{wanted}', but only max or min may follow the colon.")
    name = _logged_name(trials, name)
    logged = [trial for trial in trials if name in trial.metrics]
    _require_one_meaning(logged, name)
    known = {trial.monitor.higher_is_better for trial in logged if trial.monitor.name == name}
    higher = HIGHER_IS_BETTER.get(name, known.pop() if len(known) == 1 else None)
    if higher is None:
        higher = mode == "max" if mode else _own_direction(store, logged[0], name)
    if mode not in ("", (monitor := Monitor(name, higher)).mode):
        raise InputError(f"--metric is '{wanted}', but a {'higher' if higher else 'lower'} {name} is better.")
    return monitor


def _logged_name(trials: Sequence[RunRecord], wanted: str) -> str:
    names = set().union(*(trial.metrics for trial in trials))
    known = [name for name in names if name.startswith("val_") and not name.endswith("_se") and name != "val_images"]
    for name in (wanted, f"val_{wanted}"):
        if name in known:
            return name
    if not known:
        raise InputError(f"--metric is '{wanted}', but none of these runs has a validation score. Leave it out.")
    split, _, rest = wanted.partition("_")
    if split in ("test", "train"):
        why = (
            "a choice made on test scores makes them too good"
            if split == "test"
            else "training scores reward overfitting"
        )
        raise InputError(
            f"--metric is '{wanted}', but only validation may rank: {why}. {suggest(f'val_{rest}', known)}"
        )
    offer = suggest(wanted if split == "val" else f"val_{wanted}", known)
    raise InputError(f"--metric is '{wanted}', which is not a validation metric of these runs. {offer}")


def _require_one_meaning(trials: Sequence[RunRecord], name: str) -> None:
    key = f"metrics.{name.removeprefix('val_')}"
    if len({frozenset(item for item in t.params.items() if item[0].startswith(f"{key}.")) for t in trials}) > 1:
        raise InputError(f"the runs differ in '{key}', so {name} cannot rank them. Choose another metric.")


def _own_direction(store: Store, trial: RunRecord, name: str) -> bool:
    """Only the torchmetrics metric itself knows, so this takes torch."""
    from tsr.config.schema import RunConfig
    from tsr.tasks.registry import task_of

    try:
        config = RunConfig.from_yaml(store.run(trial.id).read(CONFIG), CONFIG)
        return task_of(config.changed("trainer", monitor=name, monitor_mode=None)).monitor.higher_is_better
    except TsrError as error:
        raise InputError(f"cannot tell if a higher {name} is better. Say --metric {name}:max or {name}:min.") from error
