"""The driver's side of replay: one buffer, made of several shards."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ..core.errors import InputError, RunError
from . import shard_pb2 as pb
from .connection import Connection
from .messages import MASS_BYTES, PROTOCOL_VERSION, are_priorities, chunk_format
from .prefetch import Part, Prefetcher
from .records.transitions import Priorities, Sample
from .reshard import reshard, share
from .sampler import PriorityUpdate, Sampler
from .settings import ReplaySettings
from .shard import Shard
from .shard_set import ShardSet

_CLOSE_SECONDS = 1.0


@dataclass(frozen=True)
class ShardStats:
    size: int
    bytes: int  # chunks and index
    inserted: int  # transitions ever committed
    stale_updates: int  # priority updates that came after their transition was gone
    calls: int = field(compare=False)  # the driver's calls to the shard
    call_seconds: float = field(compare=False)


class Replay:
    """The replay client. Use it from one thread; while `samples` runs, call only `update_priorities` and `stats`."""

    def __init__(self, settings: ReplaySettings, connections: Sequence[Connection]) -> None:
        if not 1 <= len(connections) <= settings.capacity:
            steps = settings.capacity * settings.record_steps
            raise InputError(f"a replay capacity of {steps} cannot be split over {len(connections)} shards")
        if settings.prioritized and settings.priority_delay_updates < 1:
            raise InputError("the priority delay must be at least 1 update")
        self._settings = settings
        self._format = chunk_format(settings)
        self._shards = ShardSet(settings.run_id, connections)
        self._prefetcher = Prefetcher(settings, Sampler(settings, self._shards))

    def open(self) -> None:
        """Claim and empty every shard. A shard that another run holds refuses."""
        self._shards.on_each(self._open)

    def close(self) -> None:
        """Release every shard that answers promptly."""

        def close(index: int) -> None:
            connection = self._shards.connections[index]
            with suppress(InputError, RunError):
                connection.call(Shard.close, pb.CloseRequest(caller=self._shards.callers[index]), _CLOSE_SECONDS)
            connection.close()

        self._shards.on_each(close)

    def replace(self, index: int, connection: Connection) -> None:
        """Swap in a restarted shard, and open it."""
        self._shards.connections[index].close()
        self._shards.connections[index].inner = connection
        self._open(index)

    def commit(self, round_index: int, turns: Sequence[tuple[int, int]] = ()) -> None:
        """Make visible what is staged for a round of lane 0, and for each (lane, round) of `turns`.

        A lane's rounds are committed in rising order, and a repeat does nothing.
        """
        highest = max(state.highest_priority for state in self._shards.states)
        others = [pb.Turn(lane=lane, round_index=index) for lane, index in turns if lane]

        def commit(index: int) -> None:
            caller = self._shards.callers[index]
            request = pb.CommitRequest(caller=caller, round_index=round_index, default_priority=highest, turns=others)
            self._shards.states[index] = self._shards.connections[index].call(Shard.commit, request)

        self._shards.on_each(commit)

    def ping(self) -> None:
        """Raises ShardLost if any shard is lost."""
        shards = self._shards
        shards.on_each(lambda i: shards.connections[i].call(Shard.sample, pb.SampleRequest(caller=shards.callers[i])))

    def stats(self) -> list[ShardStats]:
        """Each shard's stats as of its last reply, so a dead shard still shows what it held."""
        return [
            ShardStats(state.size, state.memory_bytes, state.inserted, state.stale_updates, timed.calls, timed.seconds)
            for state, timed in zip(self._shards.states, self._shards.connections, strict=True)
        ]

    def samples(
        self, updates: range, batch_size: int, beta: float, part: Part | None = None
    ) -> Generator[Sample[Any], None, None]:
        """A batch for each update. Batch k sees the priorities of batches up to k - `priority_delay_updates`."""
        return self._prefetcher.samples(updates, batch_size, beta, part)

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        """Set a batch's raw priorities. Does nothing under uniform sampling."""

        def checked() -> PriorityUpdate:
            values = np.array(priorities() if callable(priorities) else priorities, np.float64)
            if values.shape != sample.keys.shape or not are_priorities(values):
                raise RunError(f"a batch needs {len(sample.keys)} priorities, all finite and not negative")
            return PriorityUpdate(sample.keys, values)

        if self._settings.prioritized:
            self._prefetcher.update(checked)

    def export(self, index: int, start: int | None = None) -> Iterator[bytes]:
        """One shard's committed contents as pages: the header and all chunks, or only the chunks from id `start` on.

        Commit and sample nothing until the last page is read.
        """
        request = pb.ExportRequest(caller=self._shards.callers[index], cursor=start)
        while True:
            reply = self._shards.connections[index].call(Shard.export, request)
            yield reply.page
            if not reply.HasField("cursor"):
                return
            request.cursor = reply.cursor

    def export_masses(self, index: int, ids: range) -> Iterator[bytes]:
        """The masses of a shard's transitions, in parts. A chunk has to start at the first of the ids."""
        cursor = ids.start
        while self._settings.prioritized and cursor < ids.stop:
            request = pb.ExportRequest(caller=self._shards.callers[index], cursor=cursor, masses_until=ids.stop)
            page = pb.Page.FromString(self._shards.connections[index].call(Shard.export, request).page)
            yield page.masses
            cursor += len(page.masses) // MASS_BYTES

    def restore(self, saved: Sequence[Callable[[], Iterator[bytes]]], only: int | None = None) -> None:
        """Load the opened shards, or `only` one, from the exports of any number of shards.

        If the number of shards is unchanged, sampling continues exactly as if it had never stopped.
        """
        targets = range(len(self._shards)) if only is None else [only]
        if len(saved) == len(self._shards):
            pages: Iterator[tuple[int, bytes]] = ((index, page) for index in targets for page in saved[index]())
        else:
            pages = reshard([read() for read in saved], len(self._shards), self._format)
        try:
            for index, page in pages:
                if index in targets:
                    request = pb.RestoreRequest(caller=self._shards.callers[index], page=page)
                    self._shards.states[index] = self._shards.connections[index].call(Shard.restore, request)
        except DecodeError as error:
            raise RunError(f"the saved replay is damaged: {error}") from error

    def _open(self, index: int) -> None:
        request = pb.OpenRequest(
            caller=self._shards.callers[index],
            format=self._format,
            capacity=share(self._settings.capacity, index, len(self._shards)),
            prioritized=self._settings.prioritized,
            alpha=self._settings.alpha,
            track_least_mass=self._settings.normalize == "memory",
        )
        self._shards.states[index] = self._shards.connections[index].call(Shard.open, request)
        if self._shards.states[index].protocol_version != PROTOCOL_VERSION:
            raise InputError(f"replay server {index} is of another release of Joyride; start it with this run's")
