"""Command-line overrides, in Hydra's grammar, and what they do to a config."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tsr.components import parameters_of
from tsr.config.plain import literal
from tsr.config.references import NAME
from tsr.config.resolve import own_resolvers
from tsr.config.schema import GROUPS, flatten
from tsr.errors import InputError, one_line
from tsr.scope import once_per_call
from tsr.targets import Kind, locate

# Their values are taken as typed: Hydra's grammar refuses much of what paths hold, and reads 00123 as a number.
TEXT_KEYS = ("data.root", "data.labels", "init_from", NAME)
# Keys that may be added where no `_target_` says what it takes.
ADDABLE = re.compile(
    r"(preprocessing|augmentation)\.transforms|augmentation\.batch|augmentation\.batch\.\w+\._target_"
    r"|(balance|mix|scheduler|stop)\._target_|(metrics|callbacks|logger)\.\w+(\._target_)?"
    r"|.+\._(partial|convert|recursive|args)_|hydra\.(sweeper\.params|launcher\.additional_parameters)\..+"
)
COMPONENT = Kind(
    "a component", ("tsr.data", "tsr.models", "tsr.training", "tsr.transforms", "torch.optim", "albumentations")
)
# By tsr, so no config may set them.
PROVIDED = {"channels", "classes", "size", "params", "optimizer", "total_steps", "pretrained_file"}


def normalise(line: str, sweeping: bool = False) -> str:
    """The override in a form that Hydra's parser takes."""
    key, equals, value = line.partition("=")
    if not equals and not key.startswith("~"):
        raise InputError(f"'{line}' is not an override. Write key=value, such as model=lenet.")
    if key.lstrip("+") in (*GROUPS, "experiment") and not value.lstrip().startswith(("{", "[")):
        return f"{key.lstrip('+')}={value}"  # every defaults list has these, so there is nothing to add
    if key.lstrip("+") == "data.classes" and value != "null" and "${" not in value:
        return f"{key}={_class_lists(value)}"
    if key.lstrip("+") == NAME:  # no YAML file needs to have it, and a sweep has only one
        key, line, sweeping = f"++{NAME}", f"++{NAME}={value}", False
    is_flag = {"true", "false"} & set(re.split(r"[(,)]", value.lower()))
    is_text = key.lstrip("+") in TEXT_KEYS or (key.lstrip("+") == "model.pretrained" and not is_flag)
    if not is_text or value == "null" or re.fullmatch(r"""(['"]).*\1|\$\{.*""", value):
        return line
    several = sweeping and not Path(value).expanduser().exists()
    texts = value.split(",") if several else [value]
    return f"{key}={','.join(QuotedString(literal(text), Quote.single).with_quotes() for text in texts)}"


