"""The actor: collects rollouts from the groups of environments that it is assigned. Independent of Ray."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..core import seeds
from ..core.algorithm import TransitionSpec
from ..core.errors import InputError
from ..core.experience import Episode, GroupResult, PackedRollout, PackedSnapshot, Rollout, State, Weights
from ..core.journal import Journal
from ..core.protocols import PolicyContext, PolicyOutput, Progress, TransitionBatch
from ..core.spaces import Array, Spaces
from ..core.stopwatch import between, stopwatch, timing
from ..envs.batch import BatchMaker, EnvBatch
from ..envs.catalog import EnvironmentMaker
from ..networks.observations import named_parts
from ..networks.torch_state import TorchStream, torch_threads
from ..replay.records.chunks import Chunk, RecordWriter, Sink
from ..replay.records.trajectories import ReturnSettings
from .acting_network import ActingNetwork
from .gpu import GpuNetwork
from .group import Group
from .inference import Inference, Inputs
from .profiling import Profiler
from .summarizing import summary_of
from .video import observed_images

_Result = TypeVar("_Result")
# An Atari snapshot is larger than an A2C rollout, and replaying this many steps takes about 0.2 s an environment.
_EXACT_SNAPSHOT_EVERY_STEPS = 512
_NOT_RESTORED = (
    "{} is a batched simulator that cannot be restored, so its open episodes were dropped and new ones begun. "
    "The weights will differ from an uninterrupted run's"
)
_Collecting: TypeAlias = Generator[None, None, tuple[GroupResult, list[Chunk]]]


class RoundRobin(Generic[_Result]):
    """Runs an actor's groups in turns, so that one works while another waits for the GPU or for its environments.

    A task yields when it waits, and draws from its own stream.
    """

    def __init__(self, tasks: Sequence[tuple[Generator[None, None, _Result], TorchStream]], interleaves: bool) -> None:
        self._tasks = tasks
        self._interleaves = interleaves
        self._waiting = deque(range(len(tasks)))
        self._results: dict[int, _Result] = {}
        self._seconds = [0.0] * len(tasks)
        self._failure: Exception | None = None

    def advance(self) -> None:
        """One turn for each task. An error is kept for `finish`."""
        try:
            for _ in range(len(self._waiting)):
                self._take_turn()
        except Exception as failure:
            self._failure = failure
            self._waiting.clear()

    def finish(self) -> list[tuple[_Result, float]]:
        """Each task's result and seconds."""
        if self._failure is not None:
            raise self._failure
        while self._waiting:
            self._take_turn()
        return [(self._results[number], seconds) for number, seconds in enumerate(self._seconds)]

    def _take_turn(self) -> None:
        number = self._waiting.popleft()
        task, stream = self._tasks[number]
        started = time.perf_counter()
        try:
            with stream.drawing():
                next(task)
            if self._interleaves:
                self._waiting.append(number)
            else:
                self._waiting.appendleft(number)
        except StopIteration as end:
            self._results[number] = end.value
        self._seconds[number] += time.perf_counter() - started


def with_priorities(network: ActingNetwork, spaces: Spaces, chunk: Chunk, at: Progress) -> Chunk:
    def priorities(before: Tensor, actions: Tensor, returns: Tensor, discounts: Tensor, after: Tensor) -> Tensor:
        if scaler := network.agent.reward_scaler:
            returns = scaler(returns)
        observation = named_parts(before, spaces)
        next_observation = named_parts(after, spaces)
        batch = TransitionBatch(observation, actions, returns, discounts, next_observation, torch.ones_like(returns))
        return network.algo.priorities(network.agent.network, batch).abs()

    settings = ReturnSettings.of(network.algo)
    transitions = map(torch.tensor, settings.transitions(settings.reader(spaces).whole(chunk), at))
    return replace(chunk, priorities=network.compute(priorities, *transitions).numpy())


@dataclass
class _GroupState:
    """One group's environments, policy state and replay writers, and the chunks of episodes that a restore lost."""

    group: Group
    writers: list[RecordWriter]
    policy_state: Mapping[str, Array]
    truncated_chunks: list[Chunk] = field(default_factory=list)

    def state_dict(self) -> State:
        return {"group": self.group.state_dict(), "writers": [writer.state_dict() for writer in self.writers]}

    def load_state_dict(self, state: State, restore_environments: bool) -> bool:
        """Returns whether episodes were lost."""
        for writer, saved in zip(self.writers, state["writers"], strict=True):
            writer.load_state_dict(saved)
        lost = self.group.load_state_dict(state["group"], restore_environments)
        if self.writers:
            self.truncated_chunks = [chunk for row in lost for chunk in self.writers[row].cut()]
        return bool(lost)

    def write_chunks(self, rollout: Rollout) -> list[Chunk]:
        chunks = []
        for column, writer in enumerate(self.writers):
            own = self.group.skipped.for_writer(rollout, column)
            chunks += writer.write(own, column) if len(own.rewards) else []
        return chunks


