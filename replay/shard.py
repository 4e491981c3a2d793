"""One shard of replay: a method for each call of shard.proto. Each checks its whole request before it acts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError

from ..core.machine import usable_memory
from ..core.spaces import Array, Spaces
from . import shard_pb2 as pb
from .buffer import Buffer
from .messages import (
    MASS_BYTES,
    MAX_DRAWS,
    MAX_PRIORITY,
    MAX_REPLY_BYTES,
    MAX_REQUEST_BYTES,
    PAGE_BYTES,
    PAGE_VERSION,
    Refusal,
    are_priorities,
    pack,
    unpack,
)
from .records.chunks import Chunk, ChunkReader, MalformedChunk, RecordReader
from .settings import transition_bytes
from .staging import MAX_LANE, Staging


@dataclass
class _Run:
    """A shard's state for the run that holds it."""

    options: pb.OpenRequest
    reader: RecordReader
    staging: Staging
    buffer: Buffer


class Shard:
    """A thread-safe replay shard. A request that cannot be served raises Refusal."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run: _Run | None = None

    def open(self, request: pb.OpenRequest) -> pb.State:
        reader = _check_options(request)
        with self._lock:
            self._refuse_other_runs(request.caller)
            self._run = _Run(request, reader, Staging(), Buffer(request))
            return self._run.buffer.state()

    def close(self, request: pb.CloseRequest) -> pb.State:
        with self._lock:
            self._refuse_other_runs(request.caller)
            self._run = None
            return pb.State()

    def insert(self, request: pb.InsertRequest) -> pb.State:
        with self._serving(request.caller) as run:
            chunks = []
            for chunk in request.chunks:
                data = chunk.data
                run.reader.check(data, chunk.length)
                priorities = _priorities(chunk.priorities, chunk.length) if chunk.HasField("priorities") else None
                chunks.append(Chunk(chunk.env, chunk.sequence, chunk.length, data, priorities))
            _require(request.lane <= MAX_LANE, f"a lane is at most {MAX_LANE:,}")
            run.staging.stage(request.lane, request.round_index, chunks)
            return run.buffer.state()

    def commit(self, request: pb.CommitRequest) -> pb.State:
        with self._serving(request.caller) as run:
            default = request.default_priority
            _require(0 <= default <= MAX_PRIORITY, f"{default} is not a priority")
            turns = [(0, request.round_index), *((turn.lane, turn.round_index) for turn in request.turns)]
            _require(max(turns)[0] <= MAX_LANE, f"a lane is at most {MAX_LANE:,}")
            if chunks := [chunk for turn in turns for chunk in run.staging.commit(*turn)]:
                priorities = [np.full(len(c), default) if c.priorities is None else c.priorities for c in chunks]
                lengths = np.array([len(chunk) for chunk in chunks])
                run.buffer.add([chunk.data for chunk in chunks], lengths, np.concatenate(priorities))
            return run.buffer.state()

    def sample(self, request: pb.SampleRequest) -> pb.SampleReply:
        with self._serving(request.caller) as run:
            buffer = run.buffer
            priorities = _priorities(request.priorities)
            generations = unpack(request.generations, "<i8", len(priorities))
            updated_ids = unpack(request.ids, "<i8", len(priorities))
            fractions = unpack(request.fractions, "<f8")
            _require(max(len(fractions), len(priorities)) <= MAX_DRAWS, f"more than {MAX_DRAWS} draws or updates")
            if len(fractions):
                _require(fractions.min() >= 0 and fractions.max() <= 1, "fractions must lie between 0 and 1")
                if len(buffer.store) == 0:
                    raise Refusal("FAILED_PRECONDITION", "there is nothing to sample yet")
                _require_room(buffer, len(fractions))

            if len(priorities):
                buffer.update(generations, updated_ids, priorities)
            if len(fractions) == 0:
                return pb.SampleReply(state=buffer.state())
            ids = buffer.draw(fractions)
            chunks, offsets = buffer.store.locate(ids)
            return pb.SampleReply(
                state=buffer.state(),
                chunks=[] if request.without_chunks else chunks,
                offsets=pack(offsets, "u1"),
                ids=pack(ids, "<i8"),
                masses=pack(buffer.masses(ids), "<f8"),
            )

    def read(self, request: pb.ReadRequest) -> pb.ReadReply:
        with self._serving(request.caller) as run:
            ids = unpack(request.ids, "<i8")
            _require(len(ids) <= MAX_DRAWS, f"more than {MAX_DRAWS} draws")
            _require_room(run.buffer, len(ids))
            if not run.buffer.holds(unpack(request.generations, "<i8", len(ids)), ids).all():
                raise Refusal("NOT_FOUND", "it no longer holds what was drawn from it")
            return pb.ReadReply(chunks=run.buffer.store.locate(ids)[0])

    def export(self, request: pb.ExportRequest) -> pb.ExportReply:
        with self._serving(request.caller) as run:
            buffer, store = run.buffer, run.buffer.store
            if request.HasField("masses_until"):
                _require(store.oldest_chunk_id <= request.cursor <= request.masses_until <= store.end_id, "no such ids")
                cursor = min(request.masses_until, request.cursor + PAGE_BYTES // MASS_BYTES)
                page = pb.Page(masses=pack(buffer.masses(np.arange(request.cursor, cursor)), "<f8"))
            elif request.HasField("cursor"):
                _require(store.starts_chunk(request.cursor), "no chunk starts at the cursor")
                chunks, lengths = store.read(request.cursor, PAGE_BYTES)
                cursor = request.cursor + int(lengths.sum())
                # An evicted start of the oldest chunk gets the masses now in its slots, and is overwritten on restore.
                masses = buffer.masses(np.arange(request.cursor, cursor))
                page = pb.Page(chunks=chunks, lengths=pack(lengths, "u1"), masses=pack(masses, "<f8"))
            else:
                cursor = store.oldest_chunk_id
                header = pb.Header(
                    version=PAGE_VERSION,
                    format=run.options.format,
                    first_id=cursor,
                    end_id=store.end_id,
                    stale_updates=buffer.stale_updates,
                    highest_priority=buffer.highest_priority,
                )
                page = pb.Page(header=header)
            return pb.ExportReply(page=page.SerializeToString(), cursor=cursor if cursor < store.end_id else None)

    def restore(self, request: pb.RestoreRequest) -> pb.State:
        with self._serving(request.caller) as run:
            page = pb.Page.FromString(request.page)
            if page.HasField("header"):
                _check_header(page.header, run.options)
                run.buffer = Buffer(run.options, page.header)
                run.staging.committed_rounds.clear()
                return run.buffer.state()
            chunks = list(page.chunks)
            lengths = unpack(page.lengths, "u1", len(chunks))
            for data, length in zip(chunks, lengths.tolist(), strict=True):
                # The chunks were checked in full on insert, and decompressing them again would dominate a restore.
                run.reader.check_envelope(data, length)
            masses = _priorities(page.masses, int(lengths.sum()) if run.options.prioritized else 0)
            _require(bool(masses.all()), "a saved mass is 0")
            run.buffer.add_saved(chunks, lengths, masses)
            return run.buffer.state()

    def state(self) -> pb.State:
        """The shard's state, for monitoring. Not a gRPC method."""
        with self._lock:
            return self._run.buffer.state() if self._run else pb.State()

    @contextmanager
    def _serving(self, caller: pb.Caller) -> Iterator[_Run]:
        with self._lock:
            self._refuse_other_runs(caller)
            if self._run is None:
                raise Refusal("NOT_FOUND", "no run has opened it, so it was restarted or released")
            index = self._run.options.caller.shard
            if caller.shard != index:
                raise Refusal("PERMISSION_DENIED", f"it is this run's shard {index}; is an address listed twice?")
            try:
                yield self._run
            except (MalformedChunk, DecodeError) as error:
                raise Refusal("INVALID_ARGUMENT", str(error)) from error

    def _refuse_other_runs(self, caller: pb.Caller) -> None:
        if self._run and self._run.options.caller.run_id != caller.run_id:
            raise Refusal("PERMISSION_DENIED", "another run holds it; let that run end, or restart the server")


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise Refusal("INVALID_ARGUMENT", reason)


