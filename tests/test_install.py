"""tsr as a user installs it: without extras, in a new environment, far from the checkout. `make test-install`."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import requests
from cli import TINY
from servers import free_port

from tsr.data.drawn.drawings import draw_sign

CHECKOUT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif("TSR_INSTALL" not in os.environ, reason="make test-install runs it")


def build_wheel(folder):
    """From a source archive, so that nothing left over from an earlier build can fill a gap."""
    files = subprocess.check_output(["git", "ls-files"], cwd=CHECKOUT, text=True).splitlines()
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / file, folder / file)
    subprocess.run([sys.executable, "-m", "build", "--quiet"], cwd=folder, check=True)
    (wheel,) = folder.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert not {file.removeprefix("src/") for file in files if file.startswith("src/")} - set(archive.namelist())
    return str(wheel)


def test_every_main_command_works_after_an_install(tmp_path, empty):
    source = build_wheel(tmp_path / "source") if os.environ["TSR_INSTALL"] == "wheel" else os.environ["TSR_INSTALL"]
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    install = ["install", "--quiet", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", source]
    subprocess.run([tmp_path / "venv/bin/pip", *install], check=True)
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    command = tmp_path / "venv/bin/tsr"

    def tsr(*arguments, status=0):
        result = subprocess.run([command, *arguments], cwd=empty.folder, capture_output=True, text=True)
        assert result.returncode == status and "leaked" not in result.stderr, result.stderr
        return result.stdout + result.stderr

    draw_sign(14).save(empty.folder / "stop.png")
    assert json.loads(tsr("predict", "stop.png", "--json"))["top"][0]["name"] == "Stop"
    assert "FINISHED" in tsr("train", "experiment=lenet", *TINY)
    assert "identical" in tsr("reproduce", "latest")
    assert tsr("train", "-m", *TINY, "seed=0,1").count("FINISHED") == 2
    tsr("report", "latest", "--out", "report")
    assert (empty.folder / "report/report.html").exists()
    assert "pip install '.[onnx]'" in tsr("export", "latest", "--out", "a.onnx", status=2)
    assert "pip install '.[slurm]'" in tsr("train", "-m", "hydra/launcher=submitit_slurm", status=2)
    port = str(free_port())
    with subprocess.Popen([command, "ui", "--port", port], cwd=empty.folder, stdout=subprocess.PIPE, text=True) as ui:
        try:
            assert port in ui.stdout.readline() and "MLflow" in requests.get(f"http://127.0.0.1:{port}").text
        finally:
            ui.terminate()
