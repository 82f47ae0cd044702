"""A run of 0.1.0 gets the split that it had. The fingerprints are those that 0.1.0 gives these folders."""

import numpy as np
import pytest
from PIL import Image

from tsr.data import sources
from tsr.data.split import with_validation


def write(root, folders, table=None):
    random = np.random.default_rng(0)
    for folder in folders.split():
        (root / folder).mkdir(parents=True, exist_ok=True)
        image = random.integers(9, 240, (8, 8, 3), np.uint8)
        for number in range(6):  # near-copies
            Image.fromarray(image + number).save(root / folder / f"{number}.png")
    if table:
        (root / "labels.csv").write_text(table, "cp1251")
    return root


TRACKS = "file,label,track\n" + "".join(f"{n}.png,{'Stop' if n < 3 else 'Стоп'},{n % 3}\n" for n in range(6))
FOLDERS = [
    ("stop yield", None, "42e202d849090f0c"),
    ("train_images/stop train_images/yield test/stop test/yield", None, "55091b91c5d1c681"),
    ("training_set/stop training_set/yield test_set/stop test_set/yield", None, "057e478689caba53"),
    ("train/stop train/yield val/images test/bump", None, "97e75159d4e9e9f9"),
    ("val/stop val/yield test/stop", None, "2d2470c8b7214403"),
    (".", TRACKS, "0bd28a76b13de10e"),
]


@pytest.mark.parametrize(("folders", "table", "fingerprint"), FOLDERS)
def test_the_old_rules_give_the_old_split(tmp_path, folders, table, fingerprint):
    splits = sources.folder(write(tmp_path, folders, table), size=8, legacy=True)
    assert with_validation(splits, 0.3, None, 5, 1).fingerprint == fingerprint
