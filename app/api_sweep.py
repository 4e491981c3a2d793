"""The Python API for sweeps. docs/experiments.md describes it."""

import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core import user_code
from ..core.errors import InputError, RunError
from ..runtime import request
from ..storage.run_folder import read_status
from ..sweeps import plan
from ..sweeps.queue import sweep as run_sweep
from .api import Result, as_files
from .passed_code import with_custom_code, with_environment


def sweep(
    envs: str | Callable[[], Any] | Sequence[str | Callable[[], Any]],
    out: str | Path,
    *,
    seeds: int | str | Iterable[int] = 0,
    preset: str | Sequence[str] = (),
    grid: Mapping[str, Iterable[Any]] | None = None,
    encoder: str | Callable[..., Any] | None = None,
    loss: str | Callable[..., Any] | None = None,
    config: str | Path | Sequence[str | Path] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    stop_at_score: float | None = None,
    stop_after_seconds: float | None = None,
    init_from: str | Path | None = None,
    jobs: int | None = None,
    actors: int | None = None,
    env_workers: int | None = None,
    shards: int | None = None,
    learners: int | None = None,
    device: str | None = None,
    actor_device: str | None = None,
    address: str | None = None,
    metrics_port: int | None = None,
    quiet: bool = False,
) -> list[Result]:
    """Trains as `joyride sweep` does. If a run fails, the others are finished first, and then RunError is raised."""
    user_code.refuse_during_import()
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs should be at least 1, not {jobs}")
    for key, values in (grid or {}).items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"grid[{key!r}] should be a list of values, not {values!r:.80}")
    named = [with_environment(settings, env) for env in ([envs] if isinstance(envs, str) or callable(envs) else envs)]
    names, settings = [name for name, _ in named], named[0][1] if named else settings
    if any(each != settings for _, each in named):
        raise InputError(
            "a sweep's environments share their keywords; to vary one, use grid={'env.kwargs.NAME': [...]}"
        )
    flags = request.Limits(steps, stop_at_score, stop_after_seconds)._asdict() | {"init_from": init_from}
    runs = plan.plan(
        names,
        plan.split([preset] if isinstance(preset, str) else preset),
        grid or {},
        plan.read_seeds(str(seeds)) if isinstance(seeds, int | str) else seeds,
        Path(out),
        as_files(config),
        with_custom_code(settings, encoder, loss),
        flags
        | request.Layout(actors, env_workers, shards, learners, device, actor_device, address, metrics_port).flags(),
    )
    for path in (path for run in runs if run.config for path in run.config.import_paths):
        if path.startswith("__main__:"):
            raise InputError(f"a sweep's runs are processes of their own, so {path} has to be defined in a file")
    exit_status, problems = run_sweep(runs, Path(out), jobs, dry_run=False, quiet=quiet)
    if problems:
        raise RunError(f"{len(problems)} of {len(runs)} runs did not finish:\n" + "\n".join(problems))
    if exit_status:
        raise KeyboardInterrupt if exit_status == 128 + signal.SIGINT else SystemExit(exit_status)
    return [Result.of(run.folder, read_status(run.folder)) for run in runs]
