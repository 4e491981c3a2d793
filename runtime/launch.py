"""A run's life cycle: lock the folder, load a checkpoint, start the workers, train, and clean up however it ends."""

import contextlib
import gc
import json
import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from ..cluster.cores import env_worker_count, local_cores_of_each
from ..cluster.workers import Host, InProcess
from ..config import layers
from ..core import user_code
from ..core.errors import InputError, RunError, StateLost, import_extra, warn
from ..core.files import write_atomically
from ..core.machine import frozen_heap, keep_freed_memory, usable_cpus
from ..envs.catalog import EnvironmentMaker
from ..monitor import prometheus
from ..monitor.display import Display, reporting, write_status
from ..monitor.status import Status
from ..monitor.wandb_mirror import WandbMirror
from ..networks.encoders import refuse_recurrent_encoder
from ..storage.run_folder import FolderTaken, new_run_id, read_status, resolve_paths
from ..storage.run_info import run_info
from . import limits, resuming
from .environment_check import refuse_unfit_environment
from .messages import closing_lines, idle_hardware, notes, start_line
from .pools.supervisor import Faults
from .request import RunRequest
from .run import Run
from .signals import Callback, Interrupted, StopRequest
from .stepping.step_trial import step_trial
from .unsaved_constants import refuse_unsaved_constants


class _RollBack(Exception):
    pass


def launch(
    request: RunRequest, environments: EnvironmentMaker, quiet: bool, callback: Callback | None = None
) -> Status:
    """Runs training to its end. A run that loses part of its state starts again from its last checkpoint."""
    config, folder = request.config, request.folder
    keep_freed_memory()
    if torch.cuda.is_initialized():  # collected later, an earlier run's graphs would free memory that this one's use
        gc.collect()
    limits.require_memory(config, environments.spaces)
    limits.require_shared_memory(config, environments.spaces)
    if config.log.wandb_project:
        import_extra("wandb", "wandb")
    stop_request, faults = StopRequest(), Faults(config.layout)
    with stop_request.listening(), limits.explained(folder):
        while True:
            display, is_new = Display(run_info(config), quiet), request.overwrite or not folder.checkpoints().paths()
            initial_model = request.initial_model if is_new else None
            run = Run(config, environments, folder, faults, stop_request, initial_model, callback)
            if is_new:
                refuse_unfit_environment(config, environments)
                refuse_recurrent_encoder(config.net, run.training.context.network)
                refuse_unsaved_constants(config, environments.spaces)
            try:
                return _launch_once(run, request, display)
            except _RollBack as loss:
                warn(f"{loss}; going back to the last checkpoint")
                if request.overwrite and not folder.was_cleared:  # its checkpoints are still the earlier run's
                    request = replace(request, warnings=())
                else:
                    request = replace(request, stored=folder.stored_config(), overwrite=False, warnings=())
            except BaseException as cause:
                has_folder = not (request.overwrite or isinstance(cause, FolderTaken))
                if faults.rollbacks and run.phase == "starting" and has_folder:
                    _report_failed_rollback(run, cause)
                raise
            # An update and its context refer to each other, and hold the network and the optimiser, perhaps on a GPU.
            del run
            gc.collect()


def _report_failed_rollback(run: Run, cause: BaseException) -> None:
    """Otherwise status.json would still say that the run is starting."""
    is_stopped = isinstance(cause, Interrupted | KeyboardInterrupt)
    ending = {"state": "interrupted"} if is_stopped else {"state": "failed", "error": str(cause)}
    write_status(run.folder.path, read_status(run.folder.path) | ending | {"phase": "stopped"})


@contextlib.contextmanager
def _rolling_back(run: Run) -> Iterator[None]:
    try:
        yield
    except StateLost as loss:
        run.between_rounds = False
        run.stop_request.check()
        if run.faults.rolls_back(run.agent_steps, run.status().checkpoint_steps or 0):
            raise _RollBack(loss) from None
        raise


