"""Studies that grow: more values, seeds, trials and epochs."""

import json
import math
import os
import random
import signal

import pytest
from cli import TINY, add_moody_model, points, wait_until, weights

from tsr.config.compose import Composer
from tsr.config.extension import extended
from tsr.config.plan import Plan, make_plan
from tsr.errors import InputError
from tsr.sweeps.search import Search
from tsr.tracking.record import RunRecord, Tag, leader, ranked

SEARCH = ("train", "-m", "hydra/sweeper=optuna", *TINY)
AXES = {
    "model": ["lenet", "gray_net", "signnet"],
    "preprocessing": ["rgb", "hsv", "clahe4"],
    "optimizer": ["adam", "sgd", "adamw"],
    "optimizer.lr": ["0.01", "0.003", "0.1"],
    "seed": ["0", "1", "2"],
    "balance": ["none", "rotate"],
    "data.size": ["32", "48"],
    "data.tracks": ["4", "6"],
    "remedy": ["plain", "smooth"],
    "strength": ["0.1", "0.2"],
}


@pytest.fixture
def mine(empty):
    empty.write(
        "mine/config.yaml",
        """
        defaults: [data: synthetic, remedy: plain, _self_]
        strength: 0.1
        data: {split_seed: '${seed}'}
        trainer: {gradient_clip_val: '${strength}'}
        """,
    )
    empty.write("mine/remedy/plain.yaml", "# @package _global_\n")
    empty.write("mine/remedy/smooth.yaml", "# @package _global_\ntrainer: {label_smoothing: 0.1}")
    return empty.folder / "mine"


def stored_plan(composer, *lines):
    return Plan.from_json(make_plan(composer, lines, multirun=True).to_json().encode())


def labelled_configs(plan):
    return sorted(json.dumps([trial.swept, trial.config.model_dump()], sort_keys=True) for trial in plan.trials)


@pytest.mark.slow
def test_an_extended_grid_is_the_grid_of_all_its_values(mine):
    composer, chance = Composer([mine]), random.Random(0)
    for _ in range(8):
        values = {key: chance.sample(AXES[key], len(AXES[key])) for key in chance.sample(list(AXES), 3)}
        first = {key: options[: chance.randint(1, len(options) - 1)] for key, options in values.items()}
        plan = start = stored_plan(composer, *(f"{key}={','.join(options)}" for key, options in first.items()))
        # Each in a command of its own, and some with a value that the grid has.
        for key, options in values.items():
            plan = extended(plan, composer, [f"{key}={','.join(options[len(first[key]) - chance.randint(0, 1) :])}"])
        whole = stored_plan(composer, *(f"{key}={','.join(options)}" for key, options in values.items()))
        assert labelled_configs(plan) == labelled_configs(whole)
        assert [trial.config for trial in plan.trials[: start.size]] == [trial.config for trial in start.trials]


def test_a_key_that_was_left_at_its_default_gets_that_value(mine):
    composer = Composer([mine])
    plan = extended(
        stored_plan(composer, "seed=0,1"), composer, ["loss=focal", "strength=0.2", "optimizer.lr=1e-3,0.1"]
    )
    whole = stored_plan(composer, "seed=0,1", "loss=cross_entropy,focal", "strength=0.1,0.2", "optimizer.lr=0.001,0.1")
    assert labelled_configs(plan) == labelled_configs(whole) and plan.name == "seed × loss × strength × optimizer.lr"
    assert (
        extended(
            plan,
            composer,
            ["preprocessing=rgb", "data.size=32", "seed=1", "trainer.label_smoothing=0", "optimizer.weight_decay=0"],
        )
        == plan
    )


def test_later_edits_of_yaml_files_do_not_enter_a_sweep(mine):
    plan = stored_plan(Composer([mine]), "seed=0,1")
    (mine / "config.yaml").write_text((mine / "config.yaml").read_text() + "optimizer: {lr: 0.5}\nscaling: unit")
    added = extended(plan, Composer([mine]), ["seed=2", "optimizer.lr=0.5"]).trials
    assert {(t.config.seed, t.config.data.split_seed, t.config.optimizer["lr"], t.config.scaling) for t in added} == {
        (seed, seed, lr, "symmetric") for seed in range(3) for lr in (0.001, 0.5)
    }


def test_extending_resolves_nothing_that_was_stored(monkeypatch):
    monkeypatch.setenv("RATE", "0.02")
    plan = stored_plan(Composer(), *TINY, "seed=0,1", "optimizer.lr='${oc.decode:${oc.env:RATE}}'")
    monkeypatch.delenv("RATE")
    assert {trial.config.optimizer["lr"] for trial in extended(plan, Composer(), ["optimizer=sgd"]).trials} == {0.02}
    plan.trials[0].overrides.append("scaling=${oc.env:SECRET}${seed}")
    with pytest.raises(InputError, match="resolves nothing"):
        extended(plan, Composer(), ["seed=2"])


