"""Keeping fp32 arithmetic at its full precision."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_backends: Any = torch.backends
SWITCHES = {
    "cuda": (_backends.cudnn.conv, _backends.cudnn.rnn, _backends.cuda.matmul),
    "cpu": (_backends.mkldnn.conv, _backends.mkldnn.rnn, _backends.mkldnn.matmul),
}
# The switches belong to the process, and several threads may score at once. The last to finish sets them back.
_lock, _scoring = threading.Lock(), 0
_changed: list[tuple[Any, str]] = []


@contextmanager
def full_precision(device: str) -> Iterator[None]:
    """By default cuDNN convolves in TF32, and a calling program may have lowered the precision of the rest."""
    global _scoring
    with _lock:
        _scoring += 1
        for switch in SWITCHES.get(device, ()):
            if switch.fp32_precision in ("tf32", "bf16"):
                _changed.append((switch, switch.fp32_precision))
                switch.fp32_precision = "ieee"
    try:
        with torch.autocast(device, enabled=False):
            yield
    finally:
        with _lock:
            _scoring -= 1
            while _changed and not _scoring:
                switch, precision = _changed.pop()
                switch.fp32_precision = precision
