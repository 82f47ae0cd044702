"""Which settings really differ among some runs, under the keys that their user would name."""

import ast
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tsr.tracking.record import RunRecord, Tag, setting_text

CHANCE_KEY = re.compile(r"(.*[._])?seed|data\.fold")
HARDWARE_KEY = re.compile(r"trainer\.(device|threads|precision|memory_format|kernels)")
# These say what is measured and kept, or how a run was stored, and leave the weights alone.
IDLE_KEY = re.compile(
    r"name|init_hash|data\.(fingerprint|legacy)|trainer\.(test|profiler|log_every_n_steps)|(logger|metrics)(\..*)?"
    r"|.*\._recursive_"
)
PLAIN_KEYS = ("seed", "scaling", "init_from")  # every other key without a dot names an option of a group
FOLD, EXTENDED_AFTER, EXTENSION = "data.fold", "trainer.extended_after", "extension"
FRACTION = "data.fraction"
SET_BY = {"data.seen_by": "init_from", EXTENDED_AFTER: "trainer.max_epochs"}
TYPED_KEY = re.compile(r"\s'?[+~]*([\w./]+)=")
FLOAT = re.compile(r"-?\d+(\.\d+(e[-+]\d+)?|e-\d\d?)")
DATA_VERSION, START_VERSION = "data version", "init_from version"
ABSENT, DEFAULT, NOT_EXTENDED = "–", "default", "not extended"

Column = list[str]  # a key's value in each run


class Settings(NamedTuple):
    by_run: dict[str, dict[str, str]]
    followers: dict[str, dict[str, str]]  # likewise, the keys that differ only since those do


def differing(records: Sequence[RunRecord], defaults: Mapping[str, str] | None = None) -> Settings:
    """`defaults` are for the keys that did not exist yet when a run was made."""
    swept = [record.swept for record in records]
    swept_keys = list(dict.fromkeys(key for values in swept for key in values))
    one_sweep = len({r.tags.get(Tag.PARENT) for r in records}) == 1 and all(Tag.SWEPT in r.tags for r in records)
    params = [record.params if one_sweep else {**(defaults or {}), **record.params} for record in records]
    stored = {} if one_sweep else dict.fromkeys(key for values in params for key in values)
    keys = [*swept_keys, *(key for key in stored if not (key in swept_keys or _is_ignored(key)))]
    columns = {key: _column(key, swept, params) for key in keys}
    _unite_paths(records, columns)
    if EXTENDED_AFTER in columns:
        columns[EXTENDED_AFTER] = _extensions(records, columns)
    shown, hidden = (columns, {}) if one_sweep else _explain(records, columns, swept_keys)
    shown, hidden = ({EXTENSION if k == EXTENDED_AFTER else k: c for k, c in part.items()} for part in (shown, hidden))
    return Settings(_by_run(records, shown), _by_run(records, hidden))


