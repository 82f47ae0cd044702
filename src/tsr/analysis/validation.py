"""Which runs were validated on the same images, and on how many."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction

from tsr.analysis.settings import DATA_VERSION, FRACTION
from tsr.tracking.record import RunRecord, Tag

SAME_IMAGES = ("data.size", "data.crop", "data.batch_size", "data.fingerprint", FRACTION)
MOST_IMAGES = 10**7


def validation_sets(trials: Sequence[RunRecord], settings: Mapping[str, Mapping[str, str]]) -> dict[str, int]:
    """A number for each trial's id. Trials with the same number were validated on the same images."""
    by_data = {t.tags[Tag.DATA]: t.tags[Tag.VALIDATION] for t in trials if {Tag.DATA, Tag.VALIDATION} <= t.tags.keys()}
    marks = [trial.tags.get(Tag.VALIDATION) or by_data.get(trial.tags.get(Tag.DATA, ""), "") for trial in trials]
    if not all(mark or "val_acc" not in trial.metrics for mark, trial in zip(marks, trials, strict=True)):
        marks = _marks_by_settings(trials, [settings[trial.id].get(DATA_VERSION) for trial in trials])
    numbers = {mark: number for number, mark in enumerate(dict.fromkeys(marks))}
    return {trial.id: numbers[mark] for trial, mark in zip(trials, marks, strict=True)}


def image_count(trials: Sequence[RunRecord], split: str) -> float:
    """For trials that were scored on the same images. Unless one recorded it: the fewest that give their accuracies."""
    if counts := [trial.metrics[f"{split}_images"] for trial in trials if trial.metrics.get(f"{split}_images")]:
        return min(counts)
    count = 1
    for trial in trials:
        accuracy = Fraction(trial.metrics.get(f"{split}_acc", 0)).limit_denominator(MOST_IMAGES)
        if (count := math.lcm(count, accuracy.denominator)) > MOST_IMAGES:
            return MOST_IMAGES
    return count


def _marks_by_settings(trials: Sequence[RunRecord], versions: Sequence[str | None]) -> list[str]:
    """Runs of 0.1.0 have no tag. Their images are the same if their data's settings are, or its fingerprint."""
    settings = [{key: str(value) for key, value in trial.swept.items()} | trial.params for trial in trials]
    values = defaultdict(set)
    for setting in settings:
        for key, value in setting.items():
            if key.partition(".")[0] == "data" and key not in SAME_IMAGES:
                values[key].add(value)
    varied = [key for key in values if len(values[key]) > 1]
    by_fingerprint: dict[str, str] = {}
    return [
        by_fingerprint.setdefault(trial.tags.get(Tag.DATA, trial.id), str([version, *map(setting.get, varied)]))
        for trial, setting, version in zip(trials, settings, versions, strict=True)
    ]
