"""Sets torch's process-wide state for a while, and puts it back."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np
import torch

from ..core import seeds

_GENERATOR_LOCK = threading.RLock()  # all threads share torch's generator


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


@contextlib.contextmanager
def acting() -> Iterator[None]:
    """For a policy's step: no gradients, and one thread, so that results do not depend on the actor's machine."""
    if torch.get_default_dtype() is torch.float32 and torch.get_num_threads() == 1:  # the quick way, taken each step
        with torch.inference_mode():
            yield
    else:
        with torch_threads(1), torch_defaults(), torch.inference_mode():
            yield


@contextlib.contextmanager
def torch_seeded(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's own generators, from which initial weights and dropout are drawn."""
    seed, gpus = seeds.draw_seed(rng), [device] if device and device.type == "cuda" else []
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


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
