"""A round with replay: commit the new transitions, then run the updates that the replay ratio sets."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..cluster.workers import Host
from ..config.schema import Config
from ..core.algorithm import TransitionSpec
from ..core.errors import InputError, RunError, StateLost, warn
from ..core.experience import GroupResult, State
from ..core.machine import format_bytes, usable_memory
from ..core.spaces import Spaces
from ..learner.replay_learner import ReplayLearner
from ..learner.shared_source import ReadFailed, ScatteringSource
from ..monitor.status import Process, ShardHealth
from ..replay.connection import ShardLost
from ..replay.records.chunks import Sink
from ..replay.records.sequences import SequenceLayout
from ..replay.settings import ReplaySettings, estimate_bytes
from ..storage.checkpoints import Checkpoints, NoneIntact
from ..storage.saved_replay import ReplaySaver, saved_shards
from .pools.learners import Replicas
from .pools.shards import Shards, lane_of
from .pools.supervisor import Faults
from .roles import sequence_layout
from .training import Learned

_PING_AFTER_SECONDS = 3.0
_UNREACHABLE = "the driver reaches all replay shards, but some actors do not; check their addresses"
_MIN_SIZE_TO_PROJECT = 2000  # steps


@dataclass
class _Counters:
    """Sizes are in agent steps, also where replay holds sequences."""

    sent: int = 0  # by actors, ever
    replay_size: int = 0
    replay_bytes: int = 0
    replay_lost: int = 0


class ReplayTraining:
    """The `Training` of algorithms that learn from replay. Also starts, watches and restarts the shards."""

    def __init__(self, config: Config, spaces: Spaces, learner: ReplayLearner, faults: Faults) -> None:
        self._config = config
        self._faults = faults
        self._settings = _replay_settings(config, spaces, sequence_layout(config, spaces, learner.context.network))
        self._learner, self.warmup_steps = learner, config.replay.warmup_steps
        self._replicas = Replicas(config, spaces, self._learner)
        self.context = self._learner.context
        self._counters = _Counters()
        self._running: Shards | None = None
        self._missing: set[int] = set()
        self._last_reply_at = time.monotonic()
        self._lossy_rounds = 0  # consecutive rounds that lost transitions although no shard was lost
        self._empty_bytes: int | None = None  # None once the memory of a full replay has been projected

    def start(self, host: Host, run_id: str, checkpoints: Checkpoints, poll: Callable[[], None]) -> None:
        self._checkpoints, self._poll = checkpoints, poll
        self._replicas.start(host, poll)
        self._shards = self._running = Shards(self._config.layout, replace(self._settings, run_id=run_id), host)
        self._replay, parallel = self._shards.replay, self.context.parallel
        self._source = ScatteringSource(self._replay, parallel) if parallel.size > 1 else self._replay
        self._saver = ReplaySaver(self._replay, checkpoints)
        self._empty_bytes = sum(shard.bytes for shard in self._replay.stats())
        for index in range(self._shards.count):
            try:
                self._restore(index)
            except ShardLost as lost:
                self._restart(lost)

    def sink(self) -> Sink:
        return self._shards.sink()

    def watch(self) -> None:
        """Pings the shards. An unresponsive shard stalls the actors, which would otherwise time out in its place."""
        if time.monotonic() - self._last_reply_at > _PING_AFTER_SECONDS:
            self._retry_on_lost_shards(self._replay.ping)

    def learn(self, round_index: int, results: Sequence[GroupResult]) -> Learned:
        learner, lanes = self._learner, [(lane_of(self._config, r.group), r.round_index) for r in results]
        due, calls_before, busy_before = learner.schedule.due_in(round_index), learner.calls, learner.busy_seconds

        def commit_and_update() -> None:
            self._replay.commit(round_index, lanes)
            left = due[learner.calls - calls_before :]
            if left and any(shard.size for shard in self._replay.stats()):
                try:
                    with self._replicas.doing("learn", left, self._shards.remote.read):
                        learner.learn(self._source, left)
                except ReadFailed:
                    self._replay.ping()  # if the shard itself is lost, that is the fault to mend
                    raise

        self._retry_on_lost_shards(commit_and_update)
        self._account(self._settings.record_steps * sum(result.inserted for result in results))
        self._project_memory()
        sizes = {name: value for name, value in self.status().items() if name.startswith("replay")}
        with self._replicas.doing("metrics"):
            metrics = self.context.take_metrics()
        return Learned(metrics | sizes, learner.busy_seconds - busy_before)

    def save(self, checkpoints: Checkpoints, agent_steps: int, state: State) -> None:
        if self._missing and not self._config.algo.is_asynchronous:  # a server may be back, but empty
            raise StateLost(f"replay shard {min(self._missing)} was lost")

        def write() -> None:
            self._refresh_counters()
            counters = {"sent": self._counters.sent, **self.status()}
            training = {"learner": self._learner.state_dict(), "counters": counters}
            checkpoints.save(agent_steps, state | {"training": training}, self._saver.writers())

        self._retry_on_lost_shards(write)
        self._saver.prepare()

    def load_state_dict(self, state: State) -> None:
        self._learner.load_state_dict(state["learner"])
        counts = dict(state["counters"])
        self._faults.count_saved_restarts("shards", counts.pop("shard_restarts"))
        self._counters = _Counters(**counts)

    def status(self) -> dict[str, Any]:
        sizes = {name: value for name, value in asdict(self._counters).items() if name != "sent"}
        return sizes | {"shard_restarts": self._faults.restarts["shards"]}

    def processes(self) -> list[Process]:
        return [*self._replicas.processes, *(self._running.processes if self._running else [])]

    def shard_health(self) -> list[ShardHealth]:
        steps, restarts = self._settings.record_steps, self._faults.restarts
        return [
            ShardHealth(
                i not in self._missing, steps * s.size, s.bytes, s.calls, s.call_seconds, restarts[f"shard {i}"]
            )
            for i, s in enumerate(self._running.replay.stats() if self._running else [])
        ]

    def stop(self) -> None:
        self._replicas.stop()
        if self._running:
            self._running.stop()

    def _retry_on_lost_shards(self, work: Callable[[], None]) -> None:
        while True:
            try:
                work()
            except ShardLost as lost:
                if self._config.algo.is_asynchronous:
                    self._restart(lost)
                    continue
                # Its priorities and its newest transitions are gone, so only a rollback keeps the run reproducible.
                self._count(lost)
                for index in range(self._shards.count):  # servers may well be restarted together
                    self._shards.wait_for_server(index, self._poll)
                raise
            else:
                for index in range(self._shards.count):
                    self._faults.answered(f"shard {index}")
                self._last_reply_at = time.monotonic()
                return

    def _restart(self, lost: ShardLost) -> None:
        index = lost.index
        while True:
            self._faults.lost(f"shard {index}", f"was lost {lost.args[1]}")
            self._count(lost)
            self._lossy_rounds = 0
            try:
                self._shards.restart(index, self._poll)
                self._check_checkpoint(index)
                self._restore(index)
                return self._missing.remove(index)
            except ShardLost as again:
                lost = again

    def _check_checkpoint(self, index: int) -> None:
        """It may have been damaged since it was written. The run then goes on from the newest that is intact."""
        if self._checkpoints.current is None:
            return
        try:
            self._checkpoints.newest()
        except NoneIntact as error:
            warn(f"{error}; replay shard {index} starts empty")
        self._saver.prepare()

    def _count(self, lost: ShardLost) -> None:
        self._faults.restarts.update(["shards", f"shard {lost.index}"])
        self._missing.add(lost.index)

    def _restore(self, index: int) -> None:
        if (checkpoint := self._checkpoints.current) is not None:
            self._replay.restore(saved_shards(checkpoint), only=index)

    def _account(self, sent: int) -> None:
        lost_before = self._counters.replay_lost
        self._counters.sent += sent
        self._refresh_counters()
        if self._counters.replay_lost > lost_before and not self._config.algo.is_asynchronous:
            self._counters.replay_lost = lost_before  # they will be collected again
            raise StateLost(_UNREACHABLE)
        if sent:
            self._lossy_rounds = self._lossy_rounds + 1 if self._counters.replay_lost > lost_before else 0
        in_flight = (self._config.algo.policy_lag + 1) * -(-self._config.env.count // self._config.round_envs)
        if self._lossy_rounds > 2 * in_flight + 2:  # more than a lost shard could have taken with it
            raise RunError(_UNREACHABLE)

    def _project_memory(self) -> None:
        """Checks that a full replay will fit in memory, once real frames show how well they compress."""
        counters = self._counters
        if self._empty_bytes is not None and counters.replay_size >= _MIN_SIZE_TO_PROJECT:
            transition_bytes = (counters.replay_bytes - self._empty_bytes) / counters.replay_size
            steps = min(self._config.replay.capacity, self._config.steps)
            _require_memory(self._config, self._empty_bytes + transition_bytes * steps)
            self._empty_bytes = None

    def _refresh_counters(self) -> None:
        shards, counters, steps = self._replay.stats(), self._counters, self._settings.record_steps
        counters.replay_size = steps * sum(shard.size for shard in shards)
        counters.replay_bytes = sum(shard.bytes for shard in shards)
        # A round that came out differently when it was collected again leaves the chunks of both attempts.
        inserted = steps * sum(shard.inserted for shard in shards)
        counters.replay_lost = max(counters.replay_lost, counters.sent - inserted)
        counters.sent = inserted + counters.replay_lost


def _replay_settings(config: Config, spaces: Spaces, sequences: SequenceLayout | None) -> ReplaySettings:
    replay, spec = config.replay, config.algo.replay_spec
    settings = ReplaySettings(
        run_id="",
        seed=config.seed,
        spaces=spaces,
        n_step=spec.n_step if isinstance(spec, TransitionSpec) else 1,
        capacity=-(-replay.capacity // sequences.length) if sequences else replay.capacity,
        prioritized=replay.prioritized,
        alpha=replay.alpha,
        normalize=replay.normalize,
        priority_delay_updates=replay.priority_delay_updates,
        sequences=sequences,
    )
    _require_memory(config, estimate_bytes(settings))
    return settings


def _require_memory(config: Config, needed: float) -> None:
    on_this_machine = config.layout.address == "local" and not config.layout.replay_servers
    if on_this_machine and needed > usable_memory():
        raise InputError(
            f"replay.capacity = {config.replay.capacity:,} needs at least {format_bytes(needed)} of memory, "
            f"and this process may use {format_bytes(usable_memory())}"
        )
