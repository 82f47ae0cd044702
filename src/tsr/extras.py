"""The optional parts of an installation."""

from importlib.util import find_spec

from tsr.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on without these modules, which the extra installs. They are looked for, not imported."""
    if missing := [module for module in modules if not _installed(module)]:
        raise InputError(f"{missing[0]} is not installed. In a checkout of tsr, run: pip install '.[{extra}]'")


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # the package above it is missing
        return False
