"""Simulate sweeps image by image, and count the verdicts of their reports, for docs/reports.md.

python benchmarks/verdicts.py [--sweeps N] [accuracy | monitors | seeds | others | importances]
"""

import argparse
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import optuna
from scipy.optimize import brentq
from scipy.special import ndtri

from tsr.analysis.effects import Comparison, effects
from tsr.analysis.groups import group_trials
from tsr.analysis.interactions import interactions
from tsr.analysis.jackknife import standard_error
from tsr.analysis.sampling import EFFECTIVE_IMAGES, effective_images
from tsr.analysis.scores import macro_f1
from tsr.analysis.search import Dimension, Draw, Search
from tsr.analysis.seeds import MOST_MORE, Outlook, outlooks
from tsr.analysis.tables import to_markdown
from tsr.monitor import Monitor
from tsr.tracking.record import FINISHED, RunRecord, Tag

Scores = dict[tuple[int, ...], dict[str, float]]  # the metrics of each trial
ACCURACY, F1 = Monitor(), Monitor("val_f1")
LOSS, ERROR = Monitor("val_loss", False), Monitor("val_macro_error", False)
RARE = 5  # validation images of a class, at most


@dataclass(frozen=True)
class Design:
    """A trial gets an image right if its skill exceeds the image's difficulty for it, which is standard normal.

    Skill is in those units: at 90%, 0.06 is one point of accuracy.
    """

    images: int  # in a validation set
    seeds: int = 3
    values: tuple[int, ...] = (2,)  # how many each setting has
    folds: int = 0
    split_seeds: int = 0  # each holds out a fifth
    accuracy: float = 0.9
    gain: float = 0  # of the first setting's first value
    # Shares of the variance of difficulty. The rest is drawn anew for each trial.
    for_all: float = 0.7
    for_settings: float = 0.1  # the same under every seed
    # Standard deviations of skill.
    by_trial: float = 0.03
    by_seed: float = 0  # settings × seed, shared by all splits
    by_split: float = 0  # settings × split, shared by all seeds
    noisy: tuple[int, float] = (0, 1)  # the first setting has this many values whose by_trial is so many times larger
    missing: float = 0  # the chance that a trial fails
    monitor: Monitor = ACCURACY
    drawn: bool = False  # by a search, so that only the leading configs are compared
    gain_where: int | None = None  # the gain holds only with this value of the second setting

    def sweep(self, random: np.random.Generator) -> list[RunRecord]:
        grid = list(itertools.product(*map(range, self.values)))
        pool = self.images * (self.folds or (5 if self.split_seeds else 1))
        drawn = [random.permutation(pool)[: self.images] for _ in range(self.split_seeds)]
        splits = np.array(drawn) if drawn else np.arange(pool).reshape(-1, self.images)
        lasting = self.for_all**0.5 * random.normal(size=pool)
        lasting = lasting + self.for_settings**0.5 * random.normal(size=(len(grid), pool))
        difficulty = lasting[:, None, splits]
        anew = max(0, 1 - self.for_all - self.for_settings) ** 0.5
        difficulty = difficulty + anew * random.standard_normal((len(grid), self.seeds, *splits.shape), np.float32)
        scores = self._scores(random, self._skills(random, grid, len(splits))[..., None] - difficulty)
        records: list[RunRecord] = []
        for (settings, seed, split), score in scores.items():
            swept = {f"setting{number}": value for number, value in enumerate(grid[settings])} | {"seed": seed}
            swept |= {"data.fold" if self.folds else "data.split_seed": split} if len(splits) > 1 else {}
            metrics = score | {"val_images": self.images}
            metrics["train_images"] = pool - self.images or 9 * pool
            status = FINISHED if random.random() >= self.missing else "FAILED"
            tags: dict[str, str] = {Tag.SWEPT: json.dumps(swept), Tag.VALIDATION: str(split)}
            tags |= {Tag.DRAWN: "{}"} if self.drawn else {}
            tags |= {
                Tag.MONITOR: self.monitor.name,
                Tag.MONITOR_MODE: "max" if self.monitor.higher_is_better else "min",
            }
            records.append(RunRecord(f"{len(records):032}", str(swept), status, 0, {}, metrics, tags))
        return records

    def comparisons(self, random: np.random.Generator) -> list[tuple[str, Comparison]]:
        found = effects(group_trials(self.sweep(random), {}))
        return [(effect.setting, comparison) for effect in found for comparison in effect.comparisons]

    def false_rate(self, sweeps: int, seed: int = 0) -> float:
        """The share of reports with any clear verdict, where all values are equally good."""
        random, equal = np.random.default_rng(seed), replace(self, gain=0)
        return sum(any(c.clear for _, c in equal.comparisons(random)) for _ in range(sweeps)) / sweeps

    def power(self, sweeps: int, seed: int = 0) -> float:
        """How often the value with the gain is called clearly better than the last value."""
        random, wanted = np.random.default_rng(seed), ("setting0", "0", str(self.values[0] - 1), True)
        reports = (self.comparisons(random) for _ in range(sweeps))
        return sum(wanted in [(key, c.better, c.worse, c.clear) for key, c in found] for found in reports) / sweeps

    def interaction_rate(self, sweeps: int, seed: int = 0) -> float:
        random = np.random.default_rng(seed)
        reports = (group_trials(self.sweep(random), {}) for _ in range(sweeps))
        return sum(bool(interactions(effects(groups))) for groups in reports) / sweeps

    def growing(self, sweeps: int, seed: int = 0) -> Iterator[Growing]:
        random, grown = np.random.default_rng(seed), replace(self, seeds=self.seeds + MOST_MORE)
        return (Growing(grown.sweep(random), self.seeds) for _ in range(sweeps))

    def _scores(self, random: np.random.Generator, leads: np.ndarray) -> Scores:
        """From the lead of skill over difficulty, by settings, seed, split and image."""
        return {trial: {"val_acc": float(accuracy)} for trial, accuracy in np.ndenumerate((leads > 0).mean(-1))}

    def _skills(self, random: np.random.Generator, grid: list[tuple[int, ...]], splits: int) -> np.ndarray:
        first = np.array([settings[0] for settings in grid])[:, None, None]
        by_trial = self.by_trial * np.where(first < self.noisy[0], self.noisy[1], 1)
        # Nadeau and Bengio's model: overlapping training sets correlate the splits by the share that is held out.
        overlap = 1 / (self.folds or 5) if splits > 1 else 0

        def luck(seeds: int) -> np.ndarray:
            own, common = random.normal(size=(len(grid), seeds, splits)), random.normal(size=(len(grid), 1, 1))
            return (1 - overlap) ** 0.5 * own + overlap**0.5 * common

        skills = by_trial * luck(self.seeds) + self.by_split * luck(1)
        skills += self.by_seed * random.normal(size=(len(grid), self.seeds, 1))
        # Noise pulls the expected accuracy towards 50%. This undoes that, so that equal values stay equal.
        scale = (1 + by_trial**2 + self.by_split**2 + self.by_seed**2) ** 0.5
        gains = [settings[0] == 0 and self.gain_where in (None, settings[-1]) for settings in grid]
        return skills + scale * ndtri(self.accuracy + self.gain * np.array(gains)[:, None, None])