def _require_room(buffer: Buffer, draws: int) -> None:
    if draws * buffer.store.largest_chunk_bytes > MAX_REPLY_BYTES:
        raise Refusal("RESOURCE_EXHAUSTED", f"{draws} draws could pass {MAX_REPLY_BYTES:,} bytes")


def _priorities(data: bytes, count: int | None = None) -> Array:
    priorities = unpack(data, "<f8", count)
    _require(are_priorities(priorities), "priorities must be finite and not negative")
    return priorities


def _check_options(options: pb.OpenRequest) -> RecordReader:
    shape, stack, n_step = tuple(options.format.frame_shape), options.format.stack, options.format.n_step
    spaces = Spaces(shape, stack, options.format.action_count)
    _require(bool(options.caller.run_id), "the run id is empty")
    _require(len(shape) in (1, 3), "a frame must have 1 or 3 dimensions")
    _require(min(*shape, stack, spaces.action_count, n_step, options.capacity) >= 1, "every size must be at least 1")
    _require(0 <= options.alpha <= 1, f"alpha must lie between 0 and 1, not {options.alpha}")
    reader = RecordReader(options.format.max_chunk_bytes) if options.format.record else ChunkReader(spaces, n_step)
    too_large = f"frames of shape {shape} are too large" + (options.format.record and f" for {options.format.record}")
    _require(reader.max_plain_bytes <= MAX_REQUEST_BYTES - 2 * PAGE_BYTES, too_large)
    steps = options.capacity * (options.format.record_steps or 1)
    needed, memory = steps * transition_bytes(spaces, options.prioritized), usable_memory()
    if needed > memory:
        reason = f"{steps:,} transitions need {needed / 1e9:,.1f} GB or more, and it has {memory / 1e9:.1f}"
        raise Refusal("RESOURCE_EXHAUSTED", reason)
    return reader


def _check_header(header: pb.Header, options: pb.OpenRequest) -> None:
    _require(header.version == PAGE_VERSION, f"the saved replay has version {header.version}, not {PAGE_VERSION}")
    _require(header.format == options.format, "the saved replay has other spaces or records, or another n_step")
    counters_fit = header.first_id >= 0 and max(header.first_id, header.stale_updates) < 2**62
    _require(counters_fit and 0 <= header.highest_priority <= MAX_PRIORITY, "the saved counters are out of range")
