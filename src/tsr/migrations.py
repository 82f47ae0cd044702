"""What earlier releases stored, brought up to today's formats as it is read. The rest of tsr knows only those.

A key that a stored config lacks needs nothing here: its default in `config/schema.py` is the value that it then had.
Whatever is malformed is left for the schema to refuse.
"""

from typing import Any

from tsr.trust import ALWAYS, targets_in, within

UNRECORDED = "unrecorded"
# The hashes of shipped model files that had today's classifier, and another detector.
SAME_CLASSIFIER = ("ddaa868e79ff38cc",)


def migrate_config(values: Any, version: int) -> Any:
    if version >= 2 or not isinstance(values, dict):
        return values
    values = _with_raw_settings(values)
    if isinstance(data := values.get("data"), dict) and data.get("_target_") == "tsr.data.sources.folder":
        # Format 1 does not say which images were in which split, so only the rules of that time give them again.
        values["data"] = data | {"splits": None} | ({"legacy": True} if data.get("fingerprint") else {})
    return values | ({"init_hash": UNRECORDED} if values.get("init_from") else {})


def migrate_model(description: dict[str, Any], version: int) -> dict[str, Any]:
    return description if version >= 2 else _with_raw_settings(description)


def migrate_checkpoint(checkpoint: dict[str, Any], version: int) -> dict[str, Any]:
    """Format 1 was tsr's own, and format 2 is Lightning's. Only runs without callbacks wrote the first."""
    if version >= 2:
        return checkpoint
    done = dict.fromkeys(("ready", "started", "processed", "completed"), len(checkpoint["history"]))
    return {
        "pytorch-lightning_version": "2.6.0",
        "loops": {"fit_loop": {"epoch_progress": {"total": done, "current": done}}},
        "state_dict": {f"model.{name}": value for name, value in checkpoint["weights"].items()},
        "optimizer_states": [checkpoint["optimizer"]],
        "lr_schedulers": [checkpoint["scheduler"]] if checkpoint["scheduler"] else [],
        "trainable": {},
        "history": checkpoint["history"],
        "best_weights": checkpoint["best_weights"],
    }


def _with_raw_settings(value: Any) -> Any:
    """In format 1, a `_target_` among a component's settings reached it as a dict, unless it was in `transforms`."""
    if isinstance(value, list):
        return [_with_raw_settings(member) for member in value]
    if not isinstance(value, dict):
        return value
    if isinstance(target := value.get("_target_"), str) and not within(target, ALWAYS):
        nested = any(targets_in([setting for name, setting in value.items() if name != "transforms"]))
        return {"_recursive_": False} | value if nested else value
    return {name: _with_raw_settings(member) for name, member in value.items()}
