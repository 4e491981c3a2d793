"""The Python API for training and sweeps. docs/reference.md describes it."""

import platform
import signal
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from ..config.keys import overlapping
from ..config.layers import Layer
from ..core import user_code
from ..core.errors import InputError, RunError
from ..core.machine import no_garbage_collection
from ..envs.catalog import EnvironmentMaker
from ..envs.simulators.gymnasium_ids import is_gymnasiums_name, is_stock_id
from ..envs.spaces.actions import BoxActions
from ..runtime import request
from ..runtime.request import Layout, RunRequest
from ..runtime.signals import Callback, Interrupted
from ..storage.run_folder import FolderTaken, read_status
from ..storage.sweep_folder import holds_sweep

if TYPE_CHECKING:
    from ..models.policy import Policy
    from ..sweeps.plan import PlannedRun

Code: TypeAlias = str | Callable[..., Any]

# Runs in one process take turns: they share torch's settings, Ray, and the choice of a default folder.
_TURN = threading.RLock()
_NOT_STARTED = {  # the status of a sweep's run that was stopped before its first step
    **dict.fromkeys(["agent_steps", "updates", "seconds"], 0),
    **dict.fromkeys(["score_last20", "best_eval_score"]),
    "weights_sha256": "",
    "state": "waiting",
}


@dataclass(frozen=True)
class Result:
    run_dir: Path
    agent_steps: int
    updates: int
    seconds: float
    score_last20: float | None
    weights_sha256: str
    best_eval_score: float | None = None
    state: str = "finished"
    health: list[dict[str, str]] = field(default_factory=list, hash=False)
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict, hash=False)

    @staticmethod
    def of(run_dir: Path, status: Mapping[str, Any]) -> "Result":
        return Result(run_dir, **{each.name: status[each.name] for each in fields(Result) if each.name in status})


def train(
    env: Code | Sequence[Code],
    preset: str | None = None,
    *,
    encoder: str | Callable[..., Any] | None = None,
    loss: str | Callable[..., Any] | None = None,
    bonus: str | Callable[..., Any] | None = None,
    config: str | Path | Sequence[str | Path] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    seed: int | None = None,
    stop_at_score: float | None = None,
    stop_after_seconds: float | None = None,
    init_from: str | Path | None = None,
    init_only: str | Sequence[str] | None = None,
    run_dir: str | Path | None = None,
    overwrite: bool = False,
    profile: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
    **layout: Unpack[Layout],
) -> Result:
    """Trains as `joyride train` does, and resumes if `run_dir` holds the run. `settings` is its `--set`."""
    flags = _flags(layout, steps=steps, stop_at_score=stop_at_score, stop_after_seconds=stop_after_seconds)
    flags |= {"preset": preset, "seed": seed, "init_from": init_from, "init_only": init_only or None}
    folder = None if run_dir is None else Path(run_dir)
    files = _as_files(config)
    name, assignments = with_environment(with_custom_code(settings, encoder, loss, bonus), env)
    with _TURN:
        run = request.to_train(name, folder, files, assignments, flags, overwrite, from_python=True)
        return run_request(replace(run, profile=profile), quiet, callback)


def resume(
    run_dir: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    stop_at_score: float | None = None,
    stop_after_seconds: float | None = None,
    jobs: int | None = None,
    profile: bool = False,
    callback: Callback | None = None,
    quiet: bool = False,
    **layout: Unpack[Layout],
) -> Any:
    """Continues a run, and returns its Result. Or continues a sweep, and returns a list with a Result for each run."""
    flags = _flags(layout, steps=steps, stop_at_score=stop_at_score, stop_after_seconds=stop_after_seconds)
    if holds_sweep(Path(run_dir)):
        from ..sweeps.saved_plan import replan

        user_code.refuse_during_import()
        if callback is not None:
            raise InputError("a sweep's runs are processes of their own, so it takes no callback")
        if profile:
            raise InputError(f"profile is for one run, and {run_dir} holds a sweep")
        return _run_sweep(replan(Path(run_dir), settings or {}, flags), Path(run_dir), jobs, quiet)
    if jobs is not None:
        raise InputError(f"jobs is for a sweep, and {run_dir} holds none")
    with _TURN:
        run = request.to_resume(Path(run_dir), settings or {}, flags, from_python=True)
        return run_request(replace(run, profile=profile), quiet, callback)


