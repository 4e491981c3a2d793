"""Where the learner computes."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from joyride.agents.networks import torch_threads
from joyride.core.config import Config
from joyride.core.errors import InputError
from joyride.core.spaces import Array

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Device:
    def __init__(self, config: Config, rank: int = 0) -> None:
        self._config = config.learner
        self.is_cuda = config.layout.device != "cpu" and torch.cuda.is_available()
        if config.layout.device == "cuda" and not self.is_cuda:
            raise InputError("--device cuda needs 1 GPU, and torch finds none here; `joyride doctor` says why")
        # On one machine each learner takes the GPU of its rank. On a cluster Ray shows each only its own.
        index = rank if config.layout.address == "local" else 0
        self.torch = torch.device("cuda", index) if self.is_cuda else torch.device("cpu")
        self._uploads = torch.cuda.Stream(self.torch) if self.is_cuda else None
        if self.is_cuda and self._config.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this

    @property
    def memory_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.torch) if self.is_cuda else 0

    def upload(self, array: Array) -> Tensor:
        """Keeps the dtype, so pixels cross as bytes. From pinned memory, on a stream of its own, the copy overlaps with
        the host's work and with earlier updates."""
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self._uploads is None:
            return tensor
        computing = torch.cuda.current_stream(self.torch)
        with torch.cuda.stream(self._uploads):
            tensor = tensor.pin_memory().to(self.torch, non_blocking=True)
        computing.wait_stream(self._uploads)
        tensor.record_stream(computing)
        return tensor

    def download(self, tensor: Tensor) -> Callable[[], Array]:
        """Starts the copy. Only calling the result waits for it."""
        copy = tensor.to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream(self.torch).record_event() if self.is_cuda else None

        def arrived() -> Array:
            if copied is not None:
                copied.synchronize()
            return copy.numpy()

        return arrived

    def scalar(self, value: float) -> float | Tensor:
        """For a scheduled argument of a compiled function, which would be compiled anew for every other float."""
        return torch.full((), value, device=self.torch) if self._config.compile else value

    def compiled(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """Under `learner.compile`. On CUDA its results lie in a graph's memory, and last until the update is done."""
        if not self._config.compile:
            return function
        return torch.compile(function, dynamic=False, mode="reduce-overhead" if self.is_cuda else None)

    def update_done(self) -> None:
        if self._config.compile:
            torch.compiler.cudagraph_mark_step_begin()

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
