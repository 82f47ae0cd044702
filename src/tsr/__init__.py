"""Config-driven experiments in traffic sign recognition."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tsr.inference.recogniser import Recogniser

__version__ = "0.2.0.dev0"

# These libraries call home unless told otherwise before they are imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load(
    model: str | os.PathLike[str] | None = None, whole: bool = False, config_dir: str | os.PathLike[str] | None = None
) -> "Recogniser":
    """The model in a file, or else the one that ships with tsr, ready to `predict`.

    With `whole` it takes each photo as it is, without finding the sign. `config_dir` holds the code of a model of your
    own, and is then trusted.
    """
    from pathlib import Path

    from tsr.components import trust
    from tsr.inference.classifier import Classifier
    from tsr.inference.recogniser import SHIPPED, Recogniser

    if config_dir:
        trust(Path(config_dir))
    return Recogniser(Classifier.from_file(SHIPPED if model is None else Path(model).expanduser()), whole)
