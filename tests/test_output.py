"""What reaches the terminal, and what happens when nobody reads it."""

import io
import json
import os
import pty
import re
import subprocess
import sys

import pytest
from cli import TINY

from tsr.data.drawn.drawings import draw_sign
from tsr.streams import guard_streams

EVIL = "a\x1b]0;title\x07\x9b2J\rb"
SHOWN = r"a\u001b]0;title\u0007\u009b2J\u000db"
NO_READER = "import os; read, write = os.pipe(); os.close(read); os.dup2(write, 1); os.dup2(write, 2)"
CHATTY = """
from torch import nn

class Chatty(nn.Sequential):
    def __init__(self, channels: int, classes: int, size: int):
        super().__init__(nn.Flatten(), nn.Linear(channels * size * size, classes))

    def forward(self, x):
        print(x.shape, flush=True)
        return super().forward(x)
"""


def test_names_and_causes_stay_text_in_every_stream(trained):
    run = trained.newest
    run.client.update_run(run.id, name=EVIL)
    run.log(tags={"tsr.cause": EVIL})
    listed, resumed, wrong = trained.tsr("runs", "--json"), trained.tsr("resume", run.id), trained.refuses(EVIL)
    assert json.loads(listed.out)[0]["name"] == EVIL and SHOWN in resumed.err and "title" in wrong
    assert not re.search("[\x1b\x07\x9b]", "".join([listed.out, resumed.out, resumed.err, wrong]))


def test_only_the_live_bar_controls_the_terminal():
    program = f"""
import tsr.cli.main, tsr.cli.runs
from tsr.progress import Bar
def run(arguments):
    tsr.cli.runs.Parser("runs", "").read([])
    with Bar({EVIL!r}, 1) as bar:
        bar.drawn = 0
        bar.update(1, {EVIL!r})
tsr.cli.runs.run = run
tsr.cli.main.main()
"""
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", program, "runs"], stderr=terminal, env={"TERM": "xterm"}, check=True)
    shown = os.read(screen, 4096).decode(errors="replace")
    os.close(screen), os.close(terminal)
    assert "\x1b[?25l" in shown and r"a\u001b]0;" in shown and not re.search("\x1b]|\x07|\x9b", shown)


def test_json_keeps_its_meaning_in_a_narrow_encoding(monkeypatch):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "ascii"))
    monkeypatch.setattr(sys, "stderr", None)
    guard_streams()
    print(json.dumps(f"é止🛑\\{EVIL}", ensure_ascii=False), flush=True)
    assert json.loads(written.getvalue()) == f"é止🛑\\{EVIL}"


def test_work_finishes_without_a_reader(trained):
    trained.write("mine/model/chatty.yaml", "_target_: chatty.Chatty")
    trained.write("mine/chatty.py", CHATTY)
    trained.tsr("train", "-m", "-cd", "mine", "model=chatty", *TINY, before=NO_READER)
    assert [run.record.status for run in trained.runs()] == ["FINISHED"] * 3
    trained.write("photos/0.png", "not an image")
    for number in (1, 2):
        draw_sign(14).save(trained.folder / f"photos/{number}.png")
    trained.tsr("predict", "photos", "--out", "pictures", status=2, before=NO_READER)
    assert len(list(trained.folder.glob("pictures/*"))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it writes to /dev/full")
def test_output_that_is_lost_to_a_full_disk_is_a_failure(empty):
    full = "import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 1)"
    assert "No space left" in empty.tsr("--version", status=1, before=full).err