def sweep(
    envs: Code | Sequence[Code | Sequence[Code]],
    out: str | Path,
    *,
    seeds: int | str | Iterable[int] = 0,
    preset: str | Sequence[str] = (),
    grid: Mapping[str, Iterable[Any]] | None = None,
    encoder: str | Callable[..., Any] | None = None,
    loss: str | Callable[..., Any] | None = None,
    bonus: str | Callable[..., Any] | None = None,
    config: str | Path | Sequence[str | Path] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    stop_at_score: float | None = None,
    stop_after_seconds: float | None = None,
    init_from: str | Path | None = None,
    init_only: str | Sequence[str] | None = None,
    jobs: int | None = None,
    quiet: bool = False,
    **layout: Unpack[Layout],
) -> list[Result]:
    """Trains as `joyride sweep` does. If a run fails, the others are finished first, and then RunError is raised."""
    from ..sweeps import plan

    user_code.refuse_during_import()
    for key, values in (grid or {}).items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"grid[{key!r}] should be a list of values, not {values!r:.80}")
    envs = plan.split([envs]) if isinstance(envs, str) else [envs] if callable(envs) else envs
    named = [with_environment(settings, env) for env in envs]
    if named:
        settings = named[0][1]
    if any(each != settings for _, each in named):
        raise InputError(
            "a sweep's environments share their keywords; to vary one, use grid={'env.kwargs.NAME': [...]}"
        )
    flags = _flags(layout, steps=steps, stop_at_score=stop_at_score, stop_after_seconds=stop_after_seconds)
    flags |= {"init_from": init_from, "init_only": init_only or None}
    runs = plan.plan(
        [name for name, _ in named],
        plan.split([preset] if isinstance(preset, str) else preset),
        grid or {},
        plan.read_seeds(str(seeds)) if isinstance(seeds, int | str) else seeds,
        Path(out),
        _as_files(config),
        with_custom_code(settings, encoder, loss, bonus),
        flags,
    )
    return _run_sweep(runs, Path(out), jobs, quiet)


def new_policy(
    env: str | Callable[[], Any],
    preset: str | None = None,
    *,
    encoder: str | Callable[..., Any] | None = None,
    config: str | Path | Sequence[str | Path] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> "Policy":
    """An untrained policy, with the weights from which `train` would start. It writes no file."""
    from ..models.policy import untrained_policy

    name, assignments = with_environment(with_custom_code(settings, encoder, None, None), env)
    chosen = request.user_layers(_as_files(config), assignments, {"preset": preset, "seed": seed})
    simulator = request.environment_of(name, chosen)
    resolved = request.new_config(simulator, name, chosen)
    return untrained_policy(resolved, EnvironmentMaker(resolved.env, simulator).adapter)


def _run_sweep(runs: Sequence["PlannedRun"], out: Path, jobs: int | None, quiet: bool) -> list[Result]:
    from ..sweeps.queue import sweep as run_sweep

    if jobs is not None and jobs < 1:
        raise InputError(f"jobs should be at least 1, not {jobs}")
    for path in (path for run in runs if run.config for path in run.config.import_paths):
        if path.startswith("__main__:"):
            raise InputError(f"a sweep's runs are processes of their own, so {path} has to be defined in a file")
    for name in {task for run in runs if run.config for task in (*run.config.env.tasks, *run.config.eval_env.tasks)}:
        if is_gymnasiums_name(name) and not is_stock_id(name):
            raise InputError(
                f"a sweep's runs are processes of their own, which lack this program's registration of {name}; "
                "use env.kwargs and env.max_episode_frames instead"
            )
    exit_status, problems, out = run_sweep(runs, out, jobs, dry_run=False, quiet=quiet)
    if problems:
        raise RunError(f"{len(problems)} of {len(runs)} runs did not finish:\n" + "\n".join(problems))
    if exit_status:
        raise KeyboardInterrupt if exit_status == 128 + signal.SIGINT else SystemExit(exit_status)
    folders = [out / run.name for run in runs]
    return [Result.of(folder, read_status(folder) or _NOT_STARTED) for folder in folders]


def _flags(layout: Layout, **others: Any) -> dict[str, Any]:
    """Python itself lets any keyword into `**layout`."""
    for name in layout:
        if name not in Layout.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}; other settings go in `settings`")
    return {**others, **layout}


