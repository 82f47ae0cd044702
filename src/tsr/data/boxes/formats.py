"""`data=boxes`: telling YOLO, COCO and Pascal VOC apart, and choosing among the label files under a root."""

import posixpath
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from tsr.data.boxes.annotations import NO_IMAGE, Annotations
from tsr.data.boxes.assembly import load
from tsr.data.boxes.class_lists import declared_in, is_class_list, is_yaml
from tsr.data.boxes.coco import is_coco, read_coco
from tsr.data.boxes.matching import Matcher
from tsr.data.boxes.splits import Places, assign_splits, named_places, own_places
from tsr.data.boxes.voc import read_voc, voc_files
from tsr.data.boxes.yolo import may_be_labels, read_yolo, unlabelled_note
from tsr.data.images import is_image
from tsr.data.readers.tree import File, Tree, survey
from tsr.data.signset import Splits
from tsr.errors import InputError, counted, listed, suggest

SUFFIXES = {"YOLO": ".txt", "COCO": ".json", "Pascal VOC": ".xml"}


def read_boxes(
    root: Path, labels: str | list[str] | None, splits: Places | None, scenes: bool, size: int, crop: bool
) -> Splits:
    tree = survey(root)
    patterns = [text.strip(" '\"") for text in labels.strip("[]").split(",")] if isinstance(labels, str) else labels
    chosen = sorted({file for pattern in patterns or [] for file in _matching(tree, pattern)})
    return load(tree, ("boxes", chosen, splits), lambda: _annotations(tree, chosen, splits), scenes, size, crop)


def _matching(tree: Tree, pattern: str) -> list[File]:
    """A file, a folder or a pattern: from the root, from any folder below it, or from the working directory."""
    wanted, path = posixpath.normpath(pattern.replace("\\", "/")), Path(pattern).expanduser().resolve()
    if path.exists() and tree.root.resolve() in path.parents:
        wanted = path.relative_to(tree.root.resolve()).as_posix()
    files = [file for file in tree.files if not is_image(file)]
    for start in ("", "*/"):
        if found := [file for file in files if any(fnmatchcase(file.name, start + wanted + end) for end in ("", "/*"))]:
            return found
    if path.is_file():
        return [File(path.name, str(path), (path.stat().st_size, path.stat().st_mtime_ns))]
    offered = [file.name for file in files if file.basename.endswith(".json") or is_yaml(file)][:20] or tree.folders[
        :20
    ]
    raise InputError(
        f"'data.labels' is {pattern!r}, which names no file under {tree.root}. {suggest(pattern, offered)}"
    )


def _annotations(tree: Tree, chosen: list[File], splits: Places | None) -> Annotations:
    images = list(filter(is_image, tree.files))
    if not images:
        raise InputError(f"found no image under {tree.root}. Point 'data.root' above both the images and their labels.")
    matcher, places = Matcher(images), named_places(tree, splits) if splits else None
    # A list of classes that is chosen alone leaves the choice of the label files open, and the other way round.
    lists = [file for file in chosen if is_yaml(file) or is_class_list(file)]
    named = {path for paths in (places or {}).values() for path in paths}
    candidates = sorted(set(chosen) - set(lists)) or tree.files
    if named and all(path.lower().endswith(".json") for path in named):
        candidates = [file for file in candidates if file.name in named]
    kind, files = _format(tree, candidates, matcher, prefer_yolo=any(map(is_yaml, lists)))
    declared = (
        None if kind == "COCO" else declared_in(lists or [f for f in tree.files if kind == "YOLO" or not is_yaml(f)])
    )
    if kind == "YOLO":
        found = read_yolo(files, images, matcher, declared)
    else:
        found = read_coco(files, matcher) if kind == "COCO" else read_voc(files, matcher, declared)
    if not found.images:
        raise InputError(
            f"found {kind} labels in {listed([file.name for file in files], 3)}, but no labelled image under "
            f"{tree.root}. Point 'data.root' above both the images and their labels."
        )
    found.used += [declared.file] if declared else []
    # COCO's files are its splits, whatever lists lie beside them.
    own = {} if places or kind == "COCO" else own_places(tree, declared, matcher, found)
    assign_splits(tree, found, places or own, matcher, only=bool(places))
    if not found.images:
        where = listed([path for paths in own.values() for path in paths])
        raise InputError(f"no labelled image is in {where}. Name the folders, as in 'data.splits={{train:.}}'.")
    _require_one_source(found)
    found.notes += unlabelled_note(found.images)
    if orphans := found.left_out.get(NO_IMAGE):
        found.notes.append(f"left out {counted(len(orphans), 'label file')} without an image: {listed(orphans, 3)}.")
    return found


def _format(tree: Tree, files: list[File], matcher: Matcher, prefer_yolo: bool) -> tuple[str, list[File]]:
    texts = [file for file in files if may_be_labels(file, matcher)]
    found = {"YOLO": texts if any(map(matcher.named_like, texts)) else []}
    if not (prefer_yolo and found["YOLO"]):
        found |= {"COCO": list(filter(is_coco, files)), "Pascal VOC": voc_files(files)}
    kinds = [kind for kind in found if found[kind]]
    if not kinds:
        raise InputError(
            f"found no boxes under {tree.root}. data=boxes reads YOLO (a .txt file named like each image), COCO (JSON) "
            "and Pascal VOC (an .xml file for each image). For GTSDB use data=gtsdb, and for class folders data=folder."
        )
    if len(kinds) > 1:
        what = " and ".join(f"{kind} ({found[kind][0].name})" for kind in kinds)
        choices = " or ".join(f"'data.labels=*{SUFFIXES[kind]}'" for kind in kinds)
        raise InputError(f"{tree.root} has labels in several formats: {what}. Choose one with {choices}.")
    return kinds[0], found[kinds[0]]


def _require_one_source(found: Annotations) -> None:
    for name, count in Counter(image.image.name for image in found.images).most_common(1):
        if count > 1:
            first, second, *_ = (image.source for image in found.images if image.image.name == name and image.source)
            if first == second:
                raise InputError(f"{first} lists {name} twice, under two ids or folders. Remove one, or add its image.")
            by_folder = first.folder != second.folder
            choices = " or ".join(f"data.labels={(by_folder and f.folder) or f.name}" for f in (first, second))
            raise InputError(
                f"both {first.name} and {second.name} label {name}. Name the labels to use, as in {choices}."
            )