def circumstances(records: Sequence[RunRecord], settings: Iterable[str]) -> dict[str, list[str]]:
    """The hardware and releases that differ, and are not among the settings."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    keys = {key for key in set().union(*(r.params for r in records)) if HARDWARE_KEY.fullmatch(key)} - set(settings)
    for record in records:
        for key in [*sorted(keys), "hardware.cpu", "hardware.gpu", "version.tsr", "version.torch"]:
            if value := record.params.get(key, record.tags.get(key)):
                found[key][value] = None
    return {key: list(values) for key, values in found.items() if len(values) > 1}


def _is_ignored(key: str) -> bool:
    return bool(HARDWARE_KEY.fullmatch(key) or IDLE_KEY.fullmatch(key))


def _column(key: str, swept: Sequence[Mapping[str, Any]], params: Sequence[Mapping[str, str]]) -> Column:
    parsed = {text: _parsed(text) for text in {values[key] for values in params if key in values}}
    found = [
        own.get(key, parsed[rest[key]] if key in rest else ABSENT) for own, rest in zip(swept, params, strict=True)
    ]
    if None in found:  # a key that was added later has this default
        found = [None if value == ABSENT else value for value in found]
    floats = {value for value in found if isinstance(value, float)}
    # For a limit of batches, 1 is a count and 1.0 a share.
    exact = key.endswith("_batches") or len(set(map(setting_text, floats))) < len(floats)
    return [repr(value) if exact and isinstance(value, float) else setting_text(value) for value in found]


def _parsed(text: str) -> Any:
    """MLflow holds a param as Python prints it."""
    if text.startswith("[") or text in ("True", "False") or FLOAT.fullmatch(text):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            setting_text(value := ast.literal_eval(text))
            return value
    return None if text == "null" else text


def _unite_paths(records: Sequence[RunRecord], columns: dict[str, Column]) -> None:
    """Give data or weights that lie in several places the first of their paths."""
    if "init_from" in columns:
        hashes = [record.params.get("init_hash", "null") for record in records]
        columns["init_from"] = _first_names(columns["init_from"], [None if h == "null" else h for h in hashes])
    if "data.root" in columns:
        roots = _first_names(columns["data.root"], [record.tags.get(Tag.DATA) for record in records])
        # The fingerprint changes with the size and the crop. Across those, only the validation images can tell.
        marks = [(r.tags.get(Tag.VALIDATION), r.metrics.get("train_images")) for r in records]
        shapes = [
            (mark, r.params.get("data.size"), r.params.get("data.crop")) for mark, r in zip(marks, records, strict=True)
        ]
        if _follows(roots, shapes):
            roots = _first_names(roots, [mark if all(mark) else None for mark in marks])
        columns["data.root"] = roots


def _extensions(records: Sequence[RunRecord], columns: Mapping[str, Column]) -> Column:
    """In words. A config counts as not extended if one of its runs has the very weights of a run that was not."""
    epochs = [re.findall(r"\d+", text) for text in columns[EXTENDED_AFTER]]
    if not any(epochs):
        return [NOT_EXTENDED] * len(records)
    weights = [record.tags.get(Tag.WEIGHTS, record.id) for record in records]
    configs = _rows([column for key, column in columns.items() if not CHANCE_KEY.fullmatch(key)], len(records))
    direct = {mark for mark, after in zip(weights, epochs, strict=True) if not after}
    unchanged = {config for config, mark in zip(configs, weights, strict=True) if mark in direct}
    return [
        NOT_EXTENDED if config in unchanged else f"extended after epoch{'s' * (len(after) > 1)} {' and '.join(after)}"
        for config, after in zip(configs, epochs, strict=True)
    ]


def _first_names(names: Column, contents: Sequence[Hashable]) -> Column:
    by_content: dict[Hashable, str] = {}
    renamed: dict[str, str] = {}
    for name, content in zip(names, contents, strict=True):
        if content is not None:
            renamed.setdefault(name, by_content.setdefault(content, renamed.get(name, name)))
    return [renamed.get(name, name) for name in names]


def _explain(
    records: Sequence[RunRecord], columns: dict[str, Column], swept: Sequence[str]
) -> tuple[dict[str, Column], dict[str, Column]]:
    """Split the keys that differ into those that were chosen, and those that follow from them."""
    columns = {key: column for key, column in columns.items() if len(set(column)) > 1}
    columns |= _versions(records, columns)
    commands = [record.tags.get(Tag.COMMAND, "") for record in records]
    typed = [set(TYPED_KEY.findall(command)) for command in commands]
    chosen = {*swept, DATA_VERSION, START_VERSION}.union(*typed)
    stored = {key.partition(".")[0] for record in records for key in record.params if "." in key}
    shown = _leading(records, columns, chosen, stored)
    if "experiment" in columns and "experiment" not in swept:  # it may set nothing that the others do not name
        without = {key: column for key, column in columns.items() if key != "experiment"}
        shown = min(shown, _leading(records, without, chosen, stored), key=len)
    hidden = {key: column for key, column in columns.items() if key not in shown}
    for key in [key for key in shown if "." in key and not CHANCE_KEY.fullmatch(key)]:
        untouched = [
            line.startswith("tsr train") and key not in keys for line, keys in zip(commands, typed, strict=True)
        ]
        shown[key] = _with_defaults(shown[key], _owners(key, shown, stored), untouched)
    # One config, asked for in two ways, gets the first way's name.
    values = [column for key, column in columns.items() if not (_is_option(key) or CHANCE_KEY.fullmatch(key))]
    first: dict[Hashable, int] = {}
    like = [first.setdefault(row, number) for number, row in enumerate(_rows(values, len(records)))]
    shown |= {key: [column[n] for n in like] for key, column in shown.items() if not CHANCE_KEY.fullmatch(key)}
    return {key: column for key, column in shown.items() if len(set(column)) > 1}, hidden


def _leading(
    records: Sequence[RunRecord], columns: Mapping[str, Column], chosen: set[str], stored: set[str]
) -> dict[str, Column]:
    """The chosen keys, and those that do not follow from them. `stored` are the groups that have keys below them."""
    shown = {key: column for key, column in columns.items() if key in chosen}
    # An experiment may choose options, and an option sets the keys below it.
    for key in sorted(columns.keys() - chosen, key=lambda key: ("." in key, key != "experiment", key in stored, key)):
        if not _is_follower(key, columns[key], shown, stored, records):
            shown[key] = columns[key]
    return shown


def _versions(records: Sequence[RunRecord], columns: Mapping[str, Column]) -> dict[str, Column]:
    """Where the same settings gave other images or other first weights, the files have changed in between."""
    found = {}
    data = [column for key, column in columns.items() if key.startswith("data.") and key != "data.batch_size"]
    start = [column for key, column in columns.items() if key in ("init_from", "model.name", "model.pretrained")]
    sources = {
        DATA_VERSION: (data, [record.tags.get(Tag.DATA) for record in records]),
        START_VERSION: (start, [record.params.get("init_hash") for record in records]),
    }
    for key, (causes, contents) in sources.items():
        seen: dict[Hashable, dict[str, int]] = defaultdict(dict)
        numbers = [
            1 if content in (None, "null") else seen[row].setdefault(str(content), len(seen[row]) + 1)
            for row, content in zip(_rows(causes, len(records)), contents, strict=True)
        ]
        if max(numbers, default=1) > 1:
            found[key] = list(map(str, numbers))
    return found


def _is_option(key: str) -> bool:
    return "." not in key and " " not in key and key not in PLAIN_KEYS


def _owners(key: str, shown: Mapping[str, Column], stored: set[str]) -> list[Column]:
    """The options that may have set a key: its own group's, and those of groups like `experiment` that set any key."""
    group = key.partition(".")[0]
    return [c for other, c in shown.items() if _is_option(other) and (other == group or other not in stored)]


