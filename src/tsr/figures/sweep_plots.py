"""The pictures of a sweep's report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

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
    for place, group in enumerate(shown):
        values, estimate = scale.factor * np.array(group.values(scale.metric)), group.estimate(scale.metric)
        assert estimate is not None
        if estimate.low is not None and estimate.high is not None:
            axes.plot([scale.factor * estimate.low, scale.factor * estimate.high], [place] * 2, color=BLUE)
        axes.plot(values, [place] * len(values), "|", color="black", alpha=0.6)
        axes.plot(scale.factor * estimate.value, place, "o", color=BLUE)
    axes.set_yticks(range(len(shown)), [shorten(group.name, 70) for group in shown])
    scope = f", for the first {len(shown)} of {len(groups)}" if len(groups) > len(shown) else ""
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"{scale.axis}: mean, 95% interval and single trials{scope}")
    axes.grid(axis="x", alpha=0.3)
    return figure


def effect_plot(effect: Effect) -> Figure:
    """Every trial's score against its value of one setting."""
    scale = Scale(effect.monitor.name)
    numbers = _numbers(list(effect.scores)) if len(effect.scores) > MAX_CATEGORIES else None
    if numbers:
        figure, axes = canvas(2.8)
        for number, scores in zip(numbers, effect.scores.values(), strict=True):
            axes.plot([number] * len(scores), scale.factor * np.array(scores), "o", color=BLUE, alpha=0.6)
        if min(numbers) > 0 and np.median(numbers) < max(numbers) / 4:
            axes.set_xscale("log")
            axes.xaxis.set(
                major_locator=LogLocator(subs=(1, 3)),
                major_formatter=StrMethodFormatter("{x:g}"),
                minor_formatter=NullFormatter(),
            )
        axes.set(xlabel=effect.setting, ylabel=scale.axis)
        return figure
    shown = list(effect.scores.items())[:MAX_RANKED]
    figure, axes = canvas(0.8 + 0.27 * len(shown))
    for place, (value, scores) in enumerate(shown):
        axes.plot(scale.factor * np.array(scores), [place] * len(scores), "|", color="black", alpha=0.5)
        axes.plot(scale.factor * effect.means[value], place, "o", color=BLUE)
    axes.set_yticks(range(len(shown)), [shorten(f"{effect.setting}={value}", 60) for value, _ in shown])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"{scale.axis}: mean and single trials")
    return figure


def curves_and_time(groups: Sequence[Group]) -> Figure:
    """The first groups in colour, and the others in gray."""
    scale = Scale(groups[0].monitor.name)
    figure, (curves, times) = canvas(3.8 + 0.1 * min(len(groups), MAX_NAMED), 1, 2)
    for place, group in enumerate(groups):
        named = place < MAX_NAMED
        style = {"color": COLOURS[place] if named else GRAY, "alpha": 1 if named else 0.5, "zorder": 3 if named else 2}
        curve, label = scale.factor * group.mean_curve, shorten(group.name, 75) if named else None
        curves.plot(np.arange(len(curve)) + 1, curve, marker="." if len(curve) < 20 else "", label=label, **style)
        seconds = [trial.record.metrics.get("seconds", np.nan) for trial in group.validated.values()]
        times.scatter(seconds, scale.factor * np.array(group.values(scale.metric)), 16, **style)
    curves.set_ylim(_curve_range(groups, *curves.get_ylim()))
    curves.set(title="Mean learning curves", xlabel="epoch", ylabel=scale.axis)
    curves.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    times.set(title=f"{scale.title} against time", xlabel="seconds of training", xlim=(0, None))
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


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
