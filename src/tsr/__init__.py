"""Config-driven experiments in traffic sign recognition."""

import importlib
import os
import random
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tsr.cgroups import cpu_quota
from tsr.errors import InputError
from tsr.trust import Folders, trusting

if TYPE_CHECKING:
    from tsr.api import SweepError, extend, results, sweep, train
    from tsr.inference.recogniser import Recogniser
    from tsr.outcomes import Run, Sweep

__version__ = "0.2.0.dev0"
__all__ = ["Run", "Sweep", "SweepError", "extend", "load", "results", "sweep", "train"]

# These libraries call home unless told otherwise before they are imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Otherwise torch and NumPy start a thread for each core of a container's host.
if (_quota := cpu_quota()) < (os.process_cpu_count() or 1):
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, int(_quota))))


def load(
    model: str | os.PathLike[str] | None = None,
    whole: bool = False,
    config_dir: Folders = None,
    trust: str | Iterable[str] = (),
) -> "Recogniser":
    """The model in a file, or else the one that ships with tsr, ready to `predict`.

    Args:
        model: a `model.safetensors`, as `tsr export` writes it.
        whole: take each photo as it is, without detecting the sign.
        config_dir: the folder that holds the code of a model of your own, which is then trusted.
        trust: installed modules that the file may name.

    Example:
        >>> tsr.load().predict("photo.jpg").top[0].name
        'Stop'
    """
    from tsr.inference.classifier import Classifier
    from tsr.inference.recogniser import SHIPPED, Recogniser

    if not isinstance(model, str | os.PathLike | None):
        raise InputError(f"tsr.load takes the path of a model file, and not {model!r:.80}. A run has its own load().")
    with trusting(config_dir, trust, stay_importable=True):
        return Recogniser(Classifier.from_file(SHIPPED if model is None else Path(model).expanduser()), whole)


def __getattr__(name: str) -> object:
    """The rest is imported on first use, so that `tsr --help` and `tsr.load` do not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'tsr' has no attribute '{name}'")
    state = random.getstate()  # rich draws a number as it is imported
    api = importlib.import_module("tsr.api")
    random.setstate(state)
    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
