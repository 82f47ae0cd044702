"""Stored configs of earlier formats, brought up to today's as they are read."""

from typing import Any

UNRECORDED = "unrecorded"


def migrate_config(values: Any, version: int) -> Any:
    """A config as plain data, in today's format. Whatever is malformed is left for the schema to refuse."""
    data = values.get("data") if isinstance(values, dict) else None
    if version < 2 and isinstance(data, dict) and data.get("_target_") == "tsr.data.sources.folder":
        # Format 1 does not say which images were in which split, so only the rules of that time give them again.
        legacy = {"legacy": True} if data.get("fingerprint") else {}
        values = values | {"data": data | {"splits": None} | legacy}
    if version < 2 and isinstance(values, dict) and values.get("init_from"):
        values = values | {"init_hash": UNRECORDED}
    return values
