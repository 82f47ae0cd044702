"""Which keys of an unresolved config refer to which."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tsr.config.plain import escaped, unescaped
from tsr.config.schema import RunConfig

ANY_KEY = ""
NAME = "name"  # of the run or sweep. Like the user's own keys, it is no part of a saved config
# `${key}`, and the first argument of a resolver that takes a key. Dots before the key make it relative.
REFERENCE = re.compile(
    r"""\$\{\s*(?:oc\.(?:select|deprecated|dict\.\w+)\s*:\s*['"]?)?(\.*)([\w.\[\]-]*)\s*(\$\{|[},'"])"""
)


def is_own(key: str) -> bool:
    """Whether a key is the user's own, and so means something only where an interpolation refers to it."""
    return (top := re.split(r"[.\[]", key, maxsplit=1)[0]) not in RunConfig.model_fields and top != "hydra"


def leaves(value: Any, key: str = "") -> dict[str, Any]:
    """Each value under its dotted key. Unlike `flatten`, it numbers the members of every list."""
    if not (value and isinstance(value, dict | list)):
        return {key: value} if key else {}
    found: dict[str, Any] = {}
    for name, member in value.items() if isinstance(value, dict) else enumerate(value):
        found |= leaves(member, f"{key}.{name}" if key else str(name))
    return found


def overlap(key: str, others: Iterable[str]) -> bool:
    """Whether a key is one of the others, or lies above or below one."""
    return any(other == ANY_KEY or f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in others)


def referred_to(values: Mapping[str, Any], starts: Iterable[tuple[str, Any]]) -> set[str]:
    """The keys that these keys' values refer to, and those that `values` refers to from there."""
    found: set[str] = set()
    waiting = list(starts)
    for key, value in waiting:
        for target in set(_targets(key, value)) - found:
            found.add(target)
            waiting += [(other, text) for other, text in values.items() if overlap(other, [target])]
    return found


def _targets(key: str, value: Any) -> Iterable[str]:
    for match in _each_reference(value) if isinstance(value, str) else ():
        dots, path, end = match.groups()
        steps = re.findall(r"[\w-]+", path)
        if end == "${" and not path.endswith((".", "[")):
            steps = steps[:-1]  # a name that is computed may be any at that level
        yield ".".join([*(key.split(".")[: -len(dots)] if dots else []), *steps])


def _each_reference(text: str) -> Iterable[re.Match[str]]:
    return filter(None, (REFERENCE.match(text, opening.start()) for opening in re.finditer(r"\$\{", text)))


def is_link(value: Any) -> bool:
    """Whether a value refers to other keys and calls no resolver."""
    return isinstance(value, str) and bool(re.fullmatch(r"[^$\\]*(\$\{[\w.]+\}[^$\\]*)+", value))


def calls_resolver(value: Any) -> bool:
    """Whether an override's value holds any interpolation but a link."""
    if isinstance(value, dict | list):
        return any(map(calls_resolver, value.values() if isinstance(value, dict) else value))
    return not is_link(value) and escaped(unescaped(value)) != value
