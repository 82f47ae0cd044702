"""The page of `tsr explore`."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from tsr.analysis.dataset import brightness_and_contrast, crossing_duplicates, first_of_each_class
from tsr.analysis.distinct import has_tracks
from tsr.data.checks import describe, doubts, faults
from tsr.data.signset import UNKNOWN_TRACK, SignSet, Splits
from tsr.figures.cards import Card, class_text, thumbnail
from tsr.figures.galleries import captioned, labelled_rows
from tsr.figures.page import Page
from tsr.figures.style import BLUE, GREEN, canvas, class_label

MAX_CLASSES, MAX_DUPLICATES = 220, 12
Samples = Mapping[str, np.ndarray]


def splits_page(title: str, splits: Splits) -> Page:
    """The start of a page about any data."""
    page = Page(title)
    page.heading("Splits")
    page.code("\n".join([*describe(splits), f"fingerprint: {splits.fingerprint}"]))
    for fault in faults(splits):
        page.text(f"tsr train refuses this data: {fault}")
    for note in (*splits.notes, *doubts(splits)):
        page.text(f"Note: {note}")
    return page


def explore_page(
    title: str, splits: Splits, balance: tuple[str, SignSet], preprocessed: Samples, augmented: Samples
) -> Page:
    sets, names = splits.present(), splits.train.class_names
    page = splits_page(title, splits)
    page.table([_sizes(name, signs) for name, signs in sets.items()])
    page.picture("brightness_contrast", "Histograms of brightness and contrast", _light(sets))
    page.heading("Classes")
    page.picture("class_histograms", "Images in each class, for each split", _histograms(sets))
    for name, signs in sets.items():
        first = first_of_each_class(signs)[:MAX_CLASSES]
        page.text(
            f"The first image of each class in {name}"
            + (f", up to {MAX_CLASSES}:" if len(names) > MAX_CLASSES else ":")
        )
        captions = [class_label(label, names, 60) for label in first.labels]
        page.side_picture(f"classes_{name}", captioned(first.images[:], captions))
        pairs = zip(first.images, first.labels, strict=True)
        page.gallery([Card([thumbnail(image)], class_text(label, names)) for image, label in pairs], "small")
    counts = {name: signs.class_counts for name, signs in sets.items()}
    page.table([{"id": i, "class": name} | {s: int(c[i]) for s, c in counts.items()} for i, name in enumerate(names)])
    page.heading("Balancing")
    option, copies = balance
    page.text(f"balance={option} adds {len(copies):,} images, for {len(splits.train) + len(copies):,} in training.")
    page.picture("balanced", "Images in each class after balancing", _balanced(splits.train, copies))
    page.heading("Preprocessing")
    page.text("Three channels are drawn as red, green and blue, whatever they mean.")
    page.picture("preprocessing", "Images before and after each preprocessing", labelled_rows(preprocessed))
    page.heading("Augmentation")
    page.picture("augmentation", "Augmented samples", labelled_rows(augmented))
    _add_duplicates(page, splits)
    return page


def _sizes(name: str, signs: SignSet) -> dict[str, object]:
    counts = signs.class_counts[signs.class_counts > 0]
    tracks_known = has_tracks(signs) if name == "test" else UNKNOWN_TRACK not in signs.tracks
    return {
        "split": name,
        "images": f"{len(signs):,}",
        "shape": "×".join(map(str, signs.images.shape[1:])),
        "tracks": f"{len(np.unique(signs.tracks)):,}" if tracks_known else "–",
        "classes": len(counts),
        "smallest class": f"{counts.min():,}",
        "largest class": f"{counts.max():,}",
    }


def _light(sets: Mapping[str, SignSet]) -> Figure:
    figure, axes = canvas(2.8, 1, 2)
    for name, signs in sets.items():
        for cell, values, top in zip(axes, brightness_and_contrast(signs), (256, 128), strict=True):
            cell.hist(
                values, 32, (0, top), weights=np.full(len(values), 100 / len(values)), histtype="step", label=name
            )
    axes[0].set(xlabel="brightness: mean gray value", ylabel="% of images")
    axes[1].set(xlabel="contrast: standard deviation of gray values")
    axes[1].legend()
    return figure


def _histograms(sets: Mapping[str, SignSet]) -> Figure:
    figure, axes = canvas(0.4 + 1.6 * len(sets), len(sets), sharex=True, squeeze=False)
    for cell, (name, signs) in zip(axes.flat, sets.items(), strict=True):
        cell.bar(range(len(signs.class_names)), signs.class_counts, color=BLUE)
        cell.set(ylabel=f"{name} images", **_class_axis(len(signs.class_names)))
    axes.flat[-1].set_xlabel("class id")
    return figure


def _balanced(train: SignSet, copies: SignSet) -> Figure:
    figure, axes = canvas(2.6)
    ids = range(len(train.class_names))
    axes.bar(ids, train.class_counts, color=BLUE, label="originals")
    axes.bar(ids, copies.class_counts, bottom=train.class_counts, color=GREEN, label="copies")
    axes.set(xlabel="class id", ylabel="training images", **_class_axis(len(ids)))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _class_axis(classes: int) -> dict[str, object]:
    return {"xticks": range(0, classes, -(-classes // 45) if classes < 100 else classes // 20), "xlim": (-1, classes)}


def _add_duplicates(page: Page, splits: Splits) -> None:
    sets, names, duplicates = splits.present(), splits.train.class_names, crossing_duplicates(splits)
    page.heading("Duplicates")
    if not duplicates:
        page.text("No image appears in more than one split.")
        return
    page.text(f"Images with the very pixels of an image in another split: {len(duplicates):,}.")
    shown = duplicates[:MAX_DUPLICATES]
    rows = {
        "image": [sets[d.split].images[d.row] for d in shown],
        "its copy": [sets[d.other_split].images[d.other_row] for d in shown],
    }
    page.picture("duplicates", "Images that appear in two splits", labelled_rows(rows))
    page.table(
        [
            {
                "image": f"{split} {row}",
                "class": names[sets[split].labels[row]],
                "its copy": f"{other_split} {other_row}",
                "the copy's class": names[sets[other_split].labels[other_row]],
            }
            for split, row, other_split, other_row in duplicates[:1000]
        ]
    )
