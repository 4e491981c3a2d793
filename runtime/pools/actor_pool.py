"""The actor pool: assigns groups to actors, and starts and stops them. A subclass sets the mode."""

import abc
import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...cluster.workers import Call, Host, RayDied, Worker, WorkerLost
from ...config.schema import Config
from ...core.errors import RunError
from ...core.experience import GroupResult, State, Weights
from ...core.journal import Journal
from ...core.stopwatch import Seconds, timing
from ...envs.catalog import EnvironmentMaker
from ...envs.environment import EnvironmentFailure
from ...monitor.status import ActorStats, Process
from ..gpu_resources import gpu_share
from ..roles import build_actor
from .replay_buffer import ReplayBuffer
from .shards import lane_of
from .supervisor import CLOSE_SECONDS, SupervisedActor, Supervisor

_GROWTH_CHECK_SECONDS = 2.0
_CLOSE_TICK_SECONDS = 0.2
_NOT_REPEATABLE = (
    "{} does not repeat itself for one seed, so a seed does not fix the weights, and a resume cuts episodes short. "
    "It should draw only from self.np_random, and carry nothing from one episode to the next"
)


@dataclass(frozen=True)
class Request:
    call: Call
    round_index: int
    weights: Any  # as workers get them
    group: int | None = None  # None for all of the actor's groups
    serial: int = 0
    rollouts: Mapping[int, Call] = field(default_factory=dict)  # by group, if they are returned apart


@dataclass(eq=False, kw_only=True)
class ActorSlot(SupervisedActor):
    """One actor's place in the pool. The slot stays when its worker process is replaced."""

    worker: Worker
    has_cpu: bool = True  # whether CPUs are reserved for the worker and its stepping processes, on a cluster
    requests: deque[Request] = field(default_factory=deque)
    env_workers: list[Process] = field(default_factory=list)
    stats: ActorStats = field(default_factory=ActorStats)

    @property
    def next_call(self) -> Call:
        return self.setting_up[0] if self.setting_up else self.requests[0].call


