"""A run's state after a whole epoch: Lightning's own checkpoint, as bytes. Reading one runs no code from it."""

import io
import logging
import zipfile
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from tsr.errors import InputError, one_line, require_format
from tsr.migrations import migrate_checkpoint

log = logging.getLogger(__name__)
FORMAT = 2
IN_MEMORY = "tsr-checkpoint"
Checkpoint = dict[str, Any]
# What NumPy's numbers and arrays are rebuilt with. Callbacks often hold some.
NUMPY: list[Any] = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0], np.ndarray, np.dtype]
NUMPY += [type(np.dtype(code)) for code in "?bBhHiIlLefd"]


class Checkpoints(TorchCheckpointIO):
    """Takes tsr's checkpoint from the Trainer, and hands it back. Those that a callback saves go to their files."""

    def __init__(self, held: Checkpoint | None) -> None:
        self.held = held or {}

    def take(self, trainer: Trainer) -> Checkpoint:
        """As an epoch begins: the first moment at which every callback and scheduler is done with the one before."""
        trainer.save_checkpoint(IN_MEMORY, weights_only=False)
        for progress in self.held["loops"]["fit_loop"]["epoch_progress"].values():
            progress["ready"] = progress["started"]
        return self.held

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        if path == IN_MEMORY:
            self.held = checkpoint
        else:
            super().save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> Checkpoint:
        return self.held if path == IN_MEMORY else super().load_checkpoint(path, *arguments, **options)


def dump_checkpoint(checkpoint: Checkpoint, version: int = FORMAT) -> bytes:
    return _dump({**checkpoint, "format": version})


def read_checkpoint(content: bytes) -> Checkpoint:
    """As it was stored. A damaged one raises whatever reading it does."""
    if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load skips the checksums
        raise ValueError("a checksum is wrong")
    return _load(content)


def load_checkpoint(content: bytes) -> Checkpoint | None:
    """A damaged one costs only time: training from the start arrives at the same weights."""
    try:
        checkpoint = read_checkpoint(content)
    except Exception as error:
        log.warning("the checkpoint is damaged (%s), so the run starts over.", one_line(error)[:80])
        return None
    require_format(checkpoint.get("format"), FORMAT, "the checkpoint")
    log.info("continuing after epoch %d", len(checkpoint["history"]))
    return migrate_checkpoint(checkpoint, checkpoint["format"])


def require_storable(state: Any, key: str) -> None:
    try:
        _load(_dump(state))
    except Exception as error:
        raise InputError(
            f"'{key}' has a state that no checkpoint can hold, so the run could not be resumed. "
            "Keep it to tensors, arrays, numbers and text, in plain lists and dicts."
        ) from error


def _dump(state: Any) -> bytes:
    torch.save(state, buffer := io.BytesIO())
    return buffer.getvalue()


def _load(content: bytes) -> Any:
    with torch.serialization.safe_globals(
        [kind for kind in NUMPY if kind not in torch.serialization.get_safe_globals()]
    ):
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
