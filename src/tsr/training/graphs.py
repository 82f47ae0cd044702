"""Whole training steps as one CUDA graph: a small network's kernels take less time than launching them does."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tsr.training.datamodule import Batch

Output = dict[str, Tensor]
Steps = Callable[[Batch], list[Output]]  # one for each batch of a bundle
WARM_UP = 2  # ordinary steps before a capture, in which the optimizer and cuDNN set themselves up


def can_capture(model: nn.Module, optimizer: Optimizer) -> bool:
    """A replay skips all Python, so a user's own layer or optimizer, which may decide things there, is left alone."""
    known = all(type(part).__module__.startswith(("torch.", "tsr.")) for part in (*model.modules(), optimizer))
    known = known and all(getattr(part, "capturable", True) for part in model.modules())
    return known and bool("capturable" in optimizer.defaults or optimizer.defaults.get("fused"))


def place_counters(optimizer: Optimizer, captured: bool) -> None:
    """A captured step counts on the GPU. A checkpoint may come from either kind."""
    for group in optimizer.param_groups:
        if "capturable" in group:
            group["capturable"] = captured
        for weight in group["params"]:
            if "step" in (state := optimizer.state.get(weight, {})) and captured:
                state["step"] = state["step"].to(weight.device)


class Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    outputs: list[Output]


class GraphedSteps:
    """Gives the bits that `steps` gives, in tensors that the next call overwrites.

    There is a graph for each shape of a bundle and each setting of the optimizer.
    """

    def __init__(self, steps: Steps, optimizer: Optimizer, device: torch.device) -> None:
        self.steps, self.optimizer = steps, optimizer
        self.stream = torch.cuda.current_stream(device)
        if self.stream == torch.cuda.default_stream(device):  # which cannot be captured
            self.stream = torch.cuda.Stream(device)
        self.rates = [torch.zeros((), device=device) for _ in optimizer.param_groups]
        self.seen: Counter[object] = Counter()
        self.captures: dict[object, Capture] = {}

    def __call__(self, batch: Batch) -> list[Output]:
        groups = self.optimizer.param_groups
        for rate, group in zip(self.rates, groups, strict=True):
            rate.fill_(group["lr"])
        key = batch[0].shape, *((group.get("momentum"), group.get("betas")) for group in groups)
        if key not in self.captures:
            with self._aside():
                if self.seen[key] < WARM_UP:
                    self.seen[key] += len(outputs := self.steps(batch))
                    return outputs
                self.captures[key] = self._capture(tuple(tensor.clone() for tensor in batch))
        capture = self.captures[key]
        for place, tensor in zip(capture.batch, batch, strict=True):
            place.copy_(tensor)
        capture.graph.replay()
        return capture.outputs

    def _capture(self, batch: Batch) -> Capture:
        """Without `torch.cuda.graph`, which would wait for the streams of other trials."""
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            outputs = self.steps(batch)
        finally:
            graph.capture_end()
        return Capture(graph, batch, outputs)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """On the capture stream, with learning rates that a replay reads anew. Schedulers keep their numbers."""
        groups = self.optimizer.param_groups
        numbers = [group["lr"] for group in groups]
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)
            for group, number in zip(groups, numbers, strict=True):
                group["lr"] = number
