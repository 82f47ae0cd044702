"""What a user is told about a data set before training, whichever reader it came from."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tsr.data.scenes import IGNORED, SceneSet
from tsr.data.signset import UNKNOWN_TRACK, SignSet, Splits
from tsr.errors import counted, listed
from tsr.signs import CLASS_NAMES

MOST_CLASSES = 100


def describe(splits: Splits) -> list[str]:
    """The classes, the splits and where each came from, and everything that was left out."""
    names, places = splits.model_classes, splits.reading.places
    present = [name for name, count in zip(names, splits.train.class_counts, strict=False) if count]
    shown = "GTSRB's" if tuple(present) == CLASS_NAMES else listed(present, MOST_CLASSES)
    lines = [f"{counted(len(present), 'class')}: {shown}"]
    for name, signs in splits.present().items():
        tracks = 0 if UNKNOWN_TRACK in signs.tracks else len(np.unique(signs.tracks))
        in_tracks = f" in {counted(tracks, 'track')}" if 0 < tracks < len(signs) else ""
        source = f", from {places[name]}" if name in places else ""
        lines.append(f"{name}: {counted(len(signs), _row(signs))}{in_tracks}{_boxes(signs)}{source}")
    return lines + describe_left_out(splits.reading.left_out)


def describe_left_out(left_out: dict[str, list[str]]) -> list[str]:
    return [f"left out, {why}: {len(names):,} ({listed(names, 3)})" for why, names in left_out.items()]


def faults(splits: Splits) -> Iterator[str]:
    """Reasons not to train on these splits."""
    train, lost = splits.train, splits.reading.lost_classes
    if lost:
        yield f"{listed(lost, 20)} should hold a class, but gave no image. Add images that tsr reads, or remove it."
    if garbled := [name for name in train.class_names if any(0xD800 <= ord(letter) < 0xE000 for letter in name)]:
        yield f"the names of the classes {listed(list(map(ascii, garbled)))} are not UTF-8. Rename their folders."
    if isinstance(train, SceneSet):
        yield from _scene_faults(splits)
        return
    if (train.class_counts > 0).sum() < 2:
        yield f"training needs at least two classes, and has only {listed(_names(train, train.class_counts > 0))}."
    if splits.val and (untrained := _untrained(splits, splits.val)):
        yield (
            f"the validation set has a class that training lacks: {listed(untrained, 20)}. "
            "Give it training images, or correct its name, or remove it."
        )
    if splits.test and not train.class_counts[splits.test.labels].any():
        yield (
            f"the test set shares no class with training: it has {listed(_untrained(splits, splits.test))}. "
            "Label it as the training set is labelled, or name the splits to use with 'data.splits'."
        )
    if crossing := _crossing_tracks(splits):
        yield (
            f"a track must stay in one split, or its near-copies would inflate the scores: {listed(crossing)}. "
            "Move its images together, or give different signs different tracks."
        )


def doubts(splits: Splits) -> Iterator[str]:
    """What a reader of the scores should know."""
    of_scenes = isinstance(splits.train, SceneSet)
    yield from _scene_doubts(splits) if of_scenes else _sign_doubts(splits)
    yield from _leaks(splits, "map50" if of_scenes else "acc")


def _scene_faults(splits: Splits) -> Iterator[str]:
    if not splits.train.class_counts.any():
        yield "no training scene has a box. Check that the label files are there, and are not empty."
    elif splits.val and not splits.val.class_counts.any():
        yield (
            "no validation scene has a box, so there is no val_map50. Draw other scenes with data.val_share=0.2, "
            "or train without validation with data.val_share=0."
        )


def _scene_doubts(splits: Splits) -> Iterator[str]:
    train = splits.train
    for name, scenes in list(splits.present().items())[1:]:
        if untrained := _untrained(splits, scenes):
            count = scenes.class_counts[train.class_counts == 0].sum()
            missed = counted(count, "box")
            yield f"no training scene has {listed(untrained)}, so {name}_map50 counts {missed} as missed."
    if splits.test and not splits.test.class_counts.any():
        yield "no test scene has a box, so test_map50 says nothing."
    if splits.val and (unchecked := _names(train, (train.class_counts > 0) & (splits.val.class_counts == 0))):
        yield f"the validation set has no box of {listed(unchecked)}, so val_map50 says nothing about them."


def _sign_doubts(splits: Splits) -> Iterator[str]:
    train = splits.train
    if splits.test and (untrained := _untrained(splits, splits.test)):
        count = (train.class_counts[splits.test.labels] == 0).sum()
        yield f"only the test set has {listed(untrained, 20)}. These {count:,} images count as mistakes."
    if splits.test and (splits.test.class_counts > 0).sum() == 1:
        yield f"every test image has the label {train.class_names[splits.test.labels[0]]}, so test_acc says little."
    if splits.val and (unchecked := _names(train, (train.class_counts > 0) & (splits.val.class_counts == 0))):
        yield f"the validation set has no image of {listed(unchecked)}, so val_acc says nothing about them."


def _leaks(splits: Splits, metric: str) -> Iterator[str]:
    earlier, where = splits.train.tracks, "training"
    for name, signs in list(splits.present().items())[1:]:
        if copies := signs.origins["file"][np.isin(signs.tracks, earlier) & (signs.tracks != UNKNOWN_TRACK)].tolist():
            remedy = " data.val_share=0.1 draws a validation set without them." * (name == "val")
            yield (
                f"{len(copies):,} of the {len(signs):,} {name} {_row(signs)}s have a near-copy in {where} "
                f"({listed(copies, 2)}), so {name}_{metric} may be too high.{remedy}"
            )
        earlier, where = np.concatenate([earlier, signs.tracks]), "training or validation"


def _row(signs: SignSet) -> str:
    return "scene" if isinstance(signs, SceneSet) else "image"


def _boxes(signs: SignSet) -> str:
    if not isinstance(signs, SceneSet):
        return ""
    ignored = (signs.box_labels == IGNORED).sum()
    return f", with {counted(signs.class_counts.sum(), 'box')}" + (f" and {ignored:,} to ignore" if ignored else "")


def _names(signs: SignSet, chosen: np.ndarray) -> list[str]:
    return [signs.class_names[label] for label in np.flatnonzero(chosen)]


def _untrained(splits: Splits, signs: SignSet) -> list[str]:
    return _names(signs, (signs.class_counts > 0) & (splits.train.class_counts == 0))


def _crossing_tracks(splits: Splits) -> list[str]:
    found = defaultdict(list)
    for name, signs in splits.present().items():
        for label, track in dict.fromkeys(zip(signs.labels.tolist(), signs.origins["track"].tolist(), strict=True)):
            if track:
                found[track, signs.class_names[label]].append(name)
    return [f"track {t} of class {c} is in {' and '.join(names)}" for (t, c), names in found.items() if len(names) > 1]
