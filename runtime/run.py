"""A run in progress: the training loop, and the state that a checkpoint holds."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..cluster.workers import Host
from ..config import layers
from ..config.schema import Config
from ..core.errors import InputError, StateLost, collected_warnings
from ..core.experience import GroupResult, State, Weights
from ..core.protocols import Progress
from ..core.spaces import Spaces
from ..core.stopwatch import stopwatch, timing
from ..envs.catalog import EnvironmentMaker
from ..learner.metrics import as_numbers, check_names
from ..learner.rollout_learner import RolloutLearner
from ..monitor.health.judge import Judge
from ..monitor.recorder import Recorder
from ..monitor.status import Phase, task_prefix
from ..monitor.wandb_mirror import WandbMirror
from ..networks.flattening import FeatureOrder
from ..networks.kernels import release_torch_threads
from ..storage.checkpoints import Checkpoint
from ..storage.initial_weights import InitialWeights
from ..storage.model_file import Model, ModelScore
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from ..storage.run_info import run_info
from ..storage.saved_logs import Log
from .evaluations import Evaluations
from .feature_order import feature_order
from .initial_weights import load_initial_weights
from .pools.pacing import AsynchronousPool, SynchronousPool
from .pools.replay_buffer import ReplayBuffer
from .pools.supervisor import Supervisor
from .roles import build_diagnostics, build_learner, sequence_layout
from .signals import Callback, Event, EventKind, StopRequest
from .timing.advice import IdleCores
from .timing.clips import Clips
from .timing.profile import Profile
from .training import Learned, ReplayTraining, RolloutTraining, Training

_LATEST_MODEL_SECONDS = 30


class _Collected(NamedTuple):
    round_index: int
    results: list[GroupResult]


class Run:
    """Others read its attributes, and change it only through its methods."""

    def __init__(
        self,
        config: Config,
        environments: EnvironmentMaker,
        folder: RunFolder,
        supervisor: Supervisor,
        stop_request: StopRequest,
        initial_weights: InitialWeights | None,
        callback: Callback | None = None,
    ) -> None:
        self.config = config
        self.environments = environments
        self.folder = folder
        self.supervisor = supervisor
        self.info = run_info(config)
        self._stop_request = stop_request
        self._callback = callback
        self._lends_cores_to_actors = not (config.acts_while_learning or config.runs_without_ray)

        self.recorder = Recorder(self.info, config.log.every_steps)
        self.judge = Judge(self.info)
        self.checkpoints = folder.checkpoints(config.checkpoint.keep)
        self.replay: ReplayBuffer | None = None
        self.training: Training
        spaces = environments.spaces
        learner = build_learner(config, spaces)
        if isinstance(learner, RolloutLearner):
            self.training = RolloutTraining(config, spaces, learner, supervisor)
        else:
            sequences = sequence_layout(config, spaces, learner.context.network)
            self.replay = ReplayBuffer(config, spaces, sequences, self.checkpoints, supervisor)
            self.training = ReplayTraining(config, spaces, learner, self.replay, supervisor)
        self.loaded_line = initial_weights and load_initial_weights(learner.context, initial_weights, config)
        pool = AsynchronousPool if config.algo.is_asynchronous else SynchronousPool
        self.pool = pool(config, environments, supervisor, learner.context.weights(version=0))
        self.evaluations = Evaluations(config, environments, supervisor)
        self.clips = Clips(config, environments, folder)
        self.idle_cores = IdleCores()
        self.diagnostics = build_diagnostics(config, spaces, learner.context)

        self.can_be_saved = True  # only between rounds is the state consistent
        self.saved_at = time.monotonic()
        self.saving_seconds = 0.0
        self._latest_model_at = -math.inf
        self._trained_seconds = 0.0  # at the end of the last round

        # Of the checkpoint that the run has loaded.
        self.resumed_at_steps = 0
        self.resumed_at_updates = 0
        self.previous_device: str | None = None
        self.acted_on_gpu = config.acts_on_gpu

    def train(self, enter: Callable[[Phase], None], profile: Profile) -> None:
        """Trains to the end, and saves. `enter` is told of each phase."""
        with self._noting_lost_state():
            with profile.watching(self.pool, self.training.context.device.is_cuda):
                while not self._is_over:
                    self._take_round(enter, profile)
            self._end_training(enter)

    def try_an_update(self) -> None:
        """Takes rounds until the algorithm's update has run, and writes nothing. The run is of no use afterwards."""
        has_updated = False
        while not has_updated and self.pool.weights.version < self.config.rounds:
            collected = self._collect()
            with collected_warnings():  # the real run gives them
                has_updated = self._learn(collected).has_updated
            self._publish()

    def start(self, host: Host, run_id: str) -> None:
        self.training.start(host)
        if self.replay:
            self.replay.start(host, run_id)
        self.evaluations.start(host)
        if not self.is_trained:
            self.pool.start(host, self.replay)
            if self.training.context.device.is_cuda and self.config.acts_on_gpu and not host.is_remote:
                self._share_gpu(host)

    def open_logs(self, mirror: WandbMirror | None) -> None:
        self.recorder.open(lambda: self.folder.path, self.agent_steps, mirror)

    def stop(self) -> None:
        with contextlib.ExitStack() as stack:  # each is stopped, the last first, even if another's stop is interrupted
            for part in (self.replay, self.training, self.evaluations, self.pool):
                if part:
                    stack.callback(part.stop)

    @property
    def agent_steps(self) -> int:
        return self.pool.weights.version * self.config.round_steps

    @property
    def warmup_steps(self) -> int:
        """The steps before the first update."""
        return self.config.replay.warmup_steps if self.replay else 0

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
        if self._trained_seconds >= (self.config.stop_after_seconds or math.inf):
            return "--stop-after-seconds"
        return None

    # The steps of a round

    def _take_round(self, enter: Callable[[Phase], None], profile: Profile) -> None:
        collected = self._collect()
        self.can_be_saved = False
        enter(self._learning_phase)
        learned = self._learn(collected)
        profile.before_round(collected.round_index + 1)
        old_weights = self.pool.weights
        self._publish()
        self.diagnostics.add(collected.results, learned.metrics, old_weights, self.pool.weights)
        is_logged = self._record(collected, learned)
        self.can_be_saved = True

        self.clips.after_round(collected.results, self.pool.weights)
        self._between_rounds(is_logged)
        if self._is_checkpoint_due and not self._is_over:
            self._checkpoint(enter)
            enter(self._learning_phase)

    def _collect(self) -> _Collected:
        return _Collected(self.pool.weights.version, self.pool.gather())

    @timing("forward_backward")
    def _learn(self, collected: _Collected) -> Learned:
        return self.training.learn(collected.round_index, collected.results)

    @timing("transfer")
    def _publish(self) -> None:
        weights = self.training.context.weights(self.pool.weights.version + 1)
        if self._lends_cores_to_actors:
            release_torch_threads()
        self.pool.publish(weights)

    def _record(self, collected: _Collected, learned: Learned) -> bool:
        """Logs the round, and queues the evaluations that are due. Returns whether a line of metrics was logged."""
        round_index, results = collected
        steps_before = round_index * self.config.round_steps
        warming_up = steps_before < self.warmup_steps
        self.recorder.throughput.round_done(self.config.round_steps, self.pool.waited_for, warming_up)
        self._trained_seconds = self.recorder.throughput.seconds

        episodes = [episode for result in results for episode in result.episodes]
        if self.recorder.episodes(episodes) and (score := self.recorder.full_score) is not None:
            self.evaluations.offer_training_score(self.pool.weights, score)
        self.evaluations.offer(self.pool.weights)
        if self.is_trained:  # queued at once, so that a checkpoint on the way out holds it
            self.evaluations.offer_last(self.pool.weights)

        scheduled = as_numbers(self.config.algo.metrics(Progress(steps_before, self.config.steps)))
        check_names(scheduled.keys() - {"epsilon"})
        lag = round_index - sum(result.weights_version for result in results) / len(results)
        metrics = learned.metrics | scheduled | {"policy_lag": lag}
        updates = self.training.context.updates
        return self.recorder.metrics(self.agent_steps, updates, metrics, self.is_trained, self.diagnostics.line)

    def _between_rounds(self, is_logged: bool) -> None:
        if time.monotonic() - self._latest_model_at >= _LATEST_MODEL_SECONDS:
            with timing("checkpoints"):
                self._model(self.pool.weights).save(self.folder.latest_model)
            self._latest_model_at = time.monotonic()
        if is_logged:
            self.judge.add(self.recorder.last_line)
            self._call_back("progress", self.agent_steps, self.recorder.last_line)
        self.pool.use_new_nodes()
        self._apply_evaluations(self.evaluations.max_backlog)

    def _end_training(self, enter: Callable[[Phase], None]) -> None:
        with stopwatch().paused():  # like their start, the actors' end is no part of the time split
            self.pool.stop()
        self.evaluations.offer_last(self.pool.weights)
        self._finish_evaluations(enter)
        self.evaluations.confirm_best()
        self._finish_evaluations(enter)
        self._checkpoint(enter)
        self.save_best_model()  # with its score on fresh episodes
        self.clips.after_training(self.pool.weights)
        self.recorder.throughput.split.lap()  # so that the time split holds all this too

    def _checkpoint(self, enter: Callable[[Phase], None]) -> None:
        enter("saving")
        self.save()
        self._call_back("checkpoint", self.agent_steps, self.recorder.last_line)

    @property
    def _learning_phase(self) -> Phase:
        return "warm-up" if self.agent_steps < self.warmup_steps else "training"

    @property
    def _is_over(self) -> bool:
        return self.is_trained or self.agent_steps >= self._stop_request.at_steps

    @property
    def _is_checkpoint_due(self) -> bool:
        settings = self.config.checkpoint
        is_old = time.monotonic() - self.saved_at >= settings.every_seconds
        steps_before = self.agent_steps - self.config.round_steps
        is_early = steps_before < self.supervisor.early_checkpoint_steps <= self.agent_steps
        return is_old or is_early or self.config.is_due(settings.every_steps, self.agent_steps)

    def _finish_evaluations(self, enter: Callable[[Phase], None]) -> None:
        if self.evaluations.backlog:
            enter("evaluating")
            self._apply_evaluations(backlog=0)

    def _apply_evaluations(self, backlog: int) -> None:
        for weights, summary, clip in self.evaluations.results(backlog):
            steps = weights.version * self.config.round_steps
            self.recorder.logs.evaluation(steps, summary, clip)
            if clip:
                self.clips.store(clip)
            if weights is self.evaluations.best:
                self.save_best_model()
            self._call_back("evaluation", steps, {"agent_steps": steps, **summary})

    def _call_back(self, kind: EventKind, agent_steps: int, metrics: Mapping[str, Any]) -> None:
        if self._callback:
            self._callback(Event(kind, agent_steps, copy.deepcopy(metrics), self._stop_early))

    def _stop_early(self) -> None:
        self._stop_request.at_steps = min(self._stop_request.at_steps, self.agent_steps)

    def _share_gpu(self, host: Host) -> None:
        context = self.training.context
        context.shares_gpu = True
        # An environment of the user's in this process could change torch's settings in the middle of an update.
        if host.env_workers or not self.environments.traits.runs_user_code:
            context.after_step = self.pool.work_ahead

    @contextlib.contextmanager
    def _noting_lost_state(self) -> Iterator[None]:
        try:
            yield
        except StateLost:
            self.can_be_saved = False
            raise

    # The saved state

    def state_dict(self) -> State:
        return {
            "config": layers.to_values(self.config),
            "spaces": self.environments.spaces.to_dict(),
            "raw_spaces": self.environments.adapter.raw_spaces,
            "device": self.training.context.device.name,
            "pool": self.pool.state_dict(),
            "evaluations": self.evaluations.state_dict(),
            "recorder": self.recorder.state_dict(),
            "training": self.training.state_dict(),
            "diagnostics": self.diagnostics.state_dict(),
            "judge": self.judge.state_dict(),
        }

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
        if state["diagnostics"]:
            self.diagnostics.load_state_dict(state["diagnostics"])
        self._trained_seconds = self.recorder.throughput.seconds
        lines = Log(self.folder.path / "metrics.jsonl", ("agent_steps", "updates")).rows()
        self.judge.load_state_dict(state["judge"], (line for line in lines if line["agent_steps"] <= self.agent_steps))
        if not self.is_trained or self.evaluations.backlog:
            self.evaluations.compare_anew(saved.eval)
        self.resumed_at_steps = self.agent_steps
        self.resumed_at_updates = self.training.context.updates
        self.previous_device = state["device"]
        self.acted_on_gpu = saved.acts_on_gpu

    @timing("checkpoints")
    def save(self) -> None:
        started = time.monotonic()
        self.can_be_saved = False  # so that a save that fails is not tried again on the way out
        if self.replay:
            self.replay.retrying(self._write_checkpoint)
            self.replay.prepare_next_checkpoint()
        else:
            self._write_checkpoint()
        if self.config.eval.best_by == "training":
            self.save_best_model()
        self.can_be_saved = True
        self.saved_at = time.monotonic()
        self.saving_seconds += self.saved_at - started

    def keep_evaluation_of(self, stored: Config) -> None:
        """For a run that takes no more steps, so that its models state how they were evaluated."""
        self.config = self.config.model_copy(update={"eval": stored.eval})

    def save_best_model(self) -> None:
        if self.evaluations.best:
            self._model(self.evaluations.best).save(self.folder.best_model)

    def save_final_model(self) -> None:
        self._model(self.pool.weights).save(self.folder.final_model)
        self.folder.latest_model.unlink(missing_ok=True)

    def _write_checkpoint(self) -> None:
        writers = self.replay.writers() if self.replay else []
        self.checkpoints.save(self.agent_steps, self.state_dict(), writers)

    def _model(self, weights: Weights) -> Model:
        raw_spaces = self.environments.adapter.raw_spaces
        return Model(
            *(self.config, self.environments.spaces, raw_spaces, weights),
            run_id=self.folder.run_id,
            variables=self._provenance.variables,
            order=self._order,
            versions=self._provenance.versions,
            score=self._score(weights),
        )

    def _score(self, weights: Weights) -> ModelScore | None:
        """Of their last evaluation, or else of the training episodes that led up to them."""
        evaluations = self.evaluations
        tasks = self.recorder.task_stats
        steps = weights.version * self.config.round_steps
        means = [task_prefix(task) + "mean" for task in tasks] or ["mean"]
        log = Log(self.folder.path / "evaluations.jsonl", ("agent_steps", *means))
        evaluated = [[line[name] for name in means] for line in log.rows() if line["agent_steps"] == steps]
        if evaluations.fresh_score is not None and evaluations.best and evaluations.best.version == weights.version:
            return ModelScore.of(evaluations.fresh_score, "evaluation", tasks)
        if evaluated:
            return ModelScore.of(evaluated[-1], "evaluation", tasks)
        if steps < self.agent_steps:
            return ModelScore.of(evaluations.best_training_score, "training", tasks)
        recent = [stats.score for stats in tasks.values() or [self.recorder.episode_stats]]
        return ModelScore.of(recent, "training", tasks)

    @functools.cached_property
    def _order(self) -> FeatureOrder:
        return feature_order(self.config, self.environments.spaces)

    @functools.cached_property
    def _provenance(self) -> Provenance:
        """The folder has its record before the first model is saved."""
        return Provenance.stored_in(self.folder.path) or Provenance({}, {})
