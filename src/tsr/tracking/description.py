"""A run's description in the MLflow UI: tsr's lines, and the notes that the user writes around or into them.

Each of tsr's lines carries its length and checksum. So it is known for tsr's wherever it stands, even if an editor that
was left open saves an old one, and all other text is the user's. The lines are HTML, which Markdown leaves alone.
"""

import html
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence

from tsr.tracking.record import DELETED, FAILED, RunRecord, Tag
from tsr.tracking.views import OF_SWEEP, run_place, view_place

DESCRIPTION = "mlflow.note.content"
TRACEBACK, REPORT, EVALUATIONS = "traceback.txt", "report/report.html", "evaluation"
PAGE = re.compile(rf"{TRACEBACK}|{REPORT}|{EVALUATIONS}/[^/]+/index\.html")
LINE = re.compile(r'<div data-tsr="(\d{1,4})-([0-9a-f]{8})">((?:(?!<div data-tsr=).)*?)</div>', re.DOTALL)
RUN_ID = re.compile("[0-9a-f]{32}")
# MLflow cuts a description at this length, so tsr's lines are short, and give way to the notes.
MAX_LENGTH, MAX_CAUSE, MAX_NAME, MAX_EVALUATIONS = 8000, 500, 100, 8


def notes_of(record: RunRecord) -> str:
    """What the user has written there. A line of tsr's that they have reworded is theirs."""
    notes = _joined(*_notes(record.tags.get(DESCRIPTION, "")))
    return LINE.sub(lambda line: html.unescape(re.sub(r'<a href="#/[^"]*">|</a>', "", line[3])), notes).strip()


def related_runs(record: RunRecord) -> dict[str, str]:
    """The ids of the runs that it links to, by what they are to it."""
    tags, start = record.tags, record.params.get("init_from")
    related = {
        "Best trial:": tags.get(Tag.BEST),
        "Reproduces": tags.get(Tag.REPRODUCES),
        "Trains on from": tags.get(Tag.EXTENDS),
        "Starts from the weights of": start if start != tags.get(Tag.EXTENDS) else None,
    }
    return {relation: run_id for relation, run_id in related.items() if run_id and RUN_ID.fullmatch(run_id)}


def description(record: RunRecord, related: Mapping[str, RunRecord | None], pages: Sequence[str]) -> str:
    """What the run's description should now be. `related` has a record for each such id that is in the store."""
    before, after = _notes(record.tags.get(DESCRIPTION, ""))
    lines = [f'<div data-tsr="{len(line)}-{_checksum(line)}">{line}</div>' for line in _lines(record, related, pages)]
    while lines and len(_joined(before, "\n".join(lines), after)) > MAX_LENGTH:
        lines.pop()
    return _joined(before, "\n".join(lines), after)


def _lines(record: RunRecord, related: Mapping[str, RunRecord | None], pages: Sequence[str]) -> Iterator[str]:
    def page(name: str, text: str) -> str:
        return _link(run_place(record.experiment_id, record.id, name), text)

    if record.cause and not record.is_open:
        where = f" ({page(TRACEBACK, TRACEBACK)})" if record.status == FAILED and TRACEBACK in pages else ""
        yield f"<b>{record.status}:</b> {_text(record.cause, MAX_CAUSE)}{where}"
    if REPORT in pages:
        yield f"Report: {page(REPORT, REPORT)}"
    for relation, run_id in related_runs(record).items():
        if not (other := related.get(run_id)):
            yield f"{relation} run {run_id}, which is not in this store"
        elif other.status == DELETED:
            yield f"{relation} {_text(other.name)} ({other.short_id}), which was deleted"
        else:
            yield f"{relation} {_link(run_place(other.experiment_id, run_id), other.name)} ({other.short_id})"
    if record.is_sweep and not record.is_open:
        yield _link(view_place(record.experiment_id, OF_SWEEP + record.id), "All its trials, the best first")
    if sweep := record.tags.get(Tag.PARENT):
        yield f"A trial of {_link(run_place(record.experiment_id, sweep), f'sweep {sweep[:8]}')}"
    for name in sorted(name for name in pages if name.startswith(EVALUATIONS))[:MAX_EVALUATIONS]:
        yield f"Evaluation: {page(name, name.split('/')[1])}"


def _link(place: str, text: str) -> str:
    return f'<a href="{html.escape(place)}">{_text(text)}</a>'


def _text(text: str, limit: int = MAX_NAME) -> str:
    text = " ".join(text.split())
    return html.escape(text if len(text) <= limit else f"{text[: limit - 1]}…", quote=False)


def _checksum(line: str) -> str:
    return f"{zlib.crc32(line.encode(errors='replace')):08x}"


def _notes(text: str) -> tuple[str, str]:
    """The user's text before tsr's first line, and all the rest of it. Without such a line, it is all the rest."""
    pieces, start = [], 0
    for line in LINE.finditer(text):
        if (added := _added(line[3], int(line[1]), line[2])) is not None:
            pieces += [text[start : line.start()], added.strip()]
            start = line.end()
    return _joined(*pieces[:1]), _joined(*pieces[1:], text[start:])


def _added(line: str, length: int, checksum: str) -> str | None:
    """What was typed into a line that had this length and checksum, or None if it was changed in another way."""
    if (extra := len(line) - length) <= 0:
        return "" if _checksum(line) == checksum else None
    places = [place for place in range(length + 1) if _checksum(line[:place] + line[place + extra :]) == checksum]

    def words_cut(place: int) -> int:  # "fat " in "that fat cat" could also be "at f"
        return sum(0 < end < len(line) and line[end - 1 : end + 1].isalnum() for end in (place, place + extra))

    return line[(place := min(places, key=words_cut)) : place + extra] if places else None


def _joined(*pieces: str) -> str:
    return "\n\n".join(piece.strip("\r\n") for piece in pieces if piece.strip())
