"""Where the learner computes."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.errors import InputError, warn
from ..core.machine import GPU_LEARNER_CORES
from ..core.protocols import Arguments, Module, Result
from ..core.sections import LearnerConfig
from ..core.spaces import Array, Spaces
from ..core.stopwatch import timing
from ..networks import trees
from ..networks.graphs import Capturing, Graphs
from ..networks.torch_state import cuda_switches, torch_defaults, torch_threads
from .wrapper import wrapped

_FEWEST_PARAMETERS_FOR_GPU = 250_000  # a smaller vector network takes less time to compute than its kernels to launch
_ALIGNMENT = 512  # bytes, as CUDA's allocator aligns: which kernel runs can depend on it


def wants_gpu(choice: str, network: nn.Module, spaces: Spaces) -> bool:
    """Takes `layout.device`."""
    if choice == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda needs 1 GPU, and torch finds none here; `joyride doctor` says why")
    is_tiny = not spaces.has_planes and sum(each.numel() for each in network.parameters()) < _FEWEST_PARAMETERS_FOR_GPU
    return choice == "cuda" or (choice == "auto" and not is_tiny and torch.cuda.is_available())


class Device:
    def __init__(self, config: LearnerConfig, gpu: int | None) -> None:
        self._config = config
        self.is_cuda = gpu is not None
        self.torch = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
        self.name = f"{self.torch} ({torch.cuda.get_device_name(self.torch)})" if self.is_cuda else "cpu"
        self.threads = min(config.threads, GPU_LEARNER_CORES) if self.is_cuda else config.threads
        self._uploads = torch.cuda.Stream(self.torch) if self.is_cuda else None
        self._stream = torch.cuda.Stream(self.torch) if self.is_cuda else None  # the default one cannot be captured

    @property
    def is_plain_cpu(self) -> bool:
        return not (self.is_cuda or self._config.bfloat16 or self._config.compile)

    @property
    def memory_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.torch) if self.is_cuda else 0

    def upload(self, array: Array) -> Tensor:
        return self.upload_all([array])[0]

    def upload_all(self, arrays: Sequence[Array]) -> list[Tensor]:
        """In one copy, and with their dtypes, so pixels cross as bytes. From pinned memory, on a stream of its own, the
        copy overlaps with the host's work and with earlier updates."""
        if self._uploads is None or not arrays:
            return [torch.from_numpy(np.require(array, requirements=["C", "W"])) for array in arrays]
        with timing("transfer"):
            return self._copy_to_gpu(arrays, self._uploads)

    def _copy_to_gpu(self, arrays: Sequence[Array], uploads: torch.cuda.Stream) -> list[Tensor]:
        padded_sizes = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in arrays]
        *starts, size = itertools.accumulate(padded_sizes, initial=0)
        places = [slice(start, start + array.nbytes) for start, array in zip(starts, arrays, strict=True)]
        pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        dtypes = []
        for place, array in zip(places, arrays, strict=True):
            staged = pinned.numpy()[place].view(array.dtype).reshape(array.shape)
            staged[...] = array
            dtypes.append(torch.from_numpy(staged).dtype)
        computing = torch.cuda.current_stream(self.torch)
        with torch.cuda.stream(uploads):
            packed = pinned.to(self.torch, non_blocking=True)
        computing.wait_stream(uploads)
        packed.record_stream(computing)
        return [packed[at].view(dtype).view(a.shape) for at, dtype, a in zip(places, dtypes, arrays, strict=True)]

    def graphs(self, what: str) -> Graphs | None:
        """None on a CPU."""
        return Graphs(Capturing(what, warn, self._config.graphs), self.torch) if self.is_cuda else None

    def wrap(self, network: Module, only_if: Callable[[], bool] = lambda: True) -> Module:
        """The network as `learner.bfloat16` and `learner.compile` have it run."""
        if not (self._config.bfloat16 or self._config.compile):
            return network

        def in_bfloat16(*arguments: Any, **options: Any) -> Any:
            with self.autocast():
                return _as_float32(network.forward(*arguments, **options))

        configured = self._compile(in_bfloat16 if self._config.bfloat16 else network.forward)

        def forward(*arguments: Any, **options: Any) -> Any:
            chosen = configured if only_if() else network.forward
            return chosen(*arguments, **options)

        return wrapped(network, forward)

    def compiled(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """Under `learner.compile`. Floats become tensors, or each value of a schedule would be compiled anew."""
        compiled: Callable[..., Result] = self._compile(function)

        def as_tensor(leaf: Any) -> Any:
            return torch.full((), leaf, device=self.torch) if isinstance(leaf, float) else leaf

        def with_tensors(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            return compiled(*trees.map_leaves(as_tensor, arguments), **options)

        return with_tensors if self._config.compile else function

    def _compile(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        return torch.compile(function, dynamic=False) if self._config.compile else function

    def eager(self) -> contextlib.AbstractContextManager[None]:
        return torch.compiler.set_stance("force_eager") if self._config.compile else nullcontext()

    def autocast(self) -> torch.autocast:
        # Uncached, as a weight that is first cast under no_grad would otherwise get no gradient.
        return torch.autocast(self.torch.type, torch.bfloat16, enabled=self._config.bfloat16, cache_enabled=False)

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        """Sets torch's process-wide switches for the learner, and puts them back."""
        on_gpu = nullcontext() if self._stream is None else self._on_gpu(self._stream)
        with torch_threads(self.threads), torch_defaults(), on_gpu:
            yield

    @contextlib.contextmanager
    def _on_gpu(self, stream: torch.cuda.Stream) -> Iterator[None]:
        """On a stream that keeps in order with the caller's."""
        outer = torch.cuda.current_stream(self.torch)
        stream.wait_stream(outer)
        try:
            with cuda_switches(self._config.deterministic), torch.cuda.stream(stream):
                yield
        finally:
            outer.wait_stream(stream)


def _as_float32(output: Any) -> Any:
    if type(output) is tuple:
        return tuple(map(_as_float32, output))
    return output.float() if isinstance(output, Tensor) and output.dtype == torch.bfloat16 else output
