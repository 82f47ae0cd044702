"""A run's state after a whole epoch, as bytes. Reading one runs no code from it."""

import io
import zipfile

import torch

from tsr.errors import InputError, one_line, require_format
from tsr.training.module import SignModule

FORMAT = 1


def dump_checkpoint(module: SignModule) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **module.snapshot()}, buffer)
    return buffer.getvalue()


def load_checkpoint(module: SignModule, content: bytes) -> None:
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load skips the checksums
            raise ValueError("a checksum is wrong")
        snapshot = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:
        cause = one_line(error)[:80]
        raise InputError(f"the checkpoint is damaged ({cause}). Start the run anew with tsr reproduce.") from error
    require_format(snapshot.get("format"), FORMAT, "the checkpoint")
    module.restore(snapshot)
