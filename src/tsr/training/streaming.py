"""Getting images to the training device: all at once if it has room for them, and otherwise as they are needed."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tsr.data.lazy import Images, LazyImages, as_lazy, chunks

# Of a GPU's free memory. The rest is for the network, and for the other trials that may be starting on the same GPU.
HELD_SHARE = 1 / 8


def held_on(device: torch.device, images: Images) -> Tensor | None:
    """None if they are to be streamed. Only a GPU with memory of its own gains from a copy of mapped images."""
    if device.type != "cuda":
        return None if isinstance(images, LazyImages) else torch.from_numpy(images).to(device)
    if images.nbytes <= HELD_SHARE * torch.cuda.mem_get_info(device)[0]:
        with suppress(torch.OutOfMemoryError):  # another process was quicker
            return upload(images, device)
    return None


def upload(images: Images, device: torch.device) -> Tensor:
    """In chunks, so that the host never holds them all."""
    whole, start = torch.empty(images.shape, dtype=torch.uint8, device=device), 0
    for chunk in chunks(images):
        whole[start : start + len(chunk)].copy_(torch.from_numpy(chunk))
        start += len(chunk)
    return whole


def stream(images: Images, order: np.ndarray, size: int, device: torch.device) -> Iterator[Tensor]:
    """The images in this order, `size` at a time. While some are used, a thread reads the next into another buffer."""
    source, on_gpu = as_lazy(images), device.type == "cuda"
    shape = min(size, len(order)), *images.shape[1:]
    buffers = [torch.empty(shape, dtype=torch.uint8, pin_memory=on_gpu) for _ in range(2)]
    send = _Sender(device) if on_gpu else lambda buffer: buffer.to(device, copy=True)

    def read(start: int) -> Tensor:
        rows = source.rows[order[start : start + size]]
        buffer = buffers[start // size % 2][: len(rows)]
        LazyImages(source.parts, rows).read_into(buffer.numpy())
        return buffer

    with ThreadPoolExecutor(1) as reader:
        coming: Future[Tensor] = reader.submit(read, 0)
        for start in range(0, len(order), size):
            sent = send(coming.result())
            if start + size < len(order):
                coming = reader.submit(read, start + size)
            yield sent


class _Sender:
    """Copies pinned buffers to a GPU on a stream of its own, beside the steps that are still running there."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, _copying_stream(device)
        self.arrived: torch.cuda.Event | None = None

    def __call__(self, buffer: Tensor) -> Tensor:
        """When this returns, the buffer of the call before may be filled again."""
        steps = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self.stream):
            sent = buffer.to(self.device, non_blocking=True)
        steps.wait_stream(self.stream)
        sent.record_stream(steps)
        earlier, self.arrived = self.arrived, steps.record_event()
        if earlier is not None:
            # That copy's steps are still queued, so the GPU stays busy. The host gets no further ahead than this.
            earlier.synchronize()
        return sent


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    """The same in each epoch, since torch keeps freed memory for the stream that allocated it."""
    return torch.cuda.Stream(device)
