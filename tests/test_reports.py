"""What a report says about any mix of runs, sweeps and searches."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from servers import tracking_server
from test_statistics import simulate, study_of, trial
from verdicts import OTHER_DESIGNS, SEED_DESIGNS, simulated_search

from tsr.analysis.effects import RISK
from tsr.analysis.intervals import proportion, student
from tsr.analysis.latex import latex_text
from tsr.analysis.search import Dimension, Search, draws_of
from tsr.analysis.study import Study
from tsr.cli import report as report_command
from tsr.errors import InputError
from tsr.figures.advice import advice, consent_flags, training_again
from tsr.figures.findings import findings, importance
from tsr.figures.remarks import remarks
from tsr.figures.report_tables import copy_table, follower_table, group_numbers, group_table, latex_tables
from tsr.figures.search import settings_plot
from tsr.monitor import Monitor
from tsr.reports.collect import collect
from tsr.reports.metric import with_f1
from tsr.reports.report import attach_report, report_files, write_report
from tsr.tracking.curves import curves
from tsr.tracking.description import DESCRIPTION
from tsr.tracking.record import SWEEP, TRAINING, RunRecord, Tag
from tsr.tracking.store import Store, open_store

OPTIONS = {
    "model=lenet": {"model._target_": "LeNet", "model.dropout": 0.2},
    "model=gray_net": {"model._target_": "GrayNet", "model.dropout": 0.5},
    "optimizer=adam": {"optimizer._target_": "Adam", "optimizer.lr": 0.001},
    "optimizer=sgd": {"optimizer._target_": "SGD", "optimizer.lr": 0.01, "optimizer.momentum": 0.9},
    "experiment=gray": {"model": "gray_net", "trainer.max_epochs": 30},
}
PLAIN = {"model": "lenet", "optimizer": "adam", "experiment": "null", "seed": 0, "data.root": "/a", "data.size": 32}
PLAIN |= {"trainer.max_epochs": 10, "trainer.threads": 1}


class Runs:
    """Sweeps and lone runs with the params and tags that their commands would give."""

    def __init__(self):
        self.named, self.trials = [], []

    def run(self, line="", accuracy=0.9, edited=None, data="same", **tags):
        typed = dict(word.split("=") for word in line.split() if "=" in word)
        params = PLAIN | OPTIONS.get(f"experiment={typed.get('experiment')}", {}) | typed
        params |= OPTIONS[f"model={params['model']}"] | OPTIONS[f"optimizer={params['optimizer']}"] | typed
        params = {key: str(value) for key, value in (params | (edited or {})).items()}
        data += params["data.size"]
        tags = {Tag[name]: value for name, value in tags.items()}
        tags = {Tag.COMMAND: f"tsr train {line}", Tag.DATA: data, Tag.VALIDATION: "val"} | tags
        metrics = {"val_acc": accuracy, "val_images": 4410, "train_images": 30000, "seconds": 5}
        number = len(self.trials)
        record = RunRecord(
            f"{number:08}" * 4, line, "FINISHED", number, params | {"data.fingerprint": data}, metrics, tags
        )
        self.trials.append(record)
        self.named += [record] * (Tag.PARENT not in tags)
        return record

    def sweep(self, name, key, scores, seeds, fixed="", noise=0.002):
        tags = {Tag.KIND: SWEEP, Tag.NAME: name, Tag.COMMAND: f"tsr train -m {fixed}"}
        self.named.append(RunRecord(name, name, "FINISHED", 0, {}, {}, tags))
        for place, (value, score) in enumerate(scores.items()):
            for seed in seeds:
                swept = json.dumps({key: value, "seed": seed})
                luck = noise * (seed % 3 - 1) * (-1) ** place
                self.run(f"{fixed} {key}={value} seed={seed}", score + luck, PARENT=name, SWEPT=swept)

    @property
    def study(self):
        return Study(self.named, self.trials, Monitor(), defaults={"trainer.monitor": "val_acc"})

    @property
    def groups(self):
        return {group.name: len(group.repeats) for group in self.study.groups}

    @property
    def commands(self):
        return [command for _, commands in advice(self.study) for command in commands]


@pytest.fixture
def runs():
    return Runs()


def test_an_option_stands_for_its_keys_and_hardware_and_paths_split_nothing(runs):
    runs.run("model=lenet", 0.95)
    runs.run("model=lenet seed=1 data.root=/copy trainer.threads=8", 0.95, edited={"trainer.monitor": "val_acc"})
    runs.run("model=gray_net trainer.test=false", edited={"init_from": "null"})
    assert runs.groups == {"model=lenet": 2, "model=gray_net": 1}
    assert [row["key"] for row in follower_table(runs.study)] == ["model._target_", "model.dropout"]
    assert "also differ in trainer.threads (1, 8)" in remarks(runs.study)[-1]


def test_the_same_data_at_another_size_and_path_differs_only_in_size(runs):
    runs.run("", 0.95)
    runs.run("data.size=48 data.root=/copy")
    assert list(runs.groups) == ["data.size=32", "data.size=48"]


def test_changed_data_and_edited_yaml_files_are_settings(runs):
    runs.run("", 0.95)
    runs.run("seed=1", 0.9, data="relabelled")
    runs.run("model=gray_net", 0.8, edited={"optimizer.lr": 0.003})
    assert runs.study.groups[1].settings == {"model": "lenet", "data version": "2", "optimizer.lr": "0.001"}
    assert len(runs.groups) == 3


def test_one_config_that_was_asked_for_in_two_ways_is_one_group(runs):
    runs.run("experiment=gray", 0.95)
    runs.run("model=gray_net trainer.max_epochs=30 seed=1", 0.95)
    runs.run("")
    assert list(runs.groups.values()) == [2, 1]


def test_an_experiment_is_no_setting_where_other_keys_say_it_all(runs):
    runs.sweep("rates", "optimizer.lr", {0.1: 0.95, 0.2: 0.9}, [0], "experiment=gray")
    runs.run("model=gray_net trainer.max_epochs=30 optimizer.lr=0.3", 0.8)
    assert list(runs.groups) == ["optimizer.lr=0.1", "optimizer.lr=0.2", "optimizer.lr=0.3"]


def test_options_are_compared_at_their_own_defaults_beside_a_run_that_overrides_one(runs):
    runs.sweep("models", "model", {"gray_net": 0.95, "lenet": 0.9}, range(3))
    runs.run("model=lenet model.dropout=0.4", 0.99)
    best, model, dropout = findings(runs.study)
    assert "model=lenet model.dropout=0.4" in best and "0.4 scored highest. It is ahead of default" in dropout
    assert "gray_net scored highest. It is clearly better than lenet, by 5.00 points (" in model
    assert "has lenet, since gray_net was not tried with model.dropout=0.4" in model


def test_a_config_and_seed_that_two_sweeps_share_counts_once_and_is_named(runs):
    runs.sweep("first", "model", {"gray_net": 0.95, "lenet": 0.9}, [0, 1])
    runs.sweep("second", "model", {"gray_net": 0.95, "lenet": 0.9}, [1, 2])
    again = runs.run("model=lenet", 0.5, REPRODUCES=runs.trials[2].id)
    assert runs.groups == {"model=gray_net": 3, "model=lenet": 3}
    assert runs.study.groups[1].mean("val_acc") == pytest.approx(0.9)
    assert again.short_id in remarks(runs.study)[1] and len(copy_table(runs.study)) == 3


def test_sweeps_with_other_seeds_are_still_compared(runs):
    runs.sweep("first", "model", {"gray_net": 0.95}, [0, 1, 2])
    runs.sweep("second", "model", {"lenet": 0.9}, [7, 8, 9])
    ((comparison,),) = (effect.comparisons for effect in runs.study.effects)
    assert (comparison.repeats, comparison.clear) == (3, True)


def test_lone_runs_that_differ_in_several_settings_are_compared_as_wholes(runs):
    first = runs.run("model=gray_net optimizer.lr=0.003 --config-dir mine", 0.95, NAME="wide")
    second = runs.run("")
    assert "gray_net + 0.003 scored highest. It is ahead of lenet + 0.001, by 5.00 points" in findings(runs.study)[1]
    assert "cannot tell which" in findings(runs.study)[1]
    assert runs.commands == [
        *(f"tsr reproduce wide --config-dir mine seed={seed}" for seed in (1, 2)),
        *(f"tsr reproduce {second.short_id} seed={seed}" for seed in (1, 2)),
    ]
    assert training_again(runs.study).commands[0] == f"tsr reproduce {first.id} --config-dir mine"
    runs.run("model=gray_net trainer.max_epochs=3", 0.94)
    runs.run("optimizer.lr=0.1 trainer.max_epochs=5", 0.8)
    assert any("ahead of the runner-up" in line and "1.00 points" in line for line in findings(runs.study))


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("tsr train -cd 'my dir' --trust=mod model._target_=mod.Net", ["--config-dir", "my dir", "--trust", "mod"]),
        (
            "tsr train -m '+loss={_target_:my.Loss}'\ntsr extend a --trust b seed=1",
            ["--trust", "b", "--trust", "my.Loss"],
        ),
        ("tsr train optimizer._target_=torch.optim.SGD 'cut", []),
    ],
)
def test_printed_commands_have_the_consent_of_the_runs_own(runs, command, flags):
    assert consent_flags(runs.run(COMMAND=command)) == flags


def test_the_advised_seeds_are_new_and_are_the_fewest_that_settle_it():
    def grown(seeds):
        """With the same mean and variance, whatever the number of seeds."""
        luck = stats.zscore(np.arange(seeds), ddof=1)
        return study_of(
            [
                trial({"a": a, "seed": 4 + s}, 3900 + (a == "x") * (200 + 150 * luck[s]), 4410)
                for a in "xy"
                for s in range(seeds)
            ]
        )

    ((sentences, (command,)),) = advice(grown(3))
    more = int(re.search(r"about (\d+) more seeds would settle it", sentences[0])[1])
    assert command == f"tsr extend ffffffff seed={','.join(str(7 + seed) for seed in range(more))}"
    assert sentences[-1] == f"This adds {2 * more} trials:"
    assert [grown(3 + more + step).effects[0].comparisons[0].clear for step in (-1, 0)] == [False, True]
    assert not advice(grown(3 + more))


def test_each_sweep_gets_one_command_for_the_seeds_that_it_lacks(runs):
    runs.sweep("first", "model", {"gray_net": 0.95, "lenet": 0.9}, [0])
    assert runs.commands == ["tsr extend first seed=1,2"]
    runs.sweep("second", "model", {"gray_net": 0.99, "lenet": 0.94}, [0, 4, 5], "optimizer=sgd")
    assert runs.commands == ["tsr extend first seed=4,5"]


def test_no_seeds_are_advised_where_the_images_limit_the_verdict(runs):
    runs.sweep("close", "model", {"gray_net": 0.903, "lenet": 0.9}, range(3))
    ((limit,), commands), ((remedy, _), folds) = advice(runs.study)
    assert "no number of seeds would settle a difference of 0.30 points" in limit and not commands
    assert "more validation images" in remedy and "in place of 4,410" in remedy and "equally" not in remedy
    assert folds == ["tsr extend close data.fold=0,1,2,3,4"]


def test_folds_get_no_command_that_would_be_refused(runs):
    runs.sweep("close", "model", {"gray_net": 0.903, "lenet": 0.9}, range(3), "data.val_share=0.1")
    assert not runs.commands and "data.fold=0,1,2,3,4 data.val_share=null" in advice(runs.study)[-1].sentences[-1]
    on_folds = advice(searched(6, (0, 1, 2), score=lambda lr: 0.9))[1]
    assert "leading configs as a grid" in on_folds.sentences[-1] and not on_folds.commands


def test_the_usual_split_is_not_one_more_fold():
    trials = [
        trial({"a": a, "data.fold": fold}, right + (-50 if fold is None else fold), 200, {Tag.VALIDATION: str(fold)})
        for a, right in (("x", 190), ("y", 120))
        for fold in (None, 0, 1, 2)
    ]
    study = study_of(trials)
    means = {group.name: group.mean("val_acc") for group in study.groups if "a=x" in group.name}
    assert means == pytest.approx({"a=x data.fold=folds": 0.955, "a=x data.fold=null": 0.7})
    assert {e.title: e.comparisons[0].repeats for e in study.effects} == {
        "a (on data.fold=folds)": 3,
        "a (on data.fold=null)": 1,
    }


def test_each_data_set_gets_its_own_verdict_within_one_risk():
    trials = [
        trial({"data": data, "a": a, "seed": seed}, right + seed % 2, images, {Tag.VALIDATION: data})
        for data, images, rights in (("many", 1000, (900, 700)), ("few", 25, (18, 20)))
        for a, right in zip("xy", rights, strict=True)
        for seed in range(3)
    ]
    _, many, few, across = findings(study := study_of(trials))
    assert many.startswith("a (on data=many): x scored highest. It is clearly better than y, by 20.00 points")
    assert few.startswith("a (on data=few): y scored highest. It is within noise of x, ahead by 8.00 points")
    assert across.startswith("data: no verdict")
    assert sum(effect.judge.risk for effect in study.effects if effect.comparisons) == pytest.approx(RISK)


def test_a_row_has_only_means_of_as_many_trials_as_it_says():
    trials = [trial({"a": a, "seed": s}, right + s, 200) for a, right in (("x", 190), ("y", 120)) for s in range(3)]
    trials[:4] = [replace(t, metrics=t.metrics | {"val_f1": t.metrics["val_acc"] - 0.1}) for t in trials[:4]]
    study = study_of(trials)
    assert [(row["trials"], row["val F1 %"]) for row in group_table(study.groups)] == [(3, "85.50"), (3, "–")]
    assert "no mean of val_f1" in remarks(study)[1]
    study = replace(study, monitor=Monitor("val_f1"), curves={record.id: [0.5] for record in trials[1:]})
    rows = [(row["trials"], row["val_acc"], row["peak_epoch"]) for row in group_numbers(study.groups)]
    assert rows == [(3, pytest.approx(0.955), None), (1, 0.6, 1)] and "y & 1 & 50.00" in latex_tables(study)
    assert "x against y rests on 1 pair of trials" in findings(study)[1]


@pytest.mark.parametrize("weights", ["same", "other"])
def test_an_extension_is_a_setting_only_if_it_changed_the_weights(runs, weights):
    runs.run("", edited={"trainer.extended_after": []}, WEIGHTS="same")
    runs.run("", edited={"trainer.extended_after": [2]}, WEIGHTS=weights)
    runs.run("seed=1", edited={"trainer.extended_after": [2]}, WEIGHTS="third")
    if weights == "same":
        assert runs.groups == {"all trials": 2}
    else:
        said = "not extended scored highest, level with extended after epoch 2. A single repeat gives no verdict."
        assert findings(runs.study)[1] == f"extension: {said}"


def test_following_the_advice_mostly_settles_a_real_difference():
    sweeps = replace(SEED_DESIGNS["4,410 images, 3 unstable seeds"], images=2000).growing(60)
    advised = [(sweep, outlook.more) for sweep in sweeps if (outlook := sweep.look()) and outlook.more]
    assert len(advised) > 25 and np.mean([not sweep.look(more) for sweep, more in advised]) > 0.4


@pytest.mark.parametrize(("noise", "clear"), [(0.001, True), (0.012, False)])
def test_a_best_combination_without_the_best_value_is_explained(noise, clear):
    means = {("lenet", "gray"): 0.96, ("lenet", "rgb"): 0.86, ("gray_net", "gray"): 0.92, ("gray_net", "rgb"): 0.94}
    grid = {"model": ["lenet", "gray_net"], "colour": ["gray", "rgb"]}
    trials = simulate(np.random.default_rng(0), grid, 2 + clear, lambda s: means[*s.values()], lambda _: noise)
    best, model, *others = findings(study_of(trials))
    assert best.startswith("The best combination by validation accuracy is model=lenet colour=gray")
    assert "gray_net scored highest on average" in model and "has lenet all the same: with colour=gray" in model
    assert ("not clear of the noise" in model) is not clear
    assert bool(re.search(r"model and colour interact.* of 1[12]\.\d\d points \(", others[-1])) is clear


@pytest.mark.parametrize("design", ["a search: 30 configs, 3 unstable seeds", "25 values, 3 unstable seeds"])
def test_picking_the_best_of_many_gives_few_false_verdicts(design):
    assert replace(OTHER_DESIGNS[design], images=200).false_rate(60) <= 0.05


def test_few_interactions_are_named_where_there_is_none():
    design = OTHER_DESIGNS["an interaction: 2 × 2 values, 3 unstable seeds"]
    assert replace(design, images=1000, gain_where=None).interaction_rate(150) <= 0.05


def searched(configs, seeds=(0,), score=lambda lr: 0.95 - 0.05 * (math.log10(lr) + 3) ** 2, failed=()):
    """A study of a search in which only the rate matters, and poor configs are pruned."""
    random, trials, values = np.random.default_rng(0), [], {}
    for number in range(configs):
        drawn = {"dropout": random.uniform(0, 0.5), "lr": 10 ** random.uniform(-5, -1), "model": "ab"[number % 2]}
        for seed in seeds[: 1 if (pruned := (accuracy := score(drawn["lr"])) < 0.85) else None]:
            tags = {Tag.DRAW: str(number), Tag.TRIAL: str(len(trials)), Tag.DRAWN: "{}"}
            record = trial(drawn | {"seed": seed}, 4410 * accuracy + seed, 4410, tags)
            if pruned:
                record = replace(record, status="PRUNED", metrics={"epoch/val_acc": accuracy})
            trials.append(replace(record, status="FAILED") if (number, seed) in failed else record)
            values[record.id] = drawn
    space = {"dropout": Dimension((), 0, 0.5), "lr": Dimension((), 1e-5, 0.1, True), "model": Dimension(("a", "b"))}
    study, draws = study_of(trials), draws_of(trials, values, len(seeds), Monitor())
    return replace(study, searches=[Search(study.named[0], space, draws, len(seeds), configs, Monitor())])


def test_a_search_names_the_setting_that_matters_and_draws_it_on_its_own_scale():
    study = searched(40)
    (search,), text = study.searches, " ".join(findings(study))
    pruned = sum(record.status == "PRUNED" for record in study.trials)
    assert "lr matters most" in text and f"{pruned} were pruned" in text and "dropout:" not in text
    panels = settings_plot(search).axes
    assert [axes.get_xscale() for axes in panels] == ["log", "linear", "linear"]
    assert [len(line.get_xdata()) for line in panels[0].lines] == [pruned, 40 - pruned, 1]
    scores = [draw.score for draw in search.records]
    assert scores == sorted(set(scores)) and scores[-1] == study.best.mean("val_acc")
    assert advice(study)[0].commands == ["tsr extend ffffffff seed=1,2"]


def test_importances_are_withheld_from_few_configs_and_doubted_for_noise():
    assert "too few configs" in importance(searched(9).searches[0])
    assert advice(searched(9))[-1].commands == ["tsr extend ffffffff hydra.sweeper.n_trials=30"]
    noise = searched(20, score=lambda lr: 0.9 + 0.01 * math.sin(1e9 * lr))
    assert "chance alone could give those" in importance(noise.searches[0])


def test_a_choice_that_the_sampler_has_settled_on_is_still_important():
    assert importance(simulated_search("model", 30, seed=0)).startswith("model matters most")


def test_the_best_config_of_a_search_has_all_its_seeds_and_is_judged_against_the_next():
    best = searched(9, (0, 1, 2)).searches[0].records[-1]
    study = searched(9, (0, 1, 2), failed=[(best.number - 1, 2)])
    assert best.trials[0].id not in [record.id for group in study.groups for record in group.trials]
    assert len(study.best.repeats) == 3 and study.searches[0].records[-1].number != best.number
    assert any("lacks some of its search's seeds" in remark for remark in remarks(study))
    assert re.search(r"(within noise of|clearly better than) the runner-up, .* points \(", findings(study)[1])


def test_latex_keeps_text_as_text_and_bolds_the_best(runs):
    assert latex_text("a_b 5% \\input{x} $&#") == r"a\_b 5\% \textbackslash{}input\{x\} \$\&\#"
    assert latex_text("[1]--2 ß止") == r"{[}1{]}{-}-2 ß\ifdefined\Umathchar 止\else(U+6B62)\fi{}"
    runs.sweep("models", "model", {"lenet": 0.9, "gray_net": 0.95}, range(3))
    head, best, other = (line.strip() for line in latex_tables(runs.study).splitlines() if line.endswith(r"\\"))
    assert head == r"model & trials & val \% \\" and other.startswith(r"lenet & 3 & 90.00 {\scriptsize\mdseries(")
    assert best.startswith(r"\textbf{gray\_net} & \textbf{3} & \textbf{95.00 ")


@pytest.mark.parametrize(("hits", "total"), [(0, 5), (3, 7), (4410, 4410)])
def test_intervals_agree_with_scipy_stats(hits, total):
    estimate, expected = proportion(hits, total), stats.binomtest(hits, total).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))
    assert student(total, 0.001) == pytest.approx(stats.t.isf(0.0005, total))


@pytest.mark.parametrize("change", [{"status": "FAILED", "metrics": {}}, {"metrics": {"seconds": 1.0}}, {}])
def test_a_sweep_of_one_trial_has_a_report_even_without_a_score(change):
    files = report_files(study_of([replace(trial({}, 20), **change)]))
    assert ("90.91%" in files["report.md"]) == (not change) and files["report.tex"].startswith("%")


@pytest.fixture
def stored(trained, monkeypatch):
    """A store, its real run, and a sweep of made-up trials that have that run's files."""
    monkeypatch.chdir(trained.folder)
    store, real = open_store(), trained.newest
    plan = {"format": 2, "name": "s", "is_sweep": True, "launcher": "basic", "launcher_settings": {"n_jobs": 1}}
    config = {"data": {}, "model": {"_target_": "x"}, "optimizer": {"_target_": "x"}}
    plan["trials"] = [{"overrides": [], "swept": {}, "config": config | {"seed": seed}} for seed in range(2)]
    sweep = store.create("made up", SWEEP, {}, {"sweep.json": json.dumps(plan)})
    files = {name: real.read(name) for name in ("val/predictions.npz", "val/per_class.csv")}
    for number, (scaling, seed) in enumerate([("unit", 0), ("log", 0), ("unit", 1), ("log", 1)]):
        swept = {"scaling": scaling, "seed": seed}
        tags = {Tag.TRIAL: number, Tag.SWEPT: json.dumps(swept), Tag.DATA: real.record.tags[Tag.DATA]}
        run, score = store.create(scaling, TRAINING, tags, files, sweep), 0.9 - 0.3 * (number % 2)
        scores = {"val_acc": score, "val_f1": 1 - score, "val_loss": score, "val_cost": score, "val_images": 86}
        run.log(scores, params=real.record.params | swept)
        run.log_points([("epoch/val_acc", math.nan, 2), ("epoch/val_acc", score, 1)])
        run.end("FINISHED")
    return store, real, sweep


