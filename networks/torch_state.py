"""Sets torch's process-wide state, or a network's mode, for a while, and puts it back."""

import contextlib
import inspect
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic
from torch import nn

from ..core import seeds
from ..core.errors import InputError

_GENERATOR_LOCK = threading.RLock()  # all threads share torch's generator
_ACTING = 1, torch.float32


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The thread count decides the order of sums, and so the last bit of every result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def torch_defaults() -> Iterator[None]:
    """Torch's own dtype and gradient mode, whatever an environment or the calling program has made of them."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False):  # which also turns gradients on
            yield
    finally:
        torch.set_default_dtype(dtype)


class acting:
    """For a policy's step: no gradients, and one thread, so that results do not depend on the actor's machine.

    A class, since generators would take longer than a small network's pass.
    """

    def __enter__(self) -> None:
        self._before = torch.get_num_threads(), torch.get_default_dtype()
        if self._before != _ACTING:
            _set_threads_and_dtype(*_ACTING)
        self._mode = torch._C._InferenceMode(True)
        self._mode.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._mode.__exit__(*error)
        if self._before != _ACTING:
            _set_threads_and_dtype(*self._before)


def _set_threads_and_dtype(threads: int, dtype: torch.dtype) -> None:
    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype)


def uncompiled() -> contextlib.AbstractContextManager[None]:
    """Runs compiled code eagerly. Until the compiler is imported there is none, and importing it takes a second."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()


@contextlib.contextmanager
def cuda_switches(deterministic: bool) -> Iterator[None]:
    """All that decides which kernels CUDA runs, so that a calling program cannot change the bits."""
    with _tensor_float_32(), _determinism(deterministic):
        yield


@contextlib.contextmanager
def _tensor_float_32() -> Iterator[None]:
    """Torch's default has it for convolutions, but not for matrix products."""
    matmul = torch.backends.cuda.matmul
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = matmul.fp32_precision, convolutions.fp32_precision
    # The older switch also sets the newer one. The compiler reads both, and raises if they disagree.
    matmul.allow_tf32 = True
    convolutions.fp32_precision = "tf32"
    try:
        yield
    finally:
        matmul.allow_tf32 = before[0] == "tf32"
        matmul.fp32_precision, convolutions.fp32_precision = before


@contextlib.contextmanager
def _determinism(on: bool) -> Iterator[None]:
    cudnn = torch.backends.cudnn
    memory = torch.utils.deterministic
    before = torch.are_deterministic_algorithms_enabled(), cudnn.benchmark, memory.fill_uninitialized_memory  # type: ignore[attr-defined]
    if on:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this
    torch.use_deterministic_algorithms(on)
    cudnn.benchmark = not on
    # Nothing here reads memory before writing it, and filling it would add a kernel launch to most operations.
    memory.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    except RuntimeError as error:
        if not (found := re.search(r"(\S+) does not have a deterministic implementation", str(error))):
            raise
        raise InputError(
            f"the network or the loss uses {found[1]}, which has no deterministic form on CUDA. Replace that layer, or "
            "set learner.deterministic=false, after which runs no longer repeat bit for bit"
        ) from None
    finally:
        torch.use_deterministic_algorithms(before[0])
        cudnn.benchmark, memory.fill_uninitialized_memory = before[1:]  # type: ignore[attr-defined]


@contextlib.contextmanager
def torch_seeded(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's own generators, from which initial weights and dropout are drawn."""
    seed = seeds.draw_seed(rng)
    gpus = [device] if device and device.type == "cuda" else []
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


@contextlib.contextmanager
def cuda_seeded(seed: int) -> Iterator[None]:
    """For the current GPU's generator, which a graph reads anew at each replay."""
    outer = torch.cuda.get_rng_state()
    torch.cuda.manual_seed(seed)
    try:
        yield
    finally:
        torch.cuda.set_rng_state(outer)


@contextlib.contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """As actors run it: with no dropout, and a batch norm's running statistics."""
    was_training = network.training
    frozen = [layer for layer in network.modules() if not layer.training]
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)
        for layer in frozen:
            layer.training = False


def has_training_mode(network: nn.Module) -> bool:
    """Whether a method of one of its layers reads `training`, as dropout and batch norm do."""
    classes = {cls for layer in network.modules() for cls in type(layer).__mro__} - {nn.Module}
    methods = [inspect.unwrap(member) for cls in classes for member in vars(cls).values() if inspect.isfunction(member)]
    return any("training" in method.__code__.co_names for method in methods if inspect.isfunction(method))


class TorchStream:
    """A state of torch's CPU generator, for code whose draws alternate with those of other code."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._state = torch.Generator().manual_seed(seeds.draw_seed(rng)).get_state()

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        with _GENERATOR_LOCK:
            outer = torch.get_rng_state()
            torch.set_rng_state(self._state)
            try:
                yield
            finally:
                self._state = torch.get_rng_state()
                torch.set_rng_state(outer)
