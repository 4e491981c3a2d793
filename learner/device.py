"""Where the learner computes."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from joyride.agents.networks import torch_threads
from joyride.core.config import Config
from joyride.core.errors import InputError
from joyride.core.spaces import Array


class Device:
    def __init__(self, config: Config, rank: int = 0) -> None:
        self._config = config.learner
        self.is_cuda = config.layout.device != "cpu" and torch.cuda.is_available()
        if config.layout.device == "cuda" and not self.is_cuda:
            raise InputError("--device cuda needs 1 GPU, and torch finds none here; `joyride doctor` says why")
        # On one machine each learner takes the GPU of its rank. On a cluster Ray shows each only its own.
        index = rank if config.layout.address == "local" else 0
        self.torch = torch.device("cuda", index) if self.is_cuda else torch.device("cpu")
        if self.is_cuda and self._config.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this

    @property
    def memory_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.torch) if self.is_cuda else 0

    def upload(self, array: Array) -> Tensor:
        """Keeps the dtype, so pixels cross as bytes. From pinned memory the copy overlaps with the host's work."""
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor.pin_memory().to(self.torch, non_blocking=True) if self.is_cuda else tensor

    def autocast(self) -> torch.autocast:
        # Uncached, as a weight that is first cast under no_grad would otherwise get no gradient.
        return torch.autocast(self.torch.type, torch.bfloat16, enabled=self._config.bfloat16, cache_enabled=False)

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        """Sets torch's process-wide switches for the learner, and puts them back."""
        before = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark
        if self.is_cuda:
            torch.use_deterministic_algorithms(self._config.deterministic)
            torch.backends.cudnn.benchmark = not self._config.deterministic
        try:
            with torch_threads(self._config.threads):
                yield
        finally:
            if self.is_cuda:
                torch.use_deterministic_algorithms(before[0])
                torch.backends.cudnn.benchmark = before[1]


def stacks(frames: Tensor, index: Tensor) -> Tensor:
    """`frames[index]`, by whole rows, which is several times faster."""
    return frames.index_select(0, index.flatten()).view(*index.shape, *frames.shape[1:])