@pytest.mark.parametrize(
    ("search", "line", "message"),
    [
        (False, "optimizer.lrr=0.1", "Did you mean 'optimizer.lr'"),
        (False, "+colour=red", "unknown key 'colour'"),
        (False, "model=lenett", "model=lenet"),
        (False, "seed=range(20000)", "10,000"),
        (False, "optimizer.lr=interval(0,1)", "only a search"),
        (False, "hydra.sweeper.n_trials=5", "is a grid"),
        (False, "hydra/sweeper=optuna", "keeps its sweeper"),
        (False, "experiment=dropout", "a grid of its own"),
        (False, "optimizer={lr:0.1}", "one by one"),
        (True, "hydra.sweeper.n_trials=5", "write hydra.sweeper.n_trials=25"),
        (True, "model=signnet", "keeps its space"),
        (True, "seed=-1", "'seed'"),
    ],
)
def test_what_cannot_be_added_is_refused(search, line, message):
    lines = ["hydra/sweeper=optuna", "optimizer.lr=interval(0.001,0.1)"] if search else ["seed=0,1"]
    with pytest.raises(InputError, match=message):
        extended(stored_plan(Composer(), *TINY, *lines), Composer(), [line])


@pytest.mark.slow
def test_extending_trains_only_what_is_lacking_and_outlasts_a_kill(trained):
    mine = add_moody_model(trained)
    trained.tsr("train", "-m", *mine, *TINY, "seed=0,1", "name=study")
    parent, before = trained.sweep()
    assert "--config-dir" in trained.refuses("extend", "study", "seed=2")
    more = ("extend", "study", *mine[:2], "model.mood=wait", "hydra.launcher.n_jobs=1")
    command = trained.start(*more)
    wait_until(lambda: list(trained.folder.glob("hanging-*")))
    assert "is running" in trained.refuses("extend", "study", *mine[:2], "seed=7")
    assert "is running" in trained.refuses("delete", before[0].id, "--yes")
    os.kill(command.pid, signal.SIGKILL)
    command.finish()
    trained.write("behave", "")
    trained.tsr("resume", "study", *mine[:2])
    again, trials = trained.sweep()
    assert (again.id, again.record.name, again.record.status) == (parent.id, "study", "FINISHED")
    assert [run.id for run in trials[:2]] == [run.id for run in before]
    assert [run.record.name for run in trials] == [f"seed={s} model.mood={m}" for m in ("calm", "wait") for s in (0, 1)]
    assert [run.record.tags[Tag.WEIGHTS] for run in trials[2:]] == [run.record.tags[Tag.WEIGHTS] for run in before]
    assert b"wait" in again.read("report/report.html") and "tsr extend study" in again.record.tags[Tag.COMMAND]
    assert "nothing to train" in trained.tsr(*more).err
    trained.write("mine/moody.py", (trained.folder / "mine/moody.py").read_text() + "\nEDITED = 1\n")
    assert "seed=2 --allow-changed-code" in trained.refuses("extend", "study", *mine[:2], "seed=2")


@pytest.mark.slow
def test_a_mistaken_value_is_taken_out_once_its_trials_are_deleted(trained):
    mine = add_moody_model(trained)
    trained.tsr("train", "-m", *mine, *TINY, "model.mood=raise,calm", "model.after=8", status=1)
    failed, calm = trained.sweep()[1]
    command = ("extend", "latest", *mine[:2], "~model.mood=raise", "seed=1")
    assert trained.refuses(*command).endswith(f"tsr delete {failed.id[:8]}")
    trained.tsr("delete", failed.id, "--yes")
    trained.tsr(*command)
    parent, trials = trained.sweep()
    assert (parent.record.status, trials[0].id) == ("FINISHED", calm.id)
    assert [run.record.name for run in trials] == ["model.mood=calm seed=0", "model.mood=calm seed=1"]
    assert "nothing to train" in trained.tsr(*command).err


@pytest.mark.slow
def test_a_new_value_may_bring_new_code(trained):
    trained.tsr("train", "-m", *TINY, "seed=0")
    trained.tsr("extend", "latest", *add_moody_model(trained))
    trials = trained.sweep()[1]
    assert [run.record.name for run in trials] == ["model=lenet", "model=moody"]
    assert Tag.CODE_CHANGED not in trials[1].record.tags


