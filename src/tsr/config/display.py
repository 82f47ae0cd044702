"""What `--cfg`, `--help`, `--info` and shell completion show."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hydra._internal.hydra import Hydra
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tsr.config.compose import Composer
from tsr.config.loader import JOB_NAME
from tsr.config.overrides import key_of, normalise
from tsr.config.plain import literal
from tsr.config.resolve import MissingValueError, config_errors, finish, own_resolvers, plain, resolved
from tsr.config.unused import Review
from tsr.errors import InputError


def config_text(
    composer: Composer, overrides: Sequence[str], part: str = "job", resolve: bool = False, package: str | None = None
) -> str:
    """As in Hydra, a value that is still `???` is shown so."""
    lines = [normalise(line) for line in overrides]
    tree = composer.tree(lines)
    with suppress(MissingValueError):
        finish(tree)
    composer.review(lines, Review(tree))
    values: Any = OmegaConf.to_container(tree)
    if resolve:
        with suppress(MissingValueError):
            resolved(tree, "hydra")
        with own_resolvers():
            values = _resolved_where_possible(tree, values)
    hydra = {"hydra": {name: values["hydra"][name] for name in ("sweeper", "launcher")}}
    job = {key: value for key, value in values.items() if key not in ("choices", "hydra")}
    shown = OmegaConf.create({"hydra": hydra, "all": job | hydra}.get(part, job))
    if package:
        is_shown = package.partition(".")[0] in list(shown)
        whole = OmegaConf.create(values) if is_shown and package != "hydra" else shown  # which a value may refer to
        with own_resolvers(), config_errors():
            if (shown := OmegaConf.select(whole, package)) is None:
                raise InputError(f"the config has no value under '{package}'.")
    return OmegaConf.to_yaml(shown) if OmegaConf.is_config(shown) else f"{shown}\n"


def _resolved_where_possible(node: Any, written: Any) -> Any:
    """What refers to a `???` stays as it is written, and so may a key of the user's own that nothing refers to."""
    for key, value in written.items() if isinstance(written, dict) else enumerate(written):
        with suppress(OmegaConfBaseException):
            is_section = isinstance(value, dict | list)
            written[key] = _resolved_where_possible(node[key], value) if is_section else literal(plain(node[key]))
    return written


def help_text(composer: Composer, overrides: Sequence[str]) -> str:
    groups = "".join(f"  {group}: {', '.join(composer.options(group))}\n" for group in composer.groups())
    try:
        config = config_text(composer, overrides)
    except MissingValueError as error:
        config = f"{error}\n"
    return f"groups (group=option):\n{groups}\nconfig (key=value):\n{config}"


def show_info(composer: Composer, overrides: Sequence[str], topic: str) -> None:
    lines = [normalise(line) for line in overrides]
    composer.tree(lines)
    groups, values = composer.split(lines, with_primary=True)
    forced = [line if line.startswith("~") else f"++{line.lstrip('+')}" for line in values]  # they have been checked
    with composer.loader.active(with_plugins=True):
        Hydra(JOB_NAME, composer.loader).show_info(topic, composer.primary, [*groups, *forced])


def complete(composer: Composer, overrides: list[str], parse: Callable[[list[str]], Namespace]) -> None:
    """`parse` reads the line so far. Hydra 1.3's own parser lacks tsr's flags, and cannot be built on Python 3.14."""
    from unittest.mock import patch  # imports asyncio

    if [key_of(line) for line in overrides] not in (["install"], ["uninstall"], ["query"]):
        raise InputError("--shell-completion takes install=SHELL or uninstall=SHELL, for bash, zsh or fish.")
    os.environ["COMP_LINE"] = re.sub(r"^(\s*\S+)\s+train\b", r"\1", os.environ.get("COMP_LINE", ""))
    with composer.loader.active(with_plugins=True), patch("hydra._internal.utils.get_args", parse):
        try:
            Hydra(JOB_NAME, composer.loader).shell_completion(composer.primary, overrides)
        except ValueError as error:
            raise InputError(str(error)) from error
