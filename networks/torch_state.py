"""Sets torch's process-wide state for a while, and puts it back."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from ..core import seeds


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
def torch_seeded(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's own generators, from which initial weights and dropout are drawn."""
    seed, gpus = seeds.draw_seed(rng), [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


class TorchStream:
    """A state of torch's CPU generator, for code whose draws alternate with those of other code."""

    def __init__(self, rng: np.random.Generator) -> None:
        """Draws nothing from `rng`."""
        self._state = torch.Generator().manual_seed(seeds.draw_seed(rng.spawn(1)[0])).get_state()

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        outer = torch.get_rng_state()
        torch.set_rng_state(self._state)
        try:
            yield
        finally:
            self._state = torch.get_rng_state()
            torch.set_rng_state(outer)
