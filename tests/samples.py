"""Small data sets, in the layouts that users have."""

import io
import pickle

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

CLASSES, TRACKS, FRAMES, TESTS = (1, 2, 10), 4, 3, 6
BOX = "Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId"


def picture(*key, side=40):
    return Image.fromarray(np.random.default_rng(key).integers(256, size=(5, 5, 3), dtype=np.uint8)).resize(
        (side, side)
    )


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def frames():
    return [(c, t, f, picture(c, t, f)) for c in CLASSES for t in range(TRACKS) for f in range(FRAMES)]


def held_out():
    return [(n, CLASSES[n % 3], picture(99, n)) for n in range(TESTS)]


def write_official(root, training="GTSRB/Final_Training/Images"):
    for c, t, f, image in frames():
        save(image, root / training / f"{c:05}/{t:05}_{f:05}.ppm")
    for label in CLASSES:
        rows = [f"{t:05}_{f:05}.ppm;40;40;5;6;35;36;{c}" for c, t, f, _ in frames() if c == label]
        (root / training / f"{label:05}/GT-{label:05}.csv").write_text("\r\n".join([f"Filename;{BOX}", *rows]))
    for n, _, image in held_out():
        save(image, root / f"GTSRB/Final_Test/Images/{n:05}.ppm")
    rows = [f"{n:05}.ppm;40;40;5;6;35;36;{c}" for n, c, _ in held_out()]
    (root / "GT-final_test.csv").write_text("\r\n".join([f"Filename;{BOX}", *rows]))
    return root


def write_kaggle(root, side=40):
    tables = {
        "Train": [(c, f"Train/{c}/{c:05}_{t:05}_{f:05}.png", image) for c, t, f, image in frames()],
        "Test": [(c, f"Test/{n:05}.png", image) for n, c, image in held_out()],
    }
    for table, rows in tables.items():
        for _, name, image in rows:
            save(image.resize((side, side), Image.Resampling.NEAREST), root / name)
            save(image.resize((side, side), Image.Resampling.NEAREST), root / name.lower())
        lines = [f"{BOX};Path", *(f"40;40;5;6;35;36;{c};../input/{name}" for c, name, _ in rows)]
        (root / f"{table}.csv").write_text("\n".join(lines).replace(";", ","))
    save(picture(0), root / "Meta/1.png")
    (root / "Test/GT-final_test.csv").touch()
    return root


def write_parquet(root):
    def encoded(image, path):
        image.save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue(), "path": path}

    tables = {
        "train": [{"image": encoded(image, f"{t:05}_{f:05}.png"), "label": c} for c, t, f, image in frames()][::-1],
        "test": [{"image": encoded(image, None), "label": c} for _, c, image in held_out()],
    }
    (root / "data").mkdir(parents=True)
    for name, rows in tables.items():
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / f"data/{name}-00000-of-00001.parquet")
    return root


def write_pickles(root, seed=0, protocol=4):
    root.mkdir(parents=True)
    for name, rows in {
        "train": [(c, image) for c, _, _, image in frames()],
        "test": [r[1:] for r in held_out()],
    }.items():
        images = np.stack([image.resize((32, 32), Image.Resampling.BILINEAR) for _, image in rows]) ^ seed
        content = {"features": images, "labels": np.array([label for label, _ in rows], np.uint8)}
        (root / f"{name}.p").write_bytes(pickle.dumps(content, protocol))
    return root


def write_class_folders(root, names, count=5):
    for label, name in enumerate(names):
        for number in range(count):
            save(picture(label, number, len(root.name)), root / name / f"{label}-{number}.png")
    return root
