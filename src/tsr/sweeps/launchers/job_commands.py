"""Slurm settings that run commands. In a stored sweep, which may be someone else's, they need the user's consent."""

import hashlib
import json
from contextlib import suppress
from typing import Any

from tsr.errors import InputError, TsrError
from tsr.files import write_file
from tsr.folders import cache_folder

FREE_FORM = ("setup", "teardown", "srun_args", "python", "additional_parameters")


def require_consent(settings: dict[str, Any], given: bool) -> None:
    """Consent is remembered in the user's cache, and not in the store, where others can write."""
    commands = {key: value for key, value in settings.items() if value and (key in FREE_FORM or not _one_line(value))}
    if not commands:
        return
    text = json.dumps(commands, sort_keys=True)
    marker = cache_folder() / "job-commands" / hashlib.sha256(text.encode()).hexdigest()
    if given:
        with suppress(TsrError):  # without a cache, a later resume asks again
            write_file(marker, "")
    elif not marker.exists():
        raise InputError(
            f"this sweep's jobs would run with {text}, which you have not used here before. "
            "If you trust that, add --allow-job-commands."
        )


def _one_line(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and value.isprintable())
