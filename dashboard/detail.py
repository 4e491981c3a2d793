"""What the page shows of one run, beside its row of the overview."""

import contextlib
import time
from typing import Annotated, Any, TypeVar

import pydantic

from ..config.layers import evaluation_conditions
from ..core.errors import InputError
from ..reader.redaction import Redaction
from ..reader.saved_run import SavedRun
from ..storage.checkpoints import steps_of
from ..storage.run_folder import RunFolder
from ..storage.saved_logs import finite
from .charts import metric_names, rounded
from .served_runs import ServedRuns

_CLIP = "clip.gif"
_ACTION_SHARE = "action_share/"
_T = TypeVar("_T")


class _Process(pydantic.BaseModel):
    role: str
    host: str
    pid: int
    index: int | None = None
    restarts: int | None = None


_PROCESSES = pydantic.TypeAdapter(list[_Process])
_SHARES = pydantic.TypeAdapter(dict[str, Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]])


def of(served: ServedRuns, run_id: str, beside: str) -> dict[str, Any] | None:
    """None if the run is gone. `beside` is the id of a run whose config is wanted too, or empty."""
    if not (found := served.find([run_id])):
        return None
    (run,) = found
    others = served.find([beside]) if beside else []
    status = run.status
    names = metric_names(run, run.metric_names())
    actions = [name for name in names if name.startswith(_ACTION_SHARE)]
    processes = [each for key in ("processes", "evaluators") for each in _checked(_PROCESSES, status.get(key)) or []]
    return {
        "id": run_id,
        "device": str(status.get("device") or ""),
        "eval_conditions": evaluation_conditions(_config(run)),
        "tasks": [_task(task, names) for task in run.by_task()],
        "metrics": [name for name in names if name not in actions],
        "action_shares": {
            name.removeprefix(_ACTION_SHARE): rounded(run.curve(name).values[-1:])[0] for name in actions
        },
        "damage": [log.damage for log in run.logs.values() if log.damage],
        "clip": _clip_version(run),
        "why_no_clip": str(status.get("why_no_clip") or ""),
        "time_split": _checked(_SHARES, status.get("time_split") or status.get("time_shares")) or {},
        "advice": str(status.get("advice") or ""),
        "processes": [process.model_dump() for process in processes],
        "checkpoints": _checkpoints(served, run),
        "config": _config(run),
        "beside": {"id": beside, "config": _config(others[0])} if others else None,
    }


def _task(task: SavedRun, shared: list[str]) -> dict[str, Any]:
    return {
        "env": task.env,
        "best_eval_score": finite(task.status.get("best_eval_score")),
        "metrics": [name for name in metric_names(task, task.metric_names()) if name not in shared],
    }


def clip(served: ServedRuns, run_id: str) -> bytes:
    for run in served.find([run_id]):
        with contextlib.suppress(OSError):
            if (run.path / _CLIP).is_file():
                return (run.path / _CLIP).read_bytes()
    raise InputError("This run has no clip.")


def _clip_version(run: SavedRun) -> str | None:
    with contextlib.suppress(OSError):
        return str((run.path / _CLIP).stat().st_mtime_ns)
    return None


def _checked(adapter: pydantic.TypeAdapter[_T], value: Any) -> _T | None:
    """An edited status.json may hold anything."""
    with contextlib.suppress(pydantic.ValidationError):
        return adapter.validate_python(value)
    return None


def _checkpoints(served: ServedRuns, run: SavedRun) -> list[dict[str, Any]]:
    """The newest first. Where a link leads to another disk, only the run's status tells of them."""
    if not served.holds(run.path / "checkpoints"):
        steps = finite(run.status.get("checkpoint_steps"))
        return [] if steps is None else [{"name": "In a linked folder", "steps": steps, "age": None}]
    found = []
    with contextlib.suppress(OSError, InputError):  # the run may be deleting an old one
        for path in reversed(RunFolder(run.path).checkpoints().paths()):
            age = max(0, time.time() - path.lstat().st_mtime)
            found.append({"name": path.name, "steps": steps_of(path), "age": age})
    return found


def _config(run: SavedRun) -> dict[str, str]:
    redacted = Redaction([run])
    return {key: redacted(value) for key, value in run.compared.items()}
