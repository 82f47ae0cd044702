"""`tsr ui`, and what MLflow's UI shows of tsr's runs: in the store, and in a real browser."""

import json
import logging
import os
import shutil
import signal
import socket
import sqlite3
import time
from contextlib import ExitStack, closing, suppress
from urllib.parse import parse_qs

import mlflow.data
import psutil
import pytest
from cli import TINY, Project, add_moody_model, wait_until
from playwright.sync_api import expect
from servers import tracking_server

from tsr.scope import call_scope
from tsr.tracking import heartbeat
from tsr.tracking.best import name_best
from tsr.tracking.dataset import dataset
from tsr.tracking.description import DESCRIPTION, notes_of
from tsr.tracking.liveness import mark_dead_runs
from tsr.tracking.owner import this_process
from tsr.tracking.record import FAILED, FINISHED, KILLED, SWEEP, TRAINING, Tag
from tsr.tracking.store import Store
from tsr.tracking.ui import places
from tsr.tracking.upkeep import Upkeep
from tsr.tracking.views import COLOR, SAVED, saved_views

ODD = "*a* <img src=x> :smile: `b` [c](d) $& </div> \\<b> &amp; www.example.org"


@pytest.fixture
def store(trained):
    return Store(str(trained.folder / "mlruns"))


def add_sweep(store, name, costs):
    """Trials that follow a cost, and differ in four settings."""
    sweep = store.create(name, SWEEP, {}, {})
    for number, cost in enumerate(costs):
        swept = {"preprocessing": f"kind{number}", "optimizer.lr": 0.001 / 3, "model.dropout": 1 / 7, "seed": number}
        tags = {Tag.MONITOR: "val_cost", Tag.MONITOR_MODE: "min", Tag.TRIAL: number, Tag.SWEPT: json.dumps(swept)}
        trial = store.create(f"{name} {number}", TRAINING, tags, {}, sweep)
        trial.log({"val_cost": cost}, params=swept)
        trial.end(FINISHED)
    sweep.end(FINISHED)
    return sweep


def query(place):
    return {key: value for key, (value,) in parse_qs(place.partition("?")[2]).items()}


def view_at(store, place):
    saved = store.client.get_experiment(place.split("/")[2]).tags[SAVED + query(place)["viewStateShareKey"]]
    return json.loads(json.loads(saved)["state"])


def first_place(store, target=None):
    return next(iter(places(store, target).values()))


def lose_owner(run):
    """Give it to a process that has died."""
    run.log(tags={Tag.OWNER: json.dumps(json.loads(this_process()) | {"born": -9})})


def end_time(run):
    return run.client.get_run(run.id).info.end_time / 1000


def test_the_link_leads_to_the_newest_sweep_or_else_to_all_runs(store, trained):
    lone = trained.newest
    view = view_at(store, first_place(store))
    assert "searchFilter" not in view and (view["orderByKey"], view["orderByAsc"]) == ("metrics.`val_acc`", False)
    old, new = add_sweep(store, "old", [1]), add_sweep(store, "new", [1])
    to_old, to_new = first_place(store, old.record), first_place(store)
    assert old.id in view_at(store, to_old)["searchFilter"] and new.id in view_at(store, to_new)["searchFilter"]
    assert (view_at(store, to_new)["orderByKey"], view_at(store, to_new)["orderByAsc"]) == ("metrics.`val_cost`", True)
    assert f"/runs/{lone.id}?" in first_place(store, lone.record)
    store.client.delete_run(new.id)
    assert first_place(store) == to_old
    assert query(to_new)["viewStateShareKey"] not in saved_views(store.client, new.record.experiment_id)


def test_a_reader_gets_the_view_that_a_sweep_saved_or_else_its_trials_in_order(store):
    sweep, running = add_sweep(store, "done", [1]), store.create("running", SWEEP, {}, {})
    store.writable = False
    assert "params.`optimizer.lr`" in view_at(store, first_place(store, sweep.record))["selectedColumns"]
    unsaved = query(first_place(store))
    assert running.id in unsaved["searchFilter"] and unsaved["orderByAsc"] == "false"


def test_a_run_has_its_data_set_once(trained):
    run = trained.newest
    (used,) = run.client.get_run(run.id).inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("synthetic", run.record.tags[Tag.DATA])
    assert {tag.key: tag.value for tag in used.tags} == {"mlflow.data.context": "training"}
    run.log_datasets([used.dataset])
    assert len(run.client.get_run(run.id).inputs.dataset_inputs) == 1


