import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torchmetrics.functional.classification import multiclass_f1_score
from verdicts import CLASS_DESIGNS, DESIGNS, ERROR, F1, LOSS, Design

from tsr.analysis.effects import RISK, effects
from tsr.analysis.evaluation import Evaluation
from tsr.analysis.groups import group_trials
from tsr.analysis.jackknife import standard_error
from tsr.analysis.scores import confusion_matrix, macro_f1, per_class
from tsr.analysis.study import Study
from tsr.analysis.tables import to_csv, to_markdown
from tsr.cli.tables import print_sweep
from tsr.figures.findings import finding
from tsr.figures.remarks import remarks
from tsr.figures.report_tables import comparison_table, group_table, titled_rankings
from tsr.inference.predictions import Predictions
from tsr.monitor import Monitor
from tsr.tracking.record import SWEEP, RunRecord, Tag, ranked, shared_monitor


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


def trial(swept, right, images=22, tags=None, params=None, counted=True):
    """A finished trial that got so many validation images right."""
    metrics = {"val_acc": right / images, "seconds": 5} | ({"val_images": images} if counted else {})
    name = " ".join(f"{key}={value}" for key, value in swept.items())
    return RunRecord(name, name, "FINISHED", 0, params or {}, metrics, {Tag.SWEPT: json.dumps(swept), **(tags or {})})


def monitored(swept, monitor, score, error=0.01, accuracy=0.9):
    """A finished trial with that monitor, on 1,000 images."""
    mode = "max" if monitor.higher_is_better else "min"
    tags = {Tag.MONITOR: monitor.name, Tag.MONITOR_MODE: mode, Tag.COMMAND: "tsr train"}
    record = trial(swept, 1000 * accuracy, 1000, tags)
    scores = {"val_f1": 0.8, monitor.name: score, f"{monitor.name}_se": error}
    return replace(record, metrics=record.metrics | scores)


def study_of(trials, curves=None):
    """As one sweep."""
    sweep = RunRecord("f" * 32, "a sweep", "FINISHED", 0, {}, {}, {Tag.KIND: SWEEP})
    trials = [replace(record, tags=record.tags | {Tag.PARENT: sweep.id}) for record in trials]
    return Study([sweep], trials, shared_monitor(trials), curves or {})


def findings(trials):
    return {effect.setting: finding(effect) for effect in effects(group_trials(trials, {}))}


@pytest.mark.parametrize("seeds", [2, 3, 8])
def test_intervals_cover(seeds):
    random = np.random.default_rng(0)
    estimates = [group_trials(simulate(random, {}, seeds), {})[0].estimate("val_acc") for _ in range(500)]
    assert 0.93 < np.mean([estimate.low < 0.9 < estimate.high for estimate in estimates]) < 0.975


@pytest.mark.parametrize(
    ("design", "sweeps"),
    [
        ("10 images, 2 seeds", 200),
        ("22 images, 2 seeds, near 100%", 200),
        ("40 images, 2 seeds, binomial", 200),
        ("22 images, 2 seeds that always tie", 600),
        ("200 images, 3 seeds that always tie", 1000),
        ("40 images, 5 folds × 3 seeds", 200),
        ("200 images, 5 unstable folds", 1000),
        ("500 images, 10 folds × 2 unstable seeds", 600),
        ("40 images, 3 split seeds × 2 seeds", 200),
        ("40 images, 3 × 2 × 2 values, 2 seeds", 100),
        ("1,000 images, 3 values, one 10 times as noisy, 2 seeds", 400),
        ("200 images, 4 values, 4 seeds, a fifth missing", 100),
    ],
)
def test_at_most_one_report_in_twenty_has_a_false_verdict(design, sweeps):
    assert DESIGNS[design].false_rate(sweeps) <= 0.05


def test_one_noisy_value_raises_few_false_alarms():
    random = np.random.default_rng(1)
    sweeps = (simulate(random, {"a": "wxyz"}, 3, noise=lambda s: 0.03 if s["a"] == "w" else 0.01) for _ in range(500))
    assert np.mean([any(c.clear for c in comparisons(trials)) for trials in sweeps]) <= 0.05


@pytest.mark.parametrize(
    "design", ["40 images, 3 seeds", "200 images, 3 seeds", "4,410 images, 3 seeds", "200 images, 5 folds × 3 seeds"]
)
def test_a_large_difference_is_clear_with_three_seeds(design):
    assert DESIGNS[design].power(100) >= 0.85


