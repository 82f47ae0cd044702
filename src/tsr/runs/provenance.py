"""The code, packages and hardware behind a run, and whether it may go on under others.

A run or sweep keeps the environment that it began with. Other code of the user's stops it, unless `tsr resume` was told
to allow exactly that code. Another tsr or other packages are only recorded.
"""

import json
import logging
import platform
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from pydantic import Field

import tsr
from tsr.config.init_from import find_source
from tsr.config.plain import read_json
from tsr.config.schema import RunConfig, Section
from tsr.errors import InputError, listed, require_format
from tsr.files import fingerprint_code
from tsr.imports import hash_files, imported_modules, needed_files, read_sources
from tsr.runs.data_record import record_datasets
from tsr.scope import once_per_call
from tsr.targets import Kind, locate
from tsr.tracking.artifacts import ALLOWED_CODE, CODE, CONFIG, ENVIRONMENT
from tsr.tracking.client import store_call, to_record
from tsr.tracking.record import Tag
from tsr.tracking.run import Run
from tsr.tracking.views import trial_color
from tsr.training.hardware import describe_hardware
from tsr.trust import ALWAYS, resume_command, targets_in, trusted, within

log = logging.getLogger(__name__)
FORMAT = 2
PACKAGES = (
    "torch", "pytorch-lightning", "torchmetrics", "numpy", "scipy", "numba", "llvmlite", "albumentations", "albucore",
    "simsimd", "stringzilla", "opencv-python-headless", "pillow", "pillow-heif", "optuna", "hydra-core", "omegaconf",
    "mlflow", "timm",
)  # fmt: skip
MAX_VALUES = 200_000
USERS_OWN = Kind("the user's code", packages=())
Hashes = dict[str, str]  # of source files, by their names as they are imported


class Environment(Section):
    """Format 1 has no `user_code`: its fingerprint mixes that with tsr's. Then the first resume supplies it."""

    code: dict[str, str] = Field(default_factory=dict)
    user_code: Hashes | None = None
    user_code_from_start: bool = False
    versions: dict[str, str] = Field(default_factory=dict)
    hardware: dict[str, str] = Field(default_factory=dict)

    def save(self, run: Run, name: str = ENVIRONMENT) -> None:
        run.save(name, json.dumps({"format": FORMAT, **self.model_dump()}, indent=2))

    @classmethod
    def of(cls, run: Run, name: str = ENVIRONMENT) -> Environment | None:
        if not run.has(name):
            return None
        what = f"{name} of {run.record.short_id}"
        values = read_json(run.read(name), what, MAX_VALUES)
        require_format(values.pop("format", None), FORMAT, what)
        return cls.checked(values, f"{name}: ")


def environment(configs: Iterable[RunConfig]) -> Environment:
    """This process's, without the hardware."""
    return Environment(code=code(), user_code=user_code(configs), user_code_from_start=True, versions=versions())


def record_setting(run: Run, config: RunConfig) -> None:
    """Called by the process that trains, since only it knows which code it has imported."""
    find_source(config)
    now, family = environment([config]), [run, *parent_of(run)]
    began = records_of(family)
    if changed := changed_files(now, began):
        allowed = records_of(family, ALLOWED_CODE)
        if all(changed_files(now, [permit]) for permit in allowed):
            raise refusal(changed, resume_command(run.record.handle))
        run.log(tags={Tag.CODE_CHANGED: ", ".join(changed)[:2000]})
    record_upgrade(run, began, now)
    if not run.has(ENVIRONMENT):
        hardware = describe_hardware(config.trainer.device)
        run.save(CONFIG, config.to_yaml(run.id))
        run.log_once(params=run.record.swept | config.params(), tags=_tags(hardware) | trial_color(run.record))
        record_datasets(run, [config])
        run.describe()
        keep_user_code(run, config)
        now.model_copy(update={"hardware": hardware}).save(run)


def keep_user_code(run: Run, config: RunConfig) -> None:
    """Copy the user's modules that the run has imported, as it imported them. Nothing in tsr reads the copies."""
    files = _files_of(config.model_dump())
    imported = imported_modules() if files else {}
    modules = {name: path for name, path in files.items() if path.suffix == ".py" and str(path) in imported}
    for name, source in read_sources(modules).items():
        if not run.has(copy := f"{CODE}/{name}"):
            run.save(copy, source)


def record_sweep(parent: Run, configs: Sequence[RunConfig]) -> None:
    """Its data sets, and what its trials are held to, however late they start."""
    record_datasets(parent, configs)
    environment(configs).save(parent)


