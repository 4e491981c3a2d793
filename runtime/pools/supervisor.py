"""The deadlines of workers, and the rules for restarting them and for rolling a run back.

A pool notices that a worker has failed, and knows how to stop one and to start one. The supervisor decides which is
done, and when the run gives up. A stepping process has no rule of its own: it is restarted with its actor or evaluator.
"""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ... import envs
from ...cluster.workers import Call, Host, WorkerLost, wait_for
from ...core.errors import RunError, warn
from ...core.experience import GroupResult
from ...core.sections import LayoutConfig
from ...envs.batch import Traits
from ...envs.environment import EnvironmentFailure
from ...monitor.status import Process
from ...replay.connection import ShardLost

MAX_TIMEOUT_SECONDS = 1e6
START_UP_FACTOR = 4  # a new worker first imports torch and builds its environments
CLOSE_SECONDS = 20  # for one environment
SHARD_START_SECONDS = 60
SHARD_PING_SECONDS = 3.0  # of silence, after which the shards are pinged
SERVER_RETURN_SECONDS = 120  # for a standalone replay server, which its operator restarts
_USUAL_TIME_FACTOR = 10
_LEARNER_FACTOR = 4
_MAX_POLL_GAP_SECONDS = 0.5  # a longer gap between polls means the driver was busy or paused, which is no actor's fault
_LAST_CHANCE_SECONDS = 5  # counted in short waits, so that a suspended machine is not taken for a hang

_MAX_LOSSES_IN_A_ROW = 5
_CRASHES_TO_BLAME_THE_EPISODE = 3  # in a row; fewer may well be the machine's doing
_ENV_FAILURE_WINDOW_SECONDS = 3600
_MAX_ROLLBACKS_TO_ONE_CHECKPOINT = 3

_ENVS_FOLDER = f"{Path(envs.__file__).parent}/"


def shortest_timeout(layout: LayoutConfig) -> float:
    return min(layout.actor_timeout_seconds, MAX_TIMEOUT_SECONDS)


def learner_timeout(layout: LayoutConfig) -> float:
    return _LEARNER_FACTOR * shortest_timeout(layout)


class EnvWorkerLost(WorkerLost):
    """A stepping process died or timed out. Its owner still answers."""


@dataclass(eq=False, kw_only=True)
class SupervisedActor:
    """What the rules know of an actor. It stays when the actor's process is replaced."""

    name: str
    groups: list[int]
    process: Process | None = None  # known once it has started
    setting_up: deque[Call] = field(default_factory=deque)  # start-up and restore calls, which precede the requests
    usual_seconds: float | None = None  # that a request takes
    unresponsive_seconds: float = 0.0
    failed_groups: set[int] = field(default_factory=set)  # the groups that have completed no round since a failure
    # Both since each of the actor's groups last completed a round.
    env_failures: int = 0
    crashes: int = 0


@dataclass(eq=False, kw_only=True)
class SupervisedEvaluator:
    name: str
    timeout: float  # of its current call
    called_at: float = field(default_factory=time.monotonic)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.called_at + self.timeout


@dataclass(eq=False, kw_only=True)
class SupervisedEvaluation:
    failure: RunError | None = None  # why it can have no result
    crashes: Counter[int] = field(default_factory=Counter)  # of the workers that held each episode


_Actor = TypeVar("_Actor", bound=SupervisedActor, contravariant=True)
_Evaluator = TypeVar("_Evaluator", bound=SupervisedEvaluator, contravariant=True)


class Actors(Protocol[_Actor]):
    def stop_actors(self, actors: Sequence[_Actor], close_environments: bool) -> None: ...

    def start_actor(self, actor: _Actor, new_episodes: bool) -> None:
        """Starts a new process, which restores the actor's groups from their journals."""


class Evaluators(Protocol[_Evaluator]):
    def stop_evaluators(self, evaluators: Sequence[_Evaluator], close_environments: bool) -> None:
        """The pool starts others once it has episodes for them."""


class ReplayShards(Protocol):
    @property
    def is_synchronous(self) -> bool: ...

    def mark_lost(self, index: int) -> None: ...

    def start_shard(self, index: int) -> None:
        """Starts a lost shard again, and fills it from the last intact checkpoint."""

    def wait_for_servers(self) -> None: ...