def test_a_groups_interval_covers_its_accuracy_on_new_images():
    random, design = np.random.default_rng(0), Design(22, seeds=2)
    estimates = [group.estimate("val_acc") for _ in range(200) for group in group_trials(design.sweep(random), {})]
    assert np.mean([estimate.low < design.accuracy < estimate.high for estimate in estimates]) >= 0.95


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize(("seeds", "images"), [(2, 22), (20, 22), (3, 2), (3, 4410)])
def test_two_images_are_never_a_clear_difference_and_ties_leave_a_width(seeds, images, counted):
    rights = {"x": images, "y": images - 2}
    trials = [trial({"a": a, "seed": s}, rights[a], images, counted=counted) for a in "xy" for s in range(seeds)]
    (comparison,) = comparisons(trials)
    assert comparison.clear is False
    for group in group_trials(trials, {}):
        estimate = group.estimate("val_acc")
        assert estimate.high - estimate.low > 3 / (images + 3)


def test_a_seed_that_changes_nothing_is_no_repeat():
    trials = [
        trial({"a": a, "data.split_seed": seed}, right, 4410, {Tag.WEIGHTS: a, Tag.VALIDATION: "ready-made"})
        for a, right in (("x", 4300), ("y", 4100))
        for seed in range(3)
    ]
    assert "no verdict" in findings(trials)["a"]
    assert all(group.estimate("val_acc").low is None for group in group_trials(trials, {}))


@pytest.mark.parametrize("key", ["data.seed", "balance.seed", "data.split_seed", "data.fold"])
def test_any_seed_makes_repeats(key):
    trials = [trial({"a": a, key: n}, right + n, 200) for a, right in (("x", 190), ("y", 120)) for n in range(3)]
    assert list(findings(trials)) == ["a"]
    assert findings(trials)["a"].startswith("a: x scored highest. It is clearly better than y, by 35.00 points (")


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("key", ["data.root", "data", "data.val_share", "data.tracks", "data.size", "data.crop"])
def test_only_trials_on_the_same_images_are_compared(key, tagged):
    same = key in ("data.size", "data.crop")
    trials = [
        trial(
            {key: value, "a": a, "seed": seed},
            100 + 50 * (value == "B") + 40 * (a == "x") + seed,
            200,
            {Tag.VALIDATION: "one" if same else value} if tagged else {},
        )
        for value, a, seed in itertools.product("AB", "xy", range(3))
    ]
    found, rankings = findings(trials), titled_rankings(group_trials(trials, {}))
    assert "clearly better than y" in found["a"]
    if same:
        assert "clearly better than A" in found[key] and len(rankings) == 1
    else:
        assert "no verdict" in found[key] and "different images" in found[key] and "highest" not in found[key]
        assert [[group.settings[key] for group in groups] for _, groups in rankings] == [["A", "A"], ["B", "B"]]


def test_without_the_tag_the_params_and_the_fingerprint_tell_whether_images_are_the_same():
    def verdict(roots, fingerprints):
        return findings(
            [
                trial({"experiment": name, "seed": seed}, right, 200, {Tag.DATA: data}, {"data.root": root})
                for name, right, root, data in zip("xy", (190, 120), roots, fingerprints, strict=True)
                for seed in range(3)
            ]
        )["experiment"]

    assert "different images" in verdict("AB", "12")
    assert "clearly" in verdict("AB", "11") and "clearly" in verdict("AA", "12")


def test_a_value_that_lacks_the_hard_fold_is_not_called_the_best():
    folds = {"x": [190, 191, 192, 20], "y": [140, 142, 141]}
    trials = [trial({"a": a, "data.fold": n}, right, 200) for a in folds for n, right in enumerate(folds[a])]
    assert "x is clearly better than y" in findings(trials)["a"] and "highest" not in findings(trials)["a"]


def test_a_trial_that_failed_on_the_hard_fold_does_not_lift_its_group():
    rights = {"x": (190, 100), "y": (185, 95)}
    cells = list(itertools.product("xy", range(2), range(2)))[:-1]
    trials = [trial({"a": a, "data.fold": fold, "seed": seed}, rights[a][fold], 200) for a, fold, seed in cells]
    assert [group.estimate("val_acc").value for group in group_trials(trials, {})] == pytest.approx([0.725, 0.7])
    assert findings(trials)["a"].startswith("a: x scored highest")


def test_a_search_gets_no_verdict():
    trials = [trial({"lr": 0.01 * n, "dropout": 0.1 * n}, 10 + n) for n in range(1, 6)]
    assert all("no verdict" in sentence for sentence in findings(trials).values())


