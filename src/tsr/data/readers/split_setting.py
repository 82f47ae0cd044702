"""The key `data.splits`: reading it, and suggesting it where folders are unclear."""

import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tsr.data.names import SPLIT_NAMES, split_in, split_named
from tsr.errors import InputError, suggest

IF_CLASSES = "If they are classes, add 'data.splits={train:.}'."


class UnclearLayoutError(InputError):
    """The folders can be read in several ways."""


def named_splits(setting: object) -> dict[str, list[str]] | None:
    """`data.splits`, checked: the paths of each split."""
    if setting is None:
        return None
    if not isinstance(setting, dict) or not setting:
        raise InputError(
            f"'data.splits' is {setting!r}, but should give each split's folder. "
            "Quote it, or the shell takes the braces apart: 'data.splits={train:A,test:B}'"
        )
    named = {}
    for key, value in setting.items():
        if not (split := split_named(str(key))):
            raise InputError(f"unknown key 'data.splits.{key}'. {suggest(str(key), SPLIT_NAMES, 'data.splits.')}")
        if value is not None:
            named[split] = [posixpath.normpath(str(path)) for path in (value if isinstance(value, list) else [value])]
    for path, count in Counter(path for paths in named.values() for path in paths).items():
        if count > 1:
            raise InputError(f"'data.splits' names {path!r} twice. An image can be in only one split.")
    return named


def splits_override(places: Mapping[str, Sequence[str]]) -> str:
    """As it is typed in a shell."""

    def value(paths: Sequence[str]) -> str:
        texts = [path if re.fullmatch(r"[A-Za-z_.][A-Za-z0-9_./-]*", path) else f'"{path}"' for path in paths]
        return texts[0] if len(texts) == 1 else f"[{','.join(texts)}]"

    return shlex.quote(f"data.splits={{{','.join(f'{split}:{value(paths)}' for split, paths in places.items())}}}")


def unclear_splits(reason: str, paths: Sequence[str], more: str = "") -> UnclearLayoutError:
    """With an override that would settle it. Where a name hints at no role, the first path is for training."""
    places = defaultdict(list)
    for path in paths:
        name = path.rpartition("/")[2]
        places[split_in(name) or next((split for split in SPLIT_NAMES if split in name.lower()), "")].append(path)
    for path in places.pop("", []):
        places[next((split for split in ("train", "test", "val") if split not in places), "train")].append(path)
    example = splits_override({split: places[split][:10] for split in SPLIT_NAMES if split in places})
    return UnclearLayoutError(f"{reason}. Say which split each is, for example with {example}. {more}".strip())
