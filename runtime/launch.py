"""A run's life cycle: lock the folder, load a checkpoint, start the workers, train, and clean up however it ends."""

import contextlib
import functools
import gc
import json
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from ..cluster.workers import Host
from ..config import layers
from ..config.schema import Config
from ..core.errors import InputError, RunError, StateLost, import_extra, warn
from ..core.files import write_atomically
from ..core.machine import frozen_heap, keep_freed_memory, usable_cpus
from ..envs.catalog import EnvironmentMaker
from ..learner.metrics import Diverged
from ..monitor import prometheus
from ..monitor.display import Display, reporting, write_status
from ..monitor.health.stall import StallWatch
from ..monitor.status import Phase, RunState, Status
from ..monitor.wandb_mirror import WandbMirror
from ..networks.encoders import refuse_recurrent_encoder
from ..storage.liveness import stored_status
from ..storage.run_folder import FolderTaken, new_run_id, resolve_paths
from ..storage.run_info import store_info
from ..storage.stopping import taking_requests
from ..storage.sweep_folder import sweep_of
from . import limits, resuming
from .environment_check import refuse_unfit_environment, refuse_unfit_evaluation
from .gpu_resources import check_gpu, require_memory_for_actors
from .host import host_for
from .initial_weights import scaling_doubts
from .messages import closing_lines, idle_hardware, notes, resume_command, start_line
from .pools.supervisor import Supervisor, shortest_timeout
from .request import RunRequest
from .run import Run
from .run_status import of_training, stats_of, status_of
from .signals import Callback, Interrupted, Stopped, StopRequest
from .stepping.env_workers import EnvWorkers
from .timing.profile import Profile
from .unsaved_constants import refuse_unsaved_constants


class _RollBack(Exception):
    pass


def launch(
    request: RunRequest, environments: EnvironmentMaker, quiet: bool, callback: Callback | None = None
) -> Status:
    """Runs training to its end. A run that loses part of its state starts again from its last checkpoint."""
    config = request.config
    folder = request.folder
    keep_freed_memory()
    if torch.cuda.is_initialized():  # collected later, an earlier run's graphs would free memory that this one's use
        gc.collect()
    limits.require_memory(config, environments.spaces)
    limits.require_shared_memory(config, environments.spaces)
    if config.log.wandb_project:
        import_extra("wandb", "wandb")
    stop_request = StopRequest()
    runs_user_code = environments.traits.runs_user_code or bool(config.eval_env.wrappers)
    supervisor = Supervisor(
        config.layout, environments.traits._replace(runs_user_code=runs_user_code), stop_request.check
    )
    profile = Profile(config, folder, request.profile, quiet)
    probe = EnvWorkers(environments, 1, shortest_timeout(config.layout))  # where a start tries the user's environment
    with stop_request.listening(), limits.explained(folder), contextlib.ExitStack() as claim, contextlib.closing(probe):

        @functools.cache  # the folder stays claimed during a rollback, when the run would otherwise look dead
        def claim_folder() -> str:
            run_id = claim.enter_context(folder.claimed())
            claim.enter_context(taking_requests(folder.path, stop_request.ask))
            return run_id

        while True:
            try:
                return _Attempt(request, environments, probe, supervisor, stop_request, profile, quiet, callback).run(
                    claim_folder
                )
            except _RollBack as loss:
                warn(f"{loss}; going back to the last checkpoint")
            request = replace(request, warnings=())
            if not request.overwrite or folder.was_cleared:  # otherwise its checkpoints are still the earlier run's
                request = replace(request, stored=folder.stored_config(), overwrite=False)
            # An update and its context refer to each other, and hold the network and the optimiser, perhaps on a GPU.
            gc.collect()


