"""How far a score would move on other images, drawn as its own were."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import ndtri

from tsr.analysis.intervals import sampling_margins, student
from tsr.analysis.jackknife import PARTS
from tsr.tracking.record import RunRecord, is_share

EFFECTIVE_IMAGES = "effective_images"


def effective_images(class_sizes: Sequence[int]) -> float:
    """Kish's: a plain average over this many images is as noisy as one that weighs these classes equally."""
    weights = [1 / size for size in class_sizes if size]
    return len(weights) ** 2 / sum(weights)


class Sample(NamedTuple):
    """The mean score of some trials, and the images behind it."""

    metric: str
    mean: float
    records: Sequence[RunRecord]
    scored: float  # by each trial
    distinct: float  # by all of them together

    def margins(self, risk: float) -> tuple[float, float] | None:
        """Below and above the mean. None if the metric needs a standard error, and no trial logged one."""
        split, _, name = self.metric.partition("_")
        if name == "acc":
            return sampling_margins(self.mean, self.distinct, risk)
        if not (errors := self._logged(f"{self.metric}_se")):
            return None
        sets = self.distinct / self.scored
        error = math.hypot(*errors) / math.sqrt(len(errors) * sets)
        margin = student(max(1, min(PARTS, int(self.scored)) - 1), risk) * error
        # Resampling sees no noise where there happens to be no mistake, so each kind of metric has a least margin.
        if name == "loss":
            # A calibrated model that errs once in n images pays about log(n) for it.
            return margin, max(margin, sampling_margins(0, self.distinct, risk)[1] * math.log(self.distinct))
        if abs(self.mean) > 1:
            return margin, margin
        images = sets * min(self._logged(f"{split}_{EFFECTIVE_IMAGES}"), default=self.scored)
        if not is_share(self.metric):  # it may yet be one, and a macro average at that
            below, above = sampling_margins(abs(self.mean), images, risk)[:: 1 if self.mean >= 0 else -1]
            return max(margin, below), max(margin, above)
        # Korn and Graubard's interval: that of an accuracy on as many images as would be this noisy.
        if margin:
            images = min(images, self.mean * (1 - self.mean) * (ndtri(risk / 2) / margin) ** 2)
        return sampling_margins(self.mean, images, risk)

    def _logged(self, metric: str) -> list[float]:
        return [value for record in self.records if (value := record.score(metric)) is not None]


def limits(metric: str) -> tuple[float, float]:
    """The lowest and the highest value that it can have."""
    if is_share(metric):
        return 0, 1
    return 0 if metric == "seconds" or metric.partition("_")[2] == "loss" else -math.inf, math.inf
