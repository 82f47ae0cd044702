"""From parquet files of any classes to a list of labelled images."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tsr.data.images import is_image
from tsr.data.names import class_identity, split_in
from tsr.data.readers import labels
from tsr.data.readers.examples import Example, Listing, Named
from tsr.data.readers.image_index import ImageIndex
from tsr.data.readers.layout import Layout
from tsr.data.readers.shards import Row, Shard, read_shard
from tsr.data.readers.split_setting import unclear_splits
from tsr.data.readers.tree import File, Tree
from tsr.errors import InputError, listed, suggest

NUMBERING = re.compile(r"[-_.]?\d+(-of-\d+(-\w+)?)?\.parquet$|\.parquet$", re.IGNORECASE)


def list_shard_examples(tree: Tree, files: list[File], column: str | None, named: Named, crop: bool) -> Listing:
    """`column` is that of the labels, if the user has named it."""
    if crop:
        raise InputError("'data.crop' needs boxes, and tsr reads none from parquet files.")
    splits = _named_splits(files, named) if named else _splits_by_name(files)
    shards = {file: read_shard(file, column) for file in files if file in splits}
    declared = {file: _distinct(shard.class_names) for file, shard in shards.items() if shard.class_names}
    usual = next(iter(declared.values())) if len(set(declared.values())) == 1 else None
    index, examples, unlabelled = ImageIndex(filter(is_image, tree.files)), [], []
    tables: dict[File, set[str]] = defaultdict(set)
    for file, shard in shards.items():
        for row, image in zip(shard.rows, _images(file, shard, index), strict=True):
            if (label := _label(row, declared.get(file, usual))) is None:
                unlabelled.append(row.image.name)
                continue
            split = splits[file] if named else _split(row, splits[file])
            original = f"{split}/{row.path}" if shard.embeds and row.path else ""
            examples.append(Example(image, label, split, row.track or None, original=original))
            tables[file].add(split)
    if not examples:
        raise InputError(f"no row of {listed([file.name for file in shards])} has a label.")
    classes = tuple(dict.fromkeys(name for names in declared.values() for name in names))
    return Listing(examples, Layout({}, {}, {}, []), dict(tables), classes, unlabelled)


def _splits_by_name(files: list[File]) -> dict[File, str]:
    """Beside a training set, files that name no split are left out. Without one, a single set is for training."""
    sets = defaultdict(list)
    for file in files:
        sets[NUMBERING.sub("", file.name)].append(file)
    roles = {name: next(filter(None, map(split_in, reversed(name.split("/")))), None) for name in sets}
    unnamed = [name for name, role in roles.items() if not role]
    if len(unnamed) == 1 and "train" not in roles.values():
        roles[unnamed.pop()] = "train"
    paths = {name: found[0].name if len(found) == 1 else f"{name}*" for name, found in sets.items()}
    if unnamed and "train" not in roles.values():
        raise unclear_splits(f"the names of {listed([paths[n] for n in unnamed])} give no split", list(paths.values()))
    for role, count in Counter(filter(None, roles.values())).items():
        if count > 1:
            rivals = [paths[name] for name in sets if roles[name] == role]
            reason = f"{listed(rivals)} could each be the {role} split"
            raise unclear_splits(reason, list(paths.values()), "Or point 'data.root' at the folder of one data set.")
    return {file: role for name, role in roles.items() if role for file in sets[name]}


def _named_splits(files: list[File], named: Named) -> dict[File, str]:
    """A path is a file, a folder or a pattern, and may leave out the folders above."""
    splits: dict[File, str] = {}
    for split, path in ((split, path) for split, paths in (named or {}).items() for path in paths):
        patterns = ["*"] if path == "." else [f"*/{path}", f"*/{path}/*"]
        found = [file for file in files if any(fnmatch.fnmatch(f"/{file.name}", pattern) for pattern in patterns)]
        if not found:
            offer = suggest(path, [file.name for file in files[:200]])
            raise InputError(f"'data.splits' names {path!r}, which fits no parquet file. {offer}")
        for file in found:
            if splits.setdefault(file, split) != split:
                raise InputError(f"'data.splits' gives {file.name} two splits. An image can be in only one.")
    return splits


def _images(file: File, shard: Shard, index: ImageIndex) -> Iterator[File]:
    for row in shard.rows:
        where = str(row.image)
        if shard.embeds:
            yield row.image
        elif image := index.find(labels.Row(where, {"file": row.path}), file, lambda image: False):
            yield image
        else:
            raise InputError(
                f"{where} holds only the path {row.path!r}, and there is no such image under 'data.root'. "
                "Put the images there, or write the file with the images embedded."
            )


def _label(row: Row, names: tuple[str, ...] | None) -> str | None:
    """None for no label, which `datasets` writes as -1."""
    label = row.label
    if label in (None, -1, "") or label != label:  # pandas writes NaN, and then has made the ids floats
        return None
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, int | str):
        raise InputError(f"{row.image} has the label {label!r:.40}, but should have one class, as an id or a name.")
    if isinstance(label, str) or names is None:
        return str(label)
    if label not in range(len(names)):
        raise InputError(f"{row.image} has the label {label}, and only {len(names)} classes have a name.")
    return names[label]


def _split(row: Row, by_name: str) -> str:
    if not row.split or by_name != "train":
        return by_name
    if not (split := split_in(row.split)):
        raise InputError(f"{row.image} has the split {row.split!r}, which is not train, val or test.")
    return split


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Classes that share a name get their ids, or they would become one."""
    counts = Counter(map(class_identity, names))
    return tuple(name if counts[class_identity(name)] == 1 else f"{name} ({id})" for id, name in enumerate(names))
