import itertools
import json

import numpy as np
import pytest
from scipy import stats

from tsr.analysis.effects import effects
from tsr.analysis.evaluation import Evaluation
from tsr.analysis.groups import group_trials
from tsr.analysis.scores import confusion_matrix, per_class
from tsr.analysis.tables import to_csv, to_markdown
from tsr.figures.report import finding
from tsr.inference.predictions import Predictions
from tsr.tracking.record import RunRecord, Tag


def simulate(random, grid, seeds, mean=lambda settings: 0.9, noise=lambda settings: 0.01):
    """Finished trials whose scores hold a part that their seed decides, and noise."""
    luck, trials = random.normal(0, 0.005, seeds), []
    for number, (seed, *values) in enumerate(itertools.product(range(seeds), *grid.values())):
        settings = dict(zip(grid, values, strict=True))
        accuracy = mean(settings) + luck[seed] + random.normal(0, noise(settings))
        metrics = {"val_acc": accuracy, "test_acc": 1.8 - accuracy, "train_acc": 0.99, "seconds": 5 + number % 7}
        tags = {Tag.SWEPT: json.dumps(settings | {"seed": seed})}
        trials.append(RunRecord(f"{number:032}", f"trial {number}", "FINISHED", 0, {}, metrics, tags))
    return trials


def comparisons(trials):
    return [comparison for effect in effects(group_trials(trials, {})) for comparison in effect.comparisons]


@pytest.mark.parametrize("seeds", [2, 3, 8])
def test_intervals_cover(seeds):
    random = np.random.default_rng(0)
    estimates = [group_trials(simulate(random, {}, seeds), {})[0].estimate("val_acc") for _ in range(800)]
    assert 0.93 < np.mean([estimate.low < 0.9 < estimate.high for estimate in estimates]) < 0.97


@pytest.mark.parametrize("grid", [{"a": "xy"}, {"a": "uvwxyz"}, {"a": "xyz", "b": "xy", "c": "xy"}])
def test_equal_settings_are_rarely_called_different(grid):
    random = np.random.default_rng(1)
    alarms = [any(c.clear for c in comparisons(simulate(random, grid, 3))) for _ in range(500)]
    assert np.mean(alarms) < 0.07


def test_one_noisy_value_raises_few_false_alarms():
    random = np.random.default_rng(1)
    sweeps = (simulate(random, {"a": "wxyz"}, 3, noise=lambda s: 0.03 if s["a"] == "w" else 0.01) for _ in range(500))
    assert np.mean([any(c.clear for c in comparisons(trials)) for trials in sweeps]) < 0.1


def test_a_real_difference_is_found_and_its_interval_covers():
    random, found = np.random.default_rng(2), []
    for _ in range(200):
        trials = simulate(random, {"a": "xyz", "b": "xy"}, 4, mean=lambda settings: 0.9 + 0.04 * (settings["a"] == "x"))
        found += [c for c in comparisons(trials) if (c.better, c.worse) == ("x", "z")]
    assert sum(c.clear for c in found) > 180
    assert sum(c.difference.low < 0.04 < c.difference.high for c in found) > 190


def test_two_values_get_the_paired_t_test_on_the_seeds_that_both_finished():
    trials = simulate(
        np.random.default_rng(3), {"a": "xy"}, 6, mean=lambda settings: 0.9 + 0.1 * (settings["a"] == "x")
    )
    scores = [trial.metrics["val_acc"] for trial in trials]
    (comparison,) = comparisons(trials[1:])
    expected = stats.ttest_rel(scores[2::2], scores[3::2]).confidence_interval()
    assert (comparison.difference.low, comparison.difference.high) == pytest.approx(tuple(expected), abs=1e-6)


def test_one_seed_gets_no_verdict_and_ranking_ignores_the_test_set():
    groups = group_trials(simulate(np.random.default_rng(4), {"a": "xyz", "b": "uvwxyz"}, 1), {})
    assert all("no verdict" in finding(effect) for effect in effects(groups))
    accuracies = [group.estimate("val_acc").value for group in groups]
    assert accuracies == sorted(accuracies, reverse=True) and groups[0].estimate("val_acc").low is None


def test_scores_of_a_worked_example():
    probabilities = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.05, 0.95, 0], [0.2, 0.8, 0]])
    predictions = Predictions(probabilities, np.array([0, 0, 0, 1]), ("a", "b", "c"))
    assert confusion_matrix(predictions).tolist() == [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    scores = [(c.precision, c.recall, c.f1) for c in per_class(predictions)]
    assert scores == [(1, 1 / 3, 0.5), (1 / 3, 1, 0.5), (None, None, None)]
    evaluation = Evaluation(predictions, np.empty(0), None, [])
    assert evaluation.mistakes.tolist() == [2, 1]
    assert evaluation.calibration_error == pytest.approx((0.6 + 0.2 + 2 * 0.425) / 4)
    assert (evaluation.accuracy.low, evaluation.accuracy.high) == pytest.approx((0.15, 0.85), abs=0.001)


def test_users_text_stays_text():
    rows = [{"name": "=1+1", "value": -1.5}, {"name": "a|b <i>", "value": None}]
    assert to_csv(rows) == "name,value\n'=1+1,-1.5\na|b <i>,\n"
    assert r"a\|b \<i\>" in to_markdown(rows)