def test_a_search_draws_each_config_once():
    lines = [
        "hydra/sweeper=optuna",
        "optimizer.lr=0.001,1e-3,0.01",
        "data.batch_size=range(8,13)",
        "model=lenet,signnet",
    ]
    plan = stored_plan(Composer(), *TINY, *lines, "hydra.sweeper.n_trials=25")
    search = Search(plan, plan.search)
    trials = [search.numbered(number) for number in range(25)]
    assert len({trial.config.to_yaml() for trial in trials[:20]}) == 20 and trials[20:] == [None] * 5


@pytest.mark.slow
def test_a_search_scores_each_config_as_the_mean_of_its_seeds(trained):
    settings = ("hydra.sweeper.n_trials=3", "hydra.sweeper.startup_trials=1", "hydra.launcher.n_jobs=1")
    trained.tsr(*SEARCH, "optimizer.lr=1e-9,0.001,0.003,0.01", *settings)
    first = {run.id for run in trained.sweep()[1]}
    out = trained.tsr("extend", "latest", "seed=1", "hydra.sweeper.n_trials=6").out
    parent, trials = trained.sweep()
    by_rate = {}
    for run in trials:
        by_rate.setdefault(run.record.params["optimizer.lr"], []).append(run.record)
    assert len(by_rate) == 4 and first < {run.id for run in trials} and parent.record.status == "FINISHED"
    shapes = {tuple((record.swept["seed"], record.status) for record in records) for records in by_rate.values()}
    assert shapes == {((0, "FINISHED"), (1, "FINISHED")), ((0, "PRUNED"),)}
    means = {rate: sum(r.metrics["val_acc"] for r in both) / 2 for rate, both in by_rate.items() if len(both) == 2}
    best = by_rate[max(means, key=means.get)]
    assert parent.record.metrics["best_val_acc"] == pytest.approx(max(means.values())) and "over 2 seeds" in out
    assert parent.record.tags[Tag.BEST] in [record.id for record in best] and all("test_acc" in r.metrics for r in best)
    assert "nothing to resume" in trained.tsr("resume", parent.id).err


@pytest.mark.slow
def test_a_run_trains_on_to_the_weights_of_a_longer_one(trained):
    recipe = (*TINY, "augmentation=batched", "callbacks=ema", "scheduler=plateau", "optimizer=sgd")
    trained.tsr("train", *recipe, "name=short")
    source, model = trained.newest, weights(trained.newest)
    assert "write trainer.max_epochs=4" in trained.refuses("extend", "short", "trainer.max_epochs=2")
    assert "tsr reproduce short" in trained.refuses("extend", "short", "trainer.max_epochs=4", "seed=1")
    assert "continuing after epoch 2" in trained.tsr("extend", "short", "trainer.max_epochs=4").err
    longer = trained.newest
    assert longer.record.tags[Tag.EXTENDS] == source.id and Tag.NAME not in longer.record.tags
    assert weights(source) == model and source.refresh().metrics["epochs"] == 2
    trained.tsr("train", *recipe, "trainer.max_epochs=4")
    assert weights(longer) == weights(trained.newest)
    assert points(longer, "epoch/val_loss") == points(trained.newest, "epoch/val_loss")


@pytest.mark.slow
def test_a_schedule_goes_on_as_that_of_the_longer_run_and_reproduces(trained):
    trained.tsr("train", *TINY, "scheduler=cosine", "trainer.keep=last")
    source = trained.newest
    trained.tsr("extend", "latest", "trainer.max_epochs=3")
    trained.tsr("extend", "latest", "trainer.max_epochs=5")
    longest = trained.newest
    assert "identical" in trained.tsr("reproduce", longest.id).out
    trained.tsr("reproduce", source.id, "trainer.max_epochs=5")
    rates = points(longest, "epoch/lr")
    assert rates[:2] == points(source, "epoch/lr") and rates[3:] == points(trained.newest, "epoch/lr")[3:]


def test_a_run_that_stopped_early_is_not_extended(trained):
    trained.tsr("train", *TINY, "stop=patience", "stop.epochs=1", "optimizer.lr=1e-12")
    assert "stop=none" in trained.refuses("extend", "latest", "trainer.max_epochs=9")


def test_neither_a_lucky_seed_nor_a_missing_one_nor_nan_is_the_best():
    def trials(*configs):
        return [
            RunRecord(
                f"{draw}-{seed}", "", "FINISHED", 0, {}, {"val_acc": score}, {Tag.TRIAL: "0", Tag.DRAW: str(draw)}
            )
            for draw, scores in enumerate(configs)
            for seed, score in enumerate(scores)
        ]

    ranking = ranked(trials([0.99, 0.5], [0.8, 0.9], [0.95], [math.nan, 0.97]))
    assert [record.id for record in ranking] == ["1-1", "1-0", "0-0", "0-1", "3-1", "2-0", "3-0"]
    assert leader(ranking) is ranking[0] and leader(trials([math.nan])) is None
