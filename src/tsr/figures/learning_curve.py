"""A report's section on the score against the number of training images."""

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from tsr.analysis.learning_curve import Lines
from tsr.analysis.settings import FRACTION
from tsr.analysis.study import Study
from tsr.analysis.tables import Rows
from tsr.figures.page import Page
from tsr.figures.scales import Scale
from tsr.figures.style import GRAY, canvas, shorten
from tsr.figures.sweep_plots import COLOURS, use_log_scale

MOST_DRAWN = 6
APART = 0.012  # of the x axis's span, between the intervals of neighbouring lines


def add_learning_curves(page: Page, study: Study) -> None:
    if not study.learning_curves:
        return
    scale = Scale(study.monitor.name)
    page.heading("Learning curve")
    page.text(
        f"{scale.title} against the number of training images, before any balancing. All points of a picture were "
        "validated on the same images. The 95% intervals are those of the ranking, and need repeats. An epoch on a "
        "small fraction has fewer steps, so a low score there may also mean too little training."
    )
    for number, lines in enumerate(study.learning_curves[:MOST_DRAWN], 1):
        name = "learning_curve" + f"_{number}" * (number > 1)
        page.picture(name, f"{scale.title} against training images", _plot(lines, scale))
        page.table(_table(lines, scale))


def _plot(lines: Lines, scale: Scale) -> Figure:
    named = min(len(lines), len(COLOURS))
    figure, axes = canvas(3.8 + 0.1 * named)
    counts = [point.images for points in lines.values() for point in points]
    span, repeated = max(counts) / min(counts), False
    for number, (name, points) in enumerate(lines.items()):
        is_named = number < named
        # Slightly to the side, or the intervals would hide each other.
        shift = span ** (APART * (number - (named - 1) / 2) / max(1, named / 3)) if is_named else 1
        found = [(p.images * shift, e.times(scale.factor)) for p in points if (e := p.group.estimate(scale.metric))]
        style = {"color": COLOURS[number], "label": shorten(name, 75), "zorder": 3} if is_named else {"color": GRAY}
        axes.plot([x for x, _ in found], [estimate.value for _, estimate in found], "o-", markersize=4, **style)
        if is_named and (intervals := [(x, e.low, e.high) for x, e in found if e.low is not None]):
            axes.vlines(*zip(*intervals, strict=True), color=style["color"], alpha=0.7)
            repeated = True
    use_log_scale(axes, min(counts), max(counts))
    if span < 3:  # too narrow for round numbers
        axes.set_xticks(sorted({round(count) for count in counts}))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="training images (log scale)", ylabel=scale.axis + ": mean and 95% interval" * repeated)
    axes.grid(alpha=0.3)
    if any(lines):
        figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


def _table(lines: Lines, scale: Scale) -> Rows:
    return [
        ({"line": name} if any(lines) else {})
        | {FRACTION: point.group.settings[FRACTION], "training images": f"{point.images:,.0f}"}
        | {"trials": len(point.group.counted), scale.column: scale.text(estimate)}
        for name, points in lines.items()
        for point in points
        if (estimate := point.group.estimate(scale.metric))
    ]
