"""Draws from several shards as if they were one buffer.

Draws are independent and with replacement, and batch k takes them from the random stream (seed, k). A transition's key
is (shard, generation, id), so a priority update for one that was evicted, or from before a restore, can be dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..core import seeds
from ..core.errors import RunError
from ..core.spaces import Array
from . import shard_pb2 as pb
from .messages import MAX_DRAWS, pack, unpack
from .settings import ReplaySettings
from .shard import Shard
from .shard_set import ShardSet

KEY = np.dtype([("shard", "<i8"), ("generation", "<i8"), ("id", "<i8")])
Rows: TypeAlias = tuple[Sequence[bytes], Array]  # the chunks and the keys of some of a batch's rows
_Selection: TypeAlias = Array | slice
_ALL_ON_ONE_SHARD = (slice(None),)


@dataclass(frozen=True)
class PriorityUpdate:
    keys: Array
    priorities: Array


@dataclass(frozen=True)
class CompressedBatch:
    chunks: Sequence[bytes]  # empty where a row was drawn without its chunk
    offsets: Sequence[int]
    weights: Array
    keys: Array


class Sampler:
    """Picks a shard in proportion to its total mass (sum of priority^α), then a transition there by its mass."""

    def __init__(self, settings: ReplaySettings, shards: ShardSet) -> None:
        self._settings = settings
        self._shards = shards

    def update(self, pending: Sequence[PriorityUpdate]) -> None:
        for update in _merge(pending):
            self._request(update, self._rows_by_shard(np.empty(0, np.int64)), np.empty(0))

    def draw(
        self, updates: range, batch_size: int, beta: float, pending: Sequence[PriorityUpdate], with_chunks: bool
    ) -> list[CompressedBatch]:
        """Apply `pending`, then draw a batch for each of `updates`."""
        generators = [seeds.generator(self._settings.seed, seeds.Stream.REPLAY, update) for update in updates]
        which_shard, fractions = np.concatenate([rng.random((2, batch_size)) for rng in generators], axis=1)
        *earlier, last = _merge(pending) or [_NO_UPDATE]
        self.update(earlier)
        owned, replies = self._update_and_draw(last, which_shard, fractions, with_chunks)

        count = len(fractions)
        chunks, offsets = np.empty(count, object), np.empty(count, np.uint8)
        keys, masses = np.empty(count, KEY), np.ones(count)
        for index, (rows, reply) in enumerate(zip(owned, replies, strict=True)):
            ids = unpack(reply.ids, "<i8")
            chunks[rows] = np.fromiter(reply.chunks, object, len(ids)) if reply.chunks else b""
            offsets[rows] = unpack(reply.offsets, "u1")
            keys["shard"][rows] = index
            keys["generation"][rows] = reply.state.generation
            keys["id"][rows] = ids
            if self._settings.prioritized:
                masses[rows] = unpack(reply.masses, "<f8")
        batches = [slice(start, start + batch_size) for start in range(0, count, batch_size)]
        return [
            CompressedBatch(chunks[b].tolist(), offsets[b].tolist(), self._weights(masses[b], beta), keys[b])
            for b in batches
        ]

    def read(self, batches: Sequence[Rows]) -> list[Sequence[bytes]]:
        """The chunks of batches of one size, with the empty ones fetched from their shards."""
        if all(all(chunks) for chunks, _ in batches):
            return [chunks for chunks, _ in batches]
        filled = np.array([chunk for chunks, _ in batches for chunk in chunks], object)
        keys = np.concatenate([keys for _, keys in batches])
        is_missing = ~filled.astype(bool)

        def read_from(index: int) -> None:
            if len(rows := np.flatnonzero(is_missing & (keys["shard"] == index))):
                generations, ids = (pack(keys[name][rows], "<i8") for name in ("generation", "id"))
                request = pb.ReadRequest(caller=self._shards.callers[index], generations=generations, ids=ids)
                filled[rows] = np.array(list(self._shards.connections[index].call(Shard.read, request).chunks), object)

        self._shards.on_each(read_from)
        return [list(chunks) for chunks in np.split(filled, len(batches))]

    def _update_and_draw(
        self, update: PriorityUpdate, which_shard: Array, fractions: Array, with_chunks: bool
    ) -> tuple[Sequence[_Selection], list[pb.SampleReply]]:
        """Each shard's rows, and its reply."""
        if not any(state.total_mass for state in self._shards.states):
            raise RunError("replay is empty: no transition has been committed yet")
        if len(self._shards) == 1:
            return _ALL_ON_ONE_SHARD, self._request(update, _ALL_ON_ONE_SHARD, fractions, with_chunks)
        # Which shard a draw falls on depends on the totals after the update, which only the replies tell. An update
        # moves them so little that the old totals nearly always give the same answer, and then one call is enough.
        guess = self._owners(which_shard)
        owned = self._rows_by_shard(guess)
        replies = self._request(update, owned, fractions, with_chunks)
        if not np.array_equal(owners := self._owners(which_shard), guess):
            owned = self._rows_by_shard(owners)
            replies = self._request(_NO_UPDATE, owned, fractions, with_chunks)
        return owned, replies

    def _owners(self, which_shard: Array) -> Array:
        cumulative = np.cumsum([state.total_mass for state in self._shards.states])
        return np.searchsorted(cumulative / cumulative[-1], which_shard, side="right")

    def _rows_by_shard(self, owners: Array) -> Sequence[_Selection]:
        count = len(self._shards)
        if count == 1:
            return _ALL_ON_ONE_SHARD
        owners = owners % count  # a key from a run with more shards is stale wherever it goes
        return [owners == index for index in range(count)]

    def _request(
        self, update: PriorityUpdate, owned: Sequence[_Selection], fractions: Array, with_chunks: bool = True
    ) -> list[pb.SampleReply]:
        updated = self._rows_by_shard(update.keys["shard"])

        def request_from(index: int) -> pb.SampleReply:
            keys, drawn = update.keys[updated[index]], fractions[owned[index]]
            if len(drawn) == len(keys) == 0:
                return pb.SampleReply()
            request = pb.SampleRequest(
                caller=self._shards.callers[index],
                generations=pack(keys["generation"], "<i8"),
                ids=pack(keys["id"], "<i8"),
                priorities=pack(update.priorities[updated[index]], "<f8"),
                fractions=pack(drawn, "<f8"),
                without_chunks=not with_chunks,
            )
            reply = self._shards.connections[index].call(Shard.sample, request)
            self._shards.states[index] = state = pb.State()
            state.CopyFrom(reply.state)  # a reference would keep the reply's chunks alive
            return reply

        return self._shards.on_each(request_from)

    def _weights(self, masses: Array, beta: float) -> Array:
        """Importance weights: (N * P(i))^-β divided by the largest such weight, so N and the total mass cancel."""
        if self._settings.prioritized and self._settings.normalize == "memory":
            least = min(state.least_mass for state in self._shards.states)
        else:
            least = masses.min()
        weights: Array = (least / masses) ** beta
        return weights.astype(np.float32)


_NO_UPDATE = PriorityUpdate(np.empty(0, KEY), np.empty(0))


def _merge(pending: Sequence[PriorityUpdate]) -> list[PriorityUpdate]:
    """The same updates in the same order, in as few requests as possible."""
    if len(pending) <= 1:
        return list(pending)
    keys = np.concatenate([update.keys for update in pending])
    priorities = np.concatenate([update.priorities for update in pending])
    parts = [slice(start, start + MAX_DRAWS) for start in range(0, len(keys), MAX_DRAWS)]
    return [PriorityUpdate(keys[part], priorities[part]) for part in parts]
