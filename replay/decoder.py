"""Turns compressed batches into arrays, on several threads where that pays.

Most of the time goes to Zstandard, which runs without the interpreter lock.
"""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from ..core.machine import usable_cpus
from .settings import ReplaySettings

_MAX_THREADS = 4
# Of decompressed chunks. With less, handing the work to a thread costs more than it saves.
_PART_BYTES = 1 << 20
_PART_BYTES_WITHOUT_SPARE_CORES = 6 << 20

# The parts of one batch. Each gives the whole batch, which is complete once all are done.
Decoding: TypeAlias = list[Future[Any]]


class Decoder:
    def __init__(self, settings: ReplaySettings) -> None:
        spare_cores = usable_cpus() // 2  # the rest are the learner's and the actors'
        self.threads = min(max(2, spare_cores), _MAX_THREADS)
        has_spare_cores = spare_cores >= self.threads
        self._own = _ThreadsReader(settings)
        part_bytes = _PART_BYTES if has_spare_cores else _PART_BYTES_WITHOUT_SPARE_CORES
        self._part_rows = math.ceil(part_bytes / self._own.reader.max_plain_bytes)
        # Priorities let few batches be drawn ahead, so the threads share each one. Otherwise each takes its own.
        self._max_parts = self.threads if settings.prioritized and has_spare_cores else 1
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="replay-decode")

    def start(self, chunks: Sequence[bytes], offsets: Sequence[int], if_small: Executor | None) -> Decoding:
        """A small batch is left to `if_small`, or without that is decoded at once."""
        count = min(len(chunks) // self._part_rows, self._max_parts)
        if count > 1:
            records = self._own.reader.empty(len(chunks))
            edges = [len(chunks) * part // count for part in range(count + 1)]
            parts = map(slice, edges, edges[1:])
            return [self._pool.submit(self._fill, records, rows, chunks, offsets) for rows in parts]
        if executor := self._pool if count else if_small:
            return [executor.submit(self._gather, chunks, offsets)]
        done = Future[Any]()
        done.set_result(self._gather(chunks, offsets))
        return [done]

    def _gather(self, chunks: Sequence[bytes], offsets: Sequence[int]) -> Any:
        return self._own.reader.gather(chunks, offsets)

    def _fill(self, records: Any, rows: slice, chunks: Sequence[bytes], offsets: Sequence[int]) -> Any:
        self._own.reader.fill(records._make(array[rows] for array in records), chunks[rows], offsets[rows])
        return records


class _ThreadsReader(threading.local):
    def __init__(self, settings: ReplaySettings) -> None:
        self.reader = settings.reader()
