"""Which split each scene is in: by `data.splits`, by data.yaml, by lists of images, or by the names of folders."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tsr.data.boxes.annotations import Annotations, Labelled
from tsr.data.boxes.class_lists import Declared
from tsr.data.boxes.matching import Matcher
from tsr.data.names import SPLIT_NAMES, split_named, split_of_path
from tsr.data.readers.sheets import read_text
from tsr.data.readers.split_setting import unclear_splits
from tsr.data.readers.tree import File, Tree, with_ancestors
from tsr.errors import InputError, listed, suggest

Places = dict[str, list[str]]
BOTH = "trainval.txt"


def is_image_list(file: File, matcher: Matcher) -> bool:
    """Such as train.txt, but not the labels of train.jpg or of train_001.jpg."""
    if not file.basename.endswith(".txt") or any(map(str.isdigit, file.stem)) or matcher.has_image_of(file):
        return False
    return bool(split_named(file.stem)) or file.basename == BOTH


def named_places(tree: Tree, named: Places) -> Places:
    """`data.splits`, with each pattern replaced by the files and folders that it matches."""
    known = {".", *with_ancestors(file.name for file in tree.files)}

    def matches(path: str) -> list[str]:
        if found := [path] if path in known else sorted(name for name in known if fnmatchcase(name, path)):
            return found
        offered = suggest(path, [*tree.folders[:50], "."])
        raise InputError(f"'data.splits' names {path!r}, which is not under {tree.root}. {offered}")

    return {split: [name for path in paths for name in matches(path)] for split, paths in named.items()}


def own_places(tree: Tree, declared: Declared | None, matcher: Matcher, found: Annotations) -> Places:
    """What data.yaml says, or else lists such as train.txt and ImageSets/Main/val.txt."""
    places = defaultdict(list)
    if declared and declared.paths:
        known = {".", *with_ancestors(file.name for file in tree.files)}
        for split, paths in declared.paths.items():
            for path in paths:
                if here := next((place for place in _guesses(path, declared.file.folder) if place in known), None):
                    places[split].append(here)
                else:
                    found.left_out.setdefault(f"paths in {declared.file.name} that are not there", []).append(path)
        return dict(places)
    for file in [file for file in tree.files if is_image_list(file, matcher)]:
        is_for_boxes = "imagesets/" not in file.folder.lower() or file.folder.lower().endswith("/main")
        if is_for_boxes and (role := "train" if file.basename == BOTH else split_named(file.stem)):
            places[role].append(file.name)
    return dict(places)


def assign_splits(tree: Tree, found: Annotations, places: Places, matcher: Matcher, only: bool) -> None:
    """Give each image its split, and drop those that have none. Unless `only`, names give splits that have no place."""
    claims = _claims(tree, places, matcher, found)
    wrapper = posixpath.commonpath([file.folder for image in found.images for file in _files(image)] or [""])
    decided = [
        (
            image,
            claims.get(image.image.name)
            or _claimed(image, claims)
            or (None if only else _by_name(image, wrapper, places)),
        )
        for image in found.images
    ]
    if not only and "train" not in places:
        nameless = {_where(image) for image, claim in decided if not claim and not _by_name(image, wrapper, {})}
        if nameless and any(claim and claim[0] == "train" for _, claim in decided):
            named = dict.fromkeys(claim[1].rstrip("/") for _, claim in decided if claim)
            paths = [path.rstrip("/") for path in sorted(nameless)]
            raise unclear_splits(f"the name of {listed(paths)} does not say which split it is", [*named, *paths])
        decided = [
            (image, claim or (("train", _where(image)) if _where(image) in nameless else None))
            for image, claim in decided
        ]
    found.images = [image._replace(split=claim[0]) for image, claim in decided if claim]
    found.used += [image.source for image, claim in decided if image.source and not claim]
    for split, place in dict.fromkeys(claim for _, claim in decided if claim):
        found.places.setdefault(split, []).append(place)
    if only and (empty := [split for split in places if split not in found.places]):
        raise InputError(f"'data.splits.{empty[0]}' is {listed(places[empty[0]])}, which has no labelled image.")


def _guesses(path: str, folder: str) -> Iterator[str]:
    """A path from another machine loses its first parts, but not the one that tells its split."""
    yield posixpath.normpath(posixpath.join(folder, path))
    parts = posixpath.normpath(path).split("/")
    last = max((at for at, part in enumerate(parts) if split_named(part)), default=len(parts) - 1)
    for start in range(last + 1):
        yield posixpath.join(folder, *parts[start:])
        yield posixpath.join(*parts[start:])


def _claims(tree: Tree, places: Places, matcher: Matcher, found: Annotations) -> dict[str, tuple[str, str]]:
    """The split and the place of each path. A list stands for its images, and trainval.txt for those in no other."""
    files = {file.name: file for file in tree.files}
    claims: dict[str, tuple[str, str]] = {}
    repeated = []
    ordered = [(split, place) for split in SPLIT_NAMES for place in places.get(split, [])]
    for split, place in sorted(ordered, key=lambda pair: pair[1].lower().endswith(BOTH)):
        is_list = place in files and place.lower().endswith(".txt")
        for path in _listed_images(files[place], matcher, found) if is_list else [place]:
            first = claims.setdefault(path, (split, place if place in files else f"{place}/"))
            if first[0] != split and not place.lower().endswith(BOTH):
                repeated.append(path)
    if repeated:
        found.notes.append(
            f"several splits name {listed(repeated, 3)}. Each is used only in the first of train, val and test."
        )
    return claims


def _listed_images(file: File, matcher: Matcher, found: Annotations) -> Iterator[str]:
    found.used.append(file)
    for line in filter(None, map(str.strip, read_text(file)[0].splitlines())):
        if image := matcher.find(line, file):
            yield image.name
        else:
            found.left_out.setdefault(f"lines of {file.name} that name no image", []).append(line[:200])


def _files(image: Labelled) -> list[File]:
    return [image.source, image.image] if image.source else [image.image]


def _claimed(image: Labelled, claims: dict[str, tuple[str, str]]) -> tuple[str, str] | None:
    """By its label file, or else by the deepest folder that holds the image or that file."""
    paths = [image.source.name] if image.source else []
    for file in reversed(_files(image)):
        paths += sorted(with_ancestors([file.folder]), reverse=True)
    return next((claims[path] for path in [*paths, "."] if path in claims), None)


def _by_name(image: Labelled, wrapper: str, places: Places) -> tuple[str, str] | None:
    """A folder around all the data, such as my_test_project/, is a split only if its name says nothing else."""
    paths = [image.image.folder, image.source.folder if image.source else ""]
    paths = [image.source.name, *paths] if image.source and _is_shared(image.source) else paths
    inner = (split_of_path(path.removeprefix(wrapper)) for path in paths)
    split = next(filter(None, inner), None) or split_of_path(wrapper, strict=True)
    return (split, _where(image)) if split and split not in places else None


def _where(image: Labelled) -> str:
    return image.source.name if image.source and _is_shared(image.source) else f"{image.image.folder or '.'}/"


def _is_shared(source: File) -> bool:
    return source.basename.endswith(".json")
