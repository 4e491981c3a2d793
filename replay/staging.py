"""Holds chunks back until their round is committed, so that the order in which they arrive does not matter."""

from collections.abc import Sequence

from joyride.core.chunks import Chunk
from joyride.replay.messages import Refusal

MAX_STAGED_ROUNDS = 64
MAX_STAGED_BYTES = 1 << 30
_CHUNK_OVERHEAD_BYTES = 700  # the objects around a staged chunk's data, with its priorities


class Staging:
    def __init__(self) -> None:
        self.committed_round: int | None = None
        self._rounds: dict[int, dict[tuple[int, int], Chunk]] = {}
        self._bytes: dict[int, int] = {}

    def stage(self, round_index: int, chunks: Sequence[Chunk]) -> None:
        """All or none. Repeats are ignored, and so is a round that is over."""
        if not chunks or self._is_over(round_index):
            return
        staged = self._rounds.get(round_index, {})
        new = {(chunk.env, chunk.sequence): chunk for chunk in chunks if (chunk.env, chunk.sequence) not in staged}
        new_bytes = sum(len(chunk.data) + _CHUNK_OVERHEAD_BYTES for chunk in new.values())
        if not staged and len(self._rounds) >= MAX_STAGED_ROUNDS:
            raise Refusal("RESOURCE_EXHAUSTED", f"{MAX_STAGED_ROUNDS} rounds already wait for their commit")
        if sum(self._bytes.values()) + new_bytes > MAX_STAGED_BYTES:
            raise Refusal("RESOURCE_EXHAUSTED", f"more than {MAX_STAGED_BYTES:,} bytes would wait for their commit")
        self._rounds.setdefault(round_index, staged).update(new)
        self._bytes[round_index] = self._bytes.get(round_index, 0) + new_bytes

    def commit(self, round_index: int) -> list[Chunk]:
        """The round's chunks, by environment and sequence. This ends the round, and every earlier one."""
        if self._is_over(round_index):
            return []
        staged = self._rounds.get(round_index, {})
        self.committed_round = round_index
        for over in [index for index in self._rounds if index <= round_index]:
            del self._rounds[over], self._bytes[over]
        return [staged[key] for key in sorted(staged)]

    def _is_over(self, round_index: int) -> bool:
        return self.committed_round is not None and round_index <= self.committed_round