def test_another_metric_ranks_with_verdicts_and_the_test_set_never_does(stored):
    store, _, sweep = stored
    for metric, best in {"f1": "log", "val_loss": "log", "acc": "unit", "cost:min": "log"}.items():
        study = collect(store, [sweep.record], metric)
        assert study.best.settings == {"scaling": best}
        assert (study.effects[0].comparisons[0].clear is None) == (metric == "cost:min")
    refusals = {"test_f1": "only validation may rank.*'val_f1'", "f2": "Did you mean 'val_f1'", "loss:max": "a lower"}
    for metric, reason in refusals.items():
        with pytest.raises(InputError, match=reason):
            collect(store, [sweep.record], metric)


def test_runs_that_logged_no_f1_get_it_from_their_files_where_it_is_needed(stored):
    store, real, _ = stored
    logged = {name: real.record.metrics[name] for name in ("val_f1", "test_f1")}
    old = replace(real.record, metrics={name: value for name, value in real.record.metrics.items() if "f1" not in name})
    assert with_f1(store, [old], None) == [old]
    for found in (with_f1(store, [old, real.record], None)[0], collect(store, [old], "f1").trials[0]):
        assert {name: found.metrics[name] for name in logged} == pytest.approx(logged, abs=1e-12)


def test_a_report_gives_notes_and_deletions_and_only_a_sweeps_own_is_attached(stored, tmp_path, capsys):
    store, real, sweep = stored
    trials = store.trials(sweep.record)
    found = curves(store.client, [record.id for record in trials], "epoch/val_acc")
    assert found[trials[0].id] == pytest.approx([0.9, math.nan], nan_ok=True)
    sweep.log(tags={DESCRIPTION: "<b>try</b>\n# more"})
    real.log(tags={DESCRIPTION: "the baseline\x1b[2J"})
    for record in trials[::2]:
        store.client.delete_run(record.id)
    report_command.run(["latest", real.id, trials[1].id, "--out", "out"])
    printed, page = capsys.readouterr().out, (store.database.parents[1] / "out/report.html").read_text()
    assert "the baseline [2J" in printed and "&lt;b&gt;try&lt;/b&gt;\n# more" in page and "counted once" in page
    assert "2 trials of sweep" in printed and "2 finished, 2 deleted" in page and "unit" not in printed
    write_report(store, [sweep], tmp_path, "f1")
    assert not sweep.has("report/report.html")
    sweep.save("report/effect_9.png", b"")
    attach_report(store, sweep, "FAILED")
    assert b"The sweep is failed" in sweep.read("report/report.md") and not sweep.has("report/effect_9.png")
    assert not (store.database.parents[1] / "reports").exists()
    for record in trials[1::2]:
        store.client.delete_run(record.id)
    (tmp_path / "mine.png").touch()
    write_report(store, [sweep], tmp_path)
    assert [path.name for path in tmp_path.glob("*.png")] == ["mine.png"]


