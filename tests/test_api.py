"""tsr.train, tsr.sweep and tsr.results, in a script without a main guard and in a Jupyter kernel."""

import re
import subprocess
import sys
import textwrap

import psutil
import pytest
from cli import TINY, Project, add_moody_model, wait_until, weights
from jupyter_client.manager import start_new_kernel
from PIL import Image

SCRIPT = f"""
import logging, os, pathlib, random, signal, sys
import numpy, pytest, torch, tsr
from tsr.errors import InputError, TsrError
open("started", "a").write("x")
TINY = {TINY}

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    draws = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    seeded = [name for name in os.environ if name.startswith(("PL_", "MLFLOW_"))]
    return handlers, draws, seeded, torch.get_num_threads(), list(sys.path), logging.getLogger("tsr").handlers[:]

def write(folder, width):
    os.makedirs(f"{{folder}}/model", exist_ok=True)
    pathlib.Path(folder, "model/own.yaml").write_text("_target_: own.Own")
    pathlib.Path(folder, "own.py").write_text(
        "from torch import nn\\ndef Own(classes):\\n"
        f"    return nn.Sequential(nn.Flatten(), nn.Linear(3072, {{width}}), nn.Linear({{width}}, classes))"
    )

torch.set_num_threads(2)
torch.rand(999, 999).sum()  # after which a fork could not use threads
before = state()
with torch.autocast("cpu"):
    run = tsr.train(*TINY, "preprocessing=clahe4")
assert state() == before
assert run.config.preprocessing.transforms[0]["clip_limit"] == [2, 2] and run.status == "FINISHED"
assert run.curves.index.tolist() == [1, 2] and run.curves["val_acc"].max() == run.metrics["val_acc"]

before = state()  # MLflow draws random numbers as it is imported
write(".", 1)
import own as beside
runs = []
for folder, width in (("a", 4), ("b", 8), ("a", 16)):
    write(folder, width)
    runs.append(tsr.train(*TINY, "model=own", config_dir=folder))
    assert runs[-1].metrics["parameters"] == 3073 * width + (width + 1) * 43
with pytest.raises(InputError, match="model=own"):
    tsr.train(*TINY, "model=own")
with pytest.raises(InputError, match="Did you mean 'optimizer.lr'"):
    tsr.sweep("optimizer.lrr=1,2")
with pytest.raises(InputError, match="tsr.sweep"):
    tsr.train("experiment=demo")
with pytest.raises(TsrError, match="out of luck") as failed:
    tsr.train(*TINY, "model=moody", "model.mood=raise", config_dir="mine")
assert "moody.py" in failed.value.__notes__[0]

with pytest.raises(tsr.SweepError, match="2 of 4 trials did not finish") as caught:
    grid = "model=own", "optimizer=sgd", "optimizer.lr=0.1,1e30", "seed=0,1"
    tsr.sweep(*TINY, "trainer.threads=2", *grid, config_dir="b")
sweep = caught.value.sweep
assert state() == before and sys.modules["own"] is beside
assert sweep.trials[["status", "optimizer.lr"]].values.tolist() == [["FINISHED", 0.1]] * 2 + [["FAILED", 1e30]] * 2
assert sweep.best.id == sweep.trials.run_id[0] and sweep.best.metrics["val_f1"] == sweep.trials.val_f1[0]
assert tsr.results(sweep.id[:8]).equals(sweep.trials) and tsr.results("latest").equals(sweep.trials)
assert len(tsr.results()) == 10 and tsr.results(run).run_id.tolist() == [run.id]
assert "Ranking" in sweep.report().read_text()

with pytest.raises(InputError, match="own.py"):
    runs[0].load()
models = [each.load() for each in (run, runs[1], runs[2], sweep.best)]
assert all(len(model.predict("photo.png").top) == 5 for model in models)
assert sys.modules["own"] is beside
pathlib.Path("own.safetensors").write_bytes(models[1].classifier.to_bytes())
with pytest.raises(InputError, match="--config-dir"):
    tsr.load("own.safetensors")
assert tsr.train(*TINY, "model=own", config_dir="a").metrics["parameters"] == runs[2].metrics["parameters"]

for width in (2, 32):  # beside the script, without a config_dir
    write(".", width)
    typed = tsr.train(*TINY, "~model", "+model._target_=own.Own")
    assert typed.load().classifier.network[1].out_features == width and sys.modules["own"] is beside
assert "null" in tsr.results(typed).groupby("loss.class_weights").groups
print(run.id)
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_trains_again_and_again(trained):
    Image.new("RGB", (64, 64)).save(trained.folder / "photo.png")
    add_moody_model(trained)
    script = trained.write("script.py", SCRIPT)
    done = subprocess.run([sys.executable, script], cwd=trained.folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert (trained.folder / "started").read_text() == "x" and "[4/4]" in done.stderr
    *_, from_python, from_shell = trained.runs()
    assert from_python.id == done.stdout.strip() and weights(from_python) == weights(from_shell)


class Notebook:
    def __init__(self, folder):
        self.manager, self.client = start_new_kernel(cwd=str(folder))

    def start(self, cell):
        return self.client.execute(textwrap.dedent(cell), stop_on_error=False)

    def finish(self):
        """The name of the exception, if there was one."""
        reply = self.client.get_shell_msg(timeout=120)["content"]
        return reply["status"] != "ok" and f"{reply['ename']}: {reply['evalue']}".rstrip(": ")

    def run(self, cell):
        self.start(cell)
        return self.finish()


@pytest.mark.slow
def test_ctrl_c_leaves_a_killed_run_and_a_living_kernel(trained, request):
    add_moody_model(trained)
    notebook = Notebook(trained.folder)
    request.addfinalizer(lambda: notebook.manager.shutdown_kernel(now=True))
    assert not notebook.run(
        f"import tsr; settings = *{TINY}, 'model=moody'; calm = tsr.train(*settings, config_dir='mine')"
    )
    calm, kernel = trained.newest, psutil.Process(notebook.manager.provisioner.pid)
    for call, count in (("train(*settings", 1), ("sweep(*settings, 'seed=0,1', 'hydra.launcher.n_jobs=2'", 2)) * 2:
        notebook.start(f"tsr.{call}, 'model.mood=hang', config_dir='mine')")
        hanging = wait_until(lambda count=count: len(found := [*trained.folder.glob("hanging-*")]) == count and found)
        notebook.manager.interrupt_kernel()
        assert notebook.finish() == "KeyboardInterrupt"
        assert {run.record.status for run in trained.runs()[: 2 * count - 1]} == {"KILLED"}
        assert not kernel.children()
        for path in hanging:
            path.unlink()
    notebook.start("tsr.train(*settings, config_dir='mine')")  # stopped twice, during its imports
    wait_until(kernel.children)
    for _ in range(2):
        notebook.manager.interrupt_kernel()
    assert notebook.finish() == "KeyboardInterrupt" and not kernel.children()
    trained.write("behave", "")
    lone = next(
        run for run in trained.runs() if run.record.status == "KILLED" and not re.search("seed", run.record.name)
    )
    trained.tsr("resume", lone.id, "-cd", "mine")
    assert lone.refresh().tags["tsr.weights_fingerprint"] == calm.record.tags["tsr.weights_fingerprint"]
    assert not notebook.run("""
        first, second = (tsr.sweep(*settings, "seed=0,1", config_dir="mine") for _ in range(2))
        assert first.trials.val_loss.equals(second.trials.val_loss)
        assert calm.metrics["val_loss"] in [*first.trials.val_loss]
    """)


@pytest.mark.slow
def test_a_run_is_marked_when_its_caller_is_killed(trained):
    add_moody_model(trained)
    call = f"import tsr; tsr.train(*{TINY}, 'model=moody', 'model.mood=hang', config_dir='.')"
    with subprocess.Popen([sys.executable, "-c", call], cwd=trained.folder / "mine") as caller:
        wait_until(lambda: [*trained.folder.glob("mine/hanging-*")])
        children = psutil.Process(caller.pid).children()
        caller.kill()
    wait_until(lambda: Project(trained.folder / "mine").newest.record.status == "KILLED")
    wait_until(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))