def _is_follower(
    key: str, column: Column, shown: Mapping[str, Column], stored: set[str], records: Sequence[RunRecord]
) -> bool:
    if CHANCE_KEY.fullmatch(key):
        present = [n for n, value in enumerate(column) if value != ABSENT]
        copies_seed = "seed" in shown and all(column[n] == shown["seed"][n] for n in present)
        return len({column[n] for n in present}) == 1 or (copies_seed and not key.startswith("data."))
    if (cause := SET_BY.get(key, "")) in shown and _follows(column, shown[cause]):
        return True
    if _follows(column, _rows(_owners(key, shown, stored), len(column))):
        return True
    # What varies within one sweep, and was not swept, is an interpolation of what was.
    sweeps = [record.tags.get(Tag.PARENT, record.id) for record in records]
    return not _follows(column, sweeps) and _follows(column, _rows(list(shown.values()), len(column)))


def _with_defaults(column: Column, owners: Sequence[Column], untouched: Sequence[bool]) -> Column:
    """If each option brings its own value, call that the default. Otherwise the options could not be compared."""
    options = _rows(owners, len(column))
    own = {(option, value) for option, value, left in zip(options, column, untouched, strict=True) if left}
    if len(dict(own)) < len(own) or len({value for _, value in own}) < 2:
        return column
    return [DEFAULT if (option, value) in own else value for option, value in zip(options, column, strict=True)]


def _follows(column: Column, causes: Sequence[Hashable]) -> bool:
    return len(set(zip(causes, column, strict=True))) == len(set(causes))


def _rows(columns: Sequence[Column], count: int) -> list[tuple[str, ...]]:
    return list(zip(*columns, strict=True)) if columns else [()] * count


def _by_run(records: Sequence[RunRecord], columns: Mapping[str, Column]) -> dict[str, dict[str, str]]:
    return {
        record.id: {key: column[number] for key, column in columns.items() if column[number] != ABSENT}
        for number, record in enumerate(records)
    }
