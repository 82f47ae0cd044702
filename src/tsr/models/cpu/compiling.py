"""Compiling a loop with Numba, and keeping the result on disk where any number of processes can share it."""

import hashlib
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

from tsr.errors import KernelError, one_line
from tsr.folders import cache_folder

config: Any = numba.config  # its attributes are made at run time
BESIDE_SOURCE = Path(__file__).with_name("__pycache__")
# Numba watches only the file of the loop itself, and not those of what the loop calls.
SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).digest()


def compiled(loop: Any, signature: Any, **options: Any) -> Callable[..., None]:
    """`loop` may close over numbers."""
    if config.DISABLE_JIT:
        raise KernelError("NUMBA_DISABLE_JIT is set")
    try:
        return _compiled(loop, signature, **options)
    except Exception as error:
        raise KernelError(f"{one_line(error):.150}") from error


def _compiled(loop: Any, signature: Any, **options: Any) -> Callable[..., None]:
    """Numba numbers the variants of a function in an index that it does not lock, so two processes can give one number
    to different code. Here each variant is a function of its own, named by all that its code depends on. Whoever
    writes its files writes the same thing.
    """
    constants = [cell.cell_contents for cell in loop.__closure__ or ()]
    machine = numba.__version__, cpu_target.target_context.codegen().magic_tuple()
    variant = repr((SOURCE, loop.__qualname__, constants, signature, options, machine))
    loop.__qualname__ = f"{loop.__name__}_{hashlib.sha256(variant.encode()).hexdigest()[:24]}"
    if folder := _writable_folder():
        theirs = config.CACHE_DIR
        try:
            config.CACHE_DIR = str(folder)
            return numba.njit(signature, cache=True, **options)(loop)
        except OSError, RuntimeError, EOFError, pickle.UnpicklingError:  # it cannot write, or a file is damaged
            with suppress(OSError):
                for path in folder.glob(f"*/*.{loop.__qualname__}-*"):
                    path.unlink()
        finally:
            config.CACHE_DIR = theirs
    return numba.njit(signature, **options)(loop)


def _writable_folder() -> Path | None:
    """NUMBA_CACHE_DIR if it is set, or else the installed package, or else tsr's cache."""
    folders = [Path(config.CACHE_DIR), BESIDE_SOURCE] if config.CACHE_DIR else [BESIDE_SOURCE]
    for folder in [*folders, cache_folder() / "compiled"]:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None