@dataclass(frozen=True)
class Growing:
    """A sweep over two values, which begins with a few of its seeds."""

    trials: list[RunRecord]
    seeds: int

    def look(self, more: int = 0) -> Outlook | None:
        """None if the verdict is clear."""
        trials = [trial for trial in self.trials if trial.swept["seed"] < self.seeds + more]
        (effect,) = effects(group_trials(trials, {}))
        return next(iter(outlooks(effect, effect.comparisons)), None)

    def ends_clear(self) -> bool:
        """If seeds are added for as long as the report advises it."""
        added = 0
        while (outlook := self.look(added)) and outlook.more and added + outlook.more <= MOST_MORE:
            added += outlook.more
        return outlook is None


@dataclass(frozen=True)
class ClassDesign(Design):
    """For the other monitors. A mistake names a class by how common it is, and the same one under every seed."""

    images: int = 0
    sizes: tuple[int, ...] = ()  # of the classes, in a validation set
    rare_handicap: float = 0.5  # in skill
    trade: bool = False  # the first value errs on the rare classes, and the second on the others, to the same mean

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", sum(self.sizes))

    @property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def rare(self) -> np.ndarray:
        return np.repeat(self.sizes, self.sizes) <= RARE

    def scorer(self, leads: np.ndarray, guesses: np.ndarray) -> Callable[[np.ndarray], float]:
        labels = self.labels
        if self.monitor == F1:
            predicted = np.where(leads > 0, labels, guesses)
            return lambda rows: macro_f1(labels[rows], predicted[rows])
        if self.monitor == LOSS:
            losses = np.logaddexp(0, -6 * leads)
            return lambda rows: losses[rows].sum() / len(rows)

        def macro_error(rows: np.ndarray) -> float:
            sizes, wrong = np.bincount(labels[rows]), np.bincount(labels[rows], leads[rows] <= 0)
            return (wrong / np.maximum(sizes, 1)).sum() / np.count_nonzero(sizes)

        return macro_error

    def guesses(self, random: np.random.Generator, *shape: int) -> np.ndarray:
        drawn = random.choice(self.labels, (*shape, self.images))
        return np.where(drawn == self.labels, (drawn + 1) % len(self.sizes), drawn)

    def handicaps(self, common: float) -> np.ndarray:
        """Of the two values that trade."""
        return np.array([self.rare_handicap * self.rare, common * ~self.rare])

    def _scores(self, random: np.random.Generator, leads: np.ndarray) -> Scores:
        handicaps = self.handicaps(even_handicap(self))[:, None, None] if self.trade else self.rare_handicap * self.rare
        leads, guesses = leads - handicaps, self.guesses(random, leads.shape[0], leads.shape[2])
        name, rows, labels = self.monitor.name, np.arange(self.images), self.labels
        counts = {f"val_{EFFECTIVE_IMAGES}": effective_images(self.sizes)}
        scores: Scores = {}
        for settings, seed, split in np.ndindex(leads.shape[:-1]):
            if seed and np.array_equal(leads[settings, seed, split], leads[settings, 0, split]):
                scores[settings, seed, split] = scores[settings, 0, split]
                continue
            score = self.scorer(leads[settings, seed, split], guesses[settings, split])
            scores[settings, seed, split] = counts | {name: score(rows), f"{name}_se": standard_error(score, labels)}
        return scores


