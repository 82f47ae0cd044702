"""Changed code of the user's blocks a resume and empties the cache. An upgrade is only recorded."""

import json
import shutil
import sys

import pytest
from cli import TINY, Project, add_moody_model, weights

from tsr.files import fingerprint_code
from tsr.imports import needed_files, source_files
from tsr.tracking.record import Tag

SHORT = (*TINY, "trainer.max_epochs=1")


def edit(path):
    path.write_text(path.read_text() + "\nEDITED = True\n")


@pytest.mark.slow
def test_changed_code_blocks_a_resume_and_an_upgrade_does_not(trained, tmp_path):
    mine = add_moody_model(trained)
    trained.tsr("train", *mine, *TINY, "model.mood=raise", status=1)
    trained.write("behave", "")
    trained.write("mine/unrelated.py", "")
    upgraded = Project(shutil.copytree(trained.folder, tmp_path / "upgraded"))

    edit(trained.folder / "mine/moody.py")
    message = trained.refuses("resume", "latest", *mine[:2])
    assert "started: moody.py." in message and "--allow-changed-code" in message
    assert trained.newest.record.status == "FAILED"
    trained.tsr("resume", "latest", *mine[:2], "--allow-changed-code")
    tags = trained.newest.record.tags
    assert tags[Tag.CODE_CHANGED] == "moody.py" and Tag.UPGRADED not in tags
    assert f"--config-dir {trained.folder / 'mine'} --allow" in message
    assert trained.tsr("runs").out.splitlines()[-1].endswith("(changed code)")

    export = ("export", "latest", *mine[:2], "--out", "a.safetensors")
    trained.tsr(*export)
    edit(trained.folder / "mine/moody.py")
    assert "was trained: moody.py." in trained.refuses(*export)
    trained.tsr(*export, "--allow-changed-code")

    environment = json.loads(upgraded.newest.read("environment.json"))
    numba, environment["versions"]["numba"] = environment["versions"]["numba"], "0.1"
    environment["code"]["fingerprint"] = "older"
    upgraded.newest.save("environment.json", json.dumps(environment))
    upgraded.tsr("resume", "latest", *mine[:2])
    tags = upgraded.newest.record.tags
    assert tags[Tag.UPGRADED].startswith(f"numba 0.1 to {numba}; tsr's code older to ") and Tag.CODE_CHANGED not in tags


@pytest.mark.slow
def test_a_trial_that_starts_late_keeps_to_its_sweeps_code(trained):
    """The first trial edits a module that is imported only in training, as the user might have meanwhile."""
    trained.write("mine/late.py", "")
    trained.write("mine/model/own.yaml", "_target_: own.Own")
    trained.write(
        "mine/own.py",
        """
        from pathlib import Path
        from torch import nn

        class Own(nn.Linear):
            def __init__(self, classes: int):
                super().__init__(3, classes)

            def forward(self, x):
                if len(x) > 20:
                    import late
                    Path(late.__file__).write_text("EDITED = True")
                return super().forward(x.mean((2, 3)))
        """,
    )
    trained.tsr("train", "-m", "-cd", "mine", "model=own", "seed=0,1", "hydra.launcher.n_jobs=1", *SHORT, status=1)
    first, second = trained.sweep()[1]
    assert first.record.status == "FINISHED" and "has changed since this was started: late.py" in second.record.cause
    for reference in ("latest", second.id):
        assert "late.py" in trained.refuses("resume", reference, "-cd", "mine")
    trained.tsr("resume", "latest", "-cd", "mine", "--allow-changed-code")
    assert [run.refresh().tags.get(Tag.CODE_CHANGED) for run in (first, second)] == [None, "late.py"]


@pytest.mark.slow
def test_an_edited_transform_is_computed_again(trained):
    trained.write("mine/preprocessing/own.yaml", "transforms: [{_target_: a.b.c.own.Own}]")
    helper = trained.write("elsewhere/helper.py", "SHIFT = 0")
    own = trained.write(
        "mine/a/b/c/own.py",
        """
        import sys
        import albumentations as A

        sys.path.append("elsewhere")
        from helper import SHIFT

        class Own(A.ImageOnlyTransform):
            def apply(self, img, **params):
                return img >> SHIFT
        """,
    )
    results = set()
    for path, old, new in ((own, "", ""), (own, "img >>", "~img >>"), (helper, "0", "1 + 1")):
        path.write_text(path.read_text().replace(old, new))
        trained.tsr("train", "-cd", "mine", "preprocessing=own", *SHORT)
        results.add(weights(trained.newest))
    assert len(results) == 3


def test_the_fingerprint_covers_what_can_be_imported(empty):
    for name in ("a/b/c/d.py", "../linked/e.py", "env/pyvenv.cfg", "env/lib/f.py", "mlruns/g.py", ".git/h.py"):
        empty.write(name, "")
    (empty.folder / "link").symlink_to("../linked")
    (empty.folder / "a/loop").symlink_to("..")
    assert list(source_files(empty.folder)) == ["a/b/c/d.py", "link/e.py"]
    before = fingerprint_code(empty.folder)
    (empty.folder / "a/b/c/d.py").rename(empty.folder / "a/b/c/renamed.py")
    assert fingerprint_code(empty.folder) != before


@pytest.mark.parametrize(
    ("source", "others"),
    [
        ("import os, numpy, tsr.files", []),
        ("def later():\n    from . import second", ["parts/second.py", "top.py"]),
        ("from parts.second import name", ["parts/second.py", "top.py"]),
        ("import importlib\nimportlib.import_module(NAME)", ["parts/second.py", "top.py", "unused.py"]),
    ],
)
def test_a_module_needs_what_it_imports(empty, monkeypatch, source, others):
    files = {"parts/__init__.py": "", "parts/first.py": source, "parts/second.py": "import top", "top.py": ""}
    for name, text in (files | {"unused.py": ""}).items():
        empty.write(name, text)
    monkeypatch.syspath_prepend(empty.folder)
    assert list(needed_files(["parts.first"], [empty.folder])) == ["parts/__init__.py", "parts/first.py", *others]
    assert "parts" not in sys.modules
