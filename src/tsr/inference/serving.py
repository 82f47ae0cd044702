"""What `mlflow models serve` runs: photos go in, and the answers of `tsr predict --json` come out."""

import base64
import json
import shutil
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from tsr.errors import InputError, require_format
from tsr.files import write_files
from tsr.inference.classifier import Classifier
from tsr.inference.recogniser import Recogniser
from tsr.trust import Trust, trusting

FORMAT = 1
NO_IMAGE = {"error": "this is neither an image file in base64, nor height × width × RGB integers from 0 to 255."}


class Served:
    def __init__(self, recogniser: Recogniser) -> None:
        self.recogniser = recogniser

    def predict(self, data: Any) -> list[dict[str, Any]]:
        """One answer or error for each row of a list or a table. A string is never taken for a path."""
        return [self._answer_row(cells) for cells in _rows(data)]

    def _answer_row(self, cells: list[Any]) -> dict[str, Any]:
        """The photo may be in any column, beside others such as an id."""
        answers = [self._answer(cell) for cell in sorted(cells, key=_length, reverse=True)]  # the likeliest first
        good = [answer for answer in answers if "error" not in answer]
        if len(good) > 1:
            return {"error": f"this row has {len(good)} images. Send one in each row."}
        return [*good, *answers, NO_IMAGE][0]

    def _answer(self, cell: Any) -> dict[str, Any]:
        try:
            return self.recogniser.predict(_photo(cell)).to_dict()
        except InputError as error:
            return {"error": str(error)}
        except ValueError:
            return NO_IMAGE


def _rows(data: Any) -> list[list[Any]]:
    """The cells of each row, from what MLflow makes of a request: a DataFrame, columns, records or an array."""
    if hasattr(data, "itertuples"):
        return [list(row) for row in data.itertuples(index=False)]
    if isinstance(data, dict):
        return [list(row) for row in zip_longest(*map(_items, data.values()))]
    return [list(row.values()) if isinstance(row, dict) else _cells(row) for row in _items(data)]


def _items(values: Any) -> list[Any]:
    """A lone value is a list of one, and so are the pixels of one colour image."""
    if isinstance(values, list | tuple):
        return list(values)
    array = np.asarray(values, object if isinstance(values, str | bytes) else None)
    if array.ndim == 3 and array.shape[2] in (1, 3, 4) and array.dtype.kind in "iuf":
        return [array]
    return list(array) if array.ndim else [array.item()]


def _cells(row: Any) -> list[Any]:
    """A sequence with text or bytes in it is a row of a table. Any other is taken for pixels."""
    is_sequence = isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1
    return list(row) if is_sequence and any(isinstance(cell, str | bytes) for cell in row) else [row]


def _length(cell: Any) -> int:
    return len(cell) if isinstance(cell, str | bytes | list) else getattr(cell, "nbytes", 0)


def _photo(cell: Any) -> bytes | np.ndarray:
    if isinstance(cell, np.ndarray) and not cell.ndim:
        cell = cell.item()
    if isinstance(cell, str | bytes):
        return base64.b64decode(cell) if isinstance(cell, str) else cell
    array = np.asarray(cell)
    if array.ndim not in (2, 3) or array.dtype.kind not in "iu" or array.min() < 0 or array.max() > 255:
        raise ValueError
    return array.astype(np.uint8)


def write_folder(folder: Path, model: bytes, whole: bool, consent: Trust) -> None:
    """With the Python files of the user's folders, which the model may need."""
    settings = {"format": FORMAT, "whole": whole, "trust": consent.modules}
    write_files(folder, {"model.safetensors": model, "serving.json": json.dumps(settings)})
    for source in consent.folders:
        for file in [*source.glob("*.py"), *(p for i in source.glob("*/__init__.py") for p in i.parent.rglob("*.py"))]:
            (target := folder / "code" / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this, by this name."""
    folder = Path(path)
    settings = json.loads((folder / "serving.json").read_text())
    require_format(settings.get("format"), FORMAT, "the registered model")
    code = folder / "code" if (folder / "code").is_dir() else None
    with trusting(code, settings.get("trust", ()), stay_importable=True):
        return Served(Recogniser(Classifier.from_file(folder / "model.safetensors"), settings["whole"]))