@cache
def even_handicap(design: ClassDesign, draws: int = 2000) -> float:
    """The handicap on the common classes that costs as much, on average, as the design's on the rare ones."""
    random, rows = np.random.default_rng(0), np.arange(design.images)
    leads, guesses = ndtri(design.accuracy) - random.normal(size=(draws, len(rows))), design.guesses(random, draws)

    def mean(handicap: np.ndarray) -> float:
        return float(np.mean([design.scorer(*drawn)(rows) for drawn in zip(leads - handicap, guesses, strict=True)]))

    goal = mean(design.handicaps(0)[0])
    return brentq(lambda common: mean(design.handicaps(common)[1]) - goal, 0, 4, xtol=1e-3)


BINOMIAL: dict[str, Any] = {"for_all": 0, "for_settings": 0, "by_trial": 0}
TIES: dict[str, Any] = {"for_all": 0, "for_settings": 1, "by_trial": 0}
SMALL: dict[str, Any] = {"accuracy": 0.55, "gain": 0.4}
MEDIUM: dict[str, Any] = {"accuracy": 0.8, "gain": 0.15}
DESIGNS = {
    "10 images, 2 seeds": Design(10, 2, **SMALL),
    "10 images, 3 seeds": Design(10, **SMALL),
    "22 images, 2 seeds": Design(22, 2, **SMALL),
    "22 images, 3 seeds": Design(22, **SMALL),
    "22 images, 10 seeds": Design(22, 10, **SMALL),
    "40 images, 2 seeds": Design(40, 2, **SMALL),
    "40 images, 3 seeds": Design(40, **SMALL),
    "200 images, 2 seeds": Design(200, 2, **MEDIUM),
    "200 images, 3 seeds": Design(200, **MEDIUM),
    "4,410 images, 2 seeds": Design(4410, 2, gain=0.04),
    "4,410 images, 3 seeds": Design(4410, gain=0.04),
    "4,410 images, 5 seeds": Design(4410, 5, gain=0.02),
    "22 images, 2 seeds, near 100%": Design(22, 2, accuracy=0.97),
    "4,410 images, 3 seeds, near 100%": Design(4410, accuracy=0.99, gain=0.008),
    "22 images, 2 seeds, binomial": Design(22, 2, **SMALL, **BINOMIAL),
    "40 images, 2 seeds, binomial": Design(40, 2, accuracy=0.95, **BINOMIAL),
    "40 images, 3 seeds, binomial": Design(40, **SMALL, **BINOMIAL),
    "4,410 images, 3 seeds, binomial": Design(4410, gain=0.04, **BINOMIAL),
    "22 images, 2 seeds that always tie": Design(22, 2, **SMALL, **TIES),
    "200 images, 3 seeds that always tie": Design(200, **MEDIUM, **TIES),
    "4,410 images, 3 seeds that always tie": Design(4410, gain=0.04, **TIES),
    "4,410 images, 2 unstable seeds": Design(4410, 2, by_trial=0.3, **MEDIUM),
    "4,410 images, 5 unstable seeds": Design(4410, 5, by_trial=0.3, **MEDIUM),
    "40 images, 5 folds": Design(40, 1, folds=5, by_split=0.1, **MEDIUM),
    "40 images, 5 folds × 2 seeds": Design(40, 2, folds=5, by_split=0.1, **MEDIUM),
    "40 images, 5 folds × 3 seeds": Design(40, folds=5, by_split=0.1, **MEDIUM),
    "40 images, 5 folds × 3 seeds, binomial": Design(40, folds=5, **MEDIUM, **BINOMIAL),
    "200 images, 5 folds × 3 seeds": Design(200, folds=5, accuracy=0.85, gain=0.08),
    "200 images, 2 unstable folds × 3 seeds": Design(200, folds=2, by_split=0.3, **SMALL),
    "200 images, 5 unstable folds": Design(200, 1, folds=5, by_split=0.3, **SMALL),
    "200 images, 5 unstable folds × 3 seeds": Design(200, folds=5, by_split=0.3, **SMALL),
    "200 images, 5 folds × 3 unstable seeds": Design(200, folds=5, by_seed=0.3, **SMALL),
    "500 images, 10 folds × 2 unstable seeds": Design(500, 2, folds=10, by_seed=0.3, **SMALL),
    "200 images, 5 folds × 5 seeds, both unstable": Design(200, 5, folds=5, by_seed=0.3, by_split=0.3, **SMALL),
    "40 images, 3 split seeds × 2 seeds": Design(40, 2, split_seeds=3, by_split=0.1, **SMALL),
    "200 images, 10 unstable split seeds": Design(200, 1, split_seeds=10, by_split=0.3, **SMALL),
    "40 images, 3 × 2 × 2 values, 2 seeds": Design(40, 2, (3, 2, 2), **SMALL),
    "4,410 images, 3 × 2 values, 3 seeds": Design(4410, 3, (3, 2), gain=0.04),
    "4,410 images, 6 values, 4 seeds": Design(4410, 4, (6,), gain=0.04),
    "4,410 images, 4 values, one 3 times as noisy, 3 seeds": Design(
        4410, 3, (4,), by_trial=0.06, noisy=(1, 3), **MEDIUM
    ),
    "1,000 images, 3 values, one 10 times as noisy, 2 seeds": Design(1000, 2, (3,), noisy=(1, 10), accuracy=0.7),
    "1,000 images, 12 values, three 10 times as noisy, 8 seeds": Design(1000, 8, (12,), noisy=(3, 10), **SMALL),
    "200 images, 4 values, 4 seeds, a fifth missing": Design(200, 4, (4,), missing=0.2, **MEDIUM),
    "200 images, 5 unstable folds × 2 seeds, a fifth missing": Design(
        200, 2, folds=5, by_split=0.3, missing=0.2, **SMALL
    ),
}
FEW = (1, 1, 2, 3, 5, 10)
SKEWED = (1, 1, 1, 2, 2, 3, 5, 8, 12, 20, 30, 30, 60, 125)
LONE = (1,) * 3 + (100,) * 6
LARGE = (30,) * 15 + (60,) * 8 + (120,) * 6 + (180,) * 10 + (240,) * 4
TRADE: dict[str, Any] = {"trade": True, "accuracy": 0.998, "rare_handicap": 1.6, **TIES}
CLASS_DESIGNS = {
    "few, 3 seeds": ClassDesign(sizes=FEW, **SMALL),
    "few, 2 seeds that always tie": ClassDesign(sizes=FEW, seeds=2, **SMALL, **TIES),
    "skewed, 3 seeds": ClassDesign(sizes=SKEWED, accuracy=0.7, gain=0.25),
    "skewed, 3 seeds that always tie": ClassDesign(sizes=SKEWED, accuracy=0.7, gain=0.25, **TIES),
    "skewed, 2 seeds that always tie, near 100%": ClassDesign(sizes=SKEWED, seeds=2, accuracy=0.98, **TIES),
    "lone, 2 seeds that always tie, a trade": ClassDesign(sizes=LONE, seeds=2, **TRADE),
    "skewed, 2 unstable seeds": ClassDesign(sizes=SKEWED, seeds=2, by_trial=0.3, **SMALL),
    "skewed, 3 unstable folds": ClassDesign(sizes=SKEWED, seeds=1, folds=3, by_split=0.3, **SMALL),
    "4,410 images, 3 seeds": ClassDesign(sizes=LARGE, gain=0.04),
    "4,410 images, 3 seeds that always tie": ClassDesign(sizes=LARGE, gain=0.04, **TIES),
}
SEED_DESIGNS = {
    "4,410 images, 2 seeds": Design(4410, 2, gain=0.02),
    "4,410 images, 3 seeds": Design(4410, gain=0.02),
    "4,410 images, 3 seeds, a small difference": Design(4410, gain=0.005),
    "200 images, 3 seeds": Design(200, accuracy=0.8, gain=0.1),
    "4,410 images, 2 unstable seeds": Design(4410, 2, by_trial=0.3, accuracy=0.8, gain=0.1),
    "4,410 images, 3 unstable seeds": Design(4410, by_trial=0.3, accuracy=0.8, gain=0.1),
    "4,410 images, 5 unstable seeds": Design(4410, 5, by_trial=0.3, accuracy=0.8, gain=0.1),
    "200 images, 5 folds × 3 unstable seeds": Design(200, folds=5, by_seed=0.3, accuracy=0.8, gain=0.1),
}
OTHER_DESIGNS = {
    "a search: 30 configs, 3 seeds": Design(4410, 3, (30,), gain=0.04, drawn=True),
    "a search: 30 configs, 3 unstable seeds": Design(4410, 3, (30,), by_trial=0.3, drawn=True, **MEDIUM),
    "a search: 6 configs, 2 seeds that always tie": Design(4410, 2, (6,), gain=0.04, drawn=True, **TIES),
    "25 values, 3 seeds": Design(4410, 3, (25,), gain=0.04),
    "25 values, 5 seeds": Design(4410, 5, (25,), gain=0.04),
    "25 values, 3 unstable seeds": Design(4410, 3, (25,), by_trial=0.3, **MEDIUM),
    "an interaction: 2 × 2 values, 3 seeds": Design(4410, 3, (2, 2), gain=0.06, gain_where=0),
    "an interaction: 2 × 2 values, 3 unstable seeds": Design(4410, 3, (2, 2), by_trial=0.3, gain_where=0, **MEDIUM),
    "an interaction: 4 × 3 values, 5 seeds": Design(4410, 5, (4, 3), gain=0.08, gain_where=0),
    "an interaction: 4 × 3 values, 3 unstable seeds": Design(4410, 3, (4, 3), by_trial=0.3, gain_where=0, **MEDIUM),
}
SPACE = {
    "lr": Dimension((), 1e-5, 0.1, log=True),
    "dropout": Dimension((), 0, 0.6),
    "decay": Dimension((), 1e-6, 0.01, log=True),
    "model": Dimension(("a", "b", "c")),
}
GAINS: dict[str, Callable[[Any], float]] = {
    "lr": lambda rate: -0.03 * (np.log10(rate) + 2.7) ** 2,
    "dropout": lambda share: -0.06 * share,
    "model": lambda name: 0.04 * (name == "a"),
}
SEARCH_DESIGNS = {f"{key or 'nothing'} matters": key for key in [*GAINS, None]}


