"""An actor that hands out recorded rollouts. It needs no torch, so that many fit on one machine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from joyride.core.experience import GroupResult, Weights
from joyride.replay.records.chunks import Chunk, Sink


class Playback:
    def __init__(self, rounds: Sequence[tuple[GroupResult, list[Chunk]]]) -> None:
        """Takes the rounds of group 0 from one snapshot to the next."""
        self._rounds = rounds

    def restore(self, journals: Mapping[int, object], reseed: object) -> list[int]:
        (self._group,) = journals
        return []

    def collect(
        self, round_index: int, weights: Weights, sink: Sink | None, only: int | None, lane: int
    ) -> dict[int, GroupResult]:
        # So that every stretch of rounds has its share of the snapshots.
        result, chunks = self._rounds[(round_index + self._group) % len(self._rounds)]
        first_env = self._group * result.actions.shape[1]
        if sink is not None:
            sink.insert(round_index, [replace(chunk, env=first_env + chunk.env) for chunk in chunks], lane)
        result = replace(result, group=self._group, round_index=round_index, weights_version=weights.version)
        return {self._group: result}

    def collect_apart(self, *arguments: Any) -> Iterable[Any]:
        (result,) = self.collect(*arguments).values()
        return {self._group: replace(result, rollout=None)}, result.rollout

    def close(self) -> None:
        pass
