"""The code, packages and hardware behind a run."""

import json
import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tsr
from tsr.components import trusted_folders
from tsr.files import fingerprint_code
from tsr.runs.artifacts import CONFIG, ENVIRONMENT
from tsr.runs.config import RunConfig
from tsr.tracking.run import Run
from tsr.training.hardware import describe_hardware

FORMAT = 1
PACKAGES = (
    "torch", "pytorch-lightning", "numpy", "albumentations", "opencv-python-headless", "pillow",
    "hydra-core", "omegaconf", "mlflow",
)  # fmt: skip


def record_setting(run: Run, config: RunConfig) -> None:
    """A resumed run keeps the params and environment that it began with."""
    if not run.has(ENVIRONMENT):
        run.save(CONFIG, config.to_yaml())
        run.log_once(params=config.params(), tags=environment_tags(config.trainer.device))
        run.save(ENVIRONMENT, json.dumps(environment(config.trainer.device), indent=2))


def environment(device: str) -> dict[str, Any]:
    return {"format": FORMAT, "code": code(), "versions": versions(), "hardware": describe_hardware(device)}


def environment_tags(device: str) -> dict[str, Any]:
    git = {f"mlflow.source.git.{key}": code()[key] for key in ("commit", "dirty") if key in code()}
    return (
        git
        | {f"version.{name}": value for name, value in versions().items()}
        | {f"hardware.{name}": value for name, value in describe_hardware(device).items()}
    )


@cache
def versions() -> dict[str, str]:
    found = {name: version(name) for name in PACKAGES}
    return {"python": platform.python_version(), "tsr": tsr.__version__, **found}


@cache
def code() -> dict[str, str]:
    """A hash of tsr's and the user's source, and the working directory's commit, if it has one."""
    described = {"fingerprint": fingerprint_code(Path(tsr.__file__).parent, *trusted_folders)}
    if commit := _git("rev-parse", "--verify", "HEAD"):
        described |= {"commit": commit, "dirty": str(bool(_git("status", "--porcelain"))).lower()}
    return described


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", "--no-optional-locks", *arguments], capture_output=True).stdout.decode().strip()
    except OSError:
        return ""
