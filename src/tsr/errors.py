"""The errors that tsr shows without a traceback."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class TsrError(Exception):
    """The work failed, for a reason that the message gives in full."""

    exit_status = 1


class InputError(TsrError):
    """Wrong usage or input. The message says what is wrong and what to do."""

    exit_status = 2


class FaultsError(InputError):
    """Several faults in the input. Its arguments are a heading and the faults, and each is shown on its own line."""

    def __str__(self) -> str:
        return "\n  ".join(" ".join(line.split()) for line in self.args)


class KernelError(TsrError):
    """tsr's own loops for the CPU cannot be loaded or compiled on this machine."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"tsr's fast layers cannot be compiled here ({self.cause}). Set trainer.kernels=plain."


def suggest(wrong: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    words = {word.lower(): word for word in known}
    if close := difflib.get_close_matches(wrong.lower(), words, n=1):
        return f"Did you mean '{prefix}{words[close[0]]}'?"
    return f"Choose from: {', '.join(sorted(words.values()))}." if words else "There are none to choose from."


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{ending}"


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, TsrError) else f"{type(error).__name__}: {text}".removesuffix(": ")


@contextmanager
def blame(key: str, what: str = "fails") -> Iterator[None]:
    """Report any failure as a mistake in the component at this config key."""
    try:
        yield
    except TsrError:
        raise
    except Exception as error:
        raise InputError(f"'{key}' {what}: {one_line(error)}") from error


def require_format(found: object, current: int, what: str) -> None:
    """Refuse stored data whose format this release does not know."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what} has no valid format version, so tsr did not write it.")
    if found > current:
        raise InputError(f"{what} has format version {found}, and this tsr reads up to {current}. Upgrade tsr.")
