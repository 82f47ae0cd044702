"""What tsr remembers during one command or one call from Python. None of it outlives the call."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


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
    scope = _current.get()
    assert scope, "this needs a call_scope()"
    scope.endings.callback(undo)


def once_per_call(function: Function) -> Function:
    """Like `functools.cache`, until the call ends. Outside a scope nothing is remembered."""
    return _remembering(function, only_last=False)


def last_per_call(function: Function) -> Function:
    """The same for large results, of which only the last is kept."""
    return _remembering(function, only_last=True)


def _remembering(function: Function, only_last: bool) -> Function:
    @wraps(function)
    def remembered(*arguments: Any) -> Any:
        results = scope.results.setdefault(function, {}) if (scope := _current.get()) else {}
        if arguments not in results:
            if only_last:
                results.clear()
            results[arguments] = function(*arguments)
        return results[arguments]

    return cast(Function, remembered)
