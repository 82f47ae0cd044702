"""A run's state after a whole epoch, as bytes. Reading one runs no code from it."""

import io
import logging
import zipfile

import torch

from tsr.errors import one_line, require_format
from tsr.training.module import SignModule

log = logging.getLogger(__name__)
FORMAT = 1


def dump_checkpoint(module: SignModule) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **module.snapshot()}, buffer)
    return buffer.getvalue()


def load_checkpoint(module: SignModule, content: bytes) -> None:
    """A damaged one costs only time: training from the start arrives at the same weights."""
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load skips the checksums
            raise ValueError("a checksum is wrong")
        snapshot = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:
        log.warning("the checkpoint is damaged (%s), so the run starts over.", one_line(error)[:80])
        return
    require_format(snapshot.get("format"), FORMAT, "the checkpoint")
    module.restore(snapshot)
    log.info("continuing after epoch %d", len(module.history))
