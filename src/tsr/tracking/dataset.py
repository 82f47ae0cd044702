"""A run's data, as MLflow describes a data set."""

import json
import re
from pathlib import PurePath

from mlflow.entities import Dataset

from tsr.tracking.client import without_passwords

SELF_EXPLAINING = ("tsr.data.sources.gtsrb", "tsr.data.sources.gtsdb", "tsr.data.sources.synthetic")


def dataset(target: str, root: object, fingerprint: str) -> Dataset:
    """Named for the function that reads it, and for its folder unless every copy is the same data."""
    place = without_passwords(str(root or ""))
    is_url = "://" in place
    place = re.sub(r"(?<=://)[^/]*@|[?#].*", "", place) if is_url else place  # a login, or a signature
    name = f"{target.rpartition('.')[2]} {'' if target in SELF_EXPLAINING else PurePath(place).name}"
    name = re.sub(r"[^\w .+-]", "_", name.strip())[:100]  # the UI's filter puts it between quotes, unescaped
    if place and not is_url:
        return Dataset(name, fingerprint, "local", json.dumps({"uri": place}))
    if place.startswith("http"):
        return Dataset(name, fingerprint, "http", json.dumps({"url": place}))
    return Dataset(name, fingerprint, "code", json.dumps({"tags": {"mlflow.source.name": place or target}}))