class _Attempt:
    """A run from its start or a rollback, to its end or the next rollback. It owns the state, phase and error."""

    def __init__(
        self,
        request: RunRequest,
        environments: EnvironmentMaker,
        probe: EnvWorkers,
        supervisor: Supervisor,
        stop_request: StopRequest,
        profile: Profile,
        quiet: bool,
        callback: Callback | None,
    ) -> None:
        self._request = request
        self._folder = request.folder
        self._probe = probe
        self._supervisor = supervisor
        self._stop_request = stop_request
        self._profile = profile
        self._follows_rollback = bool(supervisor.rollbacks)
        self._state: RunState = "running"
        self._phase: Phase = "starting"
        self._error: str | None = None  # why it failed

        config = request.config
        is_new = request.overwrite or not self._folder.checkpoints().paths()
        initial_weights = request.initial_weights if is_new else None
        self._run = Run(config, environments, self._folder, supervisor, stop_request, initial_weights, callback)
        self._display = Display(self._run.info, quiet)
        self._stall_watch = StallWatch(self._run.info)
        if is_new:
            refuse_unfit_environment(config, environments, probe)
            refuse_recurrent_encoder(config.net, self._run.training.context.network)
            refuse_unsaved_constants(config, environments.spaces)
        if is_new or (request.stored and request.stored.eval.env != config.eval.env):
            refuse_unfit_evaluation(config, environments, self._run.evaluations.environments)

    def run(self, claim_folder: Callable[[], str]) -> Status:
        request = self._request
        with self._ending_when_stopped(), self._reporting_failed_start(), self._serving_metrics(claim_folder):
            claimed_id = claim_folder()
            if not request.overwrite and self._folder.stored_config() != request.stored:
                raise FolderTaken(f"{self._folder.name} was just taken by another run; choose another --run-dir")
            for warning in request.warnings:
                warn(warning)
            if request.overwrite:
                self._start_and_train(new_run_id())
            elif resuming.load(self._run, request):
                self._start_and_train(self._folder.run_id or claimed_id)  # an overwrite has changed it
            else:
                self._end_without_training()
        return self._status()

    def _status(self) -> Status:
        status = status_of(self._run, self._state, self._phase, self._error)
        stalled = self._stall_watch.verdicts(status, self._run.evaluations.wait_seconds)
        return replace(status, health=stalled + status.health)

    def _start_and_train(self, run_id: str) -> None:
        run = self._run
        instance_id = self._folder.instance_id(run_id)
        self._announce()
        with host_for(run, self._probe) as host, contextlib.ExitStack() as stack:
            stack.callback(run.stop)
            self._check_hardware(host)
            with self._rolling_back():
                if self._request.overwrite:
                    self._try_an_update(host, instance_id)
                run.start(host, instance_id)
            mirror = stack.enter_context(self._mirroring(instance_id))  # which may refuse, so before the deletion
            if self._request.overwrite:
                self._delete_earlier_run(run_id)
            self._store()
            run.open_logs(mirror)
            with reporting(lambda: self._folder.path, self._display, self._status) as report:
                self._train_or_save(report)
        self._display.say(closing_lines(run))

    # The start

    def _announce(self) -> None:
        run = self._run
        config = run.config
        context = run.training.context
        what = f"{config.env.id} with {run.info.method}, seed {config.seed}"
        at_step = f", resuming at step {run.agent_steps:,}" if run.checkpoints.current else ""
        self._display.say(f"{what}, learning on {context.device.name}, in {self._folder.name}{at_step}")
        if not self._follows_rollback:
            self._display.say(start_line(run.environments, config.net, context.network))
            if conditions := layers.evaluation_conditions(run.info.settings):
                self._display.say(f"evaluation: {conditions}")
            if run.loaded_line:
                self._display.say(run.loaded_line)
            for note in (*scaling_doubts(self._request.initial_weights, config), *notes(run)):
                warn(note)
            check_gpu(config, run.environments.spaces, context.device)

    def _check_hardware(self, host: Host) -> None:
        run = self._run
        note = idle_hardware(run.config, usable_cpus(), run.training.context.device.is_cuda, host.env_workers)
        if note and not self._follows_rollback:
            warn(note)
        if not run.is_trained:
            require_memory_for_actors(run.config, run.environments.spaces, host, self._supervisor)

    def _try_an_update(self, host: Host, instance_id: str) -> None:
        """On a throwaway run, so that one that cannot act or learn has not cost the run that it was to overwrite."""
        config = _with_short_warmup(self._run.config)
        initial_weights = self._request.initial_weights
        trial = Run(config, self._run.environments, self._folder, self._supervisor, self._stop_request, initial_weights)
        try:
            trial.start(host, instance_id)
            trial.try_an_update()
        finally:
            trial.stop()
        del trial
        gc.collect()  # as after a rollback

    def _delete_earlier_run(self, run_id: str) -> None:
        self._stop_request.check()
        if self._folder.checkpoints().paths():
            self._display.say(f"deleting the earlier run in {self._folder.name}")
        self._folder.clear(run_id)

    def _store(self) -> None:
        """Writes what the run is made of, and the best model that its checkpoint holds."""
        run = self._run
        request = self._request
        if request.command is not None and run.checkpoints.current is None:
            write_atomically(self._folder.path / "command.json", json.dumps(request.command, indent=2).encode())
        request.provenance.store(self._folder.path, run.agent_steps)
        store_info(self._folder.path, run.info)
        self._folder.store_config(run.config)
        run.save_best_model()

    # The end

    def _train_or_save(self, report: Callable[[], None]) -> None:
        def enter(phase: Phase) -> None:
            if phase != self._phase:
                self._phase = phase
                report()

        try:
            with limits.explained(self._folder), limits.spare_files(), self._rolling_back(), frozen_heap():
                self._run.train(enter, self._profile)
                self._finish()
        except _RollBack:
            self._phase = "starting"
            raise
        except (Interrupted, Stopped):
            warn(self._save_and_end("interrupted"))
            raise
        except KeyboardInterrupt:  # a second Ctrl-C, which asks for no checkpoint
            self._end("interrupted")
            raise
        except BaseException as cause:  # an algorithm or a loss may even call sys.exit()
            is_explained = isinstance(cause, RunError | InputError)
            self._error = str(cause) if is_explained else repr(cause)
            if isinstance(cause, Diverged):
                self._run.judge.note_divergence(self._error)
            outcome = self._save_and_end("failed")
            if isinstance(cause, SystemExit):
                raise RunError(f"the run's own code called sys.exit({cause.code!r}); {outcome}") from cause
            if is_explained:
                cause.args = (f"{cause}; {outcome}",)
            else:
                cause.add_note(outcome)
            raise

    def _save_and_end(self, state: RunState) -> str:
        try:
            return self._save_if_possible()
        finally:  # a second Ctrl-C may cut the save short
            self._end(state)

    def _save_if_possible(self) -> str:
        """Says where that leaves the run."""
        run = self._run
        current = run.checkpoints.current
        failure = ""
        # Saving the same step repeatedly would evict the older checkpoints.
        if run.can_be_saved and (current is None or current.agent_steps != run.agent_steps):
            self._phase = "saving"
            try:
                run.save()
            except Exception as error:
                resolve_paths(error)
                failure = f"could not save step {run.agent_steps:,} ({' '.join(str(error).split())}); "
        if (current := run.checkpoints.current) is None:
            return f"{failure}the run has no checkpoint"
        where = "saved at" if current.agent_steps == run.agent_steps else "the last checkpoint is at"
        command = resume_command(run)
        return f"{failure}{where} step {current.agent_steps:,}; continue with: {command}"

    def _end_without_training(self) -> None:
        run = self._run
        name = self._folder.name
        if run.pool.weights.version > run.config.rounds:  # most likely a slip, such as 20 for 20M
            warn(
                f"{name} has taken {run.agent_steps:,} steps, more than the {run.config.steps:,} asked for, so "
                "it is left as it is; a larger --steps continues it"
            )
            self._end("interrupted")
            return
        self._display.say(f"{name} is already finished; a larger {run.limit_reached} continues it")
        stored = self._request.stored
        assert stored is not None
        if stored_status(self._folder.path).get("state") != "finished":  # so it is the new limits that end it
            limits_asked = {key: getattr(run.config, key) for key in ("steps", "stop_at_score", "stop_after_seconds")}
            stored = stored.model_copy(update=limits_asked)
        elif unused := _changed_limits_and_evaluation(stored, run.config):
            warn(f"{name} is already finished, so the change of {', '.join(unused)} has no effect")
        self._folder.store_config(stored)
        run.keep_evaluation_of(stored)
        run.save_best_model()
        kept = of_training(stored_status(self._folder.path))
        with reporting(lambda: self._folder.path, self._display, self._status, kept):
            self._finish()
        self._display.say(closing_lines(run))

    def _finish(self) -> None:
        self._run.save_final_model()
        self._end("finished" if self._run.is_trained else "interrupted")

    def _end(self, state: RunState) -> None:
        self._state = state
        self._phase = "stopped"
        self._profile.warn_if_missing()

    @contextlib.contextmanager
    def _ending_when_stopped(self) -> Iterator[None]:
        try:
            yield
        except Stopped:
            if self._state == "running":
                self._end("interrupted")
                warn(f"{self._folder.name} was stopped while it was starting")

    @contextlib.contextmanager
    def _rolling_back(self) -> Iterator[None]:
        try:
            yield
        except StateLost as loss:
            self._stop_request.check()
            checkpoint = self._run.checkpoints.current
            if self._supervisor.rolls_back(self._run.agent_steps, checkpoint.agent_steps if checkpoint else 0):
                raise _RollBack(loss) from None
            raise

    # Status, metrics and W&B

    @contextlib.contextmanager
    def _reporting_failed_start(self) -> Iterator[None]:
        """After a rollback, status.json would otherwise go on saying that the run is starting."""
        try:
            yield
        except (_RollBack, FolderTaken):
            raise
        except BaseException as cause:
            if self._supervisor.rollbacks and self._phase == "starting" and not self._request.overwrite:
                is_stopped = isinstance(cause, Interrupted | Stopped | KeyboardInterrupt)
                ending = {"state": "interrupted"} if is_stopped else {"state": "failed", "error": str(cause)}
                write_status(self._folder.path, stored_status(self._folder.path) | ending | {"phase": "stopped"})
            raise

    @contextlib.contextmanager
    def _serving_metrics(self, claim_folder: Callable[[], str]) -> Iterator[None]:
        run = self._run
        layout = run.config.layout
        if layout.metrics_port is None:
            yield
            return
        folder = self._folder.location.resolve()
        sweep = sweep_of(folder)
        with prometheus.serving(
            layout.metrics_host,
            layout.metrics_port,
            lambda: prometheus.run_metrics(run.info, stats_of(run, self._status())),
            labels={"run": folder.name} | ({"sweep": sweep.name} if sweep else {}),
        ) as address:
            self._display.say(f"metrics at {address}")
            claim_folder()  # not before the port is had, and not after it has replaced a live run's listing
            with prometheus.listed(address, folder, sweep):
                yield

    @contextlib.contextmanager
    def _mirroring(self, instance_id: str) -> Iterator[WandbMirror | None]:
        run = self._run
        if not (project := run.config.log.wandb_project):
            yield None
            return
        folder = self._folder.location
        mirror = WandbMirror(project, run.info, folder, instance_id, run.agent_steps > 0, sweep_of(folder))
        try:
            yield mirror
        finally:
            mirror.close(failed=self._state == "failed")


def _with_short_warmup(config: Config) -> Config:
    """The first update is due as soon as replay holds one batch."""
    if (spec := config.algo.replay_spec) is None:
        return config
    replay = config.replay.model_copy(update={"warmup_steps": min(config.replay.warmup_steps, spec.batch_size)})
    return config.model_copy(update={"replay": replay})


def _changed_limits_and_evaluation(stored: Config, asked: Config) -> list[str]:
    before = layers.to_values(stored)
    now = layers.to_values(asked)
    return [key for key in now | before if key.startswith(("eval.", "stop_")) and now.get(key) != before.get(key)]
