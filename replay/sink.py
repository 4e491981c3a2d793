"""The actors' side of replay."""

import time
from collections.abc import Iterator, Sequence

from ..core.errors import warn
from . import shard_pb2 as pb
from .connection import DEADLINE_SECONDS, Connection, ShardLost
from .messages import PAGE_BYTES, pack
from .records.chunks import Chunk
from .settings import ReplaySettings
from .shard import Shard


class ShardedSink:
    def __init__(self, settings: ReplaySettings, connections: Sequence[Connection]) -> None:
        self._run_id = settings.run_id
        self._connections = list(connections)
        self._backoff_until = [0.0] * len(connections)

    def insert(self, round_index: int, chunks: Sequence[Chunk], lane: int = 0) -> None:
        """Stage chunks under their round. A lost shard's share is dropped: the driver finds out when it commits."""
        for index, connection in enumerate(self._connections):
            if (started := time.monotonic()) < self._backoff_until[index]:
                continue
            caller = pb.Caller(run_id=self._run_id, shard=index)
            # Each environment's chunks go round-robin, so even a single environment fills all shards evenly.
            share = [chunk for chunk in chunks if (chunk.env + chunk.sequence) % len(self._connections) == index]
            try:
                for part in _split(share):
                    request = pb.InsertRequest(caller=caller, round_index=round_index, chunks=part, lane=lane)
                    connection.call(Shard.insert, request)
            except ShardLost as error:
                # Back off, so that requests queued before the shard was replaced do not each wait for a timeout.
                if (waited := time.monotonic() - started) >= DEADLINE_SECONDS:
                    self._backoff_until[index] = time.monotonic() + waited
                # The only sign of trouble if the shard is healthy and only this actor cannot reach it.
                warn(f"dropped chunks of round {round_index}: {error}")


def _split(chunks: Sequence[Chunk]) -> Iterator[list[pb.Chunk]]:
    """The chunks as messages, in parts that each fit a request."""
    part, size = [], 0
    for chunk in chunks:
        priorities = None if chunk.priorities is None else pack(chunk.priorities, "<f8")
        part.append(
            pb.Chunk(env=chunk.env, sequence=chunk.sequence, length=len(chunk), data=chunk.data, priorities=priorities)
        )
        size += len(chunk.data)
        if size >= PAGE_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part
