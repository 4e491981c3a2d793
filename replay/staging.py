"""Holds chunks back until their round is committed, so that the order in which they arrive does not matter."""

from collections.abc import Sequence

from ..core.chunks import Chunk
from .messages import Refusal

MAX_LANE = 100_000  # one for each group, at the most groups that a run can have
MAX_STAGED_ROUNDS = 64  # in lane 0; one fast group can fill a whole round of free pacing with rounds of its own
MAX_STAGED_BYTES = 1 << 30
_CHUNK_OVERHEAD_BYTES = 700  # the objects around a staged chunk's data, with its priorities

_Round = dict[tuple[int, int], Chunk]  # by environment and sequence


class Staging:
    """Each lane has rounds of its own, so a slow lane loses nothing when a fast one is committed."""

    def __init__(self) -> None:
        self.committed_rounds: dict[int, int] = {}
        self._lanes: dict[int, dict[int, _Round]] = {}
        self._bytes = 0

    def stage(self, lane: int, round_index: int, chunks: Sequence[Chunk]) -> None:
        """All or none. A repeat replaces what it repeats, and a round that is over is ignored."""
        if not chunks or self._is_over(lane, round_index):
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
        """The round's chunks, by environment and sequence. This ends the round, and the lane's earlier ones."""
        if self._is_over(lane, round_index):
            return []
        rounds = self._lanes.get(lane, {})
        staged = rounds.get(round_index, {})
        self.committed_rounds[lane] = round_index
        for over in [index for index in rounds if index <= round_index]:
            self._bytes -= sum(map(_size, rounds.pop(over).values()))
        return [staged[key] for key in sorted(staged)]

    def _is_over(self, lane: int, round_index: int) -> bool:
        return lane in self.committed_rounds and round_index <= self.committed_rounds[lane]


def _size(chunk: Chunk) -> int:
    return len(chunk.data) + _CHUNK_OVERHEAD_BYTES
