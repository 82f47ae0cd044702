"""The columns of a table of runs in MLflow's UI, in order and with their widths in pixels."""

import re
from collections.abc import Iterable, Sequence

from tsr.tracking.record import RunRecord, Tag, held_out_scores, shared_monitor, shown_scores

NAME, CREATED, DURATION, DATASET = "attributes.`Run Name`", "runDateAndNestInfo", "duration", "attributes.`Dataset`"
USUAL_SETTINGS = ("model", "preprocessing", "optimizer", "seed", "data")
ROOM = 610  # what a window of 1280 leaves them, beside a scroll bar and the assistant that opens on a first visit
LETTER, PADDING, SORT_ARROW, COLOR_DOT = 7.5, 26, 20, 20
SCORE, DATE, STATUS_ICON, SHORTEST_NAME, DATASET_NAME, WHOLE_DATASET = 90, 150, 44, 100, 130, 290


def ranking_columns(runs: Sequence[RunRecord], settings: Iterable[str], data_first: bool = False) -> dict[str, int]:
    """The deciding score and the settings fit in ROOM. The date gives way first, then the name, then the headers."""
    monitor = shared_monitor(runs)
    first = {f"metrics.`{monitor.name}`": max(SCORE, _width([monitor.name]) + SORT_ARROW)}
    first |= {DATASET: DATASET_NAME} if data_first else {}
    values = {key: _width(_rounded(run.params.get(key, "")) for run in runs) for key in settings}
    whole = {key: max(width, _width([key])) for key, width in values.items()}
    spare = ROOM - sum(first.values()) - sum(whole.values())
    name = _width((run.name for run in runs), most=40) + COLOR_DOT
    date = DATE if name + DATE <= spare else STATUS_ICON
    name = max(SHORTEST_NAME, min(name, spare - date))
    params = _fitted(values, whole, ROOM - sum(first.values()) - name - date)
    columns = {NAME: name, CREATED: date, **first, **{f"params.`{key}`": width for key, width in params.items()}}
    rest = {DATASET: WHOLE_DATASET, **_scores([*held_out_scores(monitor), *shown_scores(monitor)]), DURATION: SCORE}
    rest |= {f"tags.`{Tag.CAUSE}`": 400, **{f"params.`{key}`": max(SCORE, _width([key])) for key in USUAL_SETTINGS}}
    return columns | {column: width for column, width in rest.items() if column not in columns}


def history_columns(runs: Sequence[RunRecord]) -> dict[str, int]:
    """For sweeps, which have a best score, among lone runs."""
    score = shared_monitor(runs).name
    return {NAME: 220, CREATED: DATE, DATASET: DATASET_NAME, **_scores([f"best_{score}", score]), DURATION: SCORE}


def _scores(names: Iterable[str]) -> dict[str, int]:
    return {f"metrics.`{name}`": max(SCORE, _width([name])) for name in names}


def _fitted(least: dict[str, int], most: dict[str, int], room: int) -> dict[str, int]:
    low, high = sum(least.values()), sum(most.values())
    if high <= room:
        return most
    if low >= room:
        return {key: max(40, width * room // low) for key, width in least.items()}
    return {key: width + (most[key] - width) * (room - low) // (high - low) for key, width in least.items()}


def _rounded(value: str) -> str:
    """A cell may cut off a number's last digits, but not its exponent."""
    return value[:9] if re.fullmatch(r"-?\d+\.\d+", value) else value


def _width(texts: Iterable[str], most: int = 22) -> int:
    return int(PADDING + LETTER * min(most, max(map(len, texts), default=0)))