class Actor:
    def __init__(
        self,
        network: ActingNetwork,
        environments: EnvironmentMaker,
        batches: BatchMaker,
        seed: int,
        budget: int,
        make_writer: Callable[[int], RecordWriter] | None = None,
        prioritize: Callable[[Chunk, Progress], Chunk] = lambda chunk, _: chunk,
        compresses: bool = False,
        keeps_states: bool = False,
        interleaves: bool = True,
        returns_images: bool = False,
    ) -> None:
        """With `make_writer`, experience goes to replay. Otherwise it is returned. `compresses` is for a cluster.

        `keeps_states` is for an algorithm that learns from sequences, and so needs the policy's state within a rollout.
        Without `interleaves`, a group's rollout is finished before the next group's begins.
        `returns_images` is for a clip of the first environment's observations.
        """
        self._network = network
        self._environments = environments
        self._algo = algo = network.algo
        self.agent = network.agent
        self._seed = seed
        self._budget = budget
        self._keeps_states = keeps_states
        self._make_writer = make_writer
        self._prioritize = prioritize
        self._compresses = compresses
        self._batches = batches
        self._interleaves = interleaves
        self._returns_images = returns_images
        self._groups: dict[int, _GroupState] = {}
        self._open: dict[int, EnvBatch] = {}  # by group, also if it could not be restored
        self._repeats = True
        self._warnings: tuple[str, ...] = ()
        self._version: int | None = None
        # The round that `collect` is asked for next.
        self._begun: RoundRobin[tuple[GroupResult, list[Chunk]]] | None = None
        # Other environments may be nondeterministic, which only a snapshot reveals; their snapshots are small.
        exact_rounds = -(-_EXACT_SNAPSHOT_EVERY_STEPS // algo.rollout_steps)
        # A writer of sequences holds policy states, which replaying the actions would not give back.
        can_replay = environments.traits.exact_snapshots and not (keeps_states and make_writer)
        self._snapshot_every_rounds = exact_rounds if can_replay else 1

    def restore(self, journals: Mapping[int, Journal], reseed: tuple[int, ...] = ()) -> list[int]:
        """Restores each group to the end of its journal. Returns the ids of the actor's stepping processes.

        With `reseed`, the episodes are dropped and the environments reseeded instead, to avoid an error that
        replaying them would repeat.
        """
        maker = self._environments
        groups = self._environments.config.groups
        if 0 in journals and not journals[0].has_snapshot and not reseed:
            self._repeats = self._batches.repeat_themselves()
        for number, journal in journals.items():
            indices = groups[number]
            rngs = [seeds.generator(self._seed, seeds.Stream.ENVIRONMENT, index, *reseed) for index in indices]
            self._open[number] = self._batches.batch(rngs, first=indices.start)
            group = Group(maker.config, maker.spaces, indices, self._open[number], for_replay=bool(self._make_writer))
            writers = list(map(self._make_writer, indices)) if self._make_writer else []
            state = _GroupState(group, writers, journal.policy_state)
            snapshot = journal.snapshot
            if snapshot is not None:
                is_cut = state.load_state_dict(snapshot, restore_environments=not reseed) and not reseed
                if is_cut and maker.config.vectorized:
                    self._warnings = (_NOT_RESTORED.format(maker.config.id),)
                elif is_cut:
                    self._repeats = False
            for actions in journal.actions:
                state.write_chunks(_replay_actions(group, actions))
            self._groups[number] = state
        return self._batches.pids

    def collect(
        self, round_index: int, weights: Weights, sink: Sink | None = None, only: int | None = None, lane: int = 0
    ) -> dict[int, GroupResult]:
        """Collects one rollout from each group, or from group `only`. Chunks for replay go to `sink`, in `lane`."""
        started = stopwatch().read()
        # One group at a time on one thread, so that results do not depend on how groups are spread over actors.
        with torch_threads(1), timing("simulator"):
            scheduler = self._begun or self._begin(round_index, weights, only)
            self._begun = None
            collected = scheduler.finish()
        if sink is not None:
            with timing("replay"):
                sink.insert(round_index, [chunk for (_, chunks), _ in collected for chunk in chunks], lane)
        spent = between(started, stopwatch().read())
        split = {part: seconds / len(collected) for part, seconds in spent.items() if seconds and collected}
        # The seconds are without the insert, so a stalled shard is not a slow round.
        return {result.group: replace(result, seconds=seconds, time_split=split) for (result, _), seconds in collected}

    def work_ahead(self, round_index: int, weights: Weights, only: int | None) -> None:
        """Takes one step of what `collect` is asked for next. It lets an actor share a thread with a GPU learner."""
        with torch_threads(1), timing("simulator"):
            self._begun = self._begun or self._begin(round_index, weights, only)
            self._begun.advance()

    def collect_apart(self, *arguments: Any) -> tuple[Any, ...]:
        """As `collect`, but the results come without their rollouts, which follow in the order of the groups."""
        results = self.collect(*arguments)
        headers = {group: replace(result, rollout=None) for group, result in results.items()}
        return headers, *(results[group].rollout for group in sorted(results))

    def start_profile(self) -> None:
        self._profiler = Profiler("actor", cuda=isinstance(self._network, GpuNetwork))

    def stop_profile(self) -> dict[str, Any]:
        return self._profiler.stop()

    def release(self, groups: Iterable[int]) -> None:
        for number in groups:
            self._groups.pop(number, None)
            self._open.pop(number).close()

    def close_one(self) -> bool:
        """Closes one environment, so that a slow close can be told from a hang. False once none is left."""
        number = next(iter(self._open), None)
        if number is not None and not self._open[number].close_one():
            self.release([number])
        return bool(self._open)

    def close(self) -> None:
        with contextlib.closing(self._batches):
            self.release(list(self._open))

    def _begin(
        self, round_index: int, weights: Weights, only: int | None
    ) -> RoundRobin[tuple[GroupResult, list[Chunk]]]:
        if weights.version != self._version:
            with timing("transfer"):
                self._network.load(weights)
            self._version = weights.version
        tasks = [
            (self._collect(number, round_index, weights.version), self._torch_stream(number, round_index))
            for number in (self._groups if only is None else [only])
        ]
        return RoundRobin(tasks, self._interleaves)

    def _torch_stream(self, number: int, round_index: int) -> TorchStream:
        """A custom policy may draw from torch's global generator."""
        first_env = self._groups[number].group.indices.start
        return TorchStream(seeds.generator(self._seed, seeds.Stream.ACTOR_TORCH, first_env, round_index))

    def _collect(self, number: int, round_index: int, version: int) -> _Collecting:
        state = self._groups[number]
        spaces = self._environments.spaces
        envs = state.group.indices
        rng = seeds.generator(self._seed, seeds.Stream.ACTIONS, envs.start, round_index)
        context = PolicyContext(spaces, rng, envs, self._environments.config.count, evaluation=None)
        with timing("inference"):
            inference = Inference(self._network.policy(context), spaces, len(envs), state.policy_state, self._budget)
        replay = self._algo.replay_spec
        if inference.state and isinstance(replay, TransitionSpec) and not replay.drops_policy_state:
            raise InputError(
                f"the policy of {self._algo.name} has a state, which transitions do not store. Use "
                "RolloutSpec or SequenceSpec, or, if the update does not need the state, "
                "TransitionSpec(..., drops_policy_state=True)"
            )
        rollout, episodes = yield from self._roll_out(state.group, inference)
        summary = summary_of(rollout, round_index, envs, context.env_count)
        if rollout.next_states and not state.writers:
            rollout = _with_bootstrap_states(rollout)
        state.policy_state = inference.state_arrays()
        chunks = []
        if state.writers:
            with timing("replay"):
                at = Progress(round_index * self._algo.rollout_steps * context.env_count, self._budget)
                chunks = [self._prioritize(each, at) for each in state.truncated_chunks + state.write_chunks(rollout)]
        state.truncated_chunks = []
        result = GroupResult(
            group=number,
            round_index=round_index,
            weights_version=version,
            actions=rollout.actions,
            summary=summary,
            episodes=episodes,
            rollout=None if state.writers else _packed(rollout) if self._compresses else rollout,
            inserted=sum(map(len, chunks)),
            policy_state=state.policy_state,
            snapshot=self._snapshot(state) if (round_index + 1) % self._snapshot_every_rounds == 0 else None,
            seconds=0.0,
            images=observed_images(rollout, spaces) if self._returns_images and number == 0 else None,
            repeats=self._repeats,
            warnings=(*self._network.warnings, *self._warnings),
        )
        return result, chunks

    def _snapshot(self, state: _GroupState) -> State | PackedSnapshot:
        # The journal has to look inside other snapshots, which hold only what is new.
        is_packed = self._compresses and self._environments.traits.exact_snapshots
        return PackedSnapshot.of(state.state_dict()) if is_packed else state.state_dict()

    def _roll_out(self, group: Group, inference: Inference) -> Generator[None, None, tuple[Rollout, list[Episode]]]:
        before = inference.state_arrays()
        after: list[dict[str, Array]] = []
        switch = stopwatch().switch  # cheaper than `timing`, which would show in a fast environment's step

        def act(inputs: Inputs) -> PolicyOutput:
            switch("inference")
            output = inference(inputs)
            if self._keeps_states:
                after.append(inference.state_arrays())
            switch("simulator")
            return output

        def with_states(rollout: Rollout) -> Rollout:
            states = {name: np.stack([each[name] for each in after]) for name in before} if after else {}
            return replace(rollout, policy_state=before, next_states=states)

        return (yield from group.collecting(act, self._algo.rollout_steps, inference.begin, with_states))


def _with_bootstrap_states(rollout: Rollout) -> Rollout:
    """Keeps only the states that a learner needs."""
    needed = {name: each.swapaxes(0, 1)[rollout.bootstraps.T] for name, each in rollout.next_states.items()}
    return replace(rollout, next_states={}, bootstrap_states=needed)


@timing("transfer")
def _packed(rollout: Rollout) -> PackedRollout:
    return rollout.packed()


def _replay_actions(group: Group, actions: Array) -> Rollout:
    rows = iter(actions)
    return group.collect(lambda _: PolicyOutput(next(rows)), len(actions))[0]
