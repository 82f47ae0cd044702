"""Where Hydra finds YAML files: a folder of configs, a folder of experiments, and tsr's own."""

import io
import json
import re
from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tsr.errors import InputError, one_line

PRIMARY = "config"
DEFAULTS = "tsr_defaults"  # conf/config.yaml, under a name that a user's config.yaml does not hide
UNUSED_GROUP = re.compile(r"hydra/(output|help|hydra_help|hydra_logging|job_logging|callbacks|env)(/|$)")


class Folder(FileConfigSource):
    """Hydra's file source, which also reads files with a byte order mark, and never a saved config."""

    def file(self, config_path: str) -> Path:
        return Path(self.path, self._normalize_file_name(config_path))

    def is_config(self, config_path: str) -> bool:
        path = self.file(config_path)
        return path.is_file() and not (path == self.file(PRIMARY) and is_saved(path))

    def load_config(self, config_path: str) -> ConfigResult:
        path = self.file(config_path)
        refuse_saved(path, at_top=path.parent == Path(self.path))
        try:
            text = _text(path)
            config, header = OmegaConf.load(io.StringIO(text)), self._get_header_dict(text)
        except (yaml.YAMLError, OmegaConfBaseException, ValueError, OSError) as error:
            cause = one_line(error).partition(": ")[2].replace('in "<file>", ', "at ").partition(" object_type")[0]
            raise InputError(f"{path} is not a valid config: {cause:.300}") from error
        return ConfigResult(self.provider, self.full_path(), config, header)


class Experiments(Folder):
    """A folder whose files are the options of `experiment`, with `# @package _global_` implied."""

    @staticmethod
    def scheme() -> str:
        return "experiments"

    def file(self, config_path: str) -> Path:
        return super().file(_below_experiment(config_path))

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith("experiment/") and self.file(config_path).is_file()

    def is_group(self, config_path: str) -> bool:
        return config_path.partition("/")[0] in ("", "experiment") and super().is_group(_below_experiment(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not config_path:
            return [] if results_filter == ObjectType.CONFIG else ["experiment"]
        names = [path.stem for path in Path(self.path, _below_experiment(config_path)).glob("*.yaml")]
        return [] if results_filter == ObjectType.GROUP else names

    def load_config(self, config_path: str) -> ConfigResult:
        result = super().load_config(config_path)
        result.header["package"] = "_global_"
        return result


class BuiltIn(Folder):
    """conf/. Any option of a group of Hydra's that tsr does not use is empty, so it needs no plugin."""

    @staticmethod
    def scheme() -> str:
        return "tsr"

    def file(self, config_path: str) -> Path:
        return super().file(PRIMARY if config_path == DEFAULTS else config_path)

    def available(self) -> bool:
        return True

    def is_config(self, config_path: str) -> bool:
        return bool(UNUSED_GROUP.match(config_path)) or self.file(config_path).is_file()

    def load_config(self, config_path: str) -> ConfigResult:
        if UNUSED_GROUP.match(config_path):
            return ConfigResult(self.provider, self.full_path(), OmegaConf.create(), {"package": None})
        return super().load_config(config_path)


def is_saved(path: Path, at_top: bool = True) -> bool:
    """In an option of a group, `format` by itself may be a component's setting."""
    try:
        text = _text(path)
        document = yaml.compose(text, yaml.SafeLoader) if "format" in text else None
    except OSError, ValueError, yaml.YAMLError, RecursionError:
        return False
    keys = [key.value for key, _ in document.value] if isinstance(document, yaml.MappingNode) else []
    return "format" in keys and (at_top or "choices" in keys)


def refuse_saved(path: Path, at_top: bool = True) -> None:
    if is_saved(path, at_top):
        raise InputError(f"{path} is a saved config, as its 'format' key says. To train it, use tsr reproduce {path}")


def _text(path: Path) -> str:
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))  # YAML allows the same encodings as JSON


def _below_experiment(config_path: str) -> str:
    return config_path.partition("/")[2]
