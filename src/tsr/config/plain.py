"""Reading a stored config, plan or record as plain data, within limits. Its text is never interpolated."""

import json
import re
from collections.abc import Callable
from typing import Any

import yaml
from omegaconf._utils import get_yaml_loader

from tsr.errors import InputError, one_line
from tsr.limits import MAX_VALUES, require_plain, require_small

MISSING = "???"
OPENING = re.compile(r"(?<!\\)(\\*)\$\{")


def read_yaml(content: bytes, what: str) -> Any:
    try:
        text = content.decode("utf-8-sig")
        _measure(text, what)
        values = yaml.load(text, get_yaml_loader())  # a safe loader, which also takes 1e-3 for a number
    except InputError:
        raise
    except Exception as error:  # bad bytes, bad YAML and bad tags all raise their own kinds
        raise InputError(f"{what} is not valid UTF-8 YAML: {one_line(error):.300}") from error
    require_plain(values, what)
    return values


def read_json(content: bytes, what: str, most: int = MAX_VALUES) -> dict[str, Any]:
    require_small(what, content.count(b",") + content.count(b"{") + content.count(b"["), most=most)
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is damaged ({one_line(error):.120}).") from error
    if not isinstance(values, dict):
        raise InputError(f"{what} is damaged: it holds no mapping.")
    require_plain(values, what, most)
    return values


def canonical(values: dict[str, Any]) -> str:
    """The same text for equal settings, whatever their order, and for 0 as for 0.0."""

    def number(key: str, value: Any) -> Any:
        is_whole = isinstance(value, float) and value.is_integer()
        return int(value) if is_whole and not key.endswith("_batches") else value  # there 1 is a count, and 1.0 a share

    text = json.dumps(values, default=str)
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: {k: number(k, v) for k, v in sorted(pairs)}))


def literal(value: Any) -> Any:
    """The same data, written so that OmegaConf resolves it to itself. Stored data enters a config only through this."""
    return _each_text(escaped(value), lambda text: f"${{oc.select:_,'{MISSING}'}}" if text == MISSING else text)


def escaped(value: Any) -> Any:
    """The same data, with a backslash before each `${`, and those that stood there doubled."""
    return _each_text(value, lambda text: OPENING.sub(lambda match: match[1] * 2 + r"\${", text))


def unescaped(value: Any) -> Any:
    """The reverse of `escaped`. A `${` that was not escaped is text too."""

    def restore(match: re.Match[str]) -> str:
        pairs, is_escaped = divmod(len(match[1]), 2)
        return "\\" * pairs + "${" if is_escaped else match[0]

    return _each_text(value, lambda text: OPENING.sub(restore, text))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """OmegaConf never interpolates a key, so keys stay as they are."""
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _measure(text: str, what: str) -> None:
    """Count the values as they would be with every alias written out, before any is built."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # until it ends, an alias of it would make it endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        if isinstance(event, yaml.NodeEvent):
            count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        require_small(what, count, len(opened), len(event.value) if isinstance(event, yaml.ScalarEvent) else 0)
