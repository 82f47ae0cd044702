"""The parts of the evaluation page that say why a model fails: its mistakes, what it looked at, and wrong labels."""

import numpy as np
from matplotlib import colormaps

from tsr.analysis.evaluation import Evaluation
from tsr.analysis.label_check import LabelCheck
from tsr.analysis.mistakes import MISTAKES, SUSPECTS, UNKNOWN, Selection
from tsr.data.signset import SignSet
from tsr.figures.cards import Card, Thumbnail, class_text, example, isolated, thumbnail
from tsr.figures.galleries import labelled_rows, with_top_five
from tsr.figures.looks import Looks
from tsr.figures.page import Page

ON_THE_SHEET, MOST_ANSWERS, MOST_FILTERS = 18, 5, 36
PICTURED_SUSPECTS, LISTED_SUSPECTS = 12, 200


def add_mistakes(page: Page, evaluation: Evaluation, signs: SignSet, selection: Selection, looks: Looks) -> None:
    """`looks` are those of the selection's rows."""
    predictions, names, answers = evaluation.predictions, signs.class_names, evaluation.answers
    heats, confidence = dict(zip(selection.rows, looks.thumbnails(), strict=True)), predictions.confidence

    def answer_text(answer: int) -> str:
        return class_text(answer, names) if answer >= 0 else UNKNOWN

    def counted(counts: list[tuple[int, int]]) -> str:
        frequent = [f"{answer_text(answer)} ({count:,}×)" for answer, count in counts[:MOST_ANSWERS]]
        rest = sum(count for _, count in counts[MOST_ANSWERS:])
        return ", ".join(frequent) + f", and others ({rest:,}×)" * bool(rest)

    def card(row: int, subject: str, *notes: str) -> Card:
        likeliest, unknown = predictions.predicted[row], answers[row] < 0
        members = signs.labels == likeliest
        recognised = members & predictions.correct
        peers = np.flatnonzero(recognised if recognised.any() else members)
        taken_for = example(
            signs.images, peers[np.argsort(-confidence[peers])], "likeliest" if unknown else "taken for"
        )
        if not taken_for:
            notes += (f"This set has no image of {answer_text(likeliest)} to show.",)
        pictures = [thumbnail(signs.images[row], "the image"), *heats[row], *taken_for]
        title = f"{subject} for {answer_text(answers[row])}"
        if unknown:
            title += f". Likeliest: {answer_text(likeliest)}"
        if evaluation.unknown is None:  # a photo's own card gives its probabilities, which leave room for unknown
            title += f", {confidence[row]:.0%}"
        return Card(pictures, title, [signs.origins["file"][row], *notes])

    page.heading("Worst classes")
    tracked = selection.tracked
    page.text(
        f"The classes with the lowest recall. Each picture is the most confident mistake on one physical sign"
        f"{'' if tracked else ', as far as the pictures tell: this set does not name every track'}. {looks.legend()} "
        f"{MISTAKES} lists every mistake."
    )
    for score, taken_for, pictured, behind_unknown in selection.worst:
        wrong = sum(count for _, count in taken_for)
        page.subheading(f"{class_text(score.class_id, names)}: {wrong:,} of {score.images:,} wrong")
        behind = f" Where the answer was unknown, the likeliest class was {counted(behind_unknown)}."
        page.text(f"Taken for {counted(taken_for)}." + behind * bool(behind_unknown))
        note = "{:,} wrong frames of this sign" if tracked else "{:,} wrong frames that look alike"
        page.gallery([card(row, "Taken", *[note.format(frames)] * (frames > 1)) for row, frames in pictured])
    if selection.others:
        page.heading("Other mistakes")
        page.text("The most confident ones in the other classes, at most one for each class.")
        page.gallery([card(row, f"{class_text(signs.labels[row], names)} taken") for row in selection.others])
    leading = [frame.row for worst in selection.worst for frame in worst.pictured[:3]] + selection.others
    page.side_picture("mistakes", with_top_five(signs.images, predictions, np.array(leading[:ON_THE_SHEET])))


def add_label_check(page: Page, check: LabelCheck) -> None:
    signs, names, likely = check.signs, check.signs.class_names, check.likely_wrong
    splits = list(dict.fromkeys(check.splits.tolist()))
    scope = f"{len(signs):,} labels ({' and '.join(splits)})"
    page.heading("Likely wrong labels")
    if check.reliable:
        finding = f"Likely wrong: {f'{len(likely):,}' if len(likely) else 'none'} of the {scope}."
    else:
        finding = f"The {scope} cannot be judged: the images are too few, or too varied within their classes."
    page.text(
        f"{finding} A separate small classifier judges each image by the other signs, so it does not matter what the "
        f"network has memorised. It agrees with {check.agreement:.1%} of the labels. {SUSPECTS} ranks them all."
        + f" Not judged, as their class has no second sign: {check.unchecked:,}." * bool(check.unchecked)
        + " tsr evaluate with --split train checks the training and validation labels." * (splits == ["test"])
    )

    def typical(label: int, caption: str) -> list[Thumbnail]:
        members = np.flatnonzero((signs.labels == label) & (check.margins < 0))
        return example(signs.images, members[np.argsort(check.margins[members])], caption)

    def card(row: int) -> Card:
        label, other = signs.labels[row], check.suggested[row]
        pictures = [
            thumbnail(signs.images[row], "the image"),
            *typical(label, "its label"),
            *typical(other, "looks like"),
        ]
        title = f"Labelled {isolated(names[label])}, looks like {isolated(names[other])}"
        return Card(pictures, title, [signs.origins["file"][row]])

    page.gallery([card(row) for row in likely[:PICTURED_SUSPECTS]])
    if len(likely) > LISTED_SUSPECTS:
        page.text(f"The first {LISTED_SUSPECTS}:")
    page.table(suspect_rows(check, LISTED_SUSPECTS))


def suspect_rows(check: LabelCheck, most: int) -> list[dict[str, str]]:
    signs, names = check.signs, check.signs.class_names
    return [
        {"file": signs.origins["file"][row], "split": check.splits[row], "label": names[signs.labels[row]]}
        | {"looks like": names[check.suggested[row]], "margin": f"{check.margins[row]:.2f}"}
        for row in check.likely_wrong[:most]
    ]


def add_feature_maps(page: Page, signs: SignSet, row: int, maps: np.ndarray | None) -> None:
    page.heading("First layer")
    if maps is None:
        page.text("This network has no feature maps to show: tsr sees no 2-D convolution in it.")
        return
    filters, height, width = maps.shape
    page.text(
        f"What the first convolution makes of one image, before any activation: "
        f"{f'the first {MOST_FILTERS} of ' * (filters > MOST_FILTERS)}{filters} maps of {height}×{width}. "
        "Red is above a map's mean and blue below it, each map on its own scale."
    )
    maps = maps[:MOST_FILTERS] - maps[:MOST_FILTERS].mean((1, 2), keepdims=True)
    shades = 0.5 + 0.5 * maps / np.abs(maps).max((1, 2), keepdims=True).clip(min=1e-12)
    coloured = colormaps["RdBu_r"](shades, bytes=True)[..., :3]
    rows = {f"filters {n + 1} to {min(n + 12, len(maps))}": coloured[n : n + 12] for n in range(0, len(maps), 12)}
    page.picture("feature_maps", "The first layer's feature maps", labelled_rows({"image": signs.images[[row]]} | rows))
