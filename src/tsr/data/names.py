"""What the names of classes, splits and folders mean."""

import re
import unicodedata
from collections.abc import Sequence

from tsr.errors import InputError, suggest
from tsr.signs import CLASS_NAMES

SPLIT_NAMES = {"train": "train(ing)?", "val": "val(id|idation)?", "test": "test(ing)?"}
FILLER = r"sets?|data|dataset|images?|imgs?|photos?|pictures?|pics?|files|final|split"
# Folders of images that are never a class.
NO_CLASS = r"unlabell?ed|unsorted|thumb(nail)?s|masks?|segmentation\w*|@eadir|\$recycle\.bin"
# Folders that hold some of a class's images, or that hold images without saying what they show.
BUNDLE = rf"({FILLER}|jpegimages|(clip|video|vid|frame|track|seq|sequence|burst|take|scene|shot|batch|part)s?)[\W_]*\d*"


def class_identity(label: str) -> tuple[int, int, str]:
    """Numbers come first and in order. 'Stop' and 'stop' are one class, and so are 7 and 007."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
    return (0, int(text), "") if text.isdecimal() else (1, 0, text)


def split_in(name: str) -> str | None:
    """The split that a name mentions, as in `signs_train` or `TestSet`, if it mentions just one."""
    found = {split for word in _words(name) if (split := _split_word(word))}
    return found.pop() if len(found) == 1 else None


def split_named(name: str) -> str | None:
    """The split, if the name says nothing else: `train_images` does not, but `train_crossing` does."""
    return split_in(name) if all(_split_word(w) or re.fullmatch(FILLER, w) for w in _words(name)) else None


def split_of_path(path: str, strict: bool = False) -> str | None:
    """By its last part that mentions one, or with `strict` by the last that says nothing else."""
    return next(filter(None, map(split_named if strict else split_in, reversed(path.split("/")))), None)


def is_bundle(name: str) -> bool:
    return bool(re.fullmatch(f"{BUNDLE}|{NO_CLASS}", name.lower()))


def is_no_class(name: str) -> bool:
    return bool(re.fullmatch(NO_CLASS, name.lower()))


def model_ids(labels: Sequence[str], names: tuple[str, ...], others: int | None = None) -> list[int]:
    """Classes match by name, or else a number is taken for an id. -1 and 'unknown' are outside the model's classes.

    Any other class is refused, unless there is an id for `others`.
    """
    ids = {class_identity("-1"): -1, class_identity("unknown"): -1}
    if not any(map(str.isdecimal, names)):
        ids |= {class_identity(str(index)): index for index in range(len(names))}
    if list(names) == [name for name in CLASS_NAMES if name in names] and len(names) < len(CLASS_NAMES):
        ids |= _gtsrb_ids(labels, names, others or -1)
    ids |= {class_identity(name): index for index, name in enumerate(names)}
    for label in (found := {label: ids.get(class_identity(label), others) for label in dict.fromkeys(labels)}):
        if found[label] is None:
            raise InputError(f"the data has a class '{label}', and the model does not. {suggest(label, names)}")
    return [found[label] or 0 for label in labels]


def _gtsrb_ids(labels: Sequence[str], names: tuple[str, ...], others: int) -> dict[tuple[int, int, str], int]:
    """For a model of some of GTSRB's classes. The others are outside it, and numbers are GTSRB's ids, unless they fit
    only the model's own."""
    places = [names.index(name) if name in names else others for name in CLASS_NAMES]
    ids = dict(zip(map(class_identity, CLASS_NAMES), places, strict=True))
    numbers = {int(label) for label in set(labels) if label.isdecimal()}
    if max(numbers, default=0) >= len(names) or all(places[number] >= 0 for number in numbers):
        ids |= {class_identity(str(id)): place for id, place in enumerate(places)}
    return ids


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _split_word(word: str) -> str | None:
    return next((split for split, stem in SPLIT_NAMES.items() if re.fullmatch(f"{stem}({FILLER})?", word)), None)
