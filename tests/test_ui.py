"""`tsr ui`, and what MLflow's UI shows of tsr's runs, in a real browser."""

import os
import shutil
import signal
import socket

import psutil
import pytest
from cli import TINY, Project, wait_until
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def swept(first_run, tmp_path_factory):
    """A sweep whose store was then moved to an awkward path."""
    project = Project(shutil.copytree(first_run.folder, tmp_path_factory.mktemp("swept") / "before"))
    project.tsr("train", "-m", *TINY, "preprocessing=gray,rgb", "seed=0,1")
    return Project(project.folder.rename(project.folder.with_name("Maß 道 (1) ?%20")))


@pytest.mark.slow
def test_trials_can_be_compared_in_the_mlflow_ui(swept, browser):
    command = swept.start("ui", "--port", "0")
    try:
        link = wait_until(lambda: command.out.exists() and command.out.read_text().strip())
        servers = psutil.Process(command.pid).children(recursive=True)
        listening = {c.laddr.ip for server in servers for c in server.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        page, foreign = browser.new_page(viewport={"width": 1700, "height": 1000}), []
        page.route(
            lambda url: not url.startswith("http://127.0.0.1:"), lambda r: (foreign.append(r.request.url), r.abort())
        )
        page.goto(link)
        expect.set_options(timeout=30_000)
        expect(page.get_by_role("columnheader").filter(has_text="val_acc").first).to_be_visible()
        names = ["preprocessing=gray seed=0", "preprocessing=rgb seed=1"]
        for name in names:
            page.get_by_role("row").filter(has_text=name).get_by_role("checkbox").click()
        page.get_by_role("button", name="Compare").click()
        expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
        first = swept.sweep()[1][0]
        page.goto(f"{link.partition('?')[0]}/{first.id}/artifacts")
        page.get_by_text("config.yaml").click()
        expect(page.get_by_text("Train this again with")).to_be_visible()
        assert not foreign
    finally:
        os.kill(command.pid, signal.SIGINT)
    assert command.finish().status == 130
    assert not any(server.is_running() and server.status() != psutil.STATUS_ZOMBIE for server in servers)


def test_a_busy_port_is_named(trained):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in trained.refuses("ui", "--port", taken.getsockname()[1])
