"""Periodic evaluation during training. Each evaluation uses a fixed weights version, and results apply in order."""

import contextlib
import functools
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..actors.evaluation import summary
from ..actors.video import Recording
from ..cluster.workers import Host
from ..config.schema import Config
from ..core.errors import warn
from ..core.experience import State, Weights
from ..core.sections import EvalConfig
from ..core.stopwatch import timing
from ..envs.catalog import EnvironmentMaker
from ..envs.environment import EnvironmentFailure
from ..monitor.episode_stats import Score, is_no_worse
from ..monitor.status import Process
from .gpu_resources import gpu_share
from .pools.evaluator_pool import EvaluatorPool, Job
from .pools.supervisor import Supervisor
from .roles import build_evaluator

_SHORTEST_QUEUE = 8


class Evaluation(NamedTuple):
    weights: Weights
    summary: dict[str, Any]
    clip: bytes | None  # a GIF


class Evaluations:
    def __init__(self, config: Config, environments: EnvironmentMaker, supervisor: Supervisor) -> None:
        self._config = config
        self.environments = environments.for_evaluation(config.eval.env)
        self._supervisor = supervisor
        self._waiting: deque[Job] = deque()
        self._newest_version = 0
        self._pool: EvaluatorPool | None = None
        # Beyond this, training waits: skipping an evaluation would make the best model depend on timing.
        self.max_backlog = _SHORTEST_QUEUE
        self.wait_seconds = 0.0
        self.best: Weights | None = None
        self.best_score: Score | None = None  # the highest of the evaluations, and so partly luck
        self.fresh_score: Score | None = None  # the best model's, on episodes that had no part in choosing it
        self.best_training_score: Score | None = None
        if config.eval.clip_steps:
            with contextlib.closing(Recording(self.environments, np.random.default_rng(0))):
                pass  # fails early if the environment cannot be recorded

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    @property
    def score(self) -> Score | None:
        """The best model's: on fresh episodes where it has played them, as it has at a run's end."""
        return self.best_score if self.fresh_score is None else self.fresh_score

    @property
    def processes(self) -> list[Process]:
        return self._pool.processes if self._pool else []

    def start(self, host: Host) -> None:
        config = self._config
        chosen = config.layout.evaluators
        timeout = self._supervisor.env_worker_timeout("the evaluator", host)
        build = functools.partial(build_evaluator, config, self.environments, host.env_workers, timeout)
        most = chosen or (1 if config.acts_on_gpu else host.actors)  # on a GPU, one plays many episodes at once
        gpus = gpu_share(config, host, is_reserved=False)
        self._pool = EvaluatorPool(host, build, self._supervisor, chosen or 1, most, self.environments.traits, gpus)
        self.max_backlog = max(_SHORTEST_QUEUE, 2 * most // config.evaluation_episodes)  # so that all can have work

    def offer(self, weights: Weights) -> None:
        """Queues the weights if an evaluation is due."""
        if self._config.is_due(self._config.eval.every_steps, weights.version * self._config.round_steps):
            self._queue(weights)

    def offer_last(self, weights: Weights) -> None:
        """The last weights are due too, unless the whole run was too short for any evaluation."""
        if self._newest_version or weights.version < self._config.rounds:
            self._queue(weights)

    def confirm_best(self) -> None:
        """Queues the best model for fresh episodes, since the highest of several means flatters it."""
        if self._config.eval.every_steps and self.best and self.best_score is not None and self.fresh_score is None:
            self._waiting.append(self._confirming_job())

    def compare_anew(self, before: EvalConfig) -> None:
        """After a resume with other settings, whose scores cannot be compared, the best model has to play again."""
        now = self._config.eval
        is_same = _affecting_scores(before) == _affecting_scores(now)
        if not now.every_steps or (before.every_steps and is_same):
            return
        self.best_score = self.fresh_score = None
        if self.best and now.best_by == "evaluation":
            others = [job for job in self._waiting if job.weights.version != self.best.version]
            self._waiting = deque([self._job(self.best), *others])

    def offer_training_score(self, weights: Weights, score: Score) -> None:
        best = self.best_training_score
        if self._config.eval.best_by == "training" and (best is None or is_no_worse(score, best)):
            self.best = weights
            self.best_training_score = score
            self.fresh_score = None

    def results(self, backlog: int) -> Iterator[Evaluation]:
        """Yields the evaluations that have finished, and waits until at most `backlog` are left."""
        while self._waiting:
            assert self._pool is not None
            job = self._waiting[0]
            must_wait = len(self._waiting) > backlog
            if not job.is_over:
                started = time.monotonic()
                with timing("evaluation"):
                    self._pool.advance(self._waiting, must_wait)
                self.wait_seconds += time.monotonic() - started
            if job.failure:
                self._skip(job.failure)
            elif job.is_over and _is_confirming(job):
                self.fresh_score = _score_of(summary(self.environments.config, self._waiting.popleft().episodes))
            elif job.is_over and self._is_repeated(job):
                self._applied(self._waiting.popleft(), None)
            elif job.is_over:
                steps = self._config.eval.clip_steps
                clip = self._pool.clip(job, steps) if steps else None
                if clip or not steps:
                    yield self._applied(self._waiting.popleft(), clip)
            elif not must_wait:
                return

    def stop(self) -> None:
        if self._pool:
            self._pool.stop()

    def state_dict(self) -> State:
        return {
            "waiting": [job.weights.state_dict() for job in self._waiting if not _is_confirming(job)],
            "is_confirming": any(map(_is_confirming, self._waiting)),
            "newest_version": self._newest_version,
            "best": self.best and self.best.state_dict(),
            "best_score": self.best_score,
            "fresh_score": self.fresh_score,
            "best_training_score": self.best_training_score,
        }

    def load_state_dict(self, state: State) -> None:
        waiting = state["waiting"] if self._config.eval.every_steps else []
        self._waiting = deque(self._job(Weights.from_state(saved)) for saved in waiting)
        self._newest_version = state["newest_version"]
        self.best = Weights.from_state(state["best"]) if state["best"] else None
        self.best_score = state["best_score"]
        self.best_training_score = state["best_training_score"]
        self.fresh_score = state["fresh_score"]
        if state["is_confirming"]:
            self.confirm_best()

    def _queue(self, weights: Weights) -> None:
        if self._config.eval.every_steps and weights.version != self._newest_version:
            self._waiting.append(self._job(weights))
            self._newest_version = weights.version

    def _job(self, weights: Weights) -> Job:
        return Job(weights, range(self._config.evaluation_episodes))

    def _confirming_job(self) -> Job:
        assert self.best is not None
        count = self._config.evaluation_episodes
        return Job(self.best, range(count, 2 * count))

    def _is_repeated(self, job: Job) -> bool:
        """Whether `compare_anew` queued it. The logs have moved on from its step."""
        is_best = self.best is not None and self.best.version == job.weights.version
        return is_best and self._config.eval.best_by == "evaluation"

    def _applied(self, job: Job, clip: bytes | None) -> Evaluation:
        result = summary(self.environments.config, job.episodes)
        if changes := self._config.eval.env:
            result["env"] = changes
        score = _score_of(result)
        chooses = self._config.eval.best_by == "evaluation"
        # An evaluation that has no rival has chosen nothing.
        self.fresh_score = score if chooses and self.best_score is None else None
        if self.best_score is None or is_no_worse(score, self.best_score):
            self.best_score = score
            self.best = job.weights if chooses else self.best
        return Evaluation(job.weights, result, clip)

    def _skip(self, failure: Exception) -> None:
        if isinstance(failure, EnvironmentFailure):
            self._supervisor.show_once(failure)
        cause = "an environment failed in evaluation" if isinstance(failure, EnvironmentFailure) else failure
        warn(f"{cause}; training goes on without that result")
        self._waiting.popleft()


def _score_of(result: dict[str, Any]) -> Score:
    return [each["mean"] for each in result["tasks"].values()] if "tasks" in result else float(result["mean"])


def _affecting_scores(settings: EvalConfig) -> dict[str, Any]:
    return settings.model_dump(exclude={"every_steps", "clip_steps"})


def _is_confirming(job: Job) -> bool:
    return job.numbers.start > 0