def test_a_users_metric_that_was_not_the_monitor_gets_its_direction_and_noise(stored):
    store, real, sweep = stored
    metric = "metrics: {cost: {_target_: torchmetrics.classification.MulticlassHammingDistance}}"
    for record in store.trials(sweep.record):
        store.run(record.id).save("config.yaml", real.read("config.yaml").decode().replace("metrics: {}", metric))
    study = collect(store, [sweep.record], "cost")
    assert study.monitor == Monitor("val_cost", False) and study.effects[0].comparisons[0].clear


@pytest.mark.slow
def test_curves_come_whole_from_a_server_that_cuts_answers_short_or_lacks_the_route(stored, tmp_path, monkeypatch):
    store, _, sweep = stored
    ids = [record.id for record in store.trials(sweep.record)]
    expected = str(sorted(curves(store.client, ids, "epoch/val_acc").items()))
    with tracking_server(tmp_path, store.uri) as server:
        for name, value in {"RUNS_A_REQUEST": 100, "POINTS_A_REQUEST": 5, "BULK": "/ajax-api/none"}.items():
            monkeypatch.setattr(f"tsr.tracking.curves.{name}", value)
            assert str(sorted(curves(Store(server.uri).client, ids, "epoch/val_acc").items())) == expected
        assert server.log.read_text().count("get-history-bulk") == 1 + 3