def _class_lists(value: str) -> str:
    """Names are taken as typed, with their brackets and accents. `a,b` is a list too: one class makes no sweep."""

    def quoted(word: str) -> str:
        is_plain = re.fullmatch(r"0|[1-9][0-9]*|[0-9]+-[0-9]+|(?i:(?!(null|true|false|inf|nan)$))[A-Za-z_]+", word)
        is_ready = is_plain or re.fullmatch(r"""(['"]).*\1""", word)
        return word if is_ready else QuotedString(word, Quote.single).with_quotes()

    lists = re.split(r"\]\s*,\s*\[", value.strip().removeprefix("[").removesuffix("]"))
    words = (re.findall(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|[^,\s][^,]*""", text) for text in lists)
    return ",".join(f"[{','.join(quoted(word.strip()) for word in found)}]" for found in words)


@once_per_call
def parse(line: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([line])[0]
    except HydraException as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot parse '{line}': {cause}. Quote text that has special characters.") from error


def key_of(line: str) -> str:
    return line.partition("=")[0].lstrip("+~")


def value_of(line: str) -> Any:
    return parse(line).value()


def sets_dict(line: str) -> bool:
    return any(isinstance(value, dict) for value in _listed_values(line))


def keys_set_by(line: str) -> set[str]:
    """The override's key, or for a dict, the keys in it."""
    return {key for value in _listed_values(line) for key in _keys_in(value, key_of(line))}


def last_of_each(lines: Sequence[str], gives_way: Callable[[str], bool]) -> list[str]:
    """Without each line that `gives_way`, and whose keys are all set again by later ones."""
    kept: list[str] = []
    later: set[str] = set()
    for line in reversed(lines):
        if not (keys_set_by(line) <= later and gives_way(line)):
            kept.append(line)
        if not line.startswith("+") or "." in key_of(line) or not isinstance(value_of(line), list):
            later |= keys_set_by(line)  # but `+callbacks=[a]` adds to an earlier choice
    return kept[::-1]


def _listed_values(line: str) -> list[Any]:
    value = value_of(line)
    return [Override._convert_value(choice) for choice in value.list] if isinstance(value, ChoiceSweep) else [value]


def _keys_in(value: Any, key: str) -> Iterator[str]:
    if not (isinstance(value, dict) and value):
        yield key
        return
    for name, member in value.items():
        yield from _keys_in(member, f"{key}.{name}")


def apply(config: DictConfig, lines: Sequence[str]) -> None:
    """Set values, with Hydra's meanings for key=, +key=, ++key= and ~key."""
    with own_resolvers():  # the way to a key may lead through an interpolation
        for line in lines:
            try:
                _apply(config, line)
            except (OmegaConfBaseException, ValueError, TypeError, LookupError) as error:
                raise InputError(f"cannot apply '{line}': {one_line(error).partition(' full_key')[0]}") from error


def _apply(config: DictConfig, line: str) -> None:
    override, key = parse(line), key_of(line)
    if override.is_sweep_override():
        raise InputError(f"'{line}' gives several values. To sweep over them, use tsr train -m.")
    value = override.value()
    if not (override.is_add() or override.is_force_add()):
        _require_known(config, key, None if override.is_delete() else value, setting=not override.is_delete())
    if not override.is_delete():
        OmegaConf.update(config, key, value, merge=True)
        return
    if value is not None and value != (found := OmegaConf.select(config, key)):
        raise InputError(f"cannot apply '{line}': '{key}' is {found!r}. To delete it anyway, write ~{key}.")
    section, name = _place(config, key)
    del section[name]


def _place(config: DictConfig, key: str) -> tuple[Any, str | int]:
    section_key, _, name = key.rpartition(".")
    section = OmegaConf.select(config, section_key) if section_key else config
    return section, int(name) if OmegaConf.is_list(section) and re.fullmatch(r"-?\d+", name) else name


def _require_known(config: DictConfig, key: str, value: Any, setting: bool) -> None:
    """A dict is merged into one that is there, so its keys must be there too."""
    section, name = _place(config, key)
    if isinstance(name, int):
        known = -len(section) <= name < len(section)
    else:
        known = OmegaConf.is_dict(section) and name in list(section)  # `in section` takes a `???` for no key
    if not known:
        raise InputError(unknown_key(key, config, setting))
    is_open = key.startswith("hydra.")  # a grid's keys, and further flags for sbatch
    if isinstance(value, dict) and not is_open and OmegaConf.is_dict(OmegaConf.select(config, key)):
        for child, member in value.items():
            _require_known(config, f"{key}.{child}", member, setting)


def unknown_key(key: str, config: DictConfig, setting: bool) -> str:
    values = dict(flatten(OmegaConf.to_container(config)))
    keys = [name for name in values if not re.match(r"choices\.|hydra\.(?!sweeper|launcher)", name)]
    (section, _, name), group = key.rpartition("."), key.partition(".")[0]
    add = f"To add it, write +{key}=VALUE."
    if setting and ADDABLE.fullmatch(key):
        return f"unknown key '{key}'. {add}"
    if section and group in GROUPS and values.get(group) == {}:
        option = f"{group}={values.get(f'choices.{group}')}"
        return f"unknown key '{key}': {option} has no settings. Choose another option, of those in tsr train --help."
    siblings = [f"{section}.{child}".lstrip(".") for child in _children(keys, section)]
    namesakes = [other for other in keys if other.endswith((f".{name}", f"_{name}"))]
    similar = [other for other in siblings if get_close_matches(name, [other.rpartition(".")[2]])]
    if candidates := namesakes or similar or ([] if siblings else get_close_matches(key, keys)):
        return f"unknown key '{key}'. Did you mean '{get_close_matches(key, candidates, n=1, cutoff=0)[0]}'?"
    there = f" {section or 'The config'} has {', '.join(sorted(_children(keys, section)))}." if siblings else ""
    if setting and name in _arguments(values.get(f"{section}._target_")):
        return f"unknown key '{key}'.{there} {add}"
    return f"unknown key '{key}'.{there}"


def _arguments(target: object) -> set[str]:
    """The settings that a `_target_` takes."""
    try:
        return parameters_of(locate({"_target_": target}, COMPONENT, "")).keys() - PROVIDED
    except InputError:
        return set()


def _children(keys: list[str], section: str) -> set[str]:
    prefix = section and f"{section}."
    names = {key.removeprefix(prefix).partition(".")[0] for key in keys if key.startswith(prefix)}
    return names if section else names | {"experiment", NAME}
