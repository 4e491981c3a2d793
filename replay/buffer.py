"""The committed contents of one shard: transitions, their priorities, and how to draw from them."""

import secrets
from collections.abc import Sequence

import numpy as np

from ..core.spaces import Array
from . import shard_pb2 as pb
from .messages import PROTOCOL_VERSION
from .store import ChunkStore
from .tree import MinTree, SumTree

PRIORITY_FLOOR = 1e-6  # keeps every transition reachable, and its importance weight finite
FIRST_PRIORITY = 1.0


class Buffer:
    """Samples transitions uniformly, or in proportion to their mass: the scaled priority^α (Schaul et al., 2016)."""

    def __init__(self, options: pb.OpenRequest, saved: pb.Header | None = None) -> None:
        self.store = ChunkStore(options.capacity, saved.first_id if saved else 0)
        self.stale_updates = saved.stale_updates if saved else 0
        self.highest_priority = saved.highest_priority if saved else FIRST_PRIORITY
        # Random, because a restarted process cannot continue its predecessor's count. Sampling does not depend on it.
        self._generation = secrets.randbits(63)
        self._alpha = options.alpha
        self._sums = SumTree(options.capacity) if options.prioritized else None
        self._minima = MinTree(options.capacity) if options.prioritized and options.track_least_mass else None
        self._trees = [tree for tree in (self._sums, self._minima) if tree]

    def add(self, chunks: Sequence[bytes], lengths: Array, priorities: Array) -> None:
        self.add_saved(chunks, lengths, self._to_masses(priorities))

    def add_saved(self, chunks: Sequence[bytes], lengths: Array, masses: Array) -> None:
        slots = self.store.add(chunks, lengths)
        for tree in self._trees:
            tree.set(slots, masses[-len(slots) :])

    def holds(self, generations: Array, ids: Array) -> Array:
        live: Array = (generations == self._generation) & self.store.holds(ids)
        return live

    def update(self, generations: Array, ids: Array, priorities: Array) -> None:
        """Sets new priorities. Updates for evicted transitions are dropped and counted."""
        live = self.holds(generations, ids)
        slots, masses = ids[live] % self.store.capacity, self._to_masses(priorities[live])
        self.stale_updates += len(ids) - len(slots)
        for tree in self._trees:
            tree.set(slots, masses)

    def draw(self, fractions: Array) -> Array:
        """The ids at these fractions of the total mass."""
        if self._sums:
            return self.store.ids_in(self._sums.find(fractions * self._sums.root))
        size = len(self.store)
        ids: Array = self.store.oldest_id + np.minimum((fractions * size).astype(np.int64), size - 1)
        return ids

    def masses(self, ids: Array) -> Array:
        """The transitions' masses. Empty under uniform sampling."""
        return self._sums.get(ids % self.store.capacity) if self._sums else np.empty(0)

    def state(self) -> pb.State:
        return pb.State(
            size=len(self.store),
            memory_bytes=self.store.nbytes + sum(tree.nbytes for tree in self._trees),
            inserted=self.store.end_id,
            stale_updates=self.stale_updates,
            total_mass=self._sums.root if self._sums else len(self.store),
            least_mass=self._minima.root if self._minima else np.inf,
            highest_priority=self.highest_priority,
            generation=self._generation,
            protocol_version=PROTOCOL_VERSION,
        )

    def _to_masses(self, priorities: Array) -> Array:
        """Converts raw priorities to masses, and tracks the highest priority seen."""
        self.highest_priority = float(priorities.max(initial=self.highest_priority))
        masses: Array = np.maximum(priorities, PRIORITY_FLOOR) ** self._alpha
        return masses
