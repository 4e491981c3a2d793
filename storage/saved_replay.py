"""Replay's files in a checkpoint.

Chunks never change, so most lie in segment files, which later checkpoints link to instead of writing them again. A
shard's own file has its header, the masses of the segments' transitions, and the pages that fill no segment yet.
Both kinds of file hold `Page`s of replay/shard.proto, each after its length as a little-endian uint64.
"""

import contextlib
import functools
import io
import itertools
import os
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import warn
from ..replay import shard_pb2 as pb
from ..replay.client import Replay
from ..replay.messages import MASS_BYTES
from .checkpoints import Checkpoint, Checkpoints, Damaged, Writer, write_hashed

SEGMENT_BYTES = 16 << 20
_SEGMENT = "segment-"
_PAGE_LENGTH = struct.Struct("<Q")


class _Segment(NamedTuple):
    shard: int
    start: int  # the ids of its transitions
    stop: int

    @property
    def name(self) -> str:
        return f"{_SEGMENT}{self.shard}-{self.start}-{self.stop}.pages"


def saved_shards(checkpoint: Checkpoint) -> list[Callable[[], Iterator[bytes]]]:
    """For each saved shard, a function that reads its pages as the shard exported them."""
    return [functools.partial(_read_shard, checkpoint, index) for index in range(_shard_count(checkpoint))]


class ReplaySaver:
    def __init__(self, replay: Replay, checkpoints: Checkpoints) -> None:
        self._replay = replay
        self._checkpoints = checkpoints
        self._count = len(replay.stats())
        self.prepare()

    def prepare(self) -> None:
        """Checks, beside training, the segments that the next checkpoint may link to. Call it when the last changes."""
        source = self._checkpoints.link_source()
        current = self._checkpoints.current
        # Another number of shards, then or since, has given the transitions other ids.
        fits = source and current and _shard_count(source) == _shard_count(current) == self._count
        self._sound: dict[_Segment, str] = {}  # with their checksums
        self._checking = threading.Thread(target=self._check, args=[source if fits else None, self._sound], daemon=True)
        self._checking.start()

    def writers(self) -> list[Writer]:
        self._checking.join()
        source = self._checkpoints.link_source()
        return [functools.partial(self._write, index, source) for index in range(self._count)]

    def _check(self, source: Checkpoint | None, sound: dict[_Segment, str]) -> None:
        if source is None:
            return
        for segment in _segments(source):
            try:
                source.check(segment.name)
                sound[segment] = source.checksums[segment.name]
            except Damaged as damage:
                if source.path.exists():
                    warn(f"{source.path.resolve()} is damaged: {damage}; the next checkpoint writes that part anew")
            except OSError:  # a segment that could not be checked is written anew
                pass

    def _write(self, index: int, source: Checkpoint | None, folder: Path) -> dict[str, str]:
        first_page = next(self._replay.export(index))
        header = pb.Page.FromString(first_page).header
        checksums = {}
        linked_until = header.first_id
        for segment in sorted(self._sound):
            if source and segment.shard == index and segment.start <= linked_until < segment.stop:
                with contextlib.suppress(OSError):  # some file systems have no hard links
                    os.link(source.path / segment.name, folder / segment.name)
                    checksums[segment.name] = self._sound[segment]
                    linked_until = segment.stop

        def own_pages() -> Iterator[bytes]:
            yield first_page
            for masses in self._replay.export_masses(index, range(header.first_id, linked_until)):
                yield pb.Page(masses=masses).SerializeToString()
            if linked_until >= header.end_id:
                return
            start = linked_until
            waiting = []
            for data in self._replay.export(index, start):
                waiting.append(data)
                if sum(map(len, waiting)) >= SEGMENT_BYTES:
                    pages = list(map(pb.Page.FromString, waiting))
                    waiting = []
                    segment = _Segment(index, start, start + sum(sum(page.lengths) for page in pages))
                    start = segment.stop
                    yield pb.Page(masses=b"".join(page.masses for page in pages)).SerializeToString()
                    checksums[segment.name] = _write_pages(folder / segment.name, _without_masses(pages))
            yield from waiting

        checksums[_own_name(index)] = _write_pages(folder / _own_name(index), own_pages())
        return checksums


def _read_shard(checkpoint: Checkpoint, index: int) -> Iterator[bytes]:
    own = _read_pages(checkpoint.path / _own_name(index))
    if not (segments := [segment for segment in _segments(checkpoint) if segment.shard == index]):
        yield from own
        return
    yield (first_page := next(own))
    rest = list(map(pb.Page.FromString, own))
    first_id = pb.Page.FromString(first_page).header.first_id
    masses = io.BytesIO(b"".join(page.masses for page in rest if not page.chunks))
    for segment in segments:
        start = segment.start
        for page in map(pb.Page.FromString, _read_pages(checkpoint.path / segment.name)):
            *starts, start = itertools.accumulate(page.lengths, initial=start)
            evicted = sum(each < first_id for each in starts)  # since the segment was written
            del page.chunks[:evicted]
            page.lengths = page.lengths[evicted:]
            page.masses = masses.read(MASS_BYTES * sum(page.lengths))
            if page.chunks:
                yield page.SerializeToString()
    yield from (page.SerializeToString() for page in rest if page.chunks)


def _own_name(index: int) -> str:
    return f"replay-{index}.pages"


def _shard_count(checkpoint: Checkpoint) -> int:
    return sum(name.startswith("replay-") for name in checkpoint.checksums)


def _segments(checkpoint: Checkpoint) -> list[_Segment]:
    stems = [Path(name).stem for name in checkpoint.checksums if name.startswith(_SEGMENT)]
    return sorted(_Segment(*map(int, stem.removeprefix(_SEGMENT).split("-"))) for stem in stems)


def _without_masses(pages: Sequence[pb.Page]) -> Iterator[bytes]:
    for page in pages:
        page.ClearField("masses")
        yield page.SerializeToString()


def _write_pages(path: Path, pages: Iterable[bytes]) -> str:
    return write_hashed(path, (part for page in pages for part in (_PAGE_LENGTH.pack(len(page)), page)))


def _read_pages(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while length := file.read(_PAGE_LENGTH.size):
            yield file.read(*_PAGE_LENGTH.unpack(length))
