"""A run's description: tsr keeps its own lines current, and the user's notes as they are."""

import re
from dataclasses import replace

import pytest

from tsr.tracking.description import DESCRIPTION, MAX_LENGTH, description, notes_of
from tsr.tracking.owner import this_process
from tsr.tracking.record import FAILED, FINISHED, KILLED, SWEEP, TRAINING, RunRecord, Tag
from tsr.tracking.store import Store

BROKEN = RunRecord("a" * 32, "a", FAILED, 0, {}, {}, {Tag.CAUSE: "that cat ran off", Tag.PARENT: "b" * 32}, "1")
OURS = description(BROKEN, {}, ["traceback.txt"])


@pytest.fixture
def store(trained):
    return Store(str(trained.folder / "mlruns"))


def shown(run):
    return run.refresh().tags.get(DESCRIPTION, "")


def links(run):
    return re.findall(r'href="#/experiments/\d+/runs/([^"?]*)', shown(run))


def written(text, status=FAILED):
    return replace(BROKEN, status=status, tags=BROKEN.tags | {DESCRIPTION: text})


def test_a_cause_comes_and_goes_and_a_note_stays(store):
    run = store.create("lone", TRAINING, {}, {})
    store.client.set_tag(run.id, DESCRIPTION, note := "# Mine\n\n    code\n\n\n- a <b>list</b>")
    with pytest.raises(ValueError, match="luck"), run.truthful():
        raise ValueError("out of <luck>")
    assert "FAILED:</b> ValueError: out of &lt;luck&gt;" in shown(run) and shown(run).endswith(note)
    assert links(run) == [f"{run.id}/artifacts/traceback.txt"] and notes_of(run.record) == note
    run.reopen(this_process())
    assert shown(run) == note
    run.log(tags={Tag.PRUNED: 2})
    run.end(KILLED, "pruned after epoch 2")
    assert "PRUNED:</b> pruned after epoch 2" in shown(run)


def test_it_links_to_related_runs_while_they_exist_and_to_its_pages(store, trained):
    source, sweep = trained.newest, store.create("sweep", SWEEP, {}, {})
    trial = store.create("trial", TRAINING, {Tag.REPRODUCES: "f" * 32}, {}, sweep)
    trial.log(params={"init_from": source.id})
    trial.end(FINISHED)
    trial.save("evaluation/test/index.html", "")
    assert links(trial) == [source.id, sweep.id, f"{trial.id}/artifacts/evaluation/test/index.html"]
    assert f"Reproduces run {'f' * 32}, which is not in this store" in shown(trial)
    sweep.log(tags={Tag.BEST: trial.id})
    sweep.save("report/report.html", "")
    assert links(sweep) == [f"{sweep.id}/artifacts/report/report.html", trial.id]
    store.client.delete_run(source.id)
    trial.describe()
    assert source.id not in links(trial) and "which was deleted" in shown(trial)
    store.client.delete_tag(sweep.id, Tag.BEST)
    sweep.describe()
    assert "Best" not in shown(sweep) and notes_of(sweep.record) == notes_of(trial.record) == ""


def test_a_note_may_be_typed_anywhere_but_into_the_markup_of_a_line():
    markup = {place for tag in re.finditer("</?div.*?>", OURS) for place in range(tag.start() + 1, tag.end())}
    for place in set(range(len(OURS) + 1)) - markup:
        record = written(f"{OURS[:place]}\nMy *note*.\nTwo lines\n{OURS[place:]}", FINISHED)
        again = written(description(record, {}, []))
        assert notes_of(record) == notes_of(again) == "My *note*.\nTwo lines"
        assert "traceback" not in again.tags[DESCRIPTION]
    assert notes_of(written(f"one {OURS.replace('that cat', 'that fat cat')} two")) == "one \n\nfat\n\n two"


def test_a_line_that_the_user_has_reworded_is_kept():
    reworded = OURS.splitlines()[1].replace("A trial", "The odd one")
    assert description(written(reworded), {}, []).endswith(reworded)
    assert notes_of(written(reworded)) == "The odd one of sweep bbbbbbbb"


def test_a_long_note_is_not_cut_to_make_room():
    for length, lines in ((MAX_LENGTH, 0), (MAX_LENGTH - 100, 1)):
        text = description(written("x" * length), {}, [])
        assert len(text) <= MAX_LENGTH and text.endswith("x" * length) and text.count("<div") == lines
