"""Replay batches for data-parallel learners: rank 0 samples each batch and broadcasts it to the other ranks."""

import contextlib
from collections.abc import Generator

import numpy as np
import torch

from ..core.spaces import Array, Spaces
from ..core.transitions import Priorities, Sample, Source, Transitions
from .data_parallel import DataParallel


class BroadcastingSource:
    """Rank 0's source: samples from replay and broadcasts each batch."""

    def __init__(self, source: Source, parallel: DataParallel) -> None:
        self._source, self._parallel = source, parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample, None, None]:
        with contextlib.closing(self._source.samples(updates, batch_size, beta)) as samples:
            for _ in updates:
                sample = None
                try:
                    sample = next(samples)
                finally:  # a lost shard ends the round early, on the other ranks too
                    self._parallel.broadcast(torch.tensor([int(sample is not None)]))
                for array in _arrays(sample):
                    self._parallel.broadcast(torch.from_numpy(array))
                yield sample
            yield from samples  # no batch is left, but the source still has priorities to send

    def update_priorities(self, sample: Sample, priorities: Priorities) -> None:
        self._source.update_priorities(sample, priorities)


class ReceivingSource:
    """The source of the other ranks: receives rank 0's batches."""

    def __init__(self, spaces: Spaces, parallel: DataParallel) -> None:
        self._spaces, self._parallel = spaces, parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample, None, None]:
        spaces, has_batch = self._spaces, torch.tensor([0])
        for _ in updates:
            self._parallel.broadcast(has_batch)
            if not has_batch:
                return
            before, after = np.empty((2, batch_size, spaces.stack, *spaces.frame_shape), spaces.frame_dtype)
            returns, discounts, weights = np.empty((3, batch_size), np.float32)
            transitions = Transitions(before, np.empty(batch_size, np.int64), returns, discounts, after)
            sample = Sample(transitions, weights, keys=np.empty(0))
            for array in _arrays(sample):
                self._parallel.broadcast(torch.from_numpy(array))
            yield sample

    def update_priorities(self, sample: Sample, priorities: Priorities) -> None:
        """Does nothing: rank 0 has the same priorities, and sends them."""


def _arrays(sample: Sample) -> list[Array]:
    return [*sample.transitions, sample.weights]
