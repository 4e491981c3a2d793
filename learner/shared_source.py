"""Replay batches for data-parallel learners: rank 0 draws each, and sends every rank its rows, still compressed."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol

import numpy as np

from ..core.transitions import Priorities, Sample, Source
from .data_parallel import DataParallel


class _Replay(Source, Protocol):
    def samples(
        self, updates: range, batch_size: int, beta: float, rows: slice = ...
    ) -> Generator[Sample[Any], None, None]: ...


class ScatteringSource:
    """Rank 0's source."""

    def __init__(self, replay: _Replay, parallel: DataParallel) -> None:
        self._replay, self._parallel = replay, parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample[Any], None, None]:
        own, *others = (self._parallel.shard(batch_size, rank) for rank in range(self._parallel.size))
        with contextlib.closing(self._replay.samples(updates, batch_size, beta, own)) as samples:
            for _ in updates:
                messages = [b"" for _ in others]
                try:
                    sample = next(samples)
                    messages = [_message(sample, rows) for rows in others]
                finally:  # a lost shard ends the round early, on the other ranks too
                    self._parallel.scatter(messages)
                yield sample
            yield from samples  # no batch is left, but the source still has priorities to send

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        self._replay.update_priorities(sample, priorities)


class ReceivingSource:
    """The source of the other ranks."""

    def __init__(self, decode: Callable[[Sequence[bytes], Sequence[int]], Any], parallel: DataParallel) -> None:
        self._decode, self._parallel = decode, parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample[Any], None, None]:
        rows = self._parallel.shard(batch_size)
        for _ in updates:
            if not (message := self._parallel.receive()):
                return
            weights = np.frombuffer(message, np.float32, batch_size)
            table = np.frombuffer(message, np.int32, 2 * (rows.stop - rows.start), weights.nbytes)
            offsets, sizes = table.reshape(2, -1).tolist()
            edges = itertools.accumulate(sizes, initial=weights.nbytes + table.nbytes)
            chunks = [message[start:stop] for start, stop in itertools.pairwise(edges)]
            yield Sample(self._decode(chunks, offsets), weights, keys=np.empty(0))

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        """Does nothing: rank 0 has the same priorities, and sends them."""


def _message(sample: Sample[Any], rows: slice) -> bytes:
    table = np.array([sample.offsets[rows], list(map(len, sample.chunks[rows]))], np.int32)
    return b"".join([sample.weights.tobytes(), table.tobytes(), *sample.chunks[rows]])
