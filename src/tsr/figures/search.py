"""A search's part of a report: its progress, its importances, and the score against each setting."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tsr.analysis.search import Dimension, Draw, Search
from tsr.figures.page import Page
from tsr.figures.scales import Scale
from tsr.figures.style import BLUE, GRAY, RED, canvas, shorten
from tsr.figures.sweep_plots import use_log_scale
from tsr.tracking.record import FINISHED, PRUNED

COLUMNS, MOST_PANELS, MOST_TICKS = 3, 12, 12
MARKS: dict[str, dict[str, Any]] = {
    PRUNED: {"marker": "x", "color": GRAY, "label": "pruned, at its last epoch"},
    FINISHED: {"marker": "o", "color": BLUE, "alpha": 0.7, "label": "finished"},
}


def add_search(page: Page, search: Search, suffix: str = "") -> None:
    """`suffix` tells the pictures of several searches apart."""
    if not search.records:
        return
    scale = Scale(search.monitor.name)
    page.heading(f"Search {search.sweep.reference}" if suffix else "Search")
    if search.seeds > 1:
        page.text(f"A config's score is the mean of its {search.seeds} seeds.")
    page.picture(f"search_progress{suffix}", "Each config's score, and the best so far", progress_plot(search))
    if len(search.space) > 1 and (found := search.importances):
        page.text(
            "The importances are Optuna's, by mean decrease in impurity: each setting's share in what a random "
            "forest makes of the scores, the pruned ones included. They add up to 100%, and hold for these ranges "
            f"only. For configs that it has not seen, the forest predicts {max(found.explained, 0):.0%} of the "
            "scores' variance."
        )
        page.picture(f"search_importances{suffix}", "The importance of each setting", importance_plot(found.shares))
    if search.space:
        page.picture(f"search_settings{suffix}", f"{scale.title} against each setting", settings_plot(search))


def progress_plot(search: Search) -> Figure:
    scale = Scale(search.monitor.name)
    figure, axes = canvas(3.2)
    _scatter(axes, search, {draw.number: draw.number for draw in search.draws})
    numbers = [*(draw.number for draw in search.records), search.draws[-1].number]
    scores = [_height(draw, scale) for draw in [*search.records, search.records[-1]]]
    axes.step(numbers, scores, where="post", color=RED, label="best so far", zorder=1)
    axes.set(xlabel="config, in the order of drawing", ylabel=scale.axis)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def importance_plot(shares: dict[str, float]) -> Figure:
    shown = list(shares.items())[:MOST_PANELS]
    figure, axes = canvas(0.7 + 0.27 * len(shown))
    bars = axes.barh(range(len(shown)), [100 * share for _, share in shown], color=BLUE)
    axes.bar_label(bars, fmt="%.0f", padding=3)
    axes.set_yticks(range(len(shown)), [shorten(key, 60) for key, _ in shown])
    axes.set(xlabel="importance, %", xlim=(0, 105), ylim=(len(shown) - 0.5, -0.5))
    return figure


def settings_plot(search: Search) -> Figure:
    """A panel for each setting, the most important first."""
    keys = list(search.importances.shares if len(search.space) > 1 and search.importances else search.space)[
        :MOST_PANELS
    ]
    columns = 2 if len(keys) == 4 else min(len(keys), COLUMNS)
    rows = math.ceil(len(keys) / columns)
    figure, panels = canvas(0.4 + 2.7 * rows, rows, columns, sharey=True, squeeze=False)
    for key, axes in zip(keys, panels.flat, strict=False):
        _against_setting(axes, search, key, search.space[key])
    for axes in panels.flat[len(keys) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(Scale(search.monitor.name).axis)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _against_setting(axes: Any, search: Search, key: str, dimension: Dimension) -> None:
    if choices := dimension.choices:
        jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(search.draws))
        places = {choice: place for place, choice in enumerate(choices)}
        _scatter(axes, search, {d.number: places[d.values[key]] + j for d, j in zip(search.draws, jitter, strict=True)})
        ticks = range(0, len(choices), math.ceil(len(choices) / MOST_TICKS))
        labels = [shorten(choices[place], 20) for place in ticks]
        slanted = {"rotation": 30, "ha": "right"} if len(labels) * max(map(len, labels)) > 36 else {}
        axes.set_xticks(ticks, labels, **slanted)
        axes.set_xlim(-0.5, len(choices) - 0.5)
    else:
        _scatter(axes, search, {draw.number: draw.values[key] for draw in search.draws})
        if dimension.log:
            use_log_scale(axes, dimension.low, dimension.high)
            room = (dimension.high / dimension.low) ** 0.04
            axes.set_xlim(dimension.low / room, dimension.high * room)
        else:
            room = (dimension.high - dimension.low) * 0.04
            axes.set_xlim(dimension.low - room, dimension.high + room)
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=isinstance(dimension.low, int)))
    axes.set_xlabel(shorten(key, 40) + ", log scale" * dimension.log)


def _scatter(axes: Any, search: Search, places: dict[int, float]) -> None:
    """`places` are along the x axis, by a config's number."""
    scale, best = Scale(search.monitor.name), search.records[-1]
    for status, marks in MARKS.items():
        if draws := search.having(status):
            heights = [_height(draw, scale) for draw in draws]
            axes.plot([places[draw.number] for draw in draws], heights, linestyle="", markersize=5, **marks)
    axes.plot(places[best.number], _height(best, scale), "*", markersize=12, color=RED, label="best")
    axes.grid(axis="y", alpha=0.3)


def _height(draw: Draw, scale: Scale) -> float:
    return math.nan if draw.score is None else scale.factor * draw.score
