"""The pages about whole scenes: how a detector did on them, and what a set of them holds."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image, ImageDraw

from tsr.analysis.detections import RECALLS, SIZES, Detections, by_size, per_class
from tsr.analysis.scene_mistakes import Mistake
from tsr.data.scenes import Scene, SceneSet
from tsr.data.signset import Splits
from tsr.figures.cards import Card, class_text, thumbnail
from tsr.figures.explore import splits_page
from tsr.figures.galleries import captioned
from tsr.figures.page import Page
from tsr.figures.style import BLUE, GRAY, GREEN, RED, canvas, class_label
from tsr.inference.signs import MIN_SCORE

PICTURED, BARS = 66, 60  # mistakes of each kind, and classes
SIDE, CONTEXT = 160, 2.2  # of the picture of a sign, in pixels and in sides of the sign
SIZE_NAMES = [f"{low} to {high}" if high < np.inf else f"{low} and more" for low, high in pairwise(SIZES)]


def headline(detections: Detections) -> dict[str, str]:
    scores, (signs, found, false) = detections.scores(), detections.counts(MIN_SCORE)
    return {
        "scenes": f"{len(detections.scenes):,}",
        "mAP50 %": _percent(scores["map50"]),
        "mAP %": _percent(scores["map"]),
        "signs": f"{signs:,}",
        "found and named": f"{found:,}",
        "false boxes": f"{false:,}",
    }


def add_detections(page: Page, detections: Detections, names: tuple[str, ...], broad: Mapping[str, float]) -> None:
    page.table([headline(detections)])
    page.text(
        "A sign counts if it is named right and its box overlaps the true one by half. mAP50 is the mean over the "
        "classes of their average precision (AP), and mAP is COCO's, over overlaps from 0.5 to 0.95. "
        f"The counts are at the default score of {MIN_SCORE}. Signs that are called unknown are not scored."
    )
    page.heading("Precision and recall")
    page.picture("precision_recall", "Precision against recall", _curve(detections))
    page.heading("By size")
    sizes = by_size(detections)
    page.picture("ap_by_size", "Average precision by the size of the sign", _sizes(sizes))
    page.heading("By class")
    classes = [row for row in per_class(detections, names) if row["signs"] or row["false_boxes"]]
    weakest = sorted((row for row in classes if row["signs"]), key=lambda row: (row["ap50"], row["ap"]))[:BARS]
    page.picture("ap_by_class", "Average precision of each class, the lowest first", _classes(weakest, names))
    page.table([{"category": name, "AP50 %": _percent(value)} for name, value in broad.items()])
    page.table([
        {
            "class": class_text(row["class_id"], names), "signs": row["signs"], "found": row["found"],
            "false boxes": row["false_boxes"], "AP50 %": _percent(row["ap50"]), "AP %": _percent(row["ap"]),
        }
        for row in classes
    ])  # fmt: skip


def add_scene_mistakes(page: Page, scenes: SceneSet, mistakes: Sequence[Mistake]) -> None:
    kinds = (("missed", "Missed signs", "largest", GREEN), ("false box", "False boxes", "surest", RED))
    for kind, title, order, colour in kinds:
        page.heading(title)
        if not (some := [mistake for mistake in mistakes if mistake.kind == kind]):
            page.text("There are none.")
            continue
        shown, names = some[:PICTURED], scenes.class_names
        page.text(f"{len(shown):,} of {len(some):,}, the {order} first. mistakes.csv lists all.")
        pictures = _close_ups(scenes.scenes, [(m.scene, m.box) for m in shown], colour)
        page.gallery([_card(m, picture, scenes) for m, picture in zip(shown, pictures, strict=True)], "single")
        captions = [f"{class_label(m.label, names, 40)}: {m.note}" for m in shown]
        page.side_picture(title.lower().replace(" ", "_"), captioned(pictures, captions))


def scenes_page(title: str, splits: Splits) -> Page:
    """For `tsr explore`."""
    sets = {name: scenes for name, scenes in splits.present().items() if isinstance(scenes, SceneSet)}
    page, names = splits_page(title, splits), splits.train.class_names
    page.picture("sign_sizes", "Histograms of the size of the signs", _histogram(sets))
    page.heading("Classes")
    page.text("The first training sign of each class, with its box.")
    train = sets["train"].scenes
    signs = [
        (label, row, box) for row, s in enumerate(train) for box, label in zip(s.boxes, s.labels.tolist(), strict=True)
    ]
    first = sorted({label: (row, box) for label, row, box in reversed(signs) if label >= 0}.items())[: 5 * BARS]
    pictures = _close_ups(train, [place for _, place in first], GREEN)
    pairs = zip(pictures, first, strict=True)
    page.gallery(
        [Card([thumbnail(picture, kind="jpeg")], class_text(label, names)) for picture, (label, _) in pairs], "single"
    )
    counts = {name: scenes.class_counts for name, scenes in sets.items()}
    page.table([{"id": i, "class": name} | {s: int(c[i]) for s, c in counts.items()} for i, name in enumerate(names)])
    return page


def _card(mistake: Mistake, picture: np.ndarray, scenes: SceneSet) -> Card:
    width, height = np.rint(mistake.box[2:] - mistake.box[:2]).astype(int)
    facts = f"{width}×{height} px" + ("" if mistake.score is None else f", score {mistake.score:.2f}")
    notes = [mistake.note, facts, scenes.origins["file"][mistake.scene].rpartition("/")[2][:24]]
    return Card([thumbnail(picture, kind="jpeg")], class_text(mistake.label, scenes.class_names), notes)


def _close_ups(scenes: Sequence[Scene], places: Sequence[tuple[int, np.ndarray]], colour: str) -> list[np.ndarray]:
    """Each box in its surroundings. A scene is read once, however many of the boxes it has."""
    pictures = {}
    for row, numbers in groupby(sorted(range(len(places)), key=lambda n: places[n][0]), lambda n: places[n][0]):
        image = Image.fromarray(scenes[row].pixels())
        for number in numbers:
            box = places[number][1]
            length = max(round(CONTEXT * float((box[2:] - box[:2]).max())), 8)
            corner = np.rint((box[:2] + box[2:] - length) / 2).astype(int)
            picture = image.crop((*corner.tolist(), *(corner + length).tolist())).resize((SIDE, SIDE))
            drawn = ((box - np.tile(corner, 2)) * SIDE / length + [-2, -2, 2, 2]).tolist()
            ImageDraw.Draw(picture).rectangle(drawn, outline=colour, width=2)
            pictures[number] = np.asarray(picture)
    return [pictures[number] for number in range(len(places))]


def _curve(detections: Detections) -> Figure:
    figure, axes = canvas(4, width=6.5)
    scores, right = (
        np.concatenate(parts) for parts in zip(*((a.scores, a.matches >= 0) for a in detections.answers), strict=True)
    )
    found = np.cumsum(right[np.argsort(-scores, kind="stable")])
    recall, precision = found / max(detections.signs, 1), found / np.arange(1, len(found) + 1)
    by_class = detections.precisions[0, :, :, 0]
    axes.plot(
        RECALLS,
        by_class[:, ~np.isnan(by_class[0])].mean(1),
        color=GRAY,
        label="mean of the classes, whose area is mAP50",
    )
    axes.plot(recall, precision, color=BLUE, label="all signs together")
    if sure := int((scores >= MIN_SCORE).sum()):
        axes.plot(recall[sure - 1], precision[sure - 1], "o", color=RED, label=f"the default score, {MIN_SCORE}")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower left")
    return figure


def _sizes(sizes: Sequence[Mapping[str, float]]) -> Figure:
    figure, axes = canvas(3, width=6.5)
    for shift, key, label, colour in ((-0.2, "map50", "mAP50", BLUE), (0.2, "map", "mAP", GRAY)):
        values = [100 * size[key] if size["signs"] else 0 for size in sizes]
        bars = axes.bar(np.arange(len(sizes)) + shift, values, 0.4, color=colour, label=label)
        axes.bar_label(
            bars, [f"{value:.0f}" if size["signs"] else "" for value, size in zip(values, sizes, strict=True)]
        )
    ticks = [f"{name}\nsigns: {size['signs']:,}" for name, size in zip(SIZE_NAMES, sizes, strict=True)]
    axes.set_xticks(range(len(sizes)), ticks)
    axes.set(xlabel="side of the sign, pixels", ylabel="%", ylim=(0, 108))
    figure.legend(loc="outside right upper")
    return figure


def _classes(rows: Sequence[Mapping[str, float]], names: tuple[str, ...]) -> Figure:
    figure, axes = canvas(0.9 + 0.19 * len(rows), width=8)
    places = np.arange(len(rows))
    axes.barh(places, [100 * row["ap50"] for row in rows], color=BLUE, label="AP50")
    axes.barh(places, [100 * row["ap"] for row in rows], 0.35, color=GRAY, label="AP")
    axes.set_yticks(places, [f"{class_label(int(row['class_id']), names)} ({row['signs']:,})" for row in rows])
    axes.set(xlabel="%, with the number of signs beside each class", xlim=(0, 100), ylim=(len(rows) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _histogram(sets: Mapping[str, SceneSet]) -> Figure:
    figure, axes = canvas(3, width=6.5)
    for name, scenes in sets.items():
        boxes = np.concatenate([scene.boxes[scene.labels >= 0] for scene in scenes.scenes])
        sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).clip(4, 2048)
        axes.hist(sides, np.geomspace(4, 2048, 37), histtype="step", linewidth=1.5, label=name)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="side of the sign, pixels", ylabel="signs")
    axes.legend()
    return figure


def _percent(share: float | None) -> str:
    return "-" if share is None or np.isnan(share) else f"{100 * share:.1f}"
