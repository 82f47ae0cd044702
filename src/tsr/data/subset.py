"""Part of a data set: a fraction of its training tracks, or some of its classes.

Both are taken after the validation set is drawn, so a part is validated and tested on the whole set's images.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tsr.data.names import class_identity
from tsr.data.signset import UNKNOWN_TRACK, Splits
from tsr.errors import InputError, listed, suggest

Classes = Sequence[int | str]


def with_fraction(splits: Splits, fraction: float, seed: int) -> Splits:
    """That share of each class's training tracks, rounded up. A larger fraction has all the tracks of a smaller one."""
    if fraction == 1:
        return splits
    train = splits.train
    if UNKNOWN_TRACK in train.tracks:
        raise InputError(
            "'data.fraction' takes whole tracks, and this copy's frames are shuffled and carry no track ids. "
            "Use a copy with its original order or file names."
        )
    kept = []
    for label in np.unique(train.labels).tolist():
        random = np.random.default_rng([seed, label % 2**32, 1])  # scenes have negative labels too
        tracks = random.permutation(np.unique(train.tracks[train.labels == label]))
        kept.append(tracks[: max(1, math.ceil(round(fraction * len(tracks), 9)))])
    places = dict(splits.reading.places)
    places["train"] = f"{100 * fraction:g}% of each class's tracks" + f" in {places.get('train')}" * ("train" in places)
    reading = replace(splits.reading, places=places)
    return replace(splits, train=train[np.isin(train.tracks, np.concatenate(kept))], reading=reading)


def with_classes(splits: Splits, classes: Classes | None) -> Splits:
    """For training, which needs images of each of these classes."""
    if classes is None:
        return splits
    names = splits.train.class_names
    ids = class_ids(classes, names)
    if untrained := [names[label] for label in ids if not splits.train.class_counts[label]]:
        raise InputError(f"'data.classes' has {listed(untrained)}, of which there is no training image. Remove it.")
    chosen = only_classes(splits, ids)
    if splits.val and not (chosen.val and chosen.val.class_counts.any()):
        raise InputError("the validation set has none of 'data.classes'. Draw another with data.val_share=0.1.")
    return chosen


def only_classes(splits: Splits, ids: Sequence[int]) -> Splits:
    """They keep their order, and are numbered from 0."""
    kept = np.isin(np.arange(len(splits.train.class_names)), ids)
    val, test = ((signs.with_classes(kept) or None) if signs else None for signs in (splits.val, splits.test))
    reading = replace(splits.reading, lost_classes=[], test_only=int(kept[len(splits.model_classes) :].sum()))
    return Splits(splits.train.with_classes(kept), val, test, splits.notes, reading)


def class_ids(classes: Classes, names: Sequence[str]) -> list[int]:
    """A class goes by its name, in any case. Where no name is a number, it also goes by its id. `3-7` is a range."""
    known = {class_identity(name): id for id, name in enumerate(names)}
    if by_id := not any(map(str.isdecimal, names)):
        known |= {class_identity(str(id)): id for id in range(len(names))}
    by_letters: dict[str, list[int]] = {}
    for id, name in enumerate(names):
        by_letters.setdefault(_letters(name), []).append(id)

    def find(word: str) -> int:
        if class_identity(word) in known:
            return known[class_identity(word)]
        if not word.isdecimal() and len(alike := by_letters.get(_letters(word), [])) == 1:
            return alike[0]
        raise InputError(f"'data.classes' has '{word}', which is no class of this data. {_offer(word, names, by_id)}")

    ids: set[int] = set()
    for word in map(str, classes):
        span = re.fullmatch(r"(\d{1,9})-(\d{1,9})", word)
        if span and class_identity(word) not in known and int(span[1]) <= int(span[2]):
            find(span[1]), find(span[2])
            numbers = {number: id for (kind, number, _), id in known.items() if kind == 0}
            ids |= {id for number, id in numbers.items() if int(span[1]) <= number <= int(span[2])}
        else:
            ids.add(find(word))
    return sorted(ids)


def _letters(name: str) -> str:
    """`no_entry` is 'No entry'."""
    return re.sub(r"[\s_()/-]", "", name.casefold())


def _offer(word: str, names: Sequence[str], by_id: bool) -> str:
    if by_id and re.fullmatch(r"-?\d+", word):
        return f"Its ids run from 0 to {len(names) - 1}, and tsr explore shows them."
    if word.isdecimal() and not all(map(str.isdecimal, names)):
        number = next(filter(str.isdecimal, names))
        return f"A class is named {number}, so a number means a name here, and not an id. Give the classes' names."
    holders = [f"{id} '{name}'" if by_id else name for id, name in enumerate(names) if _letters(word) in _letters(name)]
    return f"Did you mean {listed(holders, 10)}?" if holders and not word.isdecimal() else suggest(word, names)
