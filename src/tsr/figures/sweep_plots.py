"""The pictures of a report's groups and effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from tsr.analysis.effects import Effect
from tsr.analysis.groups import Group
from tsr.figures.scales import Scale
from tsr.figures.style import BLUE, GRAY, canvas, shorten
from tsr.tracking.record import is_share

MAX_RANKED, MAX_NAMED, MAX_CATEGORIES = 25, 7, 12
COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C9")


def ranking(groups: Sequence[Group]) -> Figure:
    shown, scale = groups[:MAX_RANKED], Scale(groups[0].monitor.name)
    figure, axes = canvas(0.9 + 0.27 * len(shown))
    estimates = [estimate.times(scale.factor) for group in shown if (estimate := group.estimate(scale.metric))]
    if intervals := [(place, e.low, e.high) for place, e in enumerate(estimates) if e.low is not None]:
        axes.hlines(*zip(*intervals, strict=True), color=BLUE)
    axes.plot(*_spread_out([group.values(scale.metric) for group in shown], scale), "|", color="black", alpha=0.6)
    axes.plot([estimate.value for estimate in estimates], range(len(shown)), "o", color=BLUE)
    axes.set_yticks(range(len(shown)), [shorten(group.name, 70) for group in shown])
    scope = f", for the first {len(shown)} of {len(groups)}" if len(groups) > len(shown) else ""
    marks = ": mean, 95% interval and single trials" * bool(intervals)
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"{scale.axis}{marks}{scope}")
    axes.grid(axis="x", alpha=0.3)
    return figure


def effect_plot(effect: Effect) -> Figure:
    """Every trial's score against its value of one setting."""
    scale = Scale(effect.monitor.name)
    numbers = _numbers(list(effect.scores)) if len(effect.scores) > MAX_CATEGORIES else None
    if numbers:
        figure, axes = canvas(2.8)
        scores, places = _spread_out(list(effect.scores.values()), scale)
        axes.plot([numbers[place] for place in places], scores, "o", color=BLUE, alpha=0.6)
        if min(numbers) > 0 and np.median(numbers) < max(numbers) / 4:
            use_log_scale(axes, min(numbers), max(numbers))
        axes.set(xlabel=effect.setting, ylabel=scale.axis)
        return figure
    shown = list(effect.scores.items())[:MAX_RANKED]
    figure, axes = canvas(0.8 + 0.27 * len(shown))
    axes.plot(*_spread_out([scores for _, scores in shown], scale), "|", color="black", alpha=0.5)
    axes.plot([scale.factor * effect.means[value] for value, _ in shown], range(len(shown)), "o", color=BLUE)
    axes.set_yticks(range(len(shown)), [shorten(f"{effect.setting}={value}", 60) for value, _ in shown])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"{scale.axis}: mean and single trials")
    return figure


def curves_and_time(groups: Sequence[Group]) -> Figure:
    """The first groups in colour, and the others in gray."""
    scale = Scale(groups[0].monitor.name)
    figure, (curves, times) = canvas(3.8 + 0.1 * min(len(groups), MAX_NAMED), 1, 2)
    lines = [np.column_stack([np.arange(len(g.mean_curve)) + 1, scale.factor * g.mean_curve]) for g in groups]
    curves.add_collection(LineCollection(lines[MAX_NAMED:], color=GRAY, alpha=0.5, linewidth=1))
    times.plot(*_against_time(groups[MAX_NAMED:], scale), "o", markersize=4, color=GRAY, alpha=0.5)
    for group, line, colour in zip(groups, lines, COLOURS, strict=False):
        curves.plot(
            *line.T, marker="." if len(line) < 20 else "", label=shorten(group.name, 75), color=colour, zorder=3
        )
        times.plot(*_against_time([group], scale), "o", markersize=4, color=colour)
    curves.set_ylim(_curve_range(groups, *curves.get_ylim()))
    curves.set(title="Mean curves by epoch", xlabel="epoch", ylabel=scale.axis)
    curves.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    times.set(title=f"{scale.title} against time", xlabel="seconds of training", xlim=(0, None))
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


def use_log_scale(axes: Any, low: float, high: float) -> None:
    """For the x axis, with plain numbers at its ticks."""
    axes.set_xscale("log")
    steps = (1,) if high > 300 * low else (1, 3) if high > 10 * low else (1, 2, 3, 5, 7)
    axes.xaxis.set(major_locator=LogLocator(subs=steps), major_formatter=StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())


def _spread_out(rows: Sequence[Sequence[float]], scale: Scale) -> tuple[list[float], list[int]]:
    """All scores, and the number of each one's row."""
    return [scale.factor * score for row in rows for score in row], [n for n, row in enumerate(rows) for _ in row]


def _against_time(groups: Sequence[Group], scale: Scale) -> tuple[list[float], list[float]]:
    metrics = [trial.record.metrics for group in groups for trial in group.validated.values()]
    return [found.get("seconds", np.nan) for found in metrics], [
        scale.factor * found[scale.metric] for found in metrics
    ]


def _curve_range(groups: Sequence[Group], bottom: float, top: float) -> tuple[float, float]:
    """Near the final scores: the first epochs would flatten the rest."""
    monitor = groups[0].monitor
    finals = [value for group in groups for value in group.values(monitor.name)]
    if is_share(monitor.name):
        return max(bottom, 100 * min(finals) - 10), min(100.5, 100 * max(finals) + 2)
    late = [value for group in groups for value in group.mean_curve[len(group.mean_curve) // 2 :] if np.isfinite(value)]
    lowest, highest = min(finals + late), max(finals + late)
    room = highest - lowest or np.inf
    return max(bottom, lowest - room), min(top, highest + room)


def _numbers(values: list[str]) -> list[float] | None:
    try:
        return [float(value) for value in values]
    except ValueError:
        return None
