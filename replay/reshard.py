"""Spreads saved shards over another number of shards.

Chunks are merged by age and dealt out again, so each shard can gain or lose part of a chunk at its old end.
"""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..core.errors import RunError
from . import shard_pb2 as pb
from .buffer import FIRST_PRIORITY
from .messages import MASS_BYTES, PAGE_BYTES, PAGE_VERSION


class _SavedChunk(NamedTuple):
    position: int  # offset in transitions from its shard's end, so negative; its age, since shards fill evenly
    length: int
    data: bytes
    masses: bytes


def share(total: int, index: int, count: int) -> int:
    """Part `index` of a total that is split as evenly as possible."""
    return total // count + (index < total % count)


def reshard(saved: Sequence[Iterator[bytes]], count: int, run_format: pb.Format) -> Iterator[tuple[int, bytes]]:
    """Pages for `count` shards, each with its shard's index. Counters keep their sums, and chunks their priorities."""
    headers = [pb.Page.FromString(next(pages, b"")).header for pages in saved]
    if any(header.version != PAGE_VERSION or header.format != run_format for header in headers):
        raise RunError("the saved replay has another version, other spaces or records, or another n_step")
    for index in range(count):
        header = pb.Header(
            version=PAGE_VERSION,
            format=run_format,
            first_id=share(sum(old.first_id for old in headers), index, count),
            stale_updates=share(sum(old.stale_updates for old in headers), index, count),
            highest_priority=max((old.highest_priority for old in headers), default=FIRST_PRIORITY),
        )
        yield index, pb.Page(header=header).SerializeToString()

    sizes, unsent_bytes = [0] * count, [0] * count
    unsent: list[list[_SavedChunk]] = [[] for _ in range(count)]
    for chunk in heapq.merge(*map(_chunks, headers, saved), key=lambda chunk: chunk.position):
        index = sizes.index(min(sizes))
        sizes[index] += chunk.length
        unsent[index].append(chunk)
        unsent_bytes[index] += len(chunk.data) + len(chunk.masses)
        if unsent_bytes[index] >= PAGE_BYTES:
            yield index, _page(unsent[index])
            unsent[index], unsent_bytes[index] = [], 0
    yield from ((index, _page(chunks)) for index, chunks in enumerate(unsent) if chunks)


def _chunks(header: pb.Header, pages: Iterator[bytes]) -> Iterator[_SavedChunk]:
    position = header.first_id - header.end_id
    for page in map(pb.Page.FromString, pages):
        masses, start = page.masses, 0
        for data, length in zip(page.chunks, page.lengths, strict=True):
            yield _SavedChunk(position, length, data, masses[MASS_BYTES * start : MASS_BYTES * (start + length)])
            position += length
            start += length


def _page(chunks: Sequence[_SavedChunk]) -> bytes:
    _, lengths, data, masses = zip(*chunks, strict=True)
    return pb.Page(chunks=data, lengths=bytes(lengths), masses=b"".join(masses)).SerializeToString()
