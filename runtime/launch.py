"""A run's life cycle: lock the folder, load a checkpoint, start the workers, train, and clean up however it ends."""

import contextlib
import errno
import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, RunError, import_extra
from ..core.machine import keep_freed_memory
from ..envs.catalog import EnvironmentMaker
from ..learner.data_parallel import LearnerLost
from ..monitor import prometheus
from ..monitor.display import Display
from ..monitor.reporter import reporting
from ..monitor.status import Status
from ..monitor.wandb_mirror import WandbMirror
from .notes import notes
from .run import Run
from .run_folder import RunFolder
from .run_info import run_info
from .signals import Interrupted, StopRequest
from .workers import Host, InProcess

_MAX_LEARNER_LOSSES = 3  # without a new checkpoint between them


def launch(
    config: Config, stored: Config | None, environments: EnvironmentMaker, folder: RunFolder, quiet: bool
) -> Status:
    """Runs training to its end.

    Losing a learner interrupts a round, which can be neither finished nor saved, so the run restarts from its last
    checkpoint.
    """
    keep_freed_memory()
    if config.log.wandb_project:
        import_extra("wandb", "wandb")
    losses: Counter[Path | None] = Counter()
    stop_request = StopRequest()
    with stop_request.listening():
        while True:
            display = Display(run_info(config), quiet)
            try:
                return _launch_once(Run(config, environments, folder, display, stop_request), stored, display)
            except LearnerLost as loss:
                stop_request.check()
                losses[checkpoint := max(folder.checkpoints.glob("*"), default=None)] += 1
                if losses[checkpoint] > _MAX_LEARNER_LOSSES:
                    raise
                display.warn(f"{loss}; going back to the last checkpoint")
                stored = folder.stored_config()


def _launch_once(run: Run, stored: Config | None, display: Display) -> Status:
    config, folder = run.config, run.folder
    with _full_disk_explained(folder), _metrics(run, display), folder.claimed() as run_id:
        if folder.stored_config() != stored:
            raise InputError(f"{folder.path} was just taken by another run; choose another --run-dir")
        if checkpoint := run.checkpoints.newest():
            run.load(checkpoint)
        elif folder.final_model.exists():
            raise InputError(f"{folder.path} holds a finished run but no checkpoint; use --init-from to build on it")

        if run.is_trained and not run.evaluations.backlog:
            limit = "--stop-at-score" if run.recorder.episode_stats.target_reached else "--steps"
            display.say(f"{folder.path} is already finished; a larger {limit} continues it")
            with reporting(folder.status, display, run.status):
                _finish(run)
            return run.status()

        resuming = f", resuming at step {run.agent_steps:,}" if checkpoint else ""
        what, device = f"{config.env.id} with {config.preset}, seed {config.seed}", run.training.context.device.name
        display.say(f"{what}, learning on {device}, in {folder.path}{resuming}")
        for note in notes(run):
            display.warn(note)
        with _host(run, display) as host, contextlib.ExitStack() as stack:
            stack.callback(run.stop)
            run.start(host, run_id)
            folder.store_config(config)
            project = config.log.wandb_project
            if mirror := WandbMirror(project, run.info, folder.path, run_id) if project else None:
                stack.callback(lambda: mirror.close(failed=run.state == "failed"))
            run.recorder.open(folder.path, mirror)
            with reporting(folder.status, display, run.status) as report:
                _train_or_save(run, display, report)
    return run.status()


def _train_or_save(run: Run, display: Display, report: Callable[[], None]) -> None:
    try:
        if run.evaluations.best:
            run.model(run.evaluations.best).save(run.folder.best_model)
        run.train(report)
        _finish(run)
    except (Interrupted, Exception) as cause:
        if run.between_rounds and not isinstance(cause, OSError):
            # Saving the same step repeatedly would evict the older checkpoints.
            if run.checkpoints.current is None or run.checkpoints.current.agent_steps != run.agent_steps:
                run.save()
            display.warn(f"saved at step {run.agent_steps:,}; continue with: joyride resume {run.folder.path}")
        run.state = "interrupted" if isinstance(cause, Interrupted) else "failed"
        raise
    except KeyboardInterrupt:
        run.state = "interrupted"
        raise
    finally:
        run.phase = "stopped"
        if run.state == "running":
            run.state = "failed"


def _finish(run: Run) -> None:
    run.model(run.pool.weights).save(run.folder.final_model)
    run.state, run.phase = "finished", "stopped"


@contextlib.contextmanager
def _metrics(run: Run, display: Display) -> Iterator[None]:
    host, port = run.config.layout.metrics_host, run.config.layout.metrics_port
    with contextlib.ExitStack() as stack:
        if port is not None:
            server = prometheus.serving(host, port, lambda: prometheus.run_metrics(run.info, run.stats()))
            display.say(f"metrics at {stack.enter_context(server)}")
        yield


def _host(run: Run, display: Display) -> contextlib.AbstractContextManager[Host]:
    config, spaces = run.config, run.environments.spaces
    if config.layout.actors == 0:
        return contextlib.nullcontext(InProcess())
    from . import cluster  # Ray takes a second to import

    cluster.check_sendable(config.env.id, run.environments)
    cluster.check_sendable(", ".join(user_code.FROM_MAIN), user_code.FROM_MAIN)
    weight_bytes = sum(array.nbytes for array in run.pool.weights.arrays.values())
    frame_bytes = math.prod(spaces.frame_shape) * (1 if spaces.is_image else 4)
    round_bytes = frame_bytes * config.env.count * (config.algo.rollout_steps + spaces.stack)
    bytes_in_flight = (config.algo.policy_lag + 2) * (weight_bytes + round_bytes)
    if config.algo.is_asynchronous:  # each round in flight may hold a different weights version
        bytes_in_flight += (config.algo.policy_lag + 1) * config.env.count // config.round_envs * weight_bytes
    cuda = run.training.context.device.is_cuda
    return cluster.connected(config, bytes_in_flight, display.warn, run.stop_request.check, cuda)


@contextlib.contextmanager
def _full_disk_explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"cannot write to {folder.path}: the disk is full ({error.strerror}). Earlier checkpoints are intact; "
            f"free some space, then continue with: joyride resume {folder.path}"
        ) from None