class ActorPool(abc.ABC):
    """Base class of the synchronous and asynchronous pools.

    The pool's state is the journals and the latest weights versions. Rounds in flight can be derived from that state,
    so they are collected again after a fault or a resume, and a checkpoint needs nothing from the actors.
    """

    def __init__(
        self, config: Config, environments: EnvironmentMaker, supervisor: Supervisor, weights: Weights
    ) -> None:
        self._config = config
        self._environments = environments
        self._supervisor = supervisor
        self._journals = [Journal() for _ in config.env.groups]
        self._versions = deque([weights], maxlen=config.algo.policy_lag + 1)
        self._slots: list[ActorSlot] = []
        self._starting: list[Worker] = []
        self._started_at = self._checked_at = self._polled_at = time.monotonic()
        self._is_stopped = False
        self._serials = itertools.count()
        self._shards_rollouts = config.shards_rollouts
        self.waited_for: list[Seconds] = []  # the actors' work that the last `gather` may have had to wait for

    @abc.abstractmethod
    def gather(self) -> list[GroupResult]:
        """The next round's results. If this raises, the pool's state is unchanged."""

    @abc.abstractmethod
    def _request_from_journals(self, slot: ActorSlot) -> None:
        """Sends an actor that is restoring its groups every request that should be in flight."""

    @property
    def weights(self) -> Weights:
        """The newest weights. Their version is also the index of the next round to be gathered."""
        return self._versions[-1]

    @property
    def restarts(self) -> int:
        return self._supervisor.restarts["actors"]

    @property
    def processes(self) -> list[Process]:
        actors = []
        env_workers: list[Process] = []
        for index, slot in enumerate(self._slots):
            restarts = self._supervisor.restarts[slot.name]
            if (actor := slot.process) and self._host.is_remote:
                actors.append(replace(actor, index=index, restarts=restarts))
            for process in slot.env_workers:  # which are restarted with their actor
                env_workers.append(replace(process, index=len(env_workers), restarts=restarts))
        return actors + env_workers

    @property
    def remote_actors(self) -> list[Worker]:
        return [slot.worker for slot in self._slots if self._host.is_remote]

    @property
    def env_workers(self) -> int:
        """Of each actor."""
        return self._host.env_workers

    @property
    def stats(self) -> list[ActorStats]:
        return [replace(slot.stats, restarts=self._supervisor.restarts[slot.name]) for slot in self._slots]

    def start(self, host: Host, replay: ReplayBuffer | None) -> None:
        """Without `replay`, actors return their experience to the learner."""
        self._host = host
        self._replay = replay
        self._shared = deque(map(host.share, self._versions), maxlen=self._versions.maxlen)
        has_cpu = not self._supervisor.rollbacks  # after one, the cluster may have lost a node
        for number in range(host.actors):
            groups = list(range(number, len(self._journals), host.actors))
            self._add_slot(self._spawn(has_cpu), groups, has_cpu)

    def publish(self, weights: Weights) -> None:
        self._versions.append(weights)
        self._shared.append(self._host.share(weights))

    def work_ahead(self) -> None:
        """Has an actor in this process take a step of its next round, if that need not wait for new weights."""
        slot = self._slots[0]
        if slot.requests and not slot.setting_up:
            request = slot.requests[0]
            slot.worker.call("work_ahead", request.round_index, request.weights, request.group).result()

    def use_new_nodes(self) -> None:
        """Starts actors on CPUs that a cluster has gained, gives them groups once they are up, and asks for more."""
        # The GPUs were shared out among the first actors.
        if time.monotonic() - self._checked_at < _GROWTH_CHECK_SECONDS or self._config.acts_on_gpu:
            return
        self._checked_at = time.monotonic()
        for worker in [worker for worker in self._starting if worker.started.ready(0)]:
            self._starting.remove(worker)
            try:
                worker.started.result()
            except WorkerLost:
                continue
            self._place_new_actor(worker)
        if self._starting and self._checked_at - self._started_at > self._supervisor.timeout("a new actor", None):
            self._host.stop(*self._starting)  # another job took their CPUs
            self._starting = []
        target = len(self._slots) if self._config.layout.actors else len(self._journals)
        room = target - sum(slot.has_cpu for slot in self._slots)
        if room > 0 and not self._starting and all(slot.process for slot in self._slots if slot.has_cpu):
            fitting = self._host.free_cpus() // (1 + self._host.env_workers)
            self._starting = [self._spawn(has_cpu=True) for _ in range(min(room, fitting))]
            self._started_at = self._checked_at
        self._host.ask_for_room(max(0, room - len(self._starting)))

    def stop(self) -> None:
        if self._slots and not self._is_stopped:
            self._is_stopped = True
            self._close_and_stop(*(slot.worker for slot in self._slots), *self._starting)

    def stop_actors(self, actors: Sequence[ActorSlot], close_environments: bool) -> None:
        workers = [slot.worker for slot in actors]
        if close_environments:
            self._close_and_stop(*workers)
        else:
            self._host.stop(*workers)

    def start_actor(self, actor: ActorSlot, new_episodes: bool) -> None:
        # It reserves no CPU, since a cluster that has lost a node may have none to spare.
        # It does without its share of a GPU only if the one before it never got that.
        worker = self._spawn(has_cpu=False, reserves_gpu=actor.process is not None, name=actor.name)
        reseed = (self.weights.version, self.restarts) if new_episodes else ()
        self._assign_worker(actor, worker, has_cpu=False, reseed=reseed)

    def state_dict(self) -> State:
        return {
            "journals": [journal.state_dict() for journal in self._journals],
            "versions": [weights.state_dict() for weights in self._versions],
            "restarts": self.restarts,
        }

    def load_state_dict(self, state: State) -> None:
        for journal, saved in zip(self._journals, state["journals"], strict=True):
            journal.load_state_dict(saved)
        self._versions = deque(map(Weights.from_state, state["versions"]), maxlen=self._versions.maxlen)
        self._supervisor.count_saved_restarts("actors", state["restarts"])

    def _close_and_stop(self, *workers: Worker) -> None:
        """Waits for as long as environments keep closing: a simulator may take seconds, and leak if it is killed."""
        in_flight = max((len(slot.requests) * (slot.usual_seconds or 0) for slot in self._slots), default=0)
        ticks = range(math.ceil((CLOSE_SECONDS + in_flight) / _CLOSE_TICK_SECONDS))
        closing = list(workers) if self._environments.traits.runs_user_code else []
        try:
            with contextlib.suppress(RayDied):
                while closing:
                    calls = [worker.call("close_one") for worker in closing]
                    for _ in ticks:
                        if all(self._host.ready(calls, len(calls), _CLOSE_TICK_SECONDS)):
                            break
                    closing = list(itertools.compress(closing, map(_has_more_to_close, calls)))
        finally:
            self._host.stop(*workers)

    def _spawn(self, has_cpu: bool, reserves_gpu: bool = True, name: str = "a new actor") -> Worker:
        host = self._host
        cpus = 1 + host.env_workers if has_cpu else 0
        gpus = gpu_share(self._config, host, reserves_gpu)
        timeout = self._supervisor.env_worker_timeout(name, host)
        return host.spawn(
            build_actor, self._config, self._environments, host.env_workers, timeout, cpus=cpus, gpus=gpus
        )

    def _add_slot(self, worker: Worker, groups: list[int], has_cpu: bool = True) -> None:
        self._slots.append(ActorSlot(name=f"actor {len(self._slots)}", groups=groups, worker=worker))
        self._assign_worker(self._slots[-1], worker, has_cpu)

    def _assign_worker(self, slot: ActorSlot, worker: Worker, has_cpu: bool, reseed: tuple[int, ...] = ()) -> None:
        restoring = worker.call("restore", {group: self._journals[group] for group in slot.groups}, reseed)
        slot.worker = worker
        slot.has_cpu = has_cpu
        slot.process = None
        slot.unresponsive_seconds = 0.0
        slot.setting_up = deque([worker.started, restoring])
        slot.requests = deque()
        slot.env_workers = []
        slot.stats.groups = len(slot.groups)
        self._request_from_journals(slot)

    def _place_new_actor(self, worker: Worker) -> None:
        """Replaces an actor that has no reserved CPU, or else takes an even share of groups from the busiest actors."""
        if without_cpu := next((slot for slot in self._slots if not slot.has_cpu), None):
            self._close_and_stop(without_cpu.worker)
            self._assign_worker(without_cpu, worker, has_cpu=True)
            return
        taken: list[int] = []
        while True:
            source = max(self._slots, key=lambda slot: len(slot.groups))
            if len(source.groups) <= len(taken) + 1:
                break
            taken.append(source.groups.pop())
            source.worker.call("release", taken[-1:])
            source.requests = deque(request for request in source.requests if request.group != taken[-1])
            source.stats.groups -= 1
        self._add_slot(worker, sorted(taken))

    @timing("transfer")
    def _send(self, slot: ActorSlot, round_index: int, weights: Any, group: int | None = None) -> None:
        """Requests a round of one group, or of all that the actor has."""
        lane = 0 if group is None else lane_of(self._config, group)
        sink = self._replay.sink() if self._replay else None
        arguments = round_index, weights, sink, group, lane
        if self._shards_rollouts:
            groups = slot.groups if group is None else [group]
            call, *parts = slot.worker.call_apart(1 + len(groups), "collect_apart", *arguments)
            rollouts = dict(zip(sorted(groups), parts, strict=True))
        else:
            call = slot.worker.call("collect", *arguments)
            rollouts = {}
        slot.requests.append(Request(call, round_index, weights, group, next(self._serials), rollouts))

    def _watch(self) -> None:
        """Called often while `gather` waits."""
        self._supervisor.check_stop()
        if self._replay:
            self._replay.watch()

    def _ready(self, slots: Sequence[ActorSlot], count: int, wait_seconds: float) -> list[ActorSlot]:
        """The slots whose next call has returned. Actors that are overdue are restarted."""
        waits_for_a_start = sum(not slot.setting_up for slot in slots) < count
        with timing("other" if waits_for_a_start else "actors"):
            answered = self._host.ready([slot.next_call for slot in slots], count, wait_seconds)
        poll_seconds = time.monotonic() - self._polled_at
        self._polled_at += poll_seconds
        ready = list(itertools.compress(slots, answered))
        for slot in ready:
            slot.unresponsive_seconds = 0.0
        silent = [slot for slot, has_answered in zip(slots, answered, strict=True) if not has_answered]
        self._supervisor.restart_overdue_actors(self, silent, poll_seconds)
        return ready

    def _take(self, slot: ActorSlot) -> list[GroupResult]:
        """The results of the slot's next call. Empty for a set-up call, or if the actor had to be restarted."""
        try:
            with timing("other" if slot.setting_up else "transfer"):
                answer = slot.next_call.result()
        except (WorkerLost, EnvironmentFailure) as cause:
            self._supervisor.restart_actor(self, slot, cause)
            return []
        if slot.setting_up:
            if slot.setting_up.popleft() is slot.worker.started:
                slot.process = Process("actor", *answer)
            elif slot.process:
                slot.env_workers = [Process("env_worker", slot.process.host, pid) for pid in answer]
            return []
        rollouts = slot.requests.popleft().rollouts
        results = [answer[group] for group in slot.groups if group in answer]  # omits groups that were reassigned
        self._answered(slot, results)
        return [replace(result, apart=rollouts[result.group]) for result in results] if rollouts else results

    def _answered(self, slot: ActorSlot, results: Sequence[GroupResult]) -> None:
        self._supervisor.actor_answered(slot, results)
        for result in results:
            if not result.repeats:
                self._supervisor.warn_once(_NOT_REPEATABLE.format(self._config.env.id))
            for warning in result.warnings:
                self._supervisor.warn_once(warning)
            slot.stats.steps += result.actions.shape[0] * result.actions.shape[1]
            slot.stats.busy_seconds += result.seconds


def _has_more_to_close(call: Call) -> bool:
    with contextlib.suppress(RunError):
        return call.ready(0) and call.result() is True
    return False