def records_of(runs: Iterable[Run], name: str = ENVIRONMENT) -> list[Environment]:
    return [found for run in runs if (found := Environment.of(run, name))]


@store_call()
def parent_of(run: Run) -> list[Run]:
    parent = run.record.tags.get(Tag.PARENT)
    return [Run(run.client, to_record(run.client.get_run(parent)))] if parent else []


def changed_files(now: Environment, before: Sequence[Environment]) -> list[str]:
    """The files in use now that any of these had otherwise. A sweep's record also holds those of its other trials."""
    records = [earlier.user_code for earlier in before if earlier.user_code is not None]
    return [name for name, digest in (now.user_code or {}).items() if any(r.get(name) != digest for r in records)]


def refusal(changed: Sequence[str], command: str) -> InputError:
    return InputError(
        f"your code has changed since this was started: {listed(changed, 10)}. Restore it, or start anew. "
        f"To go on and mix the two: {command} --allow-changed-code"
    )


def changed_model_code(run: Run) -> list[str]:
    """The user's files behind a run's model that have been edited since it was trained."""
    config = RunConfig.from_yaml(run.read(CONFIG), CONFIG)
    now = Environment(user_code=hash_files(_files_of([config.model, config.preprocessing])))
    family = [run, *parent_of(run)]
    known = [*records_of([run]), *(records_of(family, ALLOWED_CODE) if Tag.CODE_CHANGED in run.record.tags else [])]
    return min((changed_files(now, [earlier]) for earlier in known), key=len, default=[])


def require_model_code(run: Run) -> None:
    """Weights mean something only with the code that they were trained with."""
    if changed := changed_model_code(run):
        raise InputError(
            f"your code has changed since run {run.record.short_id} was trained: {listed(changed, 10)}. "
            "Restore it, or if the model still computes the same, add --allow-changed-code."
        )


def record_upgrade(run: Run, began: Sequence[Environment], now: Environment) -> None:
    """Add to the run's tag, which so tells of every upgrade in its life."""
    notes = [change for earlier in began for change in _upgrades(earlier, now)]
    if now.user_code and not all(earlier.user_code_from_start for earlier in began):
        notes.append("whether the user's code had changed by then could not be checked")
    known = list(filter(None, run.record.tags.get(Tag.UPGRADED, "").split("; ")))
    if new := [note for note in dict.fromkeys(notes) if note not in known]:
        log.warning("going on after an upgrade: %s.", "; ".join(new))
        run.log(tags={Tag.UPGRADED: "; ".join(known + new)[-4000:]})


def _upgrades(before: Environment, now: Environment) -> list[str]:
    moved = {name: old for name, old in before.versions.items() if now.versions.get(name, old) != old}
    notes = [f"{name} {old} to {now.versions[name]}" for name, old in moved.items()]
    if "tsr" not in moved and (old := before.code.get("fingerprint")) not in (None, now.code["fingerprint"]):
        notes.append(f"tsr's code {old} to {now.code['fingerprint']}")
    return notes


def user_code(configs: Iterable[RunConfig]) -> Hashes:
    """The user's files that these configs need, as this process has imported them."""
    return hash_files(_files_of([config.model_dump() for config in configs]))


def _files_of(sections: object) -> dict[str, Path]:
    modules = []
    for target in sorted(set(targets_in(sections))):
        if not within(target, ALWAYS):
            with suppress(InputError):  # it has no consent, or building it will name the mistake
                locate({"_target_": target}, USERS_OWN, target)  # imports it, which may add to the search path
                modules.append(target.rpartition(".")[0])
    return needed_files(modules, trusted().folders)


def _tags(hardware: Mapping[str, str]) -> dict[str, str]:
    git = {f"mlflow.source.git.{key}": code()[key] for key in ("commit", "dirty") if key in code()}
    return (
        git
        | {f"version.{name}": value for name, value in versions().items()}
        | {f"hardware.{name}": value for name, value in hardware.items()}
    )


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "tsr": tsr.__version__}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):  # conda names some of them otherwise
            found[name] = version(name)
    return found


@once_per_call
def code() -> dict[str, str]:
    """A hash of tsr's source, and the working directory's commit, if it has one."""
    described = {"fingerprint": _own_fingerprint()}
    if commit := _git("rev-parse", "--verify", "HEAD"):
        described |= {"commit": commit, "dirty": str(bool(_git("status", "--porcelain"))).lower()}
    return described


@cache
def _own_fingerprint() -> str:
    """Of the code that this process has imported, whatever becomes of its files."""
    return fingerprint_code(Path(tsr.__file__).parent)


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", "--no-optional-locks", *arguments], capture_output=True).stdout.decode().strip()
    except OSError:
        return ""
