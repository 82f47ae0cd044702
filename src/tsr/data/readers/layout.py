"""Which folders are splits, and which are classes. Structure finds the splits, and their names give their roles."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tsr.data.names import SPLIT_NAMES, class_identity, is_bundle, is_no_class, split_in, split_named
from tsr.data.readers.split_setting import IF_CLASSES, UnclearLayoutError, splits_override, unclear_splits
from tsr.data.readers.tree import File
from tsr.errors import InputError, listed, suggest


class Layout(NamedTuple):
    """The split and the class of each image that has one. Where no folder is a split, `splits` is empty."""

    splits: dict[File, str]
    classes: dict[File, str]
    places: dict[str, list[str]]  # each split's folders
    class_parents: list[str]  # the folders that hold the classes to train on


@dataclass(eq=False)
class Folder:
    """One that has images in it or below it."""

    path: str = ""
    images: list[File] = field(default_factory=list)
    children: dict[str, Folder] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def walk(self) -> Iterator[Folder]:
        waiting = [self]
        while waiting:
            yield (folder := waiting.pop())
            waiting += folder.children.values()

    def all_images(self) -> list[File]:
        return [image for folder in self.walk() for image in folder.images]

    def chain(self) -> list[Folder]:
        """This folder, and those below it for as long as each only wraps the next."""
        chain = [self]
        while len(chain[-1].children) == 1:
            chain += chain[-1].children.values()
        return chain

    def class_like(self) -> set[object]:
        """The classes that this would hold if it were a split."""
        *wrappers, last = self.chain()
        names = list(last.children) or [folder.name for folder in [*wrappers, last][1:]][-1:]
        return {class_identity(name) for name in names if not is_bundle(name)}


def read_layout(images: Iterable[File], named: Mapping[str, Sequence[str]] | None) -> Layout:
    """`named` gives the folders of each split, and then nothing is inferred about them."""
    root = _folders(images)
    if named is None and (layout := _splits_within_classes(root.chain()[-1])):
        return layout
    splits = _find_splits(root) if named is None else {s: [_folder(root, p) for p in named[s]] for s in named}
    tops = {folder for folders in splits.values() for folder in folders}
    for parent in [parent for top in tops for parent in top.walk()]:  # a split within another is no part of it
        parent.children = {name: child for name, child in parent.children.items() if child not in tops}
    layout = Layout({}, {}, {split: [f.path or "." for f in folders] for split, folders in splits.items()}, [])
    known: set[object] = set()
    for split in SPLIT_NAMES:
        for folder in (splits or {"train": [root]}).get(split, []):
            parent, classes = _classes(folder, known, told=named is not None)
            if named is None:
                _require_plain_classes(parent, classes, split, layout.places)
            layout.splits.update(dict.fromkeys(folder.all_images(), split) if splits else {})
            layout.classes.update({image: child.name for child in classes for image in child.all_images()})
            if split == "train" and classes:
                layout.class_parents.append(parent.path)
                known |= {class_identity(child.name) for child in classes}
    return layout


def _folders(images: Iterable[File]) -> Folder:
    folders = {"": Folder()}
    for image in images:
        if image.folder not in folders:
            parent = folders[""]
            for name in image.folder.split("/"):
                path = f"{parent.path}/{name}".lstrip("/")
                parent = folders[path] = parent.children.setdefault(name, Folder(path))
        folders[image.folder].images.append(image)
    return folders[""]


def _folder(root: Folder, path: str) -> Folder:
    """The path may leave out the folders that only wrap the data."""
    for start in root.chain():
        for folder in start.walk():
            if folder.path == f"{start.path}/{path}".removesuffix("/.").strip("/"):
                return folder
    known = [folder.path for folder in root.walk() if folder.path.count("/") <= path.count("/") and folder.path]
    raise InputError(f"'data.splits' names {path!r}, which is no folder of images. {suggest(path, known[:200])}")


def _splits_within_classes(parent: Folder) -> Layout | None:
    """CLASS/SPLIT/image. A class's other images are for training."""
    classes = [child for child in parent.children.values() if not is_no_class(child.name)]
    parts = [(child, part) for child in classes for part in child.children.values() if split_named(part.name)]
    holders = {child for child, _ in parts}
    if any(split_named(child.name) for child in classes) or any(part.class_like() for _, part in parts):
        return None
    if len(holders) < 2 and not any(child.images for child in holders):
        return None
    named = {image: child.name for child in classes for image in child.all_images()}
    layout = Layout(dict.fromkeys(named, "train"), named, defaultdict(list), [parent.path])
    for _, part in parts:
        layout.splits.update(dict.fromkeys(part.all_images(), split := str(split_named(part.name))))
        layout.places[split].append(part.path)
    return layout


def _find_splits(top: Folder) -> dict[str, list[Folder]]:
    chain = top.chain()
    children = list(chain[-1].children.values())
    unnamed = [child for child in children if child.children and not split_in(child.name)]
    deeper = {child.path: found for child in unnamed if (found := _named_splits_below(child))}
    if len(deeper) > 1:
        raise UnclearLayoutError(f"{listed(list(deeper))} each hold splits. Point 'data.root' at one of them.")
    if found := _splits_among(chain[-1], children):
        return found
    lone = [{split: [folder]} for folder in chain[1:] if (split := split_named(folder.name))]
    return next(iter([*deeper.values(), *reversed(lone)]), {})


