"""The docs' commands and programs run, in the order in which they stand, on a few drawn signs."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cli import TINY
from clips import passing, write_clip
from samples import picture

from tsr.data.drawn.drawings import draw_sign

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
# These have tests of their own, since they serve for ever, or need a cluster or timm.
ELSEWHERE = ("tsr ui", "submitit_slurm", "model=timm")
SMALLER = {"seed=0,1,2": "seed=0,1", "seed=range(3)": "seed=0", "hydra.sweeper.n_trials=30": "hydra.sweeper.n_trials=2"}


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


def commands(text):
    """The tsr commands that are examples, not patterns with a PLACEHOLDER."""
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        is_pattern = re.search(r"\b[A-Z]{3,}\b", " ".join(words))
        if words[:1] == ["tsr"] and not is_pattern and not any(part in line for part in ELSEWHERE):
            yield [SMALLER.get(word, word) for word in words[1:]]


def small(words):
    if words[0] not in ("train", "explore"):
        return words
    if "experiment=detection" in words:
        return [*words, *TINY[1:], "trainer.max_epochs=1", "trainer.limit_train_batches=2"]
    own_data = any(word.startswith("data=") for word in words)
    words = [*words, "balance.at_least=0"] if "experiment=finetune" in words else words
    return [*words, *(word for word in TINY if not (own_data and word.startswith("data"))), "trainer.max_epochs=1"]


@pytest.fixture
def project(trained):
    for name, label in {"Stop": 14, "Yield": 13}.items():
        for folder in ("my-signs", "my-photos"):
            (trained.folder / folder / name).mkdir(parents=True)
            for number in (0, 5, 10):
                scene = picture(label, number, len(folder), side=96)
                scene.paste(sign := draw_sign(label).resize((48 + number,) * 2), (14 + number, 24 - number), sign)
                scene.save(trained.folder / f"{folder}/{name}/{number}.png")
    trained.write(
        "labels.csv", "file,label\n" + "".join(f"{n}/{a}.png,{n}\n" for n in ("Stop", "Yield") for a in (0, 5))
    )
    shutil.copytree(CHECKOUT / "examples", trained.folder / "examples")
    trained.write("config.yaml", trained.newest.read("config.yaml").decode())
    draw_sign(14).convert("RGB").save(trained.folder / "photo.jpg")
    write_clip(trained.folder / "drive.mp4", passing(8))
    return trained


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(list(commands(text)) for kind, text in blocks(page) if kind == "sh")],
    ids=lambda page: page.stem,
)
@pytest.mark.slow
def test_a_pages_examples_run(page, project):
    for kind, text in blocks(page):
        if named := re.match(r"# (mine/\S+\.\w+)", text):
            project.write(named[1], text)
        elif kind == "python":
            subprocess.run([sys.executable, "-c", text], cwd=project.folder, check=True)
        elif kind == "sh":
            for words in commands(text):
                project.tsr(*small(words))


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if heading else []
        assert not heading or heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
