"""The name that a user gives a run or a sweep. It stands for the id, so no two in a store have the same."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tsr.errors import InputError
from tsr.tracking.record import RunRecord

MAX_LENGTH = 100


class Name(NamedTuple):
    """One from a YAML file is asked for by each run of that file, so it gets a number if it is taken."""

    text: str
    is_typed: bool = True

    def among(self, taken: Mapping[str, RunRecord]) -> str:
        if self.is_typed and (holder := taken.get(self.text)):
            raise InputError(
                f"the name '{self.text}' is taken, by {holder.kind_name} {holder.short_id} ({holder.status}). "
                f"Choose another, or use {'tsr extend' if holder.is_done else 'tsr resume'} or tsr delete on that one."
            )
        return next(name for name in numbered(self.text) if name not in taken)


def numbered(name: str) -> Iterator[str]:
    """The name, and then NAME-2, NAME-3 and so on."""
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


def checked_name(value: object, is_typed: bool) -> Name:
    """Commands must be able to tell it from an id, a path, an option and an override."""
    text = str(value).strip()
    if isinstance(value, dict | list) or not (0 < len(text) <= MAX_LENGTH and text.isprintable()):
        raise InputError(f"'name' should be one line of 1 to {MAX_LENGTH} characters.")
    if re.search(r"[=,/\\]|^[-.~]", text):
        raise InputError(f"'name' is {text}, but a name cannot hold = , / or \\, or begin with - . or ~.")
    if re.fullmatch("latest|shipped|[0-9a-f]{8,32}", text, re.IGNORECASE):
        raise InputError(f"'name' is {text}, which commands would take for another run or model. Choose another.")
    return Name(text, is_typed)
