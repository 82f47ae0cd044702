import os
import shutil
from pathlib import Path

import pytest
import torch
from cli import TINY, Project

from tsr.scope import call_scope

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's data, store or cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TSR_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("TSR_DATA", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def one_call():
    """A test that calls tsr's inner functions stands for one command."""
    with call_scope():
        yield


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("TSR_SHARED"):
        pytest.skip("TSR_SHARED does not name a folder with real GTSRB samples")
    return Path(os.environ["TSR_SHARED"], "data").resolve()


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first"))
    project.tsr("train", *TINY, "preprocessing=clahe4")
    return project


@pytest.fixture
def trained(first_run, tmp_path):
    """A project with one finished run. Copying a store is much quicker than creating one."""
    return Project(shutil.copytree(first_run.folder, tmp_path / "project"))


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "empty").mkdir()
    return Project(tmp_path / "empty")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