def _named_splits_below(folder: Folder) -> dict[str, list[Folder]]:
    """Beside other folders of images, such as `docs`, the data is the one that holds a training set and another."""
    names = {split_in(child.name) for child in folder.chain()[-1].children.values()}
    return _find_splits(folder) if "train" in names and names & {"val", "test"} else {}


def _splits_among(parent: Folder, children: list[Folder]) -> dict[str, list[Folder]]:
    sharing, roles = _sharing_classes(children), {child: split_in(child.name) for child in children}
    for child in children if not all(roles.values()) else ():
        # `train_crossing` may be a class, and so may `train`.
        sure = split_named(child.name) and (child.name.lower() != "train" or child.class_like())
        beside_split = split_named(child.name) and {"val", "test"} & {split_named(other.name) for other in children}
        if not (sure or beside_split or child in sharing):
            roles[child] = None
    splits: dict[str, list[Folder]] = {}
    for child, role in roles.items():
        if role:
            splits.setdefault(role, []).append(child)
    if not sharing and all(roles.values()) and len(splits) == 1 and not any(map(split_named, parent.children)):
        return {}  # classes such as `train_crossing` and `no_train`
    by_size = sorted(children, key=lambda child: -len(child.all_images()))
    names = {class_identity(child.name) for child in children}
    for child in by_size:
        held = child.class_like() - {class_identity(child.name)}
        if not roles[child] and 2 * len(held & names) > len(held):
            reason = f"{child.path} holds the same classes as lie beside it, so it looks like a split"
            raise unclear_splits(reason, [parent.path or ".", *(c.path for c in children if c is child or roles[c])])
    if not all(roles[child] for child in sharing):
        paths = [child.path for child in by_size if child in sharing or roles[child]]
        reason = f"{listed(paths)} hold the same folders, so they look like splits, but their names do not say which"
        raise unclear_splits(reason, paths, "" if splits else IF_CLASSES)
    for split, folders in splits.items():
        if len(folders) > 1:
            paths = [child.path for child in children if roles[child]]
            raise unclear_splits(
                f"{listed([folder.path for folder in folders])} could each be the {split} split",
                paths,
                "Each needs class folders or a label file.",
            )
    if splits and "train" not in splits and not all(roles.values()):  # the classes, beside a folder for testing
        splits["train"] = [parent]
    return splits


def _sharing_classes(folders: Sequence[Folder]) -> set[Folder]:
    """Those that hold class folders, of which another holds the same."""
    classes = {folder: folder.class_like() for folder in folders}
    holders = defaultdict(list)
    for folder in sorted(folders, key=lambda folder: -len(classes[folder])):
        for name in classes[folder]:
            holders[name].append(folder)
    sharing = set()
    for folder, names in classes.items():
        for larger in {holders[name][0] for name in names} - {folder}:
            if len(classes[larger]) > 1 and 2 * len(names & classes[larger]) >= len(names):
                sharing |= {folder, larger}
    return sharing


def _classes(split: Folder, known: set[object], told: bool) -> tuple[Folder, list[Folder]]:
    """The folder that holds a split's classes, and those. `known` are the classes of the training set."""
    chain = split.chain()
    steps = list(pairwise(chain))
    for parent, child in steps:
        if class_identity(child.name) in known:
            return parent, [child]
    children = [child for child in chain[-1].children.values() if not is_no_class(child.name)]
    if children and (told or any(not is_bundle(c.name) or class_identity(c.name) in known for c in children)):
        return chain[-1], children
    lone = [(parent, [child]) for parent, child in steps if not (is_bundle(child.name) or split_named(child.name))]
    return lone[-1] if lone else (chain[-1], [])


def _require_plain_classes(parent: Folder, classes: list[Folder], split: str, places: dict[str, list[str]]) -> None:
    if sharing := sorted(folder.path for folder in _sharing_classes(classes)):
        as_parts, as_classes = (splits_override(places | {split: paths}) for paths in (sharing, [parent.path or "."]))
        raise UnclearLayoutError(
            f"{listed(sharing)} hold the same folders. If those are the classes, add {as_parts}. "
            f"If {listed(sharing, 2)} are, add {as_classes}."
        )
    nested = [folder for folder in classes if len(folder.class_like()) > 1]
    if len(nested) == 1 and 1 < len(classes) <= len(nested[0].class_like()) and not nested[0].images:
        inner, outer = (splits_override(places | {split: [f.path or "."]}) for f in (nested[0], parent))
        raise UnclearLayoutError(
            f"the classes may be the folders in {nested[0].path}, or {listed([folder.path for folder in classes])}. "
            f"Add {inner} for the first, or {outer} for the second."
        )
    if odd := [folder.path for folder in classes if is_bundle(folder.name)]:
        raise UnclearLayoutError(
            f"{listed(odd)} is among the class folders, but not named like a class. Move it away, or if it is one, "
            f"add {splits_override(places | {split: [parent.path or '.']})}."
        )
