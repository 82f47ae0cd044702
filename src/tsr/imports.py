"""Which source files lie in a folder, and which of the user's files a module needs."""

import ast
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tsr.scope import once_per_call

INSTALLED = {"site-packages", "dist-packages"}
NO_SOURCE = {"__pycache__", "mlruns", "mlartifacts", "node_modules", *INSTALLED}
COMPUTED_IMPORT = re.compile(rb"\b(import_module|__import__|spec_from_file_location|run_path|run_module|exec)\(")


def source_files(folder: Path, suffix: str = ".py") -> dict[str, Path]:
    """The files in a folder and its packages, at any depth, by their names below it."""
    found, seen, waiting = {}, set(), [folder]
    while waiting:
        place = waiting.pop()
        with suppress(OSError):
            names = os.listdir(place)  # noqa: PTH208  # a Path for each of 100,000 images would take a second
            if place.resolve() in seen or (place != folder and ("pyvenv.cfg" in names or "conda-meta" in names)):
                continue
            seen.add(place.resolve())
            for name in sorted(name for name in names if name.endswith(suffix) or name.isidentifier()):
                if name.endswith(suffix) and (place / name).is_file():
                    found[(place / name).relative_to(folder).as_posix()] = place / name
                elif name not in NO_SOURCE:
                    waiting.append(place / name)
    return dict(sorted(found.items()))


def imported_modules() -> dict[str, str]:
    """Each loaded module's name, by its file."""
    files = ((getattr(module, "__dict__", {}).get("__file__"), name) for name, module in sys.modules.copy().items())
    return {file: name for file, name in files if isinstance(file, str)}


def read_sources(files: dict[str, Path]) -> dict[str, bytes]:
    imported = imported_modules() if files else {}
    return {name: _read(path, str(path) in imported) for name, path in files.items()}


def hash_files(files: dict[str, Path]) -> dict[str, str]:
    return {name: hashlib.sha256(source).hexdigest()[:16] for name, source in read_sources(files).items()}


def needed_files(modules: Iterable[str], folders: Sequence[Path]) -> dict[str, Path]:
    """The files of these modules and of all that they import, even in a function, but for tsr and installed packages.

    Where one imports by a name that it computes, that may be any file in `folders`.
    """
    found: dict[str, Path] = {}
    seen, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        waiting += [module.rpartition(".")[0]] * ("." in module)
        if path := _locate(module, folders)[0]:
            package = module if path.stem == "__init__" else module.rpartition(".")[0]
            found["/".join([*filter(None, package.split(".")), path.name])] = path
            source = _read(path, module in sys.modules)
            waiting += _imports(source, package)
            if COMPUTED_IMPORT.search(source):
                waiting += [_module_name(name) for folder in folders for name in source_files(folder)]
    return dict(sorted(found.items()))


@once_per_call
def _as_imported() -> dict[str, bytes]:
    return {}


def _read(path: Path, imported: bool) -> bytes:
    """This call goes on running a module as it imported it, whatever becomes of the file."""
    if (source := _as_imported().get(str(path))) is None:
        source = b""
        with suppress(OSError):
            source = path.read_bytes()
        if imported:
            _as_imported()[str(path)] = source
    return source


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _locate(module: str, folders: Sequence[Path]) -> tuple[Path | None, list[str]]:
    """A user's module's file, and the folders of its submodules. Nothing is imported."""
    parent, _, name = module.rpartition(".")
    if parent:
        places = [Path(place, name) for place in _locate(parent, folders)[1]]
        files = [file for place in places for file in (place / "__init__.py", place.with_name(f"{name}.py"))]
        return next(filter(Path.is_file, files), None), [str(place) for place in places if place.is_dir()]
    if name in ("tsr", "__main__", *sys.stdlib_module_names):
        return None, []
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            inside = list(spec.submodule_search_locations or [])
            places = [Path(place) for place in inside or [spec.origin or ""]]
            if all(place.parent in folders or not INSTALLED & set(place.parts) for place in places):
                return Path(spec.origin) if spec.has_location and spec.origin else None, inside
    return None, []


@once_per_call
def _imports(source: bytes, package: str) -> list[str]:
    """Each name that may be a module. A file that is no Python source imports none."""

    def names() -> Iterator[str]:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)

    try:
        return list(names())
    except SyntaxError, ValueError:
        return []
