"""What `mlflow models serve` runs: photos in base64 go in, and the answers of `tsr predict --json` come out."""

import base64
import binascii
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tsr.components import trust
from tsr.errors import InputError, require_format
from tsr.files import write_files
from tsr.inference.classifier import Classifier
from tsr.inference.recogniser import Recogniser

FORMAT = 1


class Served:
    def __init__(self, recogniser: Recogniser) -> None:
        self.recogniser = recogniser

    def predict(self, photos: Any) -> list[dict[str, Any]]:
        """For a list, a column or a table of encoded photos. A string is never taken for a path."""
        values = list(photos.values()) if isinstance(photos, dict) else photos
        return [self._answer(photo) for photo in np.asarray(values, object).ravel()]

    def _answer(self, photo: Any) -> dict[str, Any]:
        try:
            content = photo if isinstance(photo, bytes) else base64.b64decode(str(photo))
            return self.recogniser.predict(content).to_dict()
        except InputError as error:
            return {"error": str(error)}
        except (binascii.Error, ValueError):
            return {"error": "this is not an image file in base64."}


def write_folder(folder: Path, model: bytes, whole: bool, code: Sequence[Path]) -> None:
    """`code` are the user's folders, whose Python files the model may need."""
    write_files(folder, {"model.safetensors": model, "serving.json": json.dumps({"format": FORMAT, "whole": whole})})
    for source in code:
        for file in [*source.glob("*.py"), *(p for i in source.glob("*/__init__.py") for p in i.parent.rglob("*.py"))]:
            (target := folder / "code" / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this, by this name."""
    folder = Path(path)
    settings = json.loads((folder / "serving.json").read_text())
    require_format(settings.get("format"), FORMAT, "the registered model")
    if (folder / "code").is_dir():
        trust(folder / "code")
    return Served(Recogniser(Classifier.from_file(folder / "model.safetensors"), settings["whole"]))
