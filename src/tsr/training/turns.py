"""Trials that share a process and a GPU: each has a thread and a CUDA stream, and they take turns on the host.

Processes only time-slice a GPU, whereas the kernels of several streams run side by side. A trial hands over only where
it would wait for the GPU, and takes its random state along. So it meets the global state that it would meet alone.
"""

import random
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from pytorch_lightning.accelerators import CUDAAccelerator

_turn = threading.Lock()


class _Own(threading.local):
    """What a thread's trial has to itself."""

    has_turn = False
    # Made once for a thread: torch has only 32 and deals them out in a circle, and a stream owns cuBLAS's workspace.
    stream: torch.cuda.Stream | None = None
    generator: torch.Generator
    queued: deque[torch.cuda.Event]


_own = _Own()


@contextmanager
def taking_turns(device: torch.device) -> Iterator[None]:
    """For a whole trial."""
    with _turn, ExitStack() as stack:
        if device.type == "cuda":
            torch.cuda.set_device(device)
            _own.stream = _own.stream or torch.cuda.Stream(device)
            _own.generator, _own.queued = torch.Generator(device), deque()
            stack.enter_context(torch.cuda.stream(_own.stream))
            _use_own_generator()
        _own.has_turn = True
        stack.callback(setattr, _own, "has_turn", False)
        yield


def hand_over(ahead: int = 0) -> None:
    """Let the others run until the GPU has done this trial's work, up to the call that was `ahead` calls ago."""
    with out_of_turn():
        if _own.stream:
            _own.queued.append(_own.stream.record_event(torch.cuda.Event(blocking=True)))
            while len(_own.queued) > ahead:
                _own.queued.popleft().synchronize()


@contextmanager
def out_of_turn() -> Iterator[None]:
    """For a block that mostly waits, and that draws no random numbers and captures no graph."""
    if not _own.has_turn:
        yield
        return
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    _turn.release()
    try:
        yield
    finally:
        _turn.acquire()
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
        if _own.stream:
            _use_own_generator()


def _use_own_generator() -> None:
    """By reference, since a CUDA graph goes on drawing from the state that it was captured with."""
    torch.cuda.default_generators[torch.cuda.current_device()].graphsafe_set_state(_own.generator)


class SharedGpu(CUDAAccelerator):
    """Lightning's own frees every cuBLAS workspace around a fit, also those that other trials' graphs write to."""

    def setup(self, trainer: object) -> None:
        pass

    def teardown(self) -> None:
        pass
