"""The page of `tsr evaluate`."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from tsr.analysis.evaluation import Evaluation
from tsr.analysis.mistakes import UNKNOWN
from tsr.analysis.robustness import Robustness
from tsr.analysis.scores import confusion_matrix
from tsr.figures.galleries import labelled_rows
from tsr.figures.page import Page
from tsr.figures.style import BLUE, GRAY, canvas, class_label
from tsr.inference.predictions import Predictions

MAX_CLASSES = 50
LABELLED, WITH_TIES = 10, 30  # of the worst classes in a plot
LABEL_ROOM = (12, 9)  # in points


def add_scores(page: Page, evaluation: Evaluation) -> None:
    page.table([headline(evaluation)])
    page.text("The 95% interval takes the images as independent. Frames of one physical sign are not, and widen it.")


def add_evaluation(page: Page, evaluation: Evaluation) -> None:
    predictions = evaluation.predictions
    page.heading("Classes")
    page.table(_class_rows(evaluation))
    page.picture("confusion_matrix", "The confusion matrix", _confusion(predictions))
    if evaluation.recall_by_size:
        page.text(size_verdict(evaluation.size_correlation))
        page.picture("recall_by_size", "Recall against class size", _recall_by_size(evaluation))
    page.heading("Calibration")
    page.picture("calibration", "Accuracy against confidence", _calibration(evaluation))
    page.heading("Robustness")
    page.text(f"On {evaluation.robustness[0].images:,} of the images, distorted ahead of the preprocessing.")
    page.picture("robustness", "Accuracy as each distortion grows", _robustness(evaluation.robustness))
    examples = {result.name: result.examples for result in evaluation.robustness}
    page.picture("distortions", "One image at each level of each distortion", labelled_rows(examples))


def headline(evaluation: Evaluation) -> dict[str, str]:
    return {
        "images": f"{len(evaluation.predictions):,}",
        "accuracy %": evaluation.accuracy.percent(),
        "macro-F1 %": f"{100 * evaluation.macro_f1:.2f}",
        "top-5 %": f"{100 * evaluation.top5:.2f}",
        "calibration error %": f"{100 * evaluation.calibration_error:.2f}",
    }


def size_verdict(correlation: tuple[float, float] | None) -> str:
    if correlation is None:
        return "The classes are too few, or too alike, to say whether size matters."
    rho, p = correlation
    finding = (
        "No clear link between class size and recall"
        if p >= 0.05
        else f"Rare classes are recognised {'worse' if rho > 0 else 'better'}"
    )
    return f"{finding}: Spearman's ρ is {rho:.2f} (p = {p:.2g})."


def _class_rows(evaluation: Evaluation) -> list[dict[str, object]]:
    names, mistakes = (*evaluation.predictions.class_names, UNKNOWN), evaluation.mistakes
    pairs = Counter(zip(evaluation.predictions.labels[mistakes], evaluation.answers[mistakes], strict=True))
    usual = {label: names[answer] for (label, answer), _ in reversed(pairs.most_common())}
    for label, name in usual.items():
        if name == UNKNOWN and (behind := evaluation.behind_unknown(label)):
            usual[label] = f"{UNKNOWN} (likeliest: {names[behind[0][0]]})"
    return [
        {"id": c.class_id, "class": c.name, "images": c.images}
        | {f"{name} %": _percent(v) for name, v in (("precision", c.precision), ("recall", c.recall), ("F1", c.f1))}
        | {"most often taken for": usual.get(c.class_id, "–")}
        for c in evaluation.classes
    ]


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}"


def _confusion(predictions: Predictions) -> Figure:
    counts, names = confusion_matrix(predictions), predictions.class_names
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    seen = np.flatnonzero(counts.sum(0) + counts.sum(1))
    shown = np.sort(seen[np.argsort(-errors[seen], kind="stable")[:MAX_CLASSES]])
    cells = counts[np.ix_(shown, shown)]
    shares = cells / np.maximum(counts.sum(1)[shown, None], 1)
    side = min(10.5, 4 + 0.2 * len(shown))
    figure, axes = canvas(side, width=side)
    axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    for row, column in zip(*np.nonzero(cells), strict=True):
        colour = "white" if shares[row, column] > 0.4 else "black"
        size = 5.5 if len(shown) > 25 else 8
        axes.text(
            column, row, cells[row, column], ha="center", va="center", fontsize=size, color=colour, in_layout=False
        )
    labels = [class_label(label, names, 30) for label in shown]
    axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=7)
    axes.set_yticks(range(len(shown)), labels, fontsize=7)
    scope = f", for the {MAX_CLASSES} most confused classes" if len(seen) > MAX_CLASSES else ""
    axes.set(xlabel="predicted", ylabel="true", title=f"Images, shaded by share of the row{scope}")
    return figure


def _recall_by_size(evaluation: Evaluation) -> Figure:
    figure, axes = canvas(3.6)
    points = evaluation.recall_by_size
    axes.scatter([size for size, _, _ in points], [100 * recall for _, recall, _ in points], color=BLUE, alpha=0.7)
    axes.set(xscale="log", xlabel="training images in the class (the worst classes carry their id)", ylabel="recall, %")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=ScalarFormatter(), minor_formatter=NullFormatter()
    )
    places = {score.class_id: (size, 100 * recall) for size, recall, score in points}
    worst = [score.class_id for score in evaluation.weakest if score.class_id in places]
    limit = max((places[class_id][1] for class_id in worst[:LABELLED]), default=0)
    _label_apart(axes, places, [class_id for class_id in worst[:WITH_TIES] if places[class_id][1] <= limit])
    return figure


def _label_apart(axes: Any, places: dict[int, tuple[int, float]], labelled: list[int]) -> None:
    """Each id goes to the right of its point, and climbs on a line until it is clear of points and other ids."""
    axes.autoscale_view()
    points = {key: axes.transData.transform(place) * 72 / axes.figure.dpi for key, place in places.items()}
    taken = [point - (5, 0) for point in points.values()]  # where an id that covered the point would start
    for class_id in labelled:
        point, offset = points[class_id], np.array([8, 0])
        while any((np.abs(point + offset - other) < LABEL_ROOM).all() for other in taken):
            offset += (2, 5)
        taken.append(point + offset)
        line = {"arrowstyle": "-", "color": GRAY, "linewidth": 0.6, "relpos": (0, 0.5), "shrinkA": 0}
        style = {"fontsize": 8, "va": "center", "arrowprops": line if offset[1] else None}
        axes.annotate(str(class_id), places[class_id], tuple(offset), textcoords="offset points", **style)


def _calibration(evaluation: Evaluation) -> Figure:
    figure, (curve, sizes) = canvas(3.2, 1, 2)
    confidence, accuracy, images = np.array(evaluation.calibration).T
    curve.plot([0, 100], [0, 100], color=GRAY, linestyle="--", label="perfect")
    curve.plot(100 * confidence, 100 * accuracy, "o-", color=BLUE, label="this model")
    curve.set(xlabel="confidence, %", ylabel="accuracy, %")
    curve.legend()
    bars = sizes.bar(np.minimum(confidence * 10 // 1, 9) * 10 + 5, images, 9, color=BLUE)
    sizes.bar_label(bars, fmt="{:,.0f}", fontsize=8)
    sizes.set(xlabel="confidence, %", ylabel="images", xlim=(0, 100))
    return figure


def _robustness(results: list[Robustness]) -> Figure:
    figure, axes = canvas(2.7, 1, len(results), sharey=True)
    for cell, result in zip(axes, results, strict=True):
        value, low, high = 100 * np.array([(e.value, e.low, e.high) for e in result.accuracies.values()]).T
        cell.fill_between(list(result.accuracies), low, high, color=BLUE, alpha=0.2, linewidth=0)
        cell.plot(list(result.accuracies), value, "o-", color=BLUE, markersize=4)
        cell.set(title=result.name, xlabel=result.unit, ylim=(0, 102))
        cell.grid(axis="y", alpha=0.3)
    axes[0].set_ylabel("accuracy, %")
    return figure