def _launch_once(run: Run, request: RunRequest, display: Display) -> Status:
    folder = run.folder
    with _metrics(run, display), folder.claimed() as run_id:
        if not request.overwrite and folder.stored_config() != request.stored:
            raise FolderTaken(f"{folder.name} was just taken by another run; choose another --run-dir")
        for warning in request.warnings:
            warn(warning)
        if not request.overwrite and not resuming.load(run, request):
            _end_without_training(run, request, display)
            return run.status()

        _announce(run, display)
        with _host(run) as host, contextlib.ExitStack() as stack:
            stack.callback(run.stop)
            _note_idle_hardware(run, host)
            run_id = new_run_id() if request.overwrite else run_id
            with _rolling_back(run):
                run.start(host, folder.instance_id(run_id))
            if request.overwrite:
                _replace_earlier_run(run, run_id, display)
            _store(run, request)
            mirror = stack.enter_context(_mirror(run, folder.instance_id(run_id)))
            run.recorder.open(lambda: folder.path, run.agent_steps, mirror)
            with reporting(lambda: folder.path, display, run.status) as report:
                _train_or_save(run, report)
        display.say(closing_lines(run))
    return run.status()


def _replace_earlier_run(run: Run, run_id: str, display: Display) -> None:
    """Only after a whole round, so that a run that cannot start, or is stopped as it starts, has cost nothing."""
    with _rolling_back(run):
        run.take_first_round()
    run.stop_request.check()
    if run.folder.checkpoints().paths():
        display.say(f"deleting the earlier run in {run.folder.name}")
    run.folder.clear(run_id)


def _announce(run: Run, display: Display) -> None:
    config = run.config
    at_step = f", resuming at step {run.agent_steps:,}" if run.checkpoints.current else ""
    what, device = f"{config.env.id} with {run.info.method}, seed {config.seed}", run.training.context.device.name
    display.say(f"{what}, learning on {device}, in {run.folder.name}{at_step}")
    if not run.faults.rollbacks:
        display.say(start_line(run.environments, config.net, run.training.context.network))
        for note in notes(run):
            warn(note)


def _note_idle_hardware(run: Run, host: Host) -> None:
    note = idle_hardware(run.config, usable_cpus(), run.training.context.device.is_cuda, host.env_workers)
    if note and not run.faults.rollbacks:
        warn(note)


def _store(run: Run, request: RunRequest) -> None:
    """Writes what the run is made of, and the best model that its checkpoint holds."""
    if request.command is not None and run.checkpoints.current is None:
        write_atomically(run.folder.path / "command.json", json.dumps(request.command, indent=2).encode())
    request.provenance.store(run.folder.path, run.agent_steps)
    run.folder.store_config(run.config)
    run.save_best_model()


def _end_without_training(run: Run, request: RunRequest, display: Display) -> None:
    folder = run.folder
    if run.pool.weights.version > run.config.rounds:  # most likely a slip, such as 20 for 20M
        warn(
            f"{folder.name} has taken {run.agent_steps:,} steps, more than the {run.config.steps:,} asked for, so "
            "it is left as it is; a larger --steps continues it"
        )
        run.state = "interrupted"
        return
    display.say(f"{folder.name} is already finished; a larger {run.limit_reached} continues it")
    assert request.stored is not None
    stored, asked = layers.to_values(request.stored), layers.to_values(run.config)
    unused = [key for key in asked if key.startswith(("eval.", "stop_")) and asked[key] != stored.get(key)]
    ending = {key: getattr(run.config, key) for key in ("steps", "stop_at_score", "stop_after_seconds")}
    if read_status(folder.path).get("state") == "finished":  # so it is not these limits that end it
        ending = {}
        if unused:
            warn(f"{folder.name} is already finished, so the change of {', '.join(unused)} has no effect")
    folder.store_config(request.stored.model_copy(update=ending))
    run.save_best_model()
    with reporting(lambda: folder.path, display, run.status):
        _finish(run)
    display.say(closing_lines(run))


