"""Replay batches for data-parallel learners: rank 0 samples each batch and broadcasts it to the other ranks."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.transitions import Priorities, Sample, Sequences, Source, Transitions
from .data_parallel import DataParallel


class BroadcastingSource:
    """Rank 0's source: samples from replay and broadcasts each batch."""

    def __init__(self, source: Source, parallel: DataParallel) -> None:
        self._source, self._parallel = source, parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample[Any], None, None]:
        with contextlib.closing(self._source.samples(updates, batch_size, beta)) as samples:
            for _ in updates:
                sample = None
                try:
                    sample = next(samples)
                finally:  # a lost shard ends the round early, on the other ranks too
                    self._parallel.broadcast(torch.tensor([int(sample is not None)]))
                for data in _bytes_of(sample):
                    self._parallel.broadcast(data)
                yield sample
            yield from samples  # no batch is left, but the source still has priorities to send

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        self._source.update_priorities(sample, priorities)


class ReceivingSource:
    """The source of the other ranks: receives rank 0's batches."""

    def __init__(self, empty: Callable[[int], Transitions | Sequences], parallel: DataParallel) -> None:
        self._empty: Callable[[int], Any] = empty
        self._parallel = parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample[Any], None, None]:
        has_batch = torch.tensor([0])
        for _ in updates:
            self._parallel.broadcast(has_batch)
            if not has_batch:
                return
            sample = Sample(self._empty(batch_size), np.empty(batch_size, np.float32), keys=np.empty(0))
            for data in _bytes_of(sample):
                self._parallel.broadcast(data)
            yield sample

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        """Does nothing: rank 0 has the same priorities, and sends them."""


def _bytes_of(sample: Sample[Any]) -> list[Tensor]:
    return [torch.from_numpy(array.view(np.uint8)) for array in (*sample.records, sample.weights) if array.nbytes]
