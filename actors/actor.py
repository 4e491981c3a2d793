"""The actor role: plays rounds with the groups that it is given. It knows nothing of Ray."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import torch

from ..algorithms.policies import Decision, training_policy
from ..algorithms.value_losses import Batch, td_losses
from ..config.schema import Config
from ..core import seeds
from ..core.chunk_writer import ChunkWriter
from ..core.chunks import Chunk, Sink, decode_chunk
from ..core.experience import Episode, GroupResult, Rollout, State, Weights
from ..core.journal import Journal
from ..core.spaces import Array
from ..envs.catalog import EnvironmentMaker
from ..networks.q_network import QNetwork
from ..networks.weights import borrow_weights, build_network, torch_threads
from .group import Group

# An Atari snapshot is larger than an A2C rollout, and replaying this many steps takes about 0.2 s an environment.
_ATARI_SNAPSHOT_EVERY_STEPS = 512


@dataclass
class _Held:
    """A group, its chunks that are still filling, and what taking it over cut short."""

    group: Group
    writers: list[ChunkWriter]
    cut_episodes: list[Episode] = field(default_factory=list)
    cut_chunks: list[Chunk] = field(default_factory=list)

    def state_dict(self) -> State:
        return {"group": self.group.state_dict(), "writers": [writer.state_dict() for writer in self.writers]}

    def load_state_dict(self, state: State, restore_environments: bool) -> None:
        for writer, saved in zip(self.writers, state["writers"], strict=True):
            writer.load_state_dict(saved)
        self.cut_episodes = self.group.load_state_dict(state["group"], restore_environments)
        for episode in self.cut_episodes if self.writers else []:
            self.cut_chunks += self.writers[self.group.indices.index(episode.env)].cut()

    def write_chunks(self, rollout: Rollout) -> list[Chunk]:
        chunks = []
        for b, writer in enumerate(self.writers):
            for t in range(len(rollout.actions)):
                chunks += writer.add(
                    rollout.frames[rollout.index[t, b, -1]],
                    int(rollout.actions[t, b]),
                    float(rollout.rewards[t, b]),
                    rollout.frames[rollout.next_index[t, b, -1]],
                    terminated=bool(rollout.terminated[t, b]),
                    episode_over=bool(rollout.episode_over[t, b]),
                )
        return chunks


class Actor:
    def __init__(self, config: Config, environments: EnvironmentMaker) -> None:
        self._config = config
        self._environments = environments
        self._held: dict[int, _Held] = {}
        self._version: int | None = None
        self.network = build_network(config, environments.spaces)
        # Other environments may not repeat themselves, which only a snapshot can tell; theirs are small.
        atari_rounds = -(-_ATARI_SNAPSHOT_EVERY_STEPS // config.algo.rollout_steps)
        self._snapshot_every_rounds = atari_rounds if config.env.kind == "atari" else 1

    def take_over(self, journals: Mapping[int, Journal], detour: tuple[int, ...] = ()) -> None:
        """Brings each group to where its journal ends. A detour instead cuts its episodes short and names new random
        streams for its environments, to get around an error that repeating them would repeat."""
        config, groups = self._config, self._config.env.groups
        for number, journal in journals.items():
            indices = groups[number]
            streams = [seeds.generator(config.seed, seeds.Stream.ENVIRONMENT, index, *detour) for index in indices]
            writers = [
                ChunkWriter(index, self._environments.spaces, config.algo.n_step, config.algo.gamma)
                for index in (indices if config.uses_replay else ())
            ]
            held = _Held(Group(config.env, indices, [self._environments.make(rng) for rng in streams]), writers)
            if (snapshot := journal.snapshot) is not None:
                held.load_state_dict(snapshot, restore_environments=not detour)
            for actions in journal.actions:
                held.write_chunks(_repeat(held.group, actions))
            self._held[number] = held

    def collect(
        self, round_index: int, weights: Weights, sink: Sink | None = None, only: int | None = None
    ) -> dict[int, GroupResult]:
        """Plays a round with each group, or `only` one. With a sink, experience goes there and not into the result."""
        if weights.version != self._version:
            borrow_weights(self.network, weights)
            self._version = weights.version
        # One group at a time on one thread, so that no bit depends on how groups are spread over actors.
        with torch_threads(1), torch.inference_mode():
            played = [self._play(n, round_index, weights.version) for n in (self._held if only is None else [only])]
        if sink is not None:
            lane = 0 if only is None else self._config.lane_of(only)
            sink.insert(round_index, [chunk for _, chunks in played for chunk in chunks], lane)
        return {result.group: result for result, _ in played}

    def release(self, groups: Iterable[int]) -> None:
        for number in groups:
            self._held.pop(number).group.close()

    def close(self) -> None:
        self.release(list(self._held))

    def _play(self, number: int, round_index: int, version: int) -> tuple[GroupResult, list[Chunk]]:
        config, held, started = self._config, self._held[number], time.perf_counter()
        rng = seeds.generator(config.seed, seeds.Stream.ACTIONS, held.group.indices.start, round_index)
        policy = training_policy(self.network, config, held.group.indices, rng)
        rollout, episodes = held.group.play(policy, config.algo.rollout_steps)
        episodes, held.cut_episodes = held.cut_episodes + episodes, []
        chunks, held.cut_chunks = held.cut_chunks + held.write_chunks(rollout), []
        chunks = [self._prioritized(chunk) for chunk in chunks]
        crosses_network = config.layout.address != "local"
        result = GroupResult(
            group=number,
            round_index=round_index,
            weights_version=version,
            actions=rollout.actions,
            episodes=episodes,
            rollout=None if config.uses_replay else rollout.packed() if crosses_network else rollout,
            inserted=sum(map(len, chunks)),
            snapshot=held.state_dict() if (round_index + 1) % self._snapshot_every_rounds == 0 else None,
            seconds=time.perf_counter() - started,  # without the insert: a silent shard must not pass for a slow round
        )
        return result, chunks

    def _prioritized(self, chunk: Chunk) -> Chunk:
        """As in Ape-X, the actor's own network stands in for the target network."""
        if not self._config.replay.actor_priorities:
            return chunk
        assert isinstance(self.network, QNetwork)
        self.network.set_noise(None)
        transitions = decode_chunk(chunk, self._environments.spaces, self._config.algo.n_step)
        batch = Batch(*map(torch.tensor, vars(transitions).values()))
        if self.network.rewards is not None:
            batch = batch._replace(returns=self.network.rewards(batch.returns))
        errors = td_losses(self.network, self.network, self._config.algo, batch)
        return replace(chunk, priorities=errors.priorities.numpy())


def _repeat(group: Group, actions: Array) -> Rollout:
    rows = iter(actions)
    return group.play(lambda *_: Decision(next(rows)), len(actions))[0]
