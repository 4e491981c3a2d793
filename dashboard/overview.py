"""What the page knows of every run: a row for each, in groups by the folder that holds them."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..reader.redaction import Redaction
from ..reader.saved_run import SavedRun
from ..reader.variants import listed_settings
from ..storage.saved_logs import finite
from .charts import metric_names, rounded
from .served_runs import ServedRuns, id_of

_RESUMABLE = ("interrupted", "killed", "failed")


def of(served: ServedRuns) -> dict[str, Any]:
    served.refresh()
    groups = defaultdict(list)
    for run in served.runs.values():
        groups[run.path.parent].append(run)
    settings = {run: shown for runs in groups.values() for run, shown in listed_settings(runs).items()}
    example = ["joyride", "train", "CartPole-v1", "--run-dir", str(served.folders[0].absolute() / "first")]
    return {
        "folders": [str(folder) for folder in served.folders],
        "has_links_out": served.has_links_out,
        "example_command": shlex.join(example),
        "groups": [_group(served, folder, runs) for folder, runs in groups.items()],
        "runs": [_row(served, run, settings.get(run, {})) for run in served.runs.values()],
        "metrics": sorted(
            {name for run in served.runs.values() for task in run.by_task() for name in metric_names(task)}
        ),
    }


def _group(served: ServedRuns, folder: Path, runs: Sequence[SavedRun]) -> dict[str, Any]:
    sweep = served.sweeps.get(id_of(folder))
    described = [run for run in runs if run.settings]
    alike = [{run.env for run in described}, {run.method for run in described}]
    return _target(folder) | {
        "shared": [values.pop() for values in alike if len(values) == 1],
        "can_stop": sweep is not None and sweep.state == "running",
        "can_resume": sweep is not None and sweep.state in _RESUMABLE,
    }


def _row(served: ServedRuns, run: SavedRun, settings: Mapping[str, Any]) -> dict[str, Any]:
    redacted = Redaction([run])
    return _target(run.path) | {
        "name": run.path.absolute().name,
        "group": id_of(run.path.parent),
        "env": run.env,
        "method": run.method,
        "seed": run.seed if run.settings else None,
        "state": served.state_of(run),
        "error": redacted(run.problem.replace(f"{run.path.absolute()}/", "")),
        "health": [{"code": verdict.code, "message": redacted(verdict.message)} for verdict in run.health],
        "is_judged": run.is_judged,
        "steps": run.agent_steps,
        "seconds": run.seconds,
        "budget": run.budget,
        "checkpoint_steps": finite(run.status.get("checkpoint_steps")),
        "score": run.score,
        "tasks": [
            {"env": task.env, "score": task.score, "sparkline": rounded(task.sparkline()[1])} for task in run.by_task()
        ],
        "speed": run.speed or None,
        "seconds_left": run.seconds_left,
        "settings": {key: redacted(value) for key, value in settings.items()},
        "can_resume": run.state in _RESUMABLE and bool(run.settings),
    }


def _target(folder: Path) -> dict[str, Any]:
    """The commands have the whole path, since the page's user may be in any folder."""
    commands = {f"{verb}_command": shlex.join(["joyride", verb, str(folder.absolute())]) for verb in ("stop", "resume")}
    return {"id": id_of(folder), "folder": str(folder), **commands}
