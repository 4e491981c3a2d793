"""A run in progress: the training loop, and the state that a checkpoint holds."""

import time
from collections.abc import Callable
from dataclasses import asdict

from ..config import layers as settings
from ..config.schema import Config
from ..core.errors import InputError
from ..core.experience import Weights
from ..core.spaces import Spaces
from ..envs.catalog import EnvironmentMaker
from ..monitor.display import Display
from ..monitor.recorder import Recorder
from ..monitor.status import Phase, Process, RunState, Status, Vitals
from ..networks.kernels.openmp import rest_torch_threads
from .asynchronous import FreePool
from .checkpoints import Checkpoint, Checkpoints
from .evaluations import MAX_BACKLOG, Evaluations
from .faults import Faults
from .initial_weights import load_initial_weights
from .model_file import Model
from .replay_training import OffPolicy
from .run_folder import RunFolder
from .signals import StopRequest
from .synchronous import LockstepPool
from .training import OnPolicy, Training
from .workers import Host, this_process


class Run:
    def __init__(
        self,
        config: Config,
        environments: EnvironmentMaker,
        folder: RunFolder,
        display: Display,
        stop_request: StopRequest,
    ) -> None:
        self.config, self.environments, self.folder = config, environments, folder
        self.recorder = Recorder(config)
        self.stop_request = stop_request
        self.checkpoints = Checkpoints(folder.checkpoints, config.checkpoint.keep, display.warn)
        faults, spaces = Faults(config.layout, display.warn), environments.spaces
        self.training: Training = OffPolicy(config, spaces, faults) if config.uses_replay else OnPolicy(config, spaces)
        if config.init_from and not self.checkpoints.paths():
            load_initial_weights(self.training.descent.network, config)
        pool = FreePool if config.algo.pacing == "free" else LockstepPool
        self.pool = pool(config, environments, faults, self.training.descent.weights(version=0))
        self.evaluations = Evaluations(config, environments, faults)
        self.state: RunState = "running"
        self.phase: Phase = "starting"
        self.between_rounds = True  # only then do all parts agree, and can be saved
        self._resumed_at_steps = self._resumed_at_updates = 0
        self.previous_device: str | None = None  # that of the checkpoint which was loaded, if it says
        self._saved_at = time.monotonic()

    def train(self, report: Callable[[], None]) -> None:
        while not self.is_trained:
            round_index = self.pool.weights.version
            warming_up = self.config.uses_replay and self.agent_steps < self.config.replay.warmup_steps

            asked = time.perf_counter()
            results = self.pool.gather(self._while_actors_play)
            acting = min(time.perf_counter() - asked, self.pool.acting_seconds)
            self.between_rounds = False
            self._enter("warm-up" if warming_up else "training", report)

            learned = self.training.learn(round_index, results)
            weights = self.training.descent.weights(round_index + 1)
            if not self.config.acts_while_learning and self.config.layout.actors != 0:
                rest_torch_threads()
            self.pool.publish(weights)

            self.recorder.pace.round_done(self.config.round_steps, acting, learned.seconds, warming_up)
            episodes = [episode for result in results for episode in result.episodes]
            self.recorder.episodes(episodes)
            if episodes and (score := self.recorder.scoreboard.full_score) is not None:
                self.evaluations.offer_training_score(self.pool.weights, score)
            lag = round_index - sum(result.weights_version for result in results) / len(results)
            metrics = learned.metrics | {"policy_lag": lag}
            self.recorder.metrics(self.agent_steps, self.training.descent.updates, metrics, self.is_trained)
            self.evaluations.offer(self.pool.weights, self.is_trained)
            self.between_rounds = True

            self.pool.use_new_nodes()
            self._apply_evaluations(MAX_BACKLOG)
            if self._is_checkpoint_due and not self.is_trained:
                self.save()

        self.pool.stop()
        self._enter("evaluating" if self.evaluations.backlog else "saving", report)
        self._apply_evaluations(backlog=0)
        self.save()

    @property
    def agent_steps(self) -> int:
        return self.pool.weights.version * self.config.round_steps

    @property
    def is_trained(self) -> bool:
        return self.pool.weights.version >= self.config.rounds or self.recorder.scoreboard.target_reached

    @property
    def _is_checkpoint_due(self) -> bool:
        policy = self.config.checkpoint
        is_old = time.monotonic() - self._saved_at >= policy.every_seconds
        return is_old or self.config.falls_due(policy.every_steps, self.agent_steps)

    def start(self, host: Host, run_id: str) -> None:
        self.training.start(host, run_id, self.checkpoints, self.stop_request.check)
        self.evaluations.start(host)
        if not self.is_trained:
            self.pool.start(host, self.training.sink)

    def stop(self) -> None:
        self.pool.stop()
        self.evaluations.stop()
        self.training.stop()

    def save(self) -> None:
        phase, self.phase = self.phase, "saving"
        state = {
            "config": settings.to_values(self.config),
            "spaces": asdict(self.environments.spaces),
            "device": self.training.descent.device.name,
            "pool": self.pool.state_dict(),
            "evaluations": self.evaluations.state_dict(),
            "recorder": self.recorder.state_dict(),
        }
        self.between_rounds = False  # so that a save that fails is not tried again on the way out
        self.training.save(self.checkpoints, self.agent_steps, state)
        if self.config.eval.best_by == "training" and self.evaluations.best:
            self.model(self.evaluations.best).save(self.folder.best_model)
        self.between_rounds, self.phase, self._saved_at = True, phase, time.monotonic()

    def load(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state()
        saved = settings.build([settings.Layer(str(checkpoint.path), state["config"], from_user=False)])
        if differences := settings.recipe_differences(saved, self.config):
            raise InputError(f"config.toml was changed after {checkpoint.path}, where {'; '.join(differences)}")
        spaces = self.environments.spaces
        if Spaces.from_dict(state["spaces"]) != spaces:
            raise InputError(f"{self.config.env.id} now has {spaces}, but the run was made with {state['spaces']}")
        self.training.load_state_dict(state["training"])
        self.pool.load_state_dict(state["pool"])
        self.evaluations.load_state_dict(state["evaluations"])
        self.recorder.load_state_dict(state["recorder"])
        self.previous_device = state.get("device")
        self._resumed_at_steps, self._resumed_at_updates = self.agent_steps, self.training.descent.updates

    def model(self, weights: Weights) -> Model:
        return Model(self.config, self.environments.spaces, self.environments.adapter.raw_spaces, weights)

    def status(self) -> Status:
        pace, agent_steps = self.recorder.pace, self.agent_steps
        return Status(
            state=self.state,
            phase=self.phase,
            agent_steps=agent_steps,
            frames=agent_steps * self.config.env.frames_per_step,
            updates=self.training.descent.updates,
            seconds=pace.seconds,
            steps_per_second=round(pace.steps_per_second, 1),
            score_last20=self.recorder.scoreboard.score,
            best_eval_score=self.evaluations.best_score,
            weights_sha256=None if self.state == "running" else self.pool.weights.sha256(),
            resumed_at_steps=self._resumed_at_steps,
            actor_restarts=self.pool.restarts,
            device=self.training.descent.device.name,
            time_shares=pace.shares,
            processes=[Process("learner", *this_process()), *self.pool.processes, *self.training.processes()],
            **self.training.status(),
        )

    def vitals(self) -> Vitals:
        return Vitals(
            status=self.status(),
            new_updates=self.training.descent.updates - self._resumed_at_updates,
            latest=self.recorder.latest,
            seconds_spent=self.recorder.pace.seconds_spent,
            actors=self.pool.vitals,
            shards=self.training.shard_vitals(),
            checkpoint_age_seconds=time.monotonic() - self._saved_at,
            gpu_memory_bytes=self.training.descent.device.memory_bytes,
        )

    def _enter(self, phase: Phase, report: Callable[[], None]) -> None:
        if phase != self.phase:
            self.phase = phase
            report()

    def _while_actors_play(self) -> None:
        self.stop_request.check()
        self.training.watch()

    def _apply_evaluations(self, backlog: int) -> None:
        for weights, summary, clip in self.evaluations.results(backlog, self.stop_request.check):
            self.recorder.logs.evaluation(weights.version * self.config.round_steps, summary, clip)
            if weights is self.evaluations.best:
                self.model(weights).save(self.folder.best_model)
