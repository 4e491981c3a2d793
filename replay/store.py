"""A first-in first-out ring of transitions that stay inside their compressed chunks."""

import sys
from collections.abc import Sequence

import numpy as np

from ..core.spaces import Array

_CHUNK_OVERHEAD_BYTES = sys.getsizeof(b"") + 16  # the object's header and the allocator's


class ChunkStore:
    """A ring buffer of transitions. An id counts the transitions added before, and its slot is id % capacity.

    Each slot refers to its chunk, so a chunk is freed when the last of its transitions is overwritten.
    """

    def __init__(self, capacity: int, first_id: int = 0) -> None:
        self.capacity = capacity
        self.oldest_id = self.end_id = first_id
        self._chunks = np.full(capacity, b"", object)
        self._offsets = np.zeros(capacity, np.uint8)
        self._ends_chunk = np.zeros(capacity, bool)
        self.nbytes = self._chunks.nbytes + self._offsets.nbytes + self._ends_chunk.nbytes
        self.largest_chunk_bytes = 0  # ever added

    def __len__(self) -> int:
        return self.end_id - self.oldest_id

    def add(self, chunks: Sequence[bytes], lengths: Array) -> Array:
        """Append chunks, overwriting the oldest transitions. Returns the slots of the new transitions that fit."""
        lengths = lengths.astype(np.int64)
        count = int(lengths.sum())
        kept = np.arange(max(0, count - self.capacity), count)
        owners = np.repeat(np.arange(len(chunks)), lengths)[kept]
        offsets = kept - (lengths.cumsum() - lengths)[owners]
        slots = (self.end_id + kept) % self.capacity
        self.nbytes -= self._bytes_ending_in(slots)
        self._chunks[slots] = np.array(chunks, object)[owners]
        self._offsets[slots] = offsets
        self._ends_chunk[slots] = offsets == lengths[owners] - 1
        self.nbytes += self._bytes_ending_in(slots)
        self.largest_chunk_bytes = max([self.largest_chunk_bytes, *map(len, chunks)])
        self.end_id += count
        self.oldest_id = max(self.oldest_id, self.end_id - self.capacity)
        return slots

    def locate(self, ids: Array) -> tuple[list[bytes], Array]:
        """Each transition's chunk, and its offset there."""
        slots = ids % self.capacity
        return self._chunks[slots].tolist(), self._offsets[slots]

    def ids_in(self, slots: Array) -> Array:
        ids: Array = self.oldest_id + (slots - self.oldest_id) % self.capacity
        return ids

    def holds(self, ids: Array) -> Array:
        return (self.oldest_id <= ids) & (ids < self.end_id)

    @property
    def oldest_chunk_id(self) -> int:
        """The id at which the oldest chunk starts. Its first transitions may be evicted already."""
        return self.oldest_id - int(self._offsets[self.oldest_id % self.capacity])

    def starts_chunk(self, start_id: int) -> bool:
        if self.oldest_id < start_id < self.end_id:
            return bool(self._offsets[start_id % self.capacity] == 0)
        return start_id == self.oldest_chunk_id and len(self) > 0

    def read(self, start_id: int, max_bytes: int) -> tuple[list[bytes], Array]:
        """Complete chunks and their lengths, from the chunk at `start_id` on, until their size passes `max_bytes`."""
        # The count is bounded too, for chunks that compress to almost nothing.
        slots = np.arange(max(start_id, self.oldest_id), min(self.end_id, start_id + 2**15)) % self.capacity
        last_slots = slots[self._ends_chunk[slots]]
        chunks = self._chunks[last_slots].tolist()
        count = int(np.searchsorted(np.cumsum([len(chunk) for chunk in chunks]), max_bytes)) + 1
        return chunks[:count], self._offsets[last_slots[:count]] + 1

    def _bytes_ending_in(self, slots: Array) -> int:
        chunks = self._chunks[slots[self._ends_chunk[slots]]]
        return sum(map(len, chunks)) + len(chunks) * _CHUNK_OVERHEAD_BYTES
