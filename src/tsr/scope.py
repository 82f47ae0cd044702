"""What tsr remembers during one command or one call from Python. None of it outlives the call."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, cast


@dataclass
class _Scope:
    results: dict[object, dict[tuple[Any, ...], Any]] = field(default_factory=dict)
    endings: ExitStack = field(default_factory=ExitStack)


_current: ContextVar[_Scope | None] = ContextVar("tsr", default=None)


@contextmanager
def call_scope() -> Iterator[None]:
    """A scope within another is part of that one. So is a forked worker."""
    if _current.get():
        yield
        return
    token = _current.set(scope := _Scope())
    try:
        with scope.endings:
            yield
    finally:
        _current.reset(token)


def when_call_ends(undo: Callable[[], object]) -> None:
    if scope := _current.get():
        scope.endings.callback(undo)


def set_variables(**values: str) -> None:
    """In the environment, until the call ends."""
    when_call_ends(_set_variables(values))


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """In the environment, until the block ends."""
    undo = _set_variables(values)
    try:
        yield
    finally:
        undo()


def _set_variables(values: dict[str, str]) -> Callable[[], None]:
    before = {name: os.environ[name] for name in values if name in os.environ}

    def undo() -> None:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)

    os.environ.update(values)
    return undo


def once_per_call[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `functools.cache`, until the call ends. Outside a scope nothing is remembered."""
    return _remembering(function, only_last=False)


def last_per_call[Function: Callable[..., Any]](function: Function) -> Function:
    """The same for large results, of which only the last is kept."""
    return _remembering(function, only_last=True)


def _remembering[Function: Callable[..., Any]](function: Function, only_last: bool) -> Function:
    @wraps(function)
    def remembered(*arguments: Any) -> Any:
        results = scope.results.setdefault(function, {}) if (scope := _current.get()) else {}
        if arguments not in results:
            if only_last:
                results.clear()
            results[arguments] = function(*arguments)
        return results[arguments]

    return cast(Function, remembered)
