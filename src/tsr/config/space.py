"""The values of a swept override, and what a search must store to draw them later without any YAML file."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, RangeSweep
from omegaconf import DictConfig, OmegaConf

from tsr.config.backbone import WEIGHT_KEYS, has_backbone
from tsr.config.compose import Composer
from tsr.config.hydra_node import plain_hydra_node
from tsr.config.overrides import key_of, keys_set_by, parse, sets_dict, value_of
from tsr.config.plain import MISSING, literal
from tsr.config.references import calls_resolver, is_link, is_own, leaves, overlap, referred_to
from tsr.config.resolve import resolved
from tsr.errors import InputError

MAX_TRIALS = 10_000


def is_sweep(line: str) -> bool:
    return parse(line).is_sweep_override()


def each_value(composer: Composer, line: str) -> list[str]:
    """An override for each value of a sweep."""
    if not is_sweep(line):
        return [line]
    override = OverridesParser.create(composer.loader).parse_overrides([line])[0]  # for glob()
    if not override.is_discrete_sweep():
        raise InputError(f"'{line}' is an interval, which only a search can draw from. Add hydra/sweeper=optuna.")
    sweep = override.value()
    if isinstance(sweep, RangeSweep) and not sweep.step:
        raise InputError(f"'{line}' has a step of zero.")
    with composer.loader.active():
        values = list(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1))
    if not 0 < len(values) <= MAX_TRIALS:
        raise InputError(f"'{line}' should give from 1 to {MAX_TRIALS:,} values.")
    return [f"{override.get_key_element()}={value}" for value in values]


def first_value(composer: Composer, line: str) -> str:
    override = parse(line)
    if override.is_interval_sweep() or override.is_range_sweep():
        return f"{override.get_key_element()}={value_of(line).start}"
    return each_value(composer, line)[0]


def stand_ins(composer: Composer, lines: Sequence[str], space: Sequence[str]) -> list[str]:
    """Values for the searched keys that a config cannot do without until they are drawn: its `???`s and own keys."""
    searched = [line for line in space if is_own(key_of(line))]
    for line in filter(sets_dict, searched):  # the one that is drawn is merged into the stand-in
        if any(keys_set_by(choice) != keys_set_by(line) for choice in each_value(composer, line)):
            raise InputError(f"cannot search '{line}'. Give each dict the same keys, or use a grid.")
    own = [first_value(composer, line) for line in searched]
    values = leaves(OmegaConf.to_container(composer.tree([*lines, *own])))
    needed = [line for line in space if any(values.get(key) == MISSING for key in keys_set_by(line))]
    return [*own, *(first_value(composer, line) for line in needed)]


def links_of(tree: DictConfig, space: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
    """The interpolations that must follow what is drawn, and the values of the own keys that they lead to."""
    written: Any = OmegaConf.to_container(tree)
    values = {key: value for key, value in leaves(written).items() if not overlap(key, ["hydra"])}
    drawn = {key for line in space for key in keys_set_by(line)}
    sources = {"init_from": written["hydra"].get("init_from")}
    sources |= {key: values.get(key) for key in WEIGHT_KEYS if has_backbone(tree)}
    for name, source in sources.items():
        if any(overlap(key, referred_to(values, [(name, source)])) for key in drawn):
            raise InputError(f"'{name}' is {source}, which depends on a searched key. Search over {name} itself.")
    starts = [(key, value) for key, value in values.items() if not is_own(key)]
    in_use = referred_to(values, [*starts, *((key_of(line), line.partition("=")[2]) for line in space)]) | drawn
    links, own = {}, OmegaConf.create({key: value for key, value in written.items() if is_own(str(key))})
    for key, value in values.items():
        if is_own(key):
            OmegaConf.update(own, key, literal(resolved(tree, key)) if overlap(key, in_use) else None, merge=False)
            if not overlap(key, in_use):
                continue
        if is_link(value):
            links[key] = value
        elif key not in drawn and any(overlap(other, referred_to(values, [(key, value)])) for other in drawn):
            raise InputError(
                f"'{key}' is {value}, which depends on a searched key. A search stores no resolver, so it can follow "
                "only a plain ${key}. Search over that key itself, or use a grid."
            )
    return links, {str(key): resolved(own, str(key)) for key in own if overlap(str(key), in_use)}


def without_resolvers(composer: Composer, line: str) -> str:
    """Resolve such choices as ${oc.env:NAME} now: a search draws from its stored plan, which resolves nothing."""
    if "${" not in line:
        return line
    choices = []
    for choice in each_value(composer, line):
        text = choice.partition("=")[2]
        if calls_resolver(value := value_of(choice)):
            value = literal(resolved(OmegaConf.create({"choice": value, "hydra": plain_hydra_node()}), "choice"))
            text = QuotedString(value, Quote.single).with_quotes() if isinstance(value, str) else json.dumps(value)
        choices.append(text)
    return f"{line.partition('=')[0]}=choice({','.join(choices)})"