def simulated_search(key: str | None, configs: int, seed: int) -> Search:
    """Drawn by TPE. The score depends on one key at most, and has noise of 0.4 points."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    random, sampler = np.random.default_rng(seed), optuna.samplers.TPESampler(seed=seed, n_startup_trials=8)
    study, draws = optuna.create_study(direction="maximize", sampler=sampler), []
    for number in range(1, configs + 1):
        trial = study.ask()
        for name, (choices, low, high, log) in SPACE.items():
            trial.suggest_categorical(name, choices) if choices else trial.suggest_float(name, low, high, log=log)
        score = 0.9 + random.normal(0, 0.004) + (GAINS[key](trial.params[key]) if key else 0)
        study.tell(trial, score)
        draws.append(Draw(number, trial.params, FINISHED, score, []))
    return Search(RunRecord("", "", FINISHED, 0, {}, {}, {}), SPACE, draws, 1, configs, ACCURACY)


def real_difference(design: Design) -> str:
    return f"{100 * design.accuracy:g} to {100 * (design.accuracy + design.gain):g}" if design.gain else ""


def accuracy_row(design: Design, sweeps: int) -> dict[str, str]:
    return {
        "false clear, %": f"{100 * design.false_rate(sweeps):.1f}",
        "real difference, %": real_difference(design),
        "found, %": f"{100 * design.power(sweeps // 4):.0f}" if design.gain else "",
    }


def monitors_row(design: Design, sweeps: int) -> dict[str, str]:
    names = {"F1": F1, "loss": LOSS, "error": ERROR}
    rows = {name: accuracy_row(replace(design, monitor=monitor), sweeps) for name, monitor in names.items()}
    return (
        {f"false, {name}": row["false clear, %"] for name, row in rows.items()}
        | {"real difference in accuracy": real_difference(design)}
        | {f"found, {name}": row["found, %"] for name, row in rows.items()}
    )


def seeds_row(design: Design, sweeps: int) -> dict[str, str]:
    def share(outcomes: list[bool]) -> str:
        return f"{100 * np.mean(outcomes):.0f} of {len(outcomes)}" if outcomes else ""

    first = [(sweep, outlook) for sweep in design.growing(sweeps) if (outlook := sweep.look())]
    advised = [(sweep, outlook.more) for sweep, outlook in first if outlook.more and not outlook.may_reach]
    hopeless = [sweep for sweep, outlook in first if outlook.out_of_reach]
    equal = list(replace(design, gain=0).growing(2 * sweeps))
    return {
        "real difference, %": real_difference(design),
        "seeds advised, median": f"{np.median([more for _, more in advised]):g}" if advised else "",
        "clear after them, %": share([not sweep.look(more) for sweep, more in advised]),
        "clear in the end, %": share([sweep.ends_clear() for sweep, _ in first]),
        "told none would, but 30 did, %": share([not sweep.look(MOST_MORE) for sweep in hopeless]),
        "false clear at first, %": f"{100 * np.mean([not sweep.look() for sweep in equal]):.1f}",
        "false clear in the end, %": f"{100 * np.mean([sweep.ends_clear() for sweep in equal]):.1f}",
    }


def others_row(design: Design, sweeps: int) -> dict[str, str]:
    if design.gain_where is None:
        false, random = design.false_rate(sweeps), np.random.default_rng(0)
        leads = (design.comparisons(random)[0][1] for _ in range(sweeps // 4))
        found = float(np.mean([bool(lead.clear) and lead.better.removeprefix("setting0=") == "0" for lead in leads]))
    else:
        false, found = replace(design, gain=0).interaction_rate(sweeps), design.interaction_rate(sweeps // 4)
    return {
        "false clear, %": f"{100 * false:.1f}",
        "real difference, %": real_difference(design),
        "found, %": f"{100 * found:.0f}",
    }


def importances_row(key: str | None, searches: int) -> dict[str, str]:
    row, whole = {}, [simulated_search(key, 60, seed) for seed in range(searches)]
    for configs in (10, 30, 60):
        found = [replace(search, draws=search.draws[:configs]).importances for search in whole]
        named: list[str | None] = [next(iter(each.shares)) for each in found if each and each.beyond_chance]
        right, wrong = (100 * count / searches for count in (named.count(key), len(named) - named.count(key)))
        row[f"{configs} configs: right, wrong, %"] = f"{right:.0f}, {wrong:.0f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table", nargs="?", choices=("accuracy", "monitors", "seeds", "others", "importances"), default="accuracy"
    )
    parser.add_argument("--sweeps", type=int, help="for each false rate; the power takes a quarter")
    options = parser.parse_args()
    tables: dict[str, Any] = {
        "accuracy": (DESIGNS, accuracy_row, 4000),
        "monitors": (CLASS_DESIGNS, monitors_row, 1000),
        "seeds": (SEED_DESIGNS, seeds_row, 300),
        "others": (OTHER_DESIGNS, others_row, 1000),
        "importances": (SEARCH_DESIGNS, importances_row, 50),
    }
    designs, row, sweeps = tables[options.table]
    print(to_markdown([{"design": name} | row(design, options.sweeps or sweeps) for name, design in designs.items()]))


if __name__ == "__main__":
    main()
