"""A run in progress: the training loop, and the state that a checkpoint holds."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..cluster.workers import Host, this_process
from ..config import layers
from ..config.schema import Config
from ..core.errors import InputError
from ..core.experience import GroupResult, Weights
from ..core.protocols import Progress
from ..core.spaces import Spaces
from ..envs.catalog import EnvironmentMaker
from ..learner.metrics import check_names
from ..learner.rollout_learner import RolloutLearner
from ..monitor.recorder import Recorder
from ..monitor.status import MAIN_TERMS, Phase, Process, RunState, RunStats, Status
from ..networks.kernels import release_torch_threads
from ..storage.checkpoints import Checkpoint
from ..storage.model_file import Model
from ..storage.run_folder import RunFolder
from ..storage.run_info import run_info
from .evaluations import Evaluations
from .gpu_resources import require_memory_for_actors, require_memory_for_learner
from .initial_weights import load_initial_weights
from .pools.pacing import AsynchronousPool, SynchronousPool
from .pools.supervisor import Faults
from .replay_training import ReplayTraining
from .roles import build_learner
from .signals import Callback, Event, EventKind, StopRequest
from .training import RolloutTraining, Training

_LATEST_MODEL_SECONDS = 30


class _Round(NamedTuple):
    round_index: int
    results: list[GroupResult]
    metrics: dict[str, float]


class Run:
    def __init__(
        self,
        config: Config,
        environments: EnvironmentMaker,
        folder: RunFolder,
        faults: Faults,
        stop_request: StopRequest,
        initial_model: Model | None,
        callback: Callback | None,
    ) -> None:
        self.config, self.environments, self.folder = config, environments, folder
        self.info = run_info(config)
        self.recorder = Recorder(self.info, config.log.every_steps)
        self.stop_request, self._callback = stop_request, callback
        self._trained_seconds = 0.0  # at the end of the last round
        self.checkpoints = folder.checkpoints(config.checkpoint.keep)
        self.faults, spaces = faults, environments.spaces
        learner = build_learner(config, spaces)
        self.training: Training = (
            RolloutTraining(config, spaces, learner)
            if isinstance(learner, RolloutLearner)
            else ReplayTraining(config, spaces, learner, faults)
        )
        if initial_model:
            load_initial_weights(self.training.context.agent, initial_model, config, spaces)
        pool = AsynchronousPool if config.algo.is_asynchronous else SynchronousPool
        self.pool = pool(config, environments, faults, self.training.context.weights(version=0))
        self.evaluations = Evaluations(config, environments, faults)
        self.state: RunState = "running"
        self.phase: Phase = "starting"
        self.error: str | None = None  # why it failed
        self.between_rounds = True  # only between rounds is the state consistent, and safe to save
        self._resumed_at_steps = self._resumed_at_updates = 0
        self.previous_device: str | None = None  # the device of the loaded checkpoint, if it records one
        self.acted_on_gpu = config.acts_on_gpu
        self._saved_at, self._saving_seconds = time.monotonic(), 0.0
        self._latest_model_at = -math.inf
        self._unrecorded: _Round | None = None

    def take_first_round(self) -> None:
        """Acts and learns, but writes nothing. `train` records the round."""
        self._unrecorded = self._take_round(report=lambda: None)

    def train(self, report: Callable[[], None]) -> None:
        while self._unrecorded or not (self.is_trained or self._is_called_off):
            taken = self._unrecorded or self._take_round(report)
            self._unrecorded = None
            is_logged = self._record(*taken)
            self.between_rounds = True

            if time.monotonic() - self._latest_model_at >= _LATEST_MODEL_SECONDS:
                self.model(self.pool.weights).save(self.folder.latest_model)
                self._latest_model_at = time.monotonic()
            if is_logged:
                self._tell("progress", self.agent_steps, self.recorder.last_line)
            self.pool.use_new_nodes()
            self._apply_evaluations(self.evaluations.max_backlog)
            if self._is_checkpoint_due and not (self.is_trained or self._is_called_off):
                self._save_and_tell()

        self.pool.stop()
        self.evaluations.offer_last(self.pool.weights)
        self._finish_evaluations(report)
        self.evaluations.confirm_best()
        self._finish_evaluations(report)
        self._enter("saving", report)
        self._save_and_tell()

    @property
    def agent_steps(self) -> int:
        return self.pool.weights.version * self.config.round_steps

    @property
    def is_trained(self) -> bool:
        return self.limit_reached is not None

    @property
    def limit_reached(self) -> str | None:
        """The flag of the limit at which training has ended."""
        if self.recorder.episode_stats.target_reached:
            return "--stop-at-score"
        if self.pool.weights.version >= self.config.rounds:
            return "--steps"
        return "--stop-after-seconds" if self._trained_seconds >= (self.config.stop_after_seconds or math.inf) else None

    @property
    def _is_called_off(self) -> bool:
        return self.agent_steps >= self.stop_request.at_steps

    @property
    def _is_checkpoint_due(self) -> bool:
        policy = self.config.checkpoint
        is_old = time.monotonic() - self._saved_at >= policy.every_seconds
        is_early = self.agent_steps - self.config.round_steps < self.faults.early_checkpoint_steps <= self.agent_steps
        return is_old or is_early or self.config.is_due(policy.every_steps, self.agent_steps)

    def start(self, host: Host, run_id: str) -> None:
        if (device := self.training.context.device).is_cuda:
            require_memory_for_learner(self.config, self.environments.spaces, device.torch)
        self.training.start(host, run_id, self.checkpoints, self.stop_request.check)
        self.evaluations.start(host)
        if not self.is_trained:
            seconds = self.faults.timeout("a new actor", None)
            require_memory_for_actors(self.config, self.environments.spaces, host, seconds, self.stop_request.check)
            self.pool.start(host, self.training.sink)
            if device.is_cuda and self.config.acts_on_gpu and not host.is_remote:
                self._share_card(host)

    def _share_card(self, host: Host) -> None:
        context = self.training.context
        context.shares_card = True
        # An environment of the user's in this process could change torch's settings in the middle of an update.
        if host.env_workers or not self.environments.traits.runs_user_code:
            context.after_step = self.pool.work_ahead

    def stop(self) -> None:
        with contextlib.ExitStack() as stack:  # each is stopped, even if another's stop is interrupted
            for part in (self.training, self.evaluations, self.pool):
                stack.callback(part.stop)

    def save(self) -> None:
        phase, self.phase, started = self.phase, "saving", time.monotonic()
        state = {
            "config": layers.to_values(self.config),
            "spaces": self.environments.spaces.to_dict(),
            "raw_spaces": self.environments.adapter.raw_spaces,
            "device": self.training.context.device.name,
            "pool": self.pool.state_dict(),
            "evaluations": self.evaluations.state_dict(),
            "recorder": self.recorder.state_dict(),
        }
        self.between_rounds = False  # so that a save that fails is not tried again on the way out
        self.training.save(self.checkpoints, self.agent_steps, state)
        if self.config.eval.best_by == "training":
            self.save_best_model()
        self.between_rounds, self.phase, self._saved_at = True, phase, time.monotonic()
        self._saving_seconds += self._saved_at - started

    def save_best_model(self) -> None:
        if self.evaluations.best:
            self.model(self.evaluations.best).save(self.folder.best_model)

    def load(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state()
        saved = layers.build([layers.Layer(str(checkpoint.path), state["config"], from_user=False)])
        if differences := layers.hyperparameter_differences(saved, self.config):
            raise InputError(f"config.toml was changed after {checkpoint.path}, where {'; '.join(differences)}")
        spaces = self.environments.spaces
        if Spaces.from_dict(state["spaces"]) != spaces:
            raise InputError(f"{self.config.env.id} now has {spaces}, but the run was made with {state['spaces']}")
        self.training.load_state_dict(state["training"])
        self.pool.load_state_dict(state["pool"])
        self.evaluations.load_state_dict(state["evaluations"])
        self.recorder.load_state_dict(state["recorder"])
        self._trained_seconds = self.recorder.throughput.seconds
        if not self.is_trained or self.evaluations.backlog:
            self.evaluations.compare_anew(saved.eval)
        self.previous_device, self.acted_on_gpu = state["device"], saved.acts_on_gpu
        self._resumed_at_steps, self._resumed_at_updates = self.agent_steps, self.training.context.updates

    def model(self, weights: Weights) -> Model:
        spaces, raw_spaces = self.environments.spaces, self.environments.adapter.raw_spaces
        return Model(self.config, spaces, raw_spaces, weights, run_id=self.folder.run_id)

    def status(self) -> Status:
        throughput, agent_steps = self.recorder.throughput, self.agent_steps
        return Status(
            state=self.state,
            phase=self.phase,
            agent_steps=agent_steps,
            frames=agent_steps * self.config.env.frames_per_step,
            updates=self.training.context.updates,
            seconds=throughput.seconds,
            steps_per_second=round(throughput.steps_per_second, 1),
            score_last20=self.recorder.episode_stats.score,
            best_eval_score=self.evaluations.score,
            weights_sha256=None if self.state == "running" else self.pool.weights.sha256(),
            resumed_at_steps=self._resumed_at_steps,
            actor_restarts=self.pool.restarts,
            rollbacks=self.faults.rollbacks.total(),
            evaluators=self.evaluations.processes,
            device=self.training.context.device.name,
            checkpoint_steps=checkpoint.agent_steps if (checkpoint := self.checkpoints.current) else None,
            error=self.error,
            losses={name: value for name, value in self.recorder.latest.items() if name in MAIN_TERMS},
            time_shares=throughput.shares,
            processes=[Process("learner", *this_process()), *self.pool.processes, *self.training.processes()],
            **self.training.status(),
        )

    def stats(self) -> RunStats:
        return RunStats(
            status=self.status(),
            new_updates=self.training.context.updates - self._resumed_at_updates,
            latest=self.recorder.latest,
            seconds_spent=self.recorder.throughput.seconds_spent,
            actors=self.pool.stats,
            shards=self.training.shard_health(),
            checkpoint_age_seconds=time.monotonic() - self._saved_at,
            checkpoint_interval_seconds=self.config.checkpoint.every_seconds,
            checkpoint_seconds=self._saving_seconds,
            evaluation_backlog=self.evaluations.backlog,
            evaluation_wait_seconds=self.evaluations.wait_seconds,
            gpu_memory_bytes=self.training.context.device.memory_bytes,
            episode_info=self.recorder.episode_stats.info,
        )

    def _enter(self, phase: Phase, report: Callable[[], None]) -> None:
        if phase != self.phase:
            self.phase = phase
            report()

    def _take_round(self, report: Callable[[], None]) -> _Round:
        round_index, warming_up = self.pool.weights.version, self.agent_steps < self.training.warmup_steps
        results, acting_seconds = self._gather()
        self.between_rounds = False
        self._enter("warm-up" if warming_up else "training", report)
        learned = self.training.learn(round_index, results)
        self._publish(self.training.context.weights(round_index + 1))
        self.recorder.throughput.round_done(self.config.round_steps, acting_seconds, learned.seconds, warming_up)
        self._trained_seconds = self.recorder.throughput.seconds
        return _Round(round_index, results, learned.metrics)

    def _gather(self) -> tuple[list[GroupResult], float]:
        """The next round's results, and how many of the seconds spent waiting for them went to acting."""

        def poll() -> None:
            self.stop_request.check()
            self.training.watch()

        started = time.perf_counter()
        return self.pool.gather(poll), min(time.perf_counter() - started, self.pool.acting_seconds)

    def _publish(self, weights: Weights) -> None:
        if not self.config.acts_while_learning and not self.config.runs_without_ray:
            release_torch_threads()
        self.pool.publish(weights)

    def _record(self, round_index: int, results: Sequence[GroupResult], metrics: dict[str, float]) -> bool:
        """Returns whether a line of metrics was logged."""
        episodes = [episode for result in results for episode in result.episodes]
        if self.recorder.episodes(episodes) and (score := self.recorder.episode_stats.full_score) is not None:
            self.evaluations.offer_training_score(self.pool.weights, score)
        lag = round_index - sum(result.weights_version for result in results) / len(results)
        at = Progress(round_index * self.config.round_steps, self.config.steps)
        check_names((logged := self.config.algo.metrics(at)).keys() - {"epsilon"})
        metrics = metrics | logged | {"policy_lag": lag}
        self.evaluations.offer(self.pool.weights)
        if self.is_trained:  # queued at once, so that a checkpoint on the way out holds it
            self.evaluations.offer_last(self.pool.weights)
        return self.recorder.metrics(self.agent_steps, self.training.context.updates, metrics, self.is_trained)

    def _finish_evaluations(self, report: Callable[[], None]) -> None:
        if self.evaluations.backlog:
            self._enter("evaluating", report)
            self._apply_evaluations(backlog=0)

    def _apply_evaluations(self, backlog: int) -> None:
        for weights, summary, clip in self.evaluations.results(backlog, self.stop_request.check):
            self.recorder.logs.evaluation(steps := weights.version * self.config.round_steps, summary, clip)
            if weights is self.evaluations.best:
                self.save_best_model()
            self._tell("evaluation", steps, {"agent_steps": steps, **summary})

    def _save_and_tell(self) -> None:
        self.save()
        self._tell("checkpoint", self.agent_steps, self.recorder.last_line)

    def _tell(self, kind: EventKind, agent_steps: int, metrics: Mapping[str, Any]) -> None:
        if self._callback:
            self._callback(Event(kind, agent_steps, copy.deepcopy(metrics), self._call_off))

    def _call_off(self) -> None:
        self.stop_request.at_steps = min(self.stop_request.at_steps, self.agent_steps)
