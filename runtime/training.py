"""The `Training` interface, which is the learning half of a round, and its implementation without replay."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..cluster.workers import Host
from ..config.schema import Config
from ..core.experience import GroupResult, State
from ..core.spaces import Spaces
from ..learner.context import Context
from ..learner.rollout_learner import RolloutLearner
from ..monitor.status import Process, ShardHealth
from ..replay.records.chunks import Sink
from ..storage.checkpoints import Checkpoints
from .pools.learners import Replicas


@dataclass(frozen=True)
class Learned:
    metrics: dict[str, float]
    seconds: float


class Training(Protocol):
    context: Context
    warmup_steps: int  # before the first update

    def start(self, host: Host, run_id: str, checkpoints: Checkpoints, poll: Callable[[], None]) -> None: ...

    def sink(self) -> Sink | None:
        """The sink for the actors' experience, or None if actors return it to the learner."""

    def watch(self) -> None:
        """Called often while the loop waits for actors."""

    def learn(self, round_index: int, results: Sequence[GroupResult]) -> Learned: ...

    def save(self, checkpoints: Checkpoints, agent_steps: int, state: State) -> None:
        """Writes a checkpoint of the run's `state`, adding this object's state under "training"."""

    def load_state_dict(self, state: State) -> None: ...

    def status(self) -> dict[str, Any]: ...

    def processes(self) -> list[Process]: ...

    def shard_health(self) -> list[ShardHealth]: ...

    def stop(self) -> None: ...


class RolloutTraining:
    warmup_steps = 0

    def __init__(self, config: Config, spaces: Spaces, learner: RolloutLearner) -> None:
        self._learner = learner
        self._replicas = Replicas(config, spaces, self._learner)
        self.context = learner.context

    def start(self, host: Host, run_id: str, checkpoints: Checkpoints, poll: Callable[[], None]) -> None:
        self._replicas.start(host, poll)

    def sink(self) -> None:
        return None

    def watch(self) -> None:
        """Does nothing: there are no shards to watch."""

    def learn(self, round_index: int, results: Sequence[GroupResult]) -> Learned:
        started = time.perf_counter()
        learner, replicas = self._learner, self._replicas
        if results[0].apart:
            shards = replicas.hold([result.apart for result in results])
            with replicas.doing("learn_sharded", replicas.share(shards), round_index):
                metrics = learner.learn_sharded(shards, round_index)
        else:
            rollouts = [result.rollout for result in results if result.rollout]
            with replicas.doing("learn", replicas.share(rollouts), round_index):
                metrics = learner.learn(rollouts, round_index)
        return Learned(metrics, time.perf_counter() - started)

    def save(self, checkpoints: Checkpoints, agent_steps: int, state: State) -> None:
        checkpoints.save(agent_steps, state | {"training": {"learner": self._learner.state_dict()}})

    def load_state_dict(self, state: State) -> None:
        self._learner.load_state_dict(state["learner"])

    def status(self) -> dict[str, Any]:
        return {}

    def processes(self) -> list[Process]:
        return self._replicas.processes

    def shard_health(self) -> list[ShardHealth]:
        return []

    def stop(self) -> None:
        self._replicas.stop()