@pytest.mark.parametrize(
    ("target", "root", "name", "source"),
    [
        ("tsr.data.sources.gtsrb", "/data/copy", "gtsrb", {"uri": "/data/copy"}),
        ("tsr.data.sources.gtsrb", None, "gtsrb", {"tags": {"mlflow.source.name": "tsr.data.sources.gtsrb"}}),
        ("tsr.data.sources.folder", "/data/Zoë's 道", "folder Zoë_s 道", {"uri": "/data/Zoë's 道"}),
        ("mine.load", "https://me:secret@host/a.zip?key=secret", "load a.zip", {"url": "https://host/a.zip"}),
    ],
)
def test_a_data_set_is_named_for_its_source_and_holds_no_password(target, root, name, source):
    found = dataset(target, root, "0123")
    assert (found.name, mlflow.data.get_source(found).to_dict()) == (name, source)


def test_a_dead_run_ends_at_its_last_heartbeat_or_else_at_its_last_metric(store, monkeypatch):
    monkeypatch.setattr(heartbeat, "SECONDS", 0.01)
    sweep = store.create("sweep", SWEEP, {}, {})
    trial, old = store.create("trial", TRAINING, {Tag.TRIAL: 0}, {}, sweep), store.create("old", TRAINING, {}, {})
    with trial.truthful():
        working = time.time()
        wait_until(lambda: trial.last_alive() > working)
    stopped = time.time()
    old.log({"loss": 1})
    (old.folder.parent / "heartbeat").unlink()
    for run in (sweep, trial, old):
        lose_owner(run)
    mark_dead_runs(store)
    assert {run.refresh().status for run in (sweep, trial, old)} == {KILLED}
    assert working - 0.002 <= end_time(trial) == end_time(sweep) <= stopped + 0.002
    assert end_time(old) == pytest.approx(old.client.get_metric_history(old.id, "loss")[0].timestamp / 1000, abs=0.002)
    assert not list(store.database.parent.glob("artifacts/*/heartbeat"))


def test_upkeep_outlasts_a_store_that_is_away_or_broken(store, caplog):
    caplog.set_level(logging.INFO, "tsr")
    run, upkeep = store.create("lone", TRAINING, {}, {}), Upkeep(store, print)
    lose_owner(run)
    away = store.database.rename(store.database.with_name("away"))
    upkeep.round()
    assert not store.database.exists()
    with closing(sqlite3.connect(store.database)) as other:
        other.execute("CREATE TABLE other (a)")
    upkeep.round()
    away.replace(store.database)
    upkeep.round()
    assert run.refresh().status == KILLED
    assert caplog.text.count("Trying again") == caplog.text.count("answers again") == 1


def test_upkeep_mends_what_was_done_in_the_ui(store, monkeypatch):
    monkeypatch.setattr("tsr.tracking.upkeep.LONGEST_PAUSE", 0)
    sweep, upkeep = add_sweep(store, "costs", [1, 2]), Upkeep(store, (renewed := []).append)
    best, second = trials = store.trials(sweep.record)
    name_best(sweep, trials)
    (copy := store.create("copy", TRAINING, {Tag.REPRODUCES: best.id}, {})).end(FINISHED)
    upkeep.round()
    assert best.id in sweep.refresh().tags[DESCRIPTION]
    store.client.delete_run(best.id)
    store.client.set_tag(second.id, DESCRIPTION, note := "from an editor that was left open")
    upkeep.round()
    assert second.id in sweep.refresh().tags[DESCRIPTION] and best.id not in sweep.record.tags[DESCRIPTION]
    assert [run.id for run in renewed] == [sweep.id]
    assert "which was deleted" in copy.refresh().tags[DESCRIPTION]
    second = store.run(second.id).record
    assert sweep.id in second.tags[DESCRIPTION] and notes_of(second) == note


def test_a_busy_port_and_an_unknown_run_are_named(trained):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in trained.refuses("ui", "--port", taken.getsockname()[1])
    assert "there is no run" in trained.refuses("ui", "nothing")


@pytest.fixture(scope="module", params=["local", "server"])
def served(request, first_run, tmp_path_factory):
    """A project with an older sweep and a newer one, the link that `tsr ui` printed for it, and that command."""
    folder = tmp_path_factory.mktemp("served")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        project = Project(shutil.copytree(first_run.folder, folder / "before"))
        if request.param == "server":
            project.server = stack.enter_context(tracking_server(folder, "sqlite:///before/mlruns/mlflow.db")).uri
            patch.setenv("MLFLOW_TRACKING_URI", project.server)
            patch.setenv("MLFLOW_EXPERIMENT_NAME", "proxied")
        with call_scope():
            add_sweep(Store(project.server or str(project.folder / "mlruns")), "costs", [2, 1, 3])
        project.tsr("train", "-m", *TINY, "preprocessing=gray,rgb")
        if not project.server:
            project = Project(project.folder.rename(folder / "Maß 道 (1) ?%20"))
        command = project.start("ui", "--port", "0", "--watch", before="import tsr.tracking.upkeep as u; u.SECONDS = 1")
        try:
            link = wait_until(lambda: command.out.exists() and command.out.read_text().strip())
            servers = psutil.Process(command.pid).children(recursive=True)
            listening = {c.laddr.ip for server in servers for c in server.net_connections() if c.status == "LISTEN"}
            assert listening == (set() if project.server else {"127.0.0.1"})
            yield project, link
        finally:
            os.kill(command.pid, signal.SIGINT)
        assert command.finish().status == 130
        assert not any(server.is_running() and server.status() != psutil.STATUS_ZOMBIE for server in servers)


