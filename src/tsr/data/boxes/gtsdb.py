"""The German Traffic Sign Detection Benchmark: 900 numbered scenes, and gt.txt."""

import re
from collections import defaultdict
from pathlib import Path

from tsr.data.boxes.annotations import Annotations, Labelled, Mark, numbers, read_small
from tsr.data.boxes.assembly import load
from tsr.data.readers.download import Archive, download
from tsr.data.readers.tree import File, Tree, survey, unzipped
from tsr.data.signset import Splits
from tsr.errors import InputError, listed
from tsr.signs import CLASS_NAMES

URL = "https://sid.erda.dk/public/archives/ff17dc924eba88d5d01a807357d6614c/"
ARCHIVE = Archive("FullIJCNN2013.zip", 1_661_866_983, holds="FullIJCNN2013/gt.txt")
FIRST_TEST = 600
SCENE = re.compile(r"(00[0-8]\d\d)\.(ppm|jpe?g|png)")
CLASS_FOLDER = re.compile(r"(.*/)?[0-4]?\d")
LINE = "file;left;top;right;bottom;class"


def download_gtsdb(folder: Path, url: str = URL, archive: Archive = ARCHIVE) -> Path:
    return download(folder, url, [archive], "GTSDB") / archive.name


def read_gtsdb(root: Path, scenes: bool, size: int, crop: bool) -> Splits:
    tree = survey(root)
    if not any(file.basename == "gt.txt" for file in tree.files):
        archives = [
            file for file in tree.files if file.member is None and re.search(r"(ijcnn|gtsdb).*\.zip$", file.basename)
        ]
        tree = tree._replace(files=sorted(file for archive in archives for file in unzipped(archive)))
    return load(tree, "gtsdb", lambda: _annotations(tree), scenes, size, crop)


def _annotations(tree: Tree) -> Annotations:
    truth = _ground_truth(tree)
    marks = _read_marks(truth)
    crops = [file for file in tree.files if _is_crop(file, truth)]
    images = _scenes(tree, truth)
    found = Annotations(classes=list(CLASS_NAMES), used=[truth, *crops])
    found.places = {"train": ["scenes 00000 to 00599"], "test": ["scenes 00600 to 00899"]}
    labels_test = max(marks, default=0) >= FIRST_TEST  # the competition's gt.txt has only the training scenes
    for number, image in images.items():
        if number < FIRST_TEST or labels_test:
            split = "train" if number < FIRST_TEST else "test"
            found.images.append(Labelled(image, truth, marks.get(number, []), split=split))
    if not found.images:
        raise InputError(f"found {truth}, but none of its scenes, such as 00000.ppm. Point 'data.root' above both.")
    if missing := [f"{number:05}" for number in sorted(marks.keys() - images.keys())]:
        found.notes.append(f"this copy of GTSDB lacks {len(missing):,} of the scenes in gt.txt: {listed(missing, 3)}.")
    return found


def _ground_truth(tree: Tree) -> File:
    files = [file for file in tree.files if file.basename == "gt.txt"]
    if not files:
        raise InputError(
            f"found no GTSDB under {tree.root}. It should hold gt.txt, and scenes such as 00000.ppm. Leave 'data.root' "
            "and TSR_DATA unset to download it. For YOLO, COCO or Pascal VOC, use data=boxes."
        )
    depth = min(file.name.count("/") for file in files)
    nearest = [file for file in files if file.name.count("/") == depth]
    if len(nearest) > 1:
        names = listed([file.name for file in nearest])
        raise InputError(f"{tree.root} holds several copies of GTSDB: {names}. Point 'data.root' at a folder with one.")
    return nearest[0]


def _is_crop(file: File, truth: File) -> bool:
    return file.folder != truth.folder and bool(CLASS_FOLDER.fullmatch(file.folder))


def _scenes(tree: Tree, truth: File) -> dict[int, File]:
    """Those beside gt.txt or below it, if there are any: the competition's test folder counts from 00000 again."""
    files = [file for file in tree.files if SCENE.fullmatch(file.basename) and not _is_crop(file, truth)]
    scenes: dict[int, File] = {}
    for file in (
        [file for file in files if file.folder == truth.folder]
        or [file for file in files if file.name.startswith(f"{truth.folder}/")]
        or files
    ):
        if (other := scenes.setdefault(int(file.stem), file)) != file:
            raise InputError(f"scene {file.stem} could be {other} or {file}. Keep one copy of the scenes there.")
    return scenes


def _read_marks(truth: File) -> dict[int, list[Mark]]:
    marks = defaultdict(list)
    for place, line in enumerate(read_small(truth)[0].splitlines(), 1):
        name, *cells = (
            cell.strip(' \t"') for cell in re.split("[;\t]" if ";" in line else "[,\t]", line.rstrip("; \t"))
        )
        if scene := SCENE.fullmatch(name.lower()):
            marks[int(scene[1])].append(_mark(place, cells))
        elif name or cells:
            raise InputError(f"{truth}, line {place}: {line!r:.60} should be {LINE}, for a scene such as 00000.ppm.")
    return marks


def _mark(place: int, cells: list[str]) -> Mark:
    if len(cells) != 5:
        return Mark(place, fault=f"it has {len(cells) + 1} values, and should be {LINE}")
    try:
        left, top, right, bottom, label = numbers(cells)
    except ValueError as error:
        return Mark(place, fault=str(error))
    if not (label.is_integer() and 0 <= label < len(CLASS_NAMES)):
        return Mark(place, fault=f"{label:g} is no class of GTSDB, whose ids run from 0 to {len(CLASS_NAMES) - 1}")
    return Mark(place, (left, top, right + 1, bottom + 1), CLASS_NAMES[int(label)])  # its last pixels are inclusive
