"""Score the shipped model through `tsr predict`, for its model card.

python benchmarks/photos.py --native KAGGLE_COPY [FOLDER...]

Each folder holds photos and a labels.csv with the columns file, class_id (-1 outside the classes) and framing.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

from tsr.cli.tables import print_rows


def predict(folder: Path) -> dict[str, Any]:
    output = subprocess.check_output([sys.executable, "-m", "tsr", "predict", "--json", folder], text=True)
    return {Path(answer["file"]).name: answer for answer in map(json.loads, output.splitlines())}


def scores(name: str, answers: dict[str, Any], truths: dict[str, int]) -> dict[str, str]:
    told = {file: -1 if answers[file]["unknown"] else answers[file]["top"][0]["class_id"] for file in truths}
    counts = {
        "right answer": sum(told[file] == truth for file, truth in truths.items()),
        "named wrong": sum(told[file] not in (truth, -1) for file, truth in truths.items()),
        "wrongly called unknown": sum(told[file] == -1 != truth for file, truth in truths.items()),
        "first choice right": sum(answers[file]["top"][0]["class_id"] == truth for file, truth in truths.items()),
    }
    return {"set": name, "images": str(len(truths))} | {k: f"{n} ({n / len(truths):.2%})" for k, n in counts.items()}


def gtsrb_scores(root: Path) -> list[dict[str, str]]:
    rows = {Path(row["Path"]).name: row for row in csv.DictReader((root / "Test.csv").read_text().splitlines())}
    truths = {name: int(row["ClassId"]) for name, row in rows.items()}
    with tempfile.TemporaryDirectory() as cut:
        for name, row in rows.items():
            x1, y1, x2, y2 = (int(row[f"Roi.{corner}"]) for corner in ("X1", "Y1", "X2", "Y2"))
            Image.open(root / "Test" / name).crop((x1, y1, x2, y2)).save(Path(cut, name), compress_level=0)
        sets = {"GTSRB test": root / "Test", "GTSRB test, cut to the box": Path(cut)}
        return [scores(name, predict(folder), truths) for name, folder in sets.items()]


def photo_scores(folder: Path) -> list[dict[str, str]]:
    rows, answers = list(csv.DictReader((folder / "labels.csv").read_text().splitlines())), predict(folder)
    known = [row for row in rows if row["class_id"] != "-1"]
    parts = {"known": known, "loose": [row for row in known if row.get("framing") == "loose"]}
    parts["other signs"] = [row for row in rows if row not in known]
    return [
        scores(f"{folder.name}, {name}", answers, {row["file"]: int(row["class_id"]) for row in part})
        for name, part in parts.items()
        if part
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--native", type=Path, help="GTSRB at native size, in Kaggle's layout")
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    rows = [row for folder in options.folders for row in photo_scores(folder)]
    print_rows(rows + (gtsrb_scores(options.native) if options.native else []))


if __name__ == "__main__":
    main()