def test_trials_with_changed_code_are_named_and_left_out():
    plain = [trial({"a": a, "seed": seed}, right, 200) for a, right in (("x", 190), ("y", 120)) for seed in range(3)]
    hybrid = trial({"a": "y", "seed": 3}, 200, 200, {Tag.CODE_CHANGED: "true", Tag.UPGRADED: "true"})
    upgraded = replace(plain[0], tags=plain[0].tags | {Tag.UPGRADED: "true"})
    trials = [upgraded, *plain[1:], trial({"a": "x", "seed": 3}, 190, 200), hybrid]
    assert [group.values("val_acc") for group in group_trials(trials, {})] == [[0.95] * 4, [0.6] * 3]
    assert [comparison.repeats for comparison in comparisons(trials)] == [3]
    _, changed, newer = remarks(study_of(trials))
    assert "a=y seed=3" in changed and "a=x seed=0" in newer and "a=y" not in newer


def test_a_real_difference_is_found_and_its_interval_covers():
    random, found = np.random.default_rng(2), []
    for _ in range(100):
        trials = simulate(random, {"a": "xyz", "b": "xy"}, 4, mean=lambda settings: 0.9 + 0.04 * (settings["a"] == "x"))
        found += [c for c in comparisons(trials) if (c.better, c.worse) == ("x", "z")]
    assert sum(c.clear for c in found) > 80
    assert sum(c.difference.low < 0.04 < c.difference.high for c in found) > 95


def test_on_countless_images_two_values_get_the_paired_t_test_on_the_seeds_that_both_finished():
    trials = simulate(
        np.random.default_rng(3), {"a": "xy"}, 6, mean=lambda settings: 0.9 + 0.1 * (settings["a"] == "x")
    )
    scores = [trial.metrics["val_acc"] for trial in trials]
    (comparison,) = comparisons(trials[1:])
    expected = stats.ttest_rel(scores[2::2], scores[3::2]).confidence_interval(1 - RISK)
    assert (comparison.difference.low, comparison.difference.high) == pytest.approx(tuple(expected), abs=1e-5)


def test_one_seed_gets_no_verdict_and_ranking_ignores_the_test_set():
    groups = group_trials(simulate(np.random.default_rng(4), {"a": "xyz", "b": "uvwxyz"}, 1), {})
    assert all("no verdict" in finding(effect) for effect in effects(groups))
    accuracies = [group.estimate("val_acc").value for group in groups]
    assert accuracies == sorted(accuracies, reverse=True) and groups[0].estimate("val_acc").low is None


@pytest.mark.parametrize("monitor", [F1, LOSS, ERROR])
def test_other_monitors_have_few_false_verdicts_and_find_a_large_difference(monitor):
    ties = replace(CLASS_DESIGNS["few, 2 seeds that always tie"], monitor=monitor)
    assert ties.false_rate(300) <= 0.05
    assert replace(CLASS_DESIGNS["4,410 images, 3 seeds that always tie"], monitor=monitor).power(10) == 1


@pytest.mark.parametrize("monitor", [F1, ERROR])
def test_luck_on_a_class_of_one_image_is_no_clear_difference(monitor):
    assert replace(CLASS_DESIGNS["lone, 2 seeds that always tie, a trade"], monitor=monitor).false_rate(60) <= 0.05


def test_a_loss_without_mistakes_allows_for_one():
    trials = [
        monitored({"a": a, "seed": s}, LOSS, loss, 1e-5) for a, loss in (("x", 0.001), ("y", 0.01)) for s in (0, 1)
    ]
    assert [comparison.clear for comparison in comparisons(trials)] == [False]


@pytest.mark.parametrize(
    ("monitor", "good", "bad", "cell", "difference"),
    [
        (F1, 0.9, 0.7, ("val F1 %", "90.00 (8"), ("F1 difference, points", "+20.00 (+1")),
        (LOSS, 0.25, 0.5, ("val_loss", "0.2500 (0.2"), ("val_loss difference", "-0.2500 (-0.")),
        (
            Monitor("val_cost", False),
            -30,
            20,
            ("val_cost", "-30.0000 (-30.0"),
            ("val_cost difference", "-50.0000 (-50.0"),
        ),
        (
            Monitor("val_top_acc"),
            95,
            70,
            ("val_top_acc", "95.0000 (94.9"),
            ("val_top_acc difference", "+25.0000 (+24.9"),
        ),
    ],
)
def test_the_monitor_ranks_and_judges_against_accuracy(monitor, good, bad, cell, difference, capsys):
    values = (("accurate", bad, 0.99), ("good", good, 0.6))
    trials = [monitored({"a": a, "seed": s}, monitor, v, accuracy=acc) for a, v, acc in values for s in range(3)]
    groups = group_trials(trials, {record.id: [math.nan, bad, good, bad] for record in trials})
    (effect,), (first, _) = effects(groups), group_table(groups)
    assert (first["a"], first["val acc %"], first["peak"]) == ("good", "60.00", "3")
    assert first[cell[0]].startswith(cell[1])
    (row,) = comparison_table(effect)
    assert row["higher" if monitor.higher_is_better else "lower"] == "good" and row["verdict"] == "clear"
    assert row[difference[0]].startswith(difference[1])
    assert f"It is clearly better than accurate, by {difference[1][1:5]}" in finding(effect)
    print_sweep(trials[0], trials)
    header, best, *_, verdict, _ = capsys.readouterr().out.splitlines()
    assert monitor.name in header.split() and "a=good" in best and f"Ranked by {monitor.name}" in verdict