def test_a_searchs_space_and_draws_come_from_its_plan_and_tags(stored):
    store, _, sweep = stored
    plan = json.loads(sweep.read("sweep.json"))
    plan["search"] = {"n_trials": 2, "seed": 0, "startup_trials": 1, "prune": True, "prune_after": 0.3}
    plan |= {"space": ["+rate=tag(log,interval(0.001,0.1))", "size=range(16,65,16)"], "seeds": [0, 1]}
    for variant, model in zip(plan["trials"], ("lenet", "gray_net"), strict=True):
        variant["swept"] = {"model": model}
    sweep.save("sweep.json", json.dumps(plan))
    for record in store.trials(sweep.record):
        drawn = {"+rate": 0.01, "size": 32, "variant": record.trial % 2}
        store.run(record.id).log(tags={Tag.DRAW: record.trial % 2, Tag.DRAWN: json.dumps(drawn)})
    (search,) = collect(store, [sweep.record]).searches
    expected = [Dimension(("lenet", "gray_net")), Dimension((), 0.001, 0.1, True), Dimension((), 16, 64)]
    assert search.space == dict(zip(("model", "rate", "size"), expected, strict=True))
    assert [(d.values["model"], d.values["rate"], len(d.trials)) for d in search.draws] == [
        ("lenet", 0.01, 2),
        ("gray_net", 0.01, 2),
    ]