class Supervisor:
    """It outlasts a rollback, so that no fault is forgotten."""

    def __init__(self, layout: LayoutConfig, traits: Traits, check_stop: Callable[[], None] = lambda: None) -> None:
        self._layout = layout
        self._runs_user_code = traits.runs_user_code
        self.check_stop = check_stop  # raises if the run was asked to stop; every long wait calls it
        self._losses_in_a_row: Counter[str] = Counter()
        self._env_failure_times: dict[str, list[float]] = defaultdict(list)
        self._shown: set[str] = set()
        self.restarts: Counter[str] = Counter()  # of "actors" and "shards" across resumes, and of each in this process
        self.rollbacks: Counter[int] = Counter()  # by the step that the run went back to
        self.early_checkpoint_steps: float = math.inf

    # Any worker

    def timeout(self, name: str, usual_seconds: float | None) -> float:
        """Without `usual_seconds` it is for a start. It doubles with each loss in a row, so a slow worker succeeds."""
        shortest = shortest_timeout(self._layout)
        if usual_seconds is None:
            seconds = START_UP_FACTOR * shortest
        else:
            seconds = max(shortest, _USUAL_TIME_FACTOR * usual_seconds)
        return seconds * 2.0 ** self._losses_in_a_row[name]

    def env_worker_timeout(self, owner: str, host: Host) -> float | None:
        """A pool cannot watch a worker in its own process, so that one watches its stepping processes itself."""
        return None if host.is_remote else self.timeout(owner, usual_seconds=0)

    def wait_for_slow_call(self, name: str, call: Call) -> Any:
        """Gives the call as long as a worker's start."""
        return wait_for(call, self.timeout(name, usual_seconds=None), self.check_stop)

    def answered(self, name: str) -> None:
        del self._losses_in_a_row[name]

    def count_saved_restarts(self, kind: str, count: int) -> None:
        self.restarts[kind] = max(self.restarts[kind], count)

    def _count_loss(self, name: str, how: str) -> None:
        self._losses_in_a_row[name] += 1
        if self._losses_in_a_row[name] > _MAX_LOSSES_IN_A_ROW:
            raise RunError(f"{name} was lost {self._losses_in_a_row[name]} times in a row; last it {how}")
        warn(f"{name} {how}; restarting it")

    # Actors

    def actor_answered(self, actor: SupervisedActor, results: Sequence[GroupResult]) -> None:
        self.answered(actor.name)
        seconds = sum(result.seconds for result in results)
        actor.usual_seconds = max(seconds, 0.99 * (actor.usual_seconds or 0))
        completed = {result.group for result in results}
        actor.failed_groups = actor.failed_groups.intersection(actor.groups) - completed
        if not actor.failed_groups:
            actor.env_failures = 0
            actor.crashes = 0

    def restart_overdue_actors(self, pool: Actors[_Actor], silent: Sequence[_Actor], poll_seconds: float) -> None:
        """Call it after each poll, with the actors that did not answer and the time since the poll before."""
        for actor in silent:
            actor.unresponsive_seconds += min(poll_seconds, _MAX_POLL_GAP_SECONDS)
        if overdue := [actor for actor in silent if actor.unresponsive_seconds > self._actor_timeout(actor)]:
            pool.stop_actors(overdue, close_environments=False)  # together, since each stop waits for a moment
            for actor in overdue:
                self.restart_actor(pool, actor, WorkerLost.unresponsive(self._actor_timeout(actor)))

    def restart_actor(self, pool: Actors[_Actor], actor: _Actor, cause: WorkerLost | EnvironmentFailure) -> None:
        actor.failed_groups = set(actor.groups)
        if isinstance(cause, WorkerLost):
            pool.stop_actors([actor], close_environments=isinstance(cause, EnvWorkerLost))
            self._count_loss(actor.name, str(cause))
            if actor.process and self._runs_user_code:
                actor.crashes += 1
        else:
            self._count_env_failure(actor.name, cause)
            pool.stop_actors([actor], close_environments=True)
            actor.env_failures += 1
        # A retry repeats the round exactly. If that fails too, the episodes themselves lead to the failure.
        is_stuck = actor.env_failures > 1 or actor.crashes >= _CRASHES_TO_BLAME_THE_EPISODE
        if is_stuck:
            warn(f"{actor.name} starts new episodes; the weights will differ from an undisturbed run's")
        pool.start_actor(actor, new_episodes=is_stuck)
        self.restarts.update(["actors", actor.name])

    def _actor_timeout(self, actor: SupervisedActor) -> float:
        return self.timeout(actor.name, None if actor.setting_up else actor.usual_seconds)

    def _count_env_failure(self, name: str, failure: EnvironmentFailure) -> None:
        self.show_once(failure)
        now = time.monotonic()
        recent = [then for then in self._env_failure_times[name] if now - then < _ENV_FAILURE_WINDOW_SECONDS]
        recent.append(now)
        self._env_failure_times[name] = recent
        if len(recent) > self._layout.max_env_failures:
            raise RunError(
                f"the environments of {name} failed {len(recent)} times, over layout.max_env_failures; "
                f"last with {str(failure).splitlines()[-1]}"
            ) from failure
        warn(f"an environment of {name} failed; restarting it")

    # Evaluators

    def wait_for_evaluator(self, evaluator: SupervisedEvaluator, call: Call) -> Any:
        """The result of a call that has ended or is overdue."""
        return wait_for(call, _LAST_CHANCE_SECONDS, self.check_stop, waited=evaluator.timeout)

    def restart_evaluator(
        self,
        pool: Evaluators[_Evaluator],
        evaluator: _Evaluator,
        cause: WorkerLost | EnvironmentFailure,
        evaluation: SupervisedEvaluation | None,
        episodes: Sequence[int],
    ) -> None:
        """Its episodes are played again, unless they are to blame. The evaluation then fails, and the run goes on."""
        pool.stop_evaluators([evaluator], close_environments=isinstance(cause, EnvironmentFailure))
        self.restarts[evaluator.name] += 1
        if isinstance(cause, EnvironmentFailure):
            if evaluation is None:
                raise cause
            evaluation.failure = evaluation.failure or cause
            return
        if evaluation and self._runs_user_code:
            evaluation.crashes.update(episodes)  # by episode, since a lost node takes many evaluators at once
            if max(evaluation.crashes.values()) >= _CRASHES_TO_BLAME_THE_EPISODE:
                how_often = f"{_CRASHES_TO_BLAME_THE_EPISODE} times in one evaluation"
                evaluation.failure = RunError(f"{evaluator.name} {cause}, {how_often}")
                self.answered(evaluator.name)
                return
        self._count_loss(evaluator.name, str(cause))

    # Replay shards

    def recover_from_lost_shard(self, shards: ReplayShards, loss: ShardLost) -> None:
        """Returns once the shard is back. In a synchronous run it raises the loss, which rolls the run back."""
        if not shards.is_synchronous:
            self.restart_shard(shards, loss)
            return
        # Its priorities and its newest transitions are gone, so only a rollback keeps the run reproducible.
        self._count_shard_restart(shards, loss.index)
        shards.wait_for_servers()  # all of them, since they may well be restarted together
        raise loss

    def restart_shard(self, shards: ReplayShards, loss: ShardLost) -> None:
        index = loss.index
        while True:
            self._count_loss(f"shard {index}", f"was lost {loss.args[1]}")
            self._count_shard_restart(shards, loss.index)
            try:
                shards.start_shard(index)
                return
            except ShardLost as again:
                loss = again

    def _count_shard_restart(self, shards: ReplayShards, index: int) -> None:
        self.restarts.update(["shards", f"shard {index}"])
        shards.mark_lost(index)

    # The whole run, after it has lost a learner or a shard

    def rolls_back(self, from_steps: int, to_steps: int) -> bool:
        """Counts a rollback, unless there have been too many."""
        if self.rollbacks[to_steps] == _MAX_ROLLBACKS_TO_ONE_CHECKPOINT:
            return False
        self.rollbacks[to_steps] += 1
        # With a checkpoint halfway, a run gets on even if faults come more often than checkpoints are due.
        self.early_checkpoint_steps = (from_steps + to_steps) / 2 if from_steps > to_steps else math.inf
        return True

    # Warnings that a restarted worker would give again

    def show_once(self, failure: EnvironmentFailure) -> None:
        """Shows each distinct traceback once. Tracebacks are compared by their source lines, not their messages."""
        locations = [line for line in str(failure).splitlines() if line.startswith("  File ")]
        # A step and a restore reach the environment by different ways.
        outside_envs = [line for line in locations[:-1] if _ENVS_FOLDER not in line]
        self.warn_once(str(failure), key="".join(outside_envs + locations[-1:]))

    def warn_once(self, message: str, key: str | None = None) -> None:
        key = message if key is None else key
        if key not in self._shown:
            self._shown.add(key)
            warn(message)
