"""`--profile`: traces a few rounds of the learner's process, and of the first actor if that has its own."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any

from ...actors.profiling import Profiler
from ...cluster.workers import Call, Worker, WorkerLost, wait_for
from ...config.schema import Config
from ...core.errors import say, warn
from ...core.files import write_atomically
from ...core.stopwatch import stopwatch
from ...storage.run_folder import RunFolder
from ..pools.actor_pool import ActorPool
from ..pools.supervisor import START_UP_FACTOR, shortest_timeout

_SKIPPED_ROUNDS = 3  # the first updates compile kernels and capture graphs
_ROUNDS = 4
_ENOUGH_SECONDS = 2.0  # after which no further round is traced, to keep the file small enough to open
_NANOSECONDS_PER_TICK = 1000


class Profile:
    """It outlasts a rollback, so that a run writes one."""

    def __init__(self, config: Config, folder: RunFolder, is_wanted: bool, quiet: bool) -> None:
        self._config = config
        self._folder = folder
        self._quiet = quiet
        self._is_wanted = is_wanted  # and not taken yet
        self._timeout = START_UP_FACTOR * shortest_timeout(config.layout)
        self._first_updating_round = config.replay.warmup_steps // config.round_steps if config.algo.replay_spec else 0
        self._first_round = 0
        self._rounds = 0  # that have been traced
        self._profiler: Profiler | None = None
        self._actor: Worker | None = None
        self._started_at = 0.0

    @contextlib.contextmanager
    def watching(self, pool: ActorPool, cuda: bool) -> Iterator[None]:
        """Wraps the loop. However that ends, what has been traced is written."""
        self._pool = pool
        self._cuda = cuda
        next_round = pool.weights.version
        settled = max(next_round, self._first_updating_round) + _SKIPPED_ROUNDS
        self._first_round = max(next_round, min(settled, self._config.rounds - _ROUNDS))
        try:
            self.before_round(next_round)
            yield
        except BaseException:
            self._actor = None  # which may be what has failed
            raise
        finally:
            self._finish()

    def before_round(self, index: int) -> None:
        """Call it before the actors are asked for that round."""
        if self._profiler:
            self._rounds += 1
            if self._rounds == _ROUNDS or time.monotonic() - self._started_at > _ENOUGH_SECONDS:
                self._finish()
        elif self._is_wanted and index == self._first_round < self._config.rounds:
            self._actor = next(iter(self._pool.remote_actors), None)
            with stopwatch().paused():  # starting and writing a profile say nothing of the run's speed
                self._answer(self._call("start_profile"))
                self._profiler = Profiler("learner", self._cuda)
            self._started_at = time.monotonic()

    def _finish(self) -> None:
        profiler = self._profiler
        self._profiler = None
        if profiler is None:
            return
        self._is_wanted = False
        try:
            with stopwatch().paused():
                self._write(profiler)
        except OSError as error:
            warn(f"could not write the profile: {error.strerror or error}")
            return
        if not self._quiet:
            say(f"profile: {self._folder.name / self._folder.profile.name} holds {self._extent()}")

    def warn_if_missing(self) -> None:
        if self._is_wanted:
            warn("there is no profile, as the run ended before the rounds to be traced, or had none left")

    def _write(self, profiler: Profiler) -> None:
        stopping = self._call("stop_profile")
        trace = profiler.stop()
        if of_actor := self._answer(stopping):
            trace["traceEvents"] += _on_clock_of(trace, of_actor)
        write_atomically(self._folder.profile, json.dumps(trace).encode())

    def _extent(self) -> str:
        rounds = {0: "part of a round", 1: "1 round"}.get(self._rounds, f"{self._rounds} rounds")
        whose = "the learner and the first actor" if self._actor else "the learner's process"
        extent = f"{rounds} of {whose}, from step {self._first_round * self._config.round_steps:,}"
        if self._first_round < self._first_updating_round:
            return f"{extent}; that is in the warm-up, since the run is too short for more"
        return extent

    def _call(self, method: str) -> Call | None:
        return self._actor.call(method) if self._actor else None

    def _answer(self, call: Call | None) -> Any:
        """The pool deals with an actor that is lost."""
        try:
            return call and wait_for(call, self._timeout)
        except WorkerLost:
            self._actor = None
            return None


def _on_clock_of(trace: dict[str, Any], other: dict[str, Any]) -> list[dict[str, Any]]:
    """The other trace's events. Each trace counts from a base time of its own."""
    offset = (other["baseTimeNanoseconds"] - trace["baseTimeNanoseconds"]) / _NANOSECONDS_PER_TICK
    return [event | {"ts": event["ts"] + offset} if "ts" in event else event for event in other["traceEvents"]]
