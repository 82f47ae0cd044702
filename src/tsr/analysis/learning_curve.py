"""How the score grows with the training images, among groups that differ in `data.fraction`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tsr.analysis.effects import Effect, others_in
from tsr.analysis.groups import Group, rankings
from tsr.analysis.settings import FRACTION


class Point(NamedTuple):
    images: float  # the mean over the group's trials, since folds differ a little
    group: Group


Lines = dict[str, list[Point]]  # by the other settings, the best first


def learning_curves(groups: Sequence[Group], effects: Sequence[Effect]) -> list[Lines]:
    """One for each set of validation images. A setting that only changes with the fraction is part of the line."""
    keys = next((effect.keys for effect in effects if FRACTION in effect.keys), None)
    if keys is None:
        return []
    curves = []
    for ranking in rankings(groups):
        lines = defaultdict(list)
        for group in ranking:
            if images := group.mean("train_images"):
                others = others_in(group, keys)
                name = " ".join(f"{key}={value}" for key, value in group.settings.items() if (key, value) in others)
                lines[name].append(Point(images, group))
        if any(len(points) > 1 for points in lines.values()):
            curves.append({name: sorted(points, key=lambda point: point.images) for name, points in lines.items()})
    return curves
