"""Replay batches for data-parallel learners: rank 0 draws each, and every rank fetches its own rows from the shards."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
import torch

from ..core import codec
from ..core.errors import StateLost
from ..core.experience import State
from ..replay.client import Replay
from ..replay.connection import ShardLost
from ..replay.prefetch import Part
from ..replay.records.transitions import Priorities, Sample
from ..replay.sampler import KEY, CompressedBatch, Rows
from .data_parallel import DataParallel

ReadChunks: TypeAlias = Callable[[Sequence[Rows]], list[Sequence[bytes]]]  # as `Sampler.read`
_NO_SHARD = -1


class ReadFailed(StateLost):
    """Another learner could not read from a shard, which may or may not be lost."""


class ScatteringSource:
    """Rank 0's source. Before each update it tells the others of all new draws, so they can fetch ahead as it does."""

    def __init__(self, replay: Replay, parallel: DataParallel) -> None:
        self._replay = replay
        self._parallel = parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample[Any], None, None]:
        own, *others = (self._parallel.shard(batch_size, rank) for rank in range(self._parallel.size))
        drawn = deque[CompressedBatch]()
        with contextlib.closing(self._replay.samples(updates, batch_size, beta, Part(own, drawn.append))) as samples:
            for _ in updates:
                messages = [b"" for _ in others]
                try:
                    sample = next(samples)
                    new = [drawn.popleft() for _ in range(len(drawn))]
                    messages = [codec.encode({"draws": [_header(each, rows) for each in new]}) for rows in others]
                finally:  # a lost shard ends the round early, on the other ranks too
                    self._parallel.scatter(messages)
                if lost := _lost_shards(self._parallel, _NO_SHARD):
                    rank, shard = lost.popitem()
                    raise ReadFailed(
                        f"the driver reaches replay shard {shard}, but learner {rank} does not; check its address"
                    )
                yield sample
            yield from samples  # no batch is left, but the source still has priorities to send

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        self._replay.update_priorities(sample, priorities)


class ReceivingSource:
    """The source of the other ranks."""

    def __init__(
        self, read: ReadChunks, decode: Callable[[Sequence[bytes], Sequence[int]], Any], parallel: DataParallel
    ) -> None:
        self._read = read
        self._decode = decode
        self._parallel = parallel

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample[Any], None, None]:
        fetcher = ThreadPoolExecutor(1, "replay-fetch")
        fetches = deque[tuple[Future[list[Sample[Any]]], int]]()  # each batch's call, and its place there
        try:
            for _ in updates:
                if not (message := self._parallel.receive()):
                    return
                if headers := codec.decode(message)["draws"]:
                    fetches.extend(itertools.product([fetcher.submit(self._fetch, headers)], range(len(headers))))
                fetch, place = fetches.popleft()
                error = fetch.exception()
                lost = error.index if isinstance(error, ShardLost) else _NO_SHARD
                if _lost_shards(self._parallel, lost):
                    return
                yield fetch.result()[place]
        finally:
            fetcher.shutdown(cancel_futures=True)

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        """Does nothing: rank 0 has the same priorities, and sends them."""

    def _fetch(self, headers: Sequence[State]) -> list[Sample[Any]]:
        keys = [np.frombuffer(header["keys"], KEY) for header in headers]
        chunks = self._read([([b""] * len(own_keys), own_keys) for own_keys in keys])
        return [
            Sample(self._decode(own, header["offsets"]), header["weights"], own_keys)
            for header, own, own_keys in zip(headers, chunks, keys, strict=True)
        ]


def _header(batch: CompressedBatch, rows: slice) -> State:
    keys = batch.keys[rows].tobytes()
    return {"weights": batch.weights, "keys": keys, "offsets": batch.offsets[rows]}


def _lost_shards(parallel: DataParallel, own: int) -> dict[int, int]:
    """By the rank that could not read from it."""
    shards = parallel.all_gather(torch.tensor([own]), parallel.size).tolist()
    return {rank: shard for rank, shard in enumerate(shards) if shard != _NO_SHARD}