def test_trials_with_different_monitors_are_ranked_by_accuracy_and_say_so(capsys):
    trials = [monitored({"m": "loss"}, LOSS, 0.1, accuracy=0.6), monitored({"m": "f1"}, F1, 0.5, accuracy=0.7)]
    assert [group.name for group in group_trials(trials, {})] == ["m=f1", "m=loss"]
    print_sweep(trials[0], trials)
    assert "Ranked by val_acc, since" in capsys.readouterr().out
    unstarted = RunRecord("new", "new", "SCHEDULED", 0, {}, {}, {})
    assert shared_monitor([trials[0], unstarted]) == LOSS and shared_monitor([trials[0], trial({}, 20)]) == Monitor()


def test_a_score_that_is_no_number_comes_last_and_is_named():
    scores = {"x": math.nan, "y": 7.0, "z": -3.0}
    trials = [monitored({"a": a}, ERROR, score) for a, score in scores.items()]
    assert [record.name for record in ranked(trials)] == ["a=z", "a=y", "a=x"]
    assert list(effects(group_trials(trials, {}))[0].means) == ["z", "y"]
    assert "not finite: a=x" in remarks(study_of(trials))[1]


def test_without_a_standard_error_there_is_no_verdict():
    trials = [monitored({"a": a, "seed": s}, LOSS, v, math.nan) for a, v in (("x", 1), ("y", 9)) for s in range(3)]
    assert "no standard error" in findings(trials)["a"]
    assert group_trials(trials, {})[0].estimate("val_loss").low is None


@pytest.mark.parametrize(("sizes", "most"), [([50, 50, 100, 300], 1.15), ([2, 3, 5, 10, 30, 50, 100, 300], 1.8)])
def test_the_standard_error_is_at_least_the_spread_over_new_images(sizes, most):
    random, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    draws = np.where(random.random((150, 500)) < 0.8, labels, random.choice(labels, (150, 500)))
    errors = [standard_error(lambda rows, d=d: macro_f1(labels[rows], d[rows]), labels) for d in draws]
    assert 0.9 < np.sqrt(np.mean(np.square(errors))) / np.std([macro_f1(labels, d) for d in draws]) < most
    assert math.isnan(standard_error(len, labels[:1]))


def test_macro_f1_agrees_with_torchmetrics_on_classes_that_are_absent_or_only_predicted():
    labels, predicted = np.array([0, 0, 0, 2, 2, 5]), np.array([0, 0, 2, 2, 6, 0])
    expected = multiclass_f1_score(torch.tensor(predicted), torch.tensor(labels), 9)
    assert macro_f1(labels, predicted) == pytest.approx(float(expected))


def test_scores_of_a_worked_example():
    probabilities = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.05, 0.95, 0], [0.2, 0.8, 0]])
    predictions = Predictions(probabilities, np.array([0, 0, 0, 1]), ("a", "b", "c"))
    assert confusion_matrix(predictions).tolist() == [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    scores = [(c.precision, c.recall, c.f1) for c in per_class(predictions)]
    assert scores == [(1, 1 / 3, 0.5), (1 / 3, 1, 0.5), (None, None, None)]
    evaluation = Evaluation(predictions, np.empty(0), None, [])
    assert evaluation.macro_f1 == 0.5
    assert replace(evaluation, unknown=np.array([True, False, False, False])).macro_f1 == 0.25
    assert evaluation.mistakes.tolist() == [2, 1]
    assert evaluation.calibration_error == pytest.approx((0.6 + 0.2 + 2 * 0.425) / 4)
    assert (evaluation.accuracy.low, evaluation.accuracy.high) == pytest.approx((0.15, 0.85), abs=0.001)


def test_users_text_stays_text():
    rows = [{"name": "=1+1", "value": -1.5}, {"name": "a|b <i>", "value": None}]
    assert to_csv(rows) == "name,value\n'=1+1,-1.5\na|b <i>,\n"
    assert r"a\|b \<i\>" in to_markdown(rows)
