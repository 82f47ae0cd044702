"""The files that declare a data set's classes: Ultralytics' data.yaml, and lists such as classes.txt or obj.names."""

import posixpath
import re
from typing import Any, NamedTuple

import yaml

from tsr.data.boxes.annotations import MAX_CLASSES, read_small, require_readable
from tsr.data.names import split_named
from tsr.data.readers.tree import File
from tsr.errors import InputError
from tsr.limits import require_plain

LISTS = ("classes.txt", "labelmap.txt", "_darknet.labels")


class Declared(NamedTuple):
    file: File
    names: dict[int, str]
    paths: dict[str, list[str]]  # of each split, as they were written
    has_keypoints: bool = False


def is_yaml(file: File) -> bool:
    return file.basename.endswith((".yaml", ".yml"))


def is_class_list(file: File) -> bool:
    return file.basename in LISTS or file.basename.endswith(".names")


def declared_in(files: list[File]) -> Declared | None:
    """A YAML file goes before a list. Lists may differ in length, as LabelImg's do when classes are added."""
    found = [declared for file in filter(is_yaml, files) if (declared := _read_yaml(file))]
    found = found or [declared for file in filter(is_class_list, files) if (declared := _read_list(file)).names]
    longest = max(found, key=lambda declared: len(declared.names), default=None)
    for other in found:
        if longest and not (other.names.items() <= longest.names.items() and _splits(other) == _splits(longest)):
            raise InputError(
                f"{longest.file.name} and {other.file.name} give different classes or splits. Name the right one, "
                f"as in data.labels={longest.file.name}, or point 'data.root' at one data set."
            )
    return longest


def _splits(declared: Declared) -> object:
    return declared.paths and (declared.file.folder, declared.paths)


def _read_list(file: File) -> Declared:
    text, is_unicode = read_small(file)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if file.basename == "labelmap.txt":  # CVAT's, with a colour after each name
        lines = [line.partition(":")[0] for line in lines if not line.startswith(("#", "background:"))]
    return Declared(file, _checked(dict(enumerate(lines)), file, is_unicode), {})


def _read_yaml(file: File) -> Declared | None:
    text, is_unicode = read_small(file)
    if not re.search(r"""(^|[\r\n])["']?names["']?[ \t]*:""", text):
        return None
    try:
        values = yaml.load(text, yaml.BaseLoader)  # it gives only text, so the classes `no` and `010` keep their names
    except (yaml.YAMLError, RecursionError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", None) or "it cannot be parsed"
        raise InputError(
            f"{file}{line}: {problem}. Correct the YAML. Windows paths need single quotes, or none."
        ) from error
    require_plain(values, str(file), most=5 * MAX_CLASSES)
    if not isinstance(values, dict):
        return None
    names = _checked(_names(values.get("names"), file), file, is_unicode)
    if (count := values.get("nc")) and count != str(len(names)):
        raise InputError(f"{file}: 'nc' is {count!r:.20}, but 'names' has {len(names):,} classes. Correct one of them.")
    return Declared(file, names, _paths(values), "kpt_shape" in values)


def _names(names: Any, file: File) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not (names and isinstance(names, dict)) or not all(
        re.fullmatch("[0-9]{1,9}", key) and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise InputError(f"{file}: 'names' should list the classes, as in [stop, yield] or {{0: stop, 1: yield}}.")
    return dict(sorted((int(key), name.strip()) for key, name in names.items()))


def _checked(names: dict[int, str], file: File, is_unicode: bool) -> dict[int, str]:
    if len(names) > MAX_CLASSES:
        raise InputError(f"{file} has {len(names):,} classes, and the limit is {MAX_CLASSES:,}.")
    for name in names.values():
        require_readable(name, is_unicode, file)
    return names


def _paths(values: dict[str, Any]) -> dict[str, list[str]]:
    base = values["path"] if isinstance(values.get("path"), str) else ""
    paths = {}
    for key, value in values.items():
        texts = [text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]
        if (split := split_named(key)) and (texts := [text for text in texts if text not in ("", "null", "~")]):
            paths[split] = [posixpath.join(base, text).replace("\\", "/") for text in texts]
    return paths
