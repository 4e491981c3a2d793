"""Small runs whose transitions say who they are."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from joyride.core.spaces import Array, Spaces
from joyride.replay.client import Replay
from joyride.replay.connection import Endpoint, connect
from joyride.replay.records.chunks import CHUNK_STEPS, Chunk, encode_chunk, transition_dtype
from joyride.replay.records.transitions import Sample
from joyride.replay.settings import ReplaySettings
from joyride.replay.shard import Shard
from joyride.replay.sink import ShardedSink

SETTINGS = ReplaySettings(
    run_id="run",
    seed=0,
    spaces=Spaces(frame_shape=(1,), stack=1, action_count=4),
    n_step=1,
    capacity=1000,
    prioritized=True,
    alpha=1.0,
    normalize="batch",
    priority_delay_updates=2,
)


def labelled_chunk(
    labels: Sequence[int], priorities: Sequence[float] | None = None, env: int = 0, sequence: int = 0
) -> Chunk:
    """Each transition's observation and return are its label."""
    records = np.array([(0, 1, label, 0.5) for label in labels], transition_dtype(SETTINGS.spaces))
    chunk = encode_chunk(env, sequence, records, [np.float32(label).tobytes() for label in [*labels, -1]])
    return dataclasses.replace(chunk, priorities=None if priorities is None else np.array(priorities))


def labels_of(sample: Sample) -> Array:
    return sample.records.returns.astype(int)


def fingerprint(sample: Sample) -> bytes:
    return b"".join(array.tobytes() for array in [*sample.records, sample.weights])


class Rig:
    """An opened replay and a sink to it. A number of shards means that many in this process."""

    def __init__(self, shards: int | Sequence[Endpoint | Shard] = 1, **changes: Any) -> None:
        self.targets = [Shard() for _ in range(shards)] if isinstance(shards, int) else shards
        self.settings = dataclasses.replace(SETTINGS, **changes)
        self.replay = Replay(self.settings, [connect(target) for target in self.targets])
        self.sink = ShardedSink(self.settings, [connect(target) for target in self.targets])
        self.replay.open()
        self.round = 0

    def add(self, *chunks: Chunk) -> None:
        """Insert and commit one round."""
        self.sink.insert(self.round, chunks)
        self.replay.commit(self.round)
        self.round += 1

    def draw(self, count: int = 2000, beta: float = 1.0) -> Sample:
        (sample,) = self.replay.samples(range(1), count, beta)
        return sample

    def labels(self, draws: int = 2000) -> set[int]:
        return set(labels_of(self.draw(draws)).tolist())

    def weights(self, draws: int = 2000) -> dict[int, float]:
        sample = self.draw(draws)
        return dict(zip(labels_of(sample).tolist(), sample.weights.tolist(), strict=True))

    def total(self, field: str) -> int:
        return sum(getattr(stats, field) for stats in self.replay.stats())

    def save(self) -> list[Callable[[], Iterator[bytes]]]:
        return [list(self.replay.export(index)).__iter__ for index in range(len(self.targets))]

    def train(self, rounds: range) -> list[bytes]:
        """Rounds of inserts, samples and priority updates that depend only on the round. Returns every batch."""
        batches = []
        for self.round in rounds:
            rng = np.random.default_rng(self.round)
            labels = [100 * self.round + 20 * env + np.arange(rng.integers(1, CHUNK_STEPS + 1)) for env in range(3)]
            self.add(*(labelled_chunk(list(row), env=env, sequence=self.round) for env, row in enumerate(labels)))
            for sample in self.replay.samples(range(5 * self.round, 5 * self.round + 5), 8, beta=0.6):
                batches.append(fingerprint(sample))
                self.replay.update_priorities(sample, rng.exponential(size=8))
        return batches