@pytest.fixture
def page(browser):
    context, foreign = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.route(
        lambda url: not url.startswith(("http://127.0.0.1:", "blob:")),
        lambda route: (foreign.append(route.request.url), route.abort()),
    )
    expect.set_options(timeout=30_000)
    yield context.new_page()
    context.close()
    assert not foreign


def cell(page, row, column):
    return page.locator(f'[row-index="{row}"] [col-id="{column}"]')


def follow(page, name):
    """A description's links open a new tab. This goes there in the same one."""
    page.goto(page.get_by_role("link", name=name).evaluate("link => link.href"))


@pytest.mark.slow
def test_everyday_jobs_in_the_browser(served, page):
    project, link = served
    sweep, trials = project.sweep()
    page.goto(link)
    expect(page.get_by_text("2 matching runs")).to_be_visible()
    expect(cell(page, 0, "attributes.`Dataset`")).to_contain_text("synthetic")
    assert len({trial.record.tags[COLOR] for trial in trials}) == 2
    for trial in trials:
        page.get_by_role("row").filter(has_text=trial.record.name).get_by_role("checkbox").click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()

    page.goto(link)
    page.get_by_role("button", name=sweep.record.name).click()
    page.get_by_text(", costs").click()
    expect(cell(page, 0, "params.`preprocessing`")).to_have_text("kind1")
    for column in ("metrics.`val_cost`", "params.`optimizer.lr`", "params.`model.dropout`", "params.`seed`"):
        expect(cell(page, 2, column)).to_be_in_viewport(ratio=0.99)

    page.goto(link)
    page.get_by_role("link", name=trials[0].record.name).click()
    follow(page, f"sweep {sweep.record.short_id}")
    follow(page, "report/report.html")
    report = page.frame_locator("iframe")
    last_section = report.get_by_role("heading", name="Effects")

    def follow_link():
        report.get_by_role("link", name="Effects", exact=True).click()
        with suppress(AssertionError):
            expect(last_section).to_be_in_viewport(timeout=5000)
            return True

    expect(last_section).to_be_attached()
    expect(last_section).not_to_be_in_viewport()
    assert follow_link() or follow_link()  # MLflow loads the frame anew if a late answer makes it draw again
    page.go_back()
    follow(page, next(trial for trial in trials if trial.id == sweep.record.tags[Tag.BEST]).record.name)
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("config.yaml").click()
    expect(page.get_by_text("Train this again with")).to_be_visible()

    broken = Store(project.server or str(project.folder / "mlruns")).create("broken", TRAINING, {}, {})
    broken.end(FAILED, ODD)
    page.goto(f"{link.partition('?')[0]}/{broken.id}")
    expect(page.get_by_text(f"FAILED: {ODD}", exact=True)).to_be_visible()
    page.get_by_role("button", name="Edit description").click()
    page.get_by_test_id("text-area").press("Control+End")
    page.keyboard.type(" Try a *smaller* rate.")
    page.get_by_role("button", name="Save").click()
    assert wait_until(lambda: notes_of(broken.refresh())) == "Try a *smaller* rate."


@pytest.mark.slow
def test_a_sweep_that_is_killed_in_mid_epoch_turns_killed_with_its_workers(served):
    project, _ = served
    command = project.start("train", "-m", *add_moody_model(project), *TINY, "model.mood=hang")
    wait_until(lambda: list(project.folder.glob("hanging-*")))
    hanging = time.time()
    sweep, (trial,) = project.sweep()
    wait_until(lambda: trial.last_alive() > hanging)
    os.kill(command.pid, signal.SIGKILL)
    command.finish()
    dead = time.time()
    wait_until(lambda: sweep.refresh().status == KILLED)
    assert trial.refresh().status == KILLED and "died" in trial.record.tags[DESCRIPTION]
    assert hanging < end_time(trial) <= end_time(sweep) < dead + 0.1
    for run in (trial, sweep):
        run.client.delete_run(run.id)
