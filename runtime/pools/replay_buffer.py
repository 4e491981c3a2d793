"""A run's replay buffer: what its shards hold, how they are saved, and how a lost one is filled again."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...cluster.workers import Host
from ...config.schema import Config
from ...core.errors import InputError, RunError, StateLost, warn
from ...core.experience import GroupResult, State
from ...core.machine import format_bytes, usable_memory
from ...core.spaces import Spaces
from ...monitor.status import Process, ShardHealth
from ...replay.client import Replay
from ...replay.connection import ShardLost
from ...replay.records.chunks import Sink
from ...replay.records.sequences import SequenceLayout
from ...replay.records.trajectories import ReturnSettings
from ...replay.settings import ReplaySettings, estimate_bytes
from ...storage.checkpoints import Checkpoints, NoneIntact, Writer
from ...storage.saved_replay import ReplaySaver, saved_shards
from .shards import RemoteShards, Shards, lane_of
from .supervisor import SHARD_PING_SECONDS, Supervisor

_UNREACHABLE = "the driver reaches all replay shards, but some actors do not; check their addresses"
_MIN_SIZE_TO_PROJECT = 2000  # steps


@dataclass
class _Counters:
    """Sizes are in agent steps, also where replay holds sequences."""

    sent: int = 0  # by actors, ever
    replay_size: int = 0
    replay_bytes: int = 0
    replay_lost: int = 0


class ReplayBuffer:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        sequences: SequenceLayout | None,
        checkpoints: Checkpoints,
        supervisor: Supervisor,
    ) -> None:
        """It only reads `checkpoints`."""
        self._config = config
        self._settings = _replay_settings(config, spaces, sequences)
        self._checkpoints = checkpoints
        self._supervisor = supervisor
        self._counters = _Counters()
        self._started: Shards | None = None
        self._missing: set[int] = set()  # the shards that were lost, and are not back yet
        self._last_reply_at = time.monotonic()
        self._lossy_rounds = 0  # consecutive rounds that lost transitions although no shard was lost
        self._empty_bytes: int | None = None  # None once the memory of a full replay has been projected

    @property
    def client(self) -> Replay:
        return self._shards.replay

    @property
    def remote(self) -> RemoteShards:
        return self._shards.remote

    @property
    def is_synchronous(self) -> bool:
        return not self._config.algo.is_asynchronous

    @property
    def is_empty(self) -> bool:
        return not any(shard.size for shard in self.client.stats())

    @property
    def sizes(self) -> dict[str, int]:
        counters = self._counters
        return {
            "replay_size": counters.replay_size,
            "replay_bytes": counters.replay_bytes,
            "replay_lost": counters.replay_lost,
        }

    @property
    def restarts(self) -> int:
        return self._supervisor.restarts["shards"]

    @property
    def processes(self) -> list[Process]:
        return self._started.processes if self._started else []

    @property
    def health(self) -> list[ShardHealth]:
        if self._started is None:
            return []
        return [
            ShardHealth(
                index not in self._missing,
                self._settings.record_steps * shard.size,
                shard.bytes,
                shard.calls,
                shard.call_seconds,
                self._supervisor.restarts[f"shard {index}"],
            )
            for index, shard in enumerate(self.client.stats())
        ]

    def start(self, host: Host, run_id: str) -> None:
        """Starts the shards, and fills them from the checkpoint that the run has loaded."""
        settings = replace(self._settings, run_id=run_id)
        self._started = Shards(self._config.layout, settings, host, self._supervisor)
        self._saver = ReplaySaver(self.client, self._checkpoints)
        self._empty_bytes = sum(shard.bytes for shard in self.client.stats())
        for index in range(self._shards.count):
            try:
                self._restore(index)
            except ShardLost as loss:
                self._supervisor.restart_shard(self, loss)

    def stop(self) -> None:
        if self._started:
            self._started.stop()

    def sink(self) -> Sink:
        return self._shards.sink()

    def watch(self) -> None:
        """Pings the shards. An unresponsive shard stalls the actors, which would otherwise time out in its place."""
        if time.monotonic() - self._last_reply_at > SHARD_PING_SECONDS:
            self.retrying(self.client.ping)

    def retrying(self, work: Callable[[], None]) -> None:
        """Does work that needs the shards. If one is lost and the supervisor restarts it, the work is done again."""
        while True:
            try:
                work()
                break
            except ShardLost as loss:
                self._supervisor.recover_from_lost_shard(self, loss)
        for index in range(self._shards.count):
            self._supervisor.answered(f"shard {index}")
        self._last_reply_at = time.monotonic()

    def commit(self, round_index: int, results: Sequence[GroupResult]) -> None:
        """Makes the round's transitions visible to the sampler."""
        lanes = [(lane_of(self._config, result.group), result.round_index) for result in results]
        self.client.commit(round_index, lanes)

    def check_round(self, results: Sequence[GroupResult]) -> None:
        """Checks that what the actors sent has arrived, and that a full replay will fit in memory."""
        self._account(self._settings.record_steps * sum(result.inserted for result in results))
        self._project_memory()

    def state_dict(self) -> State:
        self._refresh_counters()
        return {"sent": self._counters.sent, **self.sizes, "shard_restarts": self.restarts}

    def load_state_dict(self, state: State) -> None:
        counts = dict(state)
        self._supervisor.count_saved_restarts("shards", counts.pop("shard_restarts"))
        self._counters = _Counters(**counts)

    def writers(self) -> list[Writer]:
        """Each writes one shard's files into a checkpoint."""
        if self._missing and self.is_synchronous:  # a server may be back, but empty
            raise StateLost(f"replay shard {min(self._missing)} was lost")
        return self._saver.writers()

    def prepare_next_checkpoint(self) -> None:
        self._saver.prepare()

    def mark_lost(self, index: int) -> None:
        self._missing.add(index)
        self._lossy_rounds = 0

    def start_shard(self, index: int) -> None:
        self._shards.restart(index)
        self._check_checkpoint(index)
        self._restore(index)
        self._missing.remove(index)

    def wait_for_servers(self) -> None:
        for index in range(self._shards.count):
            self._shards.wait_for_server(index)

    @property
    def _shards(self) -> Shards:
        assert self._started is not None
        return self._started

    def _check_checkpoint(self, index: int) -> None:
        """It may have been damaged since it was written. The run then goes on from the newest that is intact."""
        if self._checkpoints.current is None:
            return
        try:
            self._checkpoints.newest()
        except NoneIntact as error:
            warn(f"{error}; replay shard {index} starts empty")
        self.prepare_next_checkpoint()

    def _restore(self, index: int) -> None:
        if (checkpoint := self._checkpoints.current) is not None:
            self.client.restore(saved_shards(checkpoint), only=index)

    def _account(self, sent: int) -> None:
        config = self._config
        lost_before = self._counters.replay_lost
        self._counters.sent += sent
        self._refresh_counters()
        is_lossy = self._counters.replay_lost > lost_before
        if is_lossy and self.is_synchronous:
            self._counters.replay_lost = lost_before  # they will be collected again
            raise StateLost(_UNREACHABLE)
        if sent:
            self._lossy_rounds = self._lossy_rounds + 1 if is_lossy else 0
        rounds_in_flight = (config.algo.policy_lag + 1) * math.ceil(config.env.count / config.round_envs)
        if self._lossy_rounds > 2 * rounds_in_flight + 2:  # more than a lost shard could have taken with it
            raise RunError(_UNREACHABLE)

    def _project_memory(self) -> None:
        """Only real frames show how well they compress."""
        counters = self._counters
        if self._empty_bytes is not None and counters.replay_size >= _MIN_SIZE_TO_PROJECT:
            transition_bytes = (counters.replay_bytes - self._empty_bytes) / counters.replay_size
            steps = min(self._config.replay.capacity, self._config.steps)
            _require_memory(self._config, self._empty_bytes + transition_bytes * steps)
            self._empty_bytes = None

    def _refresh_counters(self) -> None:
        shards = self.client.stats()
        counters = self._counters
        record_steps = self._settings.record_steps
        counters.replay_size = record_steps * sum(shard.size for shard in shards)
        counters.replay_bytes = sum(shard.bytes for shard in shards)
        # A round that came out differently when it was collected again leaves the chunks of both attempts.
        inserted = record_steps * sum(shard.inserted for shard in shards)
        counters.replay_lost = max(counters.replay_lost, counters.sent - inserted)
        counters.sent = inserted + counters.replay_lost


def _replay_settings(config: Config, spaces: Spaces, sequences: SequenceLayout | None) -> ReplaySettings:
    replay = config.replay
    returns = ReturnSettings.of(config.algo)
    settings = ReplaySettings(
        run_id="",
        seed=config.seed,
        spaces=spaces,
        n_step=returns.most_steps,
        capacity=-(-replay.capacity // sequences.length) if sequences else replay.capacity,
        prioritized=replay.prioritized,
        alpha=replay.alpha,
        normalize=replay.normalize,
        priority_delay_updates=replay.priority_delay_updates,
        sequences=sequences,
        trajectories=returns.are_scheduled,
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