def _as_files(config: str | Path | Sequence[str | Path] | None) -> list[Path]:
    return [Path(file) for file in as_list(config)]


def as_list(given: Any) -> list[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def run_request(run: RunRequest, quiet: bool, callback: Callback | None = None) -> Result:
    if platform.system() == "Windows":
        raise InputError("training needs Linux or macOS; on Windows, install Joyride in WSL (`wsl --install`)")
    if not (callback is None or callable(callback)):
        raise InputError(f"callback should be a function of one event, not {callback!r:.80}")
    user_code.refuse_during_import()
    environments = EnvironmentMaker(run.config.env, run.simulator)
    action = environments.adapter.action
    algo = run.config.algo
    if algo.squashes_actions and isinstance(action, BoxActions) and not action.has_range:
        raise InputError(
            f"{type(algo).__name__} acts within a range, but an action of {run.config.env.id} lacks a bound. Give the "
            "space both bounds, or say which actions to try, as in --set env.action_range=0,10"
        )

    with no_garbage_collection():
        from ..runtime.launch import launch

    try:
        with run.code.in_use():
            status = launch(run, environments, quiet, callback)
    except FolderTaken:
        if not run.spare_folders:
            raise
        folder, *spares = run.spare_folders
        return run_request(replace(run, folder=folder, spare_folders=spares), quiet, callback)
    except Interrupted as stop:
        raise stop.as_exit() from None
    return Result.of(run.folder.name, asdict(status))


def with_environment(settings: Mapping[str, Any] | None, env: Code | Sequence[Code]) -> tuple[str, dict[str, Any]]:
    """The environment's name, and the settings with the keywords of a partial. A list is several tasks."""
    tasks: Sequence[Any] = env if isinstance(env, list | tuple) and env else [env]
    names, (keywords, *others) = zip(*(user_code.path_and_keywords(task, "env") for task in tasks), strict=True)
    if any(other != keywords for other in others):
        raise InputError("a run's tasks share their keywords; give each task a function or an id of its own")
    return ",".join(names), _added(settings, {"env.kwargs": keywords} if keywords else {})


def with_custom_code(
    settings: Mapping[str, Any] | None, encoder: Code | None, loss: Code | None, bonus: Code | None
) -> dict[str, Any]:
    custom: dict[str, Any] = {}
    for key, table, what, code in (
        ("net.encoder", "net.encoder_kwargs", "encoder", encoder),
        ("algo.custom_loss", "algo.loss_kwargs", "loss", loss),
        ("algo.bonus", "algo.bonus_kwargs", "bonus", bonus),
    ):
        if code is not None:
            custom[key], keywords = user_code.path_and_keywords(code, what)
            if keywords:
                custom[table] = keywords
    return _added(settings, custom)


def _added(settings: Mapping[str, Any] | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = Layer.of("--set", settings or {}).values
    added = Layer.of("an argument", arguments).values
    if twice := [key for key in added if overlapping(key, given)]:
        raise InputError(f"{min(twice)} is given both as an argument and in settings")
    return {**given, **added}