def _train_or_save(run: Run, report: Callable[[], None]) -> None:
    is_rolled_back = False
    try:
        with limits.explained(run.folder), limits.spare_files(), _rolling_back(run), frozen_heap():
            run.train(report)
            _finish(run)
    except _RollBack:
        run.phase, is_rolled_back = "starting", True
        raise
    except Interrupted:
        warn(_save_on_the_way_out(run))
        run.state = "interrupted"
        raise
    except KeyboardInterrupt:
        run.state = "interrupted"
        raise
    except BaseException as cause:  # an algorithm or a loss may even call sys.exit()
        outcome = _save_on_the_way_out(run)
        is_explained = isinstance(cause, RunError | InputError)
        run.error = str(cause) if is_explained else repr(cause)
        if isinstance(cause, SystemExit):
            raise RunError(f"the run's own code called sys.exit({cause.code!r}); {outcome}") from cause
        if is_explained:
            cause.args = (f"{cause}; {outcome}",)
        else:
            cause.add_note(outcome)
        raise
    finally:
        if not is_rolled_back:
            run.phase, run.state = "stopped", "failed" if run.state == "running" else run.state


def _save_on_the_way_out(run: Run) -> str:
    """Saves if it can, and says where that leaves the run."""
    current, failure = run.checkpoints.current, ""
    # Saving the same step repeatedly would evict the older checkpoints.
    if run.between_rounds and (current is None or current.agent_steps != run.agent_steps):
        try:
            run.save()
        except Exception as error:
            resolve_paths(error)
            failure = f"could not save step {run.agent_steps:,} ({' '.join(str(error).split())}); "
    if (current := run.checkpoints.current) is None:
        return f"{failure}the run has no checkpoint"
    where = "saved at" if current.agent_steps == run.agent_steps else "the last checkpoint is at"
    command = shlex.join(["joyride", "resume", str(run.folder.name)])
    return f"{failure}{where} step {current.agent_steps:,}; continue with: {command}"


def _finish(run: Run) -> None:
    run.model(run.pool.weights).save(run.folder.final_model)
    run.folder.latest_model.unlink(missing_ok=True)
    run.state, run.phase = "finished" if run.is_trained else "interrupted", "stopped"


@contextlib.contextmanager
def _metrics(run: Run, display: Display) -> Iterator[None]:
    host, port = run.config.layout.metrics_host, run.config.layout.metrics_port
    with contextlib.ExitStack() as stack:
        if port is not None:
            server = prometheus.serving(host, port, lambda: prometheus.run_metrics(run.info, run.stats()))
            display.say(f"metrics at {stack.enter_context(server)}")
        yield


@contextlib.contextmanager
def _mirror(run: Run, instance_id: str) -> Iterator[WandbMirror | None]:
    if not (project := run.config.log.wandb_project):
        yield None
        return
    mirror = WandbMirror(project, run.info, run.folder.location, instance_id, is_resumed=run.agent_steps > 0)
    try:
        yield mirror
    finally:
        mirror.close(failed=run.state == "failed")


@contextlib.contextmanager
def _host(run: Run) -> Iterator[Host]:
    config, spaces = run.config, run.environments.spaces
    cuda = run.training.context.device.is_cuda
    if config.runs_without_ray:
        with step_trial(config, run.environments, cuda) as step_seconds:
            env_workers = env_worker_count(config, 1, local_cores_of_each(config, 1, cuda), step_seconds)
        yield InProcess(env_workers)
        return
    from ..cluster import connect  # Ray takes a second to import

    connect.check_sendable(config.env.id, run.environments)
    connect.check_sendable(", ".join(user_code.FROM_MAIN), user_code.FROM_MAIN)
    weight_bytes = sum(array.nbytes for array in run.pool.weights.arrays.values())
    frame_bytes = math.prod(spaces.frame_shape) * (1 if spaces.is_image else 4)
    round_bytes = frame_bytes * config.env.count * (config.algo.rollout_steps + spaces.stack)
    bytes_in_flight = (config.algo.policy_lag + 2) * (weight_bytes + round_bytes)
    if config.algo.is_asynchronous:  # each round in flight may hold a different weights version
        bytes_in_flight += (config.algo.policy_lag + 1) * config.env.count // config.round_envs * weight_bytes
    with contextlib.ExitStack() as stack:
        with step_trial(config, run.environments, cuda) as step_seconds:
            check, may_lack_nodes = run.stop_request.check, bool(run.faults.rollbacks)
            connecting = connect.connected(config, bytes_in_flight, check, cuda, may_lack_nodes, step_seconds)
            host = stack.enter_context(connecting)
        yield host
