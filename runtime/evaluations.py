"""Periodic evaluation during training. Each evaluation uses a fixed weights version, and results apply in order."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..actors.evaluation import summary
from ..actors.recording import Recording
from ..config.schema import Config
from ..core.errors import InputError, RunError
from ..core.experience import Episode, State, Weights
from ..envs.catalog import EnvironmentMaker
from ..envs.environment import EnvironmentFailure
from .faults import CLOSE_SECONDS, CRASHES_TO_BLAME_THE_EPISODE, Faults
from .roles import build_evaluator
from .workers import Call, Host, Worker, WorkerLost, wait_for

MAX_BACKLOG = 8  # beyond this, training waits: skipping an evaluation would make the best model depend on timing
_SLICE_SECONDS = 2.0
_WORKER_NAME = "the evaluator"


class Evaluation(NamedTuple):
    weights: Weights
    summary: dict[str, Any]
    clip: bytes | None  # a GIF


class Evaluations:
    def __init__(self, config: Config, environments: EnvironmentMaker, faults: Faults) -> None:
        self._config = config
        self._environments = environments
        self._faults = faults
        self._waiting: deque[Weights] = deque()
        self._newest_version = 0
        self._worker: Worker | None = None
        self._slice: Call | None = None
        self._slice_requested = 0.0
        self._crashes = 0  # in the current evaluation
        self.best: Weights | None = None
        self.best_score: float | None = None
        self._best_training_score: float | None = None
        if config.eval.clip_steps:
            with contextlib.closing(Recording(environments, None, np.random.default_rng(0))):
                pass  # fails early if the environment cannot be recorded

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def start(self, host: Host) -> None:
        self._host = host

    def offer(self, weights: Weights, is_last: bool) -> None:
        """Queues the weights if an evaluation is due.

        The final weights are due too, so the best model is never stale.
        """
        every, steps = self._config.eval.every_steps, weights.version * self._config.round_steps
        if not every or weights.version == self._newest_version:
            return
        if self._config.is_due(every, steps) or (is_last and self._newest_version):
            self._waiting.append(weights)
            self._newest_version = weights.version

    def ensure_one(self, weights: Weights) -> None:
        """Queues the weights if no evaluation has been due yet, so that a run that stops early has a best model."""
        if self._config.eval.every_steps and not self._newest_version:
            self._waiting.append(weights)
            self._newest_version = weights.version

    def offer_training_score(self, weights: Weights, score: float) -> None:
        best = self._best_training_score
        if self._config.eval.best_by == "training" and (best is None or score >= best):
            self.best, self._best_training_score = weights, score

    def results(self, backlog: int, poll: Callable[[], None]) -> Iterator[Evaluation]:
        """Yields the evaluations that have finished, and waits until at most `backlog` are left."""
        while self._waiting:
            must_wait = len(self._waiting) > backlog
            try:
                episodes = self._advance(must_wait, poll)
                clip = self._record_clip(poll) if episodes and self._config.eval.clip_steps else None
            except WorkerLost as loss:
                self.stop(is_lost=True)
                self._crashes += 1
                if self._crashes < CRASHES_TO_BLAME_THE_EPISODE or self._config.env.kind == "atari":
                    self._faults.lost(_WORKER_NAME, str(loss))
                else:
                    self._skip(f"{_WORKER_NAME} {loss}, {self._crashes} times in one evaluation")
                continue
            except EnvironmentFailure as failure:
                self._faults.show_once(failure)
                self._skip("an environment failed in evaluation")
                self.stop()
                continue
            if episodes is not None:
                weights, result = self._take(), summary(self._config.env, episodes)
                if self.best_score is None or result["mean"] >= self.best_score:
                    self.best_score = result["mean"]
                    self.best = weights if self._config.eval.best_by == "evaluation" else self.best
                yield Evaluation(weights, result, clip)
            elif not must_wait:
                return

    def stop(self, is_lost: bool = False) -> None:
        if self._worker is not None:
            if not is_lost and self._config.env.kind != "atari":  # a simulator may take seconds to close
                with contextlib.suppress(RunError, InputError):
                    wait_for(self._worker.call("close"), CLOSE_SECONDS + _SLICE_SECONDS)
            self._host.stop(self._worker)
        self._worker = self._slice = None

    def state_dict(self) -> State:
        return {
            "waiting": [weights.state_dict() for weights in self._waiting],
            "newest_version": self._newest_version,
            "best": self.best and self.best.state_dict(),
            "best_score": self.best_score,
            "best_training_score": self._best_training_score,
        }

    def load_state_dict(self, state: State) -> None:
        self._waiting = deque(Weights.from_state(saved) for saved in state["waiting"] if self._config.eval.every_steps)
        self._newest_version = state["newest_version"]
        self.best, self.best_score = state["best"] and Weights.from_state(state["best"]), state["best_score"]
        self._best_training_score = state.get("best_training_score")

    def _take(self) -> Weights:
        self._faults.answered(_WORKER_NAME)
        self._crashes = 0
        return self._waiting.popleft()

    def _skip(self, cause: str) -> None:
        self._faults.warn(f"{cause}; training goes on without that result")
        self._take()

    def _record_clip(self, poll: Callable[[], None]) -> bytes:
        assert self._worker is not None
        clip: bytes = wait_for(
            self._worker.call("clip", self._waiting[0]), self._faults.timeout(_WORKER_NAME, None), poll
        )
        return clip

    def _advance(self, must_wait: bool, poll: Callable[[], None]) -> list[Episode] | None:
        """Takes the result of the evaluator's current time slice, if it is ready, and requests the next slice."""
        since_request = time.monotonic() - self._slice_requested
        if self._worker is None:
            self._worker = self._host.spawn(build_evaluator, self._config, self._environments)
            self._timeout = self._faults.timeout(_WORKER_NAME, None)
        if self._slice is not None:
            if not (must_wait or since_request > self._timeout or self._slice.ready(0)):
                return None
            episodes: list[Episode] | None = wait_for(self._slice, max(self._timeout - since_request, 5), poll)
            self._slice = None
            if episodes is not None:
                return episodes
            self._timeout = self._faults.timeout(_WORKER_NAME, _SLICE_SECONDS)
        # In a single process, an evaluation slice lasts as long as the preceding round did.
        seconds = _SLICE_SECONDS if self._host.is_remote or must_wait else min(since_request, _SLICE_SECONDS)
        self._slice = self._worker.call("advance", self._waiting[0], seconds)
        self._slice_requested = time.monotonic()
        return None
