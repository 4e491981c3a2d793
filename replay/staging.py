"""Holds chunks back until their round is committed, so that the order in which they arrive does not matter."""

from collections.abc import Sequence

from .messages import Refusal
from .records.chunks import Chunk

MAX_LANE = 100_000  # one for each group, at the most groups that a run can have
MAX_STAGED_ROUNDS = 64  # in lane 0 only: in asynchronous mode, one fast group can fill a round with many of its own
MAX_STAGED_BYTES = 1 << 30
_CHUNK_OVERHEAD_BYTES = 700  # the objects around a staged chunk's data, with its priorities

_Round = dict[tuple[int, int], Chunk]  # by environment and sequence


class Staging:
    """Uncommitted chunks. Each lane counts its own rounds, so committing a fast lane drops nothing of a slow one."""

    def __init__(self) -> None:
        self.committed_rounds: dict[int, int] = {}
        self._lanes: dict[int, dict[int, _Round]] = {}
        self._bytes = 0

    def stage(self, lane: int, round_index: int, chunks: Sequence[Chunk]) -> None:
        """Stage all the chunks or none. A repeated chunk replaces the earlier one; a committed round is ignored."""
        if not chunks or self._is_committed(lane, round_index):
            return
        rounds = self._lanes.get(lane, {})
        staged = rounds.get(round_index, {})
        new = {(chunk.env, chunk.sequence): chunk for chunk in chunks}
        growth = sum(_size(chunk) - (_size(staged[key]) if key in staged else 0) for key, chunk in new.items())
        if lane == 0 and not staged and len(rounds) >= MAX_STAGED_ROUNDS:
            raise Refusal("RESOURCE_EXHAUSTED", f"{MAX_STAGED_ROUNDS} rounds already wait for their commit")
        if self._bytes + growth > MAX_STAGED_BYTES:
            raise Refusal("RESOURCE_EXHAUSTED", f"more than {MAX_STAGED_BYTES:,} bytes would wait for their commit")
        self._lanes.setdefault(lane, rounds).setdefault(round_index, staged).update(new)
        self._bytes += growth

    def commit(self, lane: int, round_index: int) -> list[Chunk]:
        """Commit the round and return its chunks, by environment and sequence.

        The lane's earlier rounds are dropped.
        """
        if self._is_committed(lane, round_index):
            return []
        rounds = self._lanes.get(lane, {})
        staged = rounds.get(round_index, {})
        self.committed_rounds[lane] = round_index
        for committed in [index for index in rounds if index <= round_index]:
            self._bytes -= sum(map(_size, rounds.pop(committed).values()))
        return [staged[key] for key in sorted(staged)]

    def _is_committed(self, lane: int, round_index: int) -> bool:
        return lane in self.committed_rounds and round_index <= self.committed_rounds[lane]


def _size(chunk: Chunk) -> int:
    return len(chunk.data) + _CHUNK_OVERHEAD_BYTES
