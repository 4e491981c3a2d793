"""The learning half of a round: from the round's rollouts, or from replay."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass

from ..cluster.workers import Host
from ..config.schema import Config
from ..core.experience import GroupResult, State
from ..core.spaces import Spaces
from ..core.stopwatch import timing
from ..learner.replay_learner import ReplayLearner
from ..learner.rollout_learner import RolloutLearner
from ..learner.shared_source import ReadFailed, ScatteringSource
from ..monitor.status import Process
from .pools.learners import Replicas
from .pools.replay_buffer import ReplayBuffer
from .pools.supervisor import Supervisor


@dataclass(frozen=True)
class Learned:
    metrics: dict[str, float]
    has_updated: bool  # whether the algorithm's update was called


class Training(abc.ABC):
    """The driver's learner, and the replicas that make the same updates."""

    _learner: RolloutLearner | ReplayLearner

    def __init__(self, config: Config, spaces: Spaces, supervisor: Supervisor) -> None:
        self.context = self._learner.context
        self._replicas = Replicas(config, spaces, self._learner, supervisor)

    @abc.abstractmethod
    def learn(self, round_index: int, results: Sequence[GroupResult]) -> Learned: ...

    @property
    def processes(self) -> list[Process]:
        return self._replicas.processes

    def start(self, host: Host) -> None:
        self._replicas.start(host)

    def stop(self) -> None:
        self._replicas.stop()

    def state_dict(self) -> State:
        return {"learner": self._learner.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._learner.load_state_dict(state["learner"])


class RolloutTraining(Training):
    _learner: RolloutLearner

    def __init__(self, config: Config, spaces: Spaces, learner: RolloutLearner, supervisor: Supervisor) -> None:
        self._learner = learner
        super().__init__(config, spaces, supervisor)

    def learn(self, round_index: int, results: Sequence[GroupResult]) -> Learned:
        replicas = self._replicas
        if results[0].apart:
            shards = replicas.hold([result.apart for result in results])
            with replicas.doing("learn_sharded", replicas.share(shards), round_index):
                metrics = self._learner.learn_sharded(shards, round_index)
        else:
            rollouts = [result.rollout for result in results if result.rollout]
            with replicas.doing("learn", replicas.share(rollouts), round_index):
                metrics = self._learner.learn(rollouts, round_index)
        return Learned(metrics, has_updated=True)


class ReplayTraining(Training):
    """Commits the round's transitions, then makes the updates that the replay ratio sets."""

    _learner: ReplayLearner

    def __init__(
        self, config: Config, spaces: Spaces, learner: ReplayLearner, replay: ReplayBuffer, supervisor: Supervisor
    ) -> None:
        self._learner = learner
        self._replay = replay
        super().__init__(config, spaces, supervisor)

    def learn(self, round_index: int, results: Sequence[GroupResult]) -> Learned:
        learner = self._learner
        due = learner.schedule.due_in(round_index)
        calls_before = learner.calls

        def commit_and_update() -> None:
            self._replay.commit(round_index, results)
            left = due[learner.calls - calls_before :]  # all of them, unless a shard was lost on the way
            if left and not self._replay.is_empty:
                self._update(left)

        with timing("replay"):
            self._replay.retrying(commit_and_update)
            self._replay.check_round(results)
        with self._replicas.doing("metrics"):
            metrics = self.context.take_metrics()
        return Learned(metrics | self._replay.sizes, has_updated=learner.calls > calls_before)

    def state_dict(self) -> State:
        return super().state_dict() | {"counters": self._replay.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._replay.load_state_dict(state["counters"])

    def _update(self, updates: range) -> None:
        client = self._replay.client
        parallel = self.context.parallel
        source = ScatteringSource(client, parallel) if parallel.size > 1 else client
        try:
            with self._replicas.doing("learn", updates, self._replay.remote.read):
                self._learner.learn(source, updates)
        except ReadFailed:
            client.ping()  # if the shard itself is lost, that is the fault to mend
            raise
