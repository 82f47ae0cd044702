"""The pictures of a sweep's report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from tsr.analysis.effects import Effect
from tsr.analysis.groups import Group
from tsr.figures.style import BLUE, GRAY, canvas, shorten

MAX_RANKED, MAX_NAMED, MAX_CATEGORIES = 25, 7, 12
COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C9")
ACCURACY = "validation accuracy, %"


def ranking(groups: Sequence[Group]) -> Figure:
    shown = groups[:MAX_RANKED]
    figure, axes = canvas(0.9 + 0.27 * len(shown))
    for place, group in enumerate(shown):
        values, estimate = 100 * np.array(group.values("val_acc")), group.estimate("val_acc")
        assert estimate is not None
        if estimate.low is not None and estimate.high is not None:
            axes.plot([100 * estimate.low, 100 * estimate.high], [place] * 2, color=BLUE)
        axes.plot(values, [place] * len(values), "|", color="black", alpha=0.6)
        axes.plot(100 * estimate.value, place, "o", color=BLUE)
    axes.set_yticks(range(len(shown)), [shorten(group.name, 70) for group in shown])
    scope = f", for the first {len(shown)} of {len(groups)}" if len(groups) > len(shown) else ""
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"{ACCURACY}: mean, 95% interval and single trials{scope}")
    axes.grid(axis="x", alpha=0.3)
    return figure


def effect_plot(effect: Effect) -> Figure:
    """Every trial's accuracy against its value of one setting."""
    numbers = _numbers(list(effect.accuracies)) if len(effect.accuracies) > MAX_CATEGORIES else None
    if numbers:
        figure, axes = canvas(2.8)
        for number, accuracies in zip(numbers, effect.accuracies.values(), strict=True):
            axes.plot([number] * len(accuracies), 100 * np.array(accuracies), "o", color=BLUE, alpha=0.6)
        if min(numbers) > 0 and np.median(numbers) < max(numbers) / 4:
            axes.set_xscale("log")
            axes.xaxis.set(
                major_locator=LogLocator(subs=(1, 3)),
                major_formatter=StrMethodFormatter("{x:g}"),
                minor_formatter=NullFormatter(),
            )
        axes.set(xlabel=effect.setting, ylabel=ACCURACY)
        return figure
    shown = list(effect.accuracies.items())[:MAX_RANKED]
    figure, axes = canvas(0.8 + 0.27 * len(shown))
    for place, (value, accuracies) in enumerate(shown):
        axes.plot(100 * np.array(accuracies), [place] * len(accuracies), "|", color="black", alpha=0.5)
        axes.plot(100 * effect.means[value], place, "o", color=BLUE)
    axes.set_yticks(range(len(shown)), [shorten(f"{effect.setting}={value}", 60) for value, _ in shown])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"{ACCURACY}: mean and single trials")
    return figure


def curves_and_time(groups: Sequence[Group]) -> Figure:
    """The first groups in colour, and the others in gray."""
    figure, (curves, times) = canvas(3.8 + 0.1 * min(len(groups), MAX_NAMED), 1, 2)
    for place, group in enumerate(groups):
        named = place < MAX_NAMED
        style = {"color": COLOURS[place] if named else GRAY, "alpha": 1 if named else 0.5, "zorder": 3 if named else 2}
        curve, label = 100 * group.mean_curve, shorten(group.name, 75) if named else None
        curves.plot(np.arange(len(curve)) + 1, curve, marker="." if len(curve) < 20 else "", label=label, **style)
        times.scatter(group.values("seconds"), 100 * np.array(group.values("val_acc")), 16, **style)
    lowest, highest = (100 * pick(v for group in groups for v in group.values("val_acc")) for pick in (min, max))
    curves.set_ylim(max(curves.get_ylim()[0], lowest - 10), min(100.5, highest + 2))
    curves.set(title="Mean learning curves", xlabel="epoch", ylabel=ACCURACY)
    curves.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    times.set(title="Accuracy against time", xlabel="seconds of training", xlim=(0, None))
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


def _numbers(values: list[str]) -> list[float] | None:
    try:
        return [float(value) for value in values]
    except ValueError:
        return None
