"""One run, as its folder has it."""

import contextlib
import copy
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, cast, get_args

import numpy as np

from ..config.layers import nested
from ..core.errors import InputError, collected_warnings
from ..core.files import stamp_of
from ..core.spaces import Array
from ..monitor.episode_stats import WINDOW
from ..monitor.status import INFO, RunInfo, RunState, ScoreKind, Verdict, VerdictCode, of_task, task_prefix
from ..storage import liveness, migrate
from ..storage.saved_logs import Column, Log, Sample, conditions_code, finite
from ..storage.sweep_folder import error_of, launch_mark_of
from . import description
from .curves import SCORE, Curve, EpisodeOrder, Scored
from .description import Description

State: TypeAlias = RunState | Literal["waiting", "starting", "damaged"]
_STATUS_FILES = ("status.json", liveness.HEARTBEAT_FILE)
_LOG_KEYS = {
    "metrics": ("agent_steps", "seconds"),
    "episodes": ("agent_steps", "seconds", "score", "env"),
    "evaluations": ("agent_steps", "mean"),
}
_TENSORBOARD_GROUPS = ("episode", "train", "curiosity", "replay", "time")
_SPARKLINE_POINTS = 64
_T = TypeVar("_T")


class SavedRun:
    """Settings and status are as of the last `refresh`. A log is read when it is asked for, from where it was left.

    `state` is that of status.json, `killed` for a dead run, or one of these:

    - `waiting`: a sweep has planned the run, and it has not started;
    - `starting`: it is alive, or its sweep has launched it, and it has no status yet;
    - `damaged`: its settings or its status cannot be read. `problem` says why, and also why a run has `failed`.
    """

    def __init__(self, path: Path, sweep: Path | None = None) -> None:
        self.path = path
        self.sweep = sweep
        self.state: State = "waiting"
        self.problem = ""
        self.status: dict[str, Any] = {}
        self.description = Description(path)
        self._settings_damage = ""
        self._stamps: list[object] = []  # of the description's files
        self._status_stamps: list[object] = []
        self.forget_logs()
        self.refresh()

    def refresh(self) -> None:
        """Costs a few stats for a run that has ended and not changed."""
        # The status comes first, since a run writes it last: whoever has seen it finds the settings too.
        status_stamps: list[object] = [stamp_of(f"{self.path}/{name}") for name in _STATUS_FILES]
        may_be_alive = self.status.get("state") in (None, "running", "killed")
        if may_be_alive or status_stamps != self._status_stamps:
            self._status_stamps = status_stamps
            self.status = liveness.live_status(self.path)
        stamps: list[object] = [stamp_of(f"{self.path}/{name}") for name in description.FILES]
        if stamps != self._stamps:
            self._stamps = stamps
            self._describe()
        self.state, self.problem = self._state()

    def _describe(self) -> None:
        try:
            with collected_warnings():
                self.description = Description.of(self.path)
            self._settings_damage = ""
        except (InputError, OSError, LookupError, TypeError, ValueError, RecursionError) as error:
            self.description = Description(self.path)
            self._settings_damage = str(error)
        self.forget_logs()  # they may be another run's

    def _state(self) -> tuple[State, str]:
        has_marker, has_config, *_ = self._stamps
        has_status, _ = self._status_stamps
        state: Any = self.status.get("state")
        if has_marker and not self.status and liveness.is_live(self.path):
            return "starting", ""
        if self._settings_damage and (has_config or has_status):
            return "damaged", self._settings_damage
        if state in get_args(RunState):
            return state, str(self.status.get("error") or "")
        if has_status:
            return "damaged", f"{self.path / 'status.json'} cannot be read"
        if stamp_of(self.path) and not os.access(self.path, os.X_OK):
            return "damaged", f"{self.path} is no folder that you may read"
        if self.sweep and stamp_of(error := error_of(self.path)):  # its text may hold a password
            return "failed", f"it ended before its first step; {error} says why"
        if self.sweep and stamp_of(launch_mark_of(self.path)) and liveness.is_live(self.sweep):
            return "starting", ""
        if self.sweep or not has_marker:
            return "waiting", ""
        return "failed", "it ended before its first step"

    def by_task(self) -> list["SavedRun"]:
        """The run itself, or each of its several tasks as if it were a run, as of now.

        A task has its own scores and verdicts, and counts only the steps that were taken in it.
        """
        stored = self.status.get("tasks")
        tasks = []
        for name, own in self.description.tasks.items():
            task = copy.copy(self)
            task.description = own
            if isinstance(stored, dict) and isinstance(stored.get(name), dict):
                task.status = self.status | stored[name]
            tasks.append(task)
        return tasks or [self]

    # What it is

    @property
    def name(self) -> str:
        name = self.path.name or self.path.absolute().name
        return f"{name} ({self.env})" if self.description.whole else name

    @property
    def share(self) -> float:
        """Of the run's steps: less than 1 for one of several tasks."""
        return self.description.share

    @property
    def settings(self) -> Mapping[str, Any]:
        """Flat, and in today's names. Empty if the run has not stored them yet, or if they are damaged."""
        return self.description.settings

    @property
    def compared(self) -> Mapping[str, Any]:
        """The settings, with the run's code, the variables that its program had set, and its initial weights."""
        return self.description.compared

    @property
    def info(self) -> RunInfo:
        """For a folder of an earlier release, this imports torch. It raises an `InputError` for a wrong setting."""
        return self.description.info

    @property
    def method(self) -> str:
        return self.description.method

    @property
    def env(self) -> str:
        return str(self.settings.get("env.id", ""))

    @property
    def seed(self) -> int:
        return int(finite(self.settings.get("seed")) or 0)

    @property
    def budget(self) -> int:
        return int(self.share * (finite(self.settings.get("steps")) or 0))

    # How it is doing

    @property
    def agent_steps(self) -> int:
        return int(self.share * (finite(self.status.get("agent_steps")) or 0))

    @property
    def seconds(self) -> float:
        return finite(self.status.get("seconds")) or 0.0

    @property
    def speed(self) -> float:
        """In steps per second."""
        return finite(self.status.get("steps_per_second")) or 0.0

    @property
    def score(self) -> float | None:
        """None for a run of several tasks."""
        return finite(self.status.get("score_last20"))

    @property
    def seconds_left(self) -> float | None:
        """Until the budget or the time limit is reached. None unless the run is running, at a known speed."""
        if self.state != "running" or self.speed <= 0:
            return None
        limit = finite(self.settings.get("stop_after_seconds")) or math.inf
        return finite(max(0.0, min((self.budget - self.agent_steps) / self.speed, limit - self.seconds)))

    @property
    def health(self) -> list[Verdict]:
        stored = migrate.health(self.status)
        with contextlib.suppress(TypeError, KeyError):
            return [Verdict(cast(VerdictCode, str(each["code"])), str(each["message"])) for each in stored]
        return []

    @property
    def is_judged(self) -> bool:
        """Whether no verdict means that the run is healthy. One of an earlier release has not judged itself."""
        return "health" in self.status and self.shown_state in ("running", "finished", "interrupted")

    @property
    def shown_state(self) -> State:
        """Also `starting` for a run that has a status, but takes no steps yet."""
        return "starting" if self.state == "running" and self.status.get("phase") == "starting" else self.state

    def summary(self) -> dict[str, Any]:
        """The folder and the keys of status.json, fit for strict JSON: None stands for a number that is not finite."""
        health = [{"code": verdict.code, "message": verdict.message} for verdict in self.health]
        own = {"folder": str(self.path), "state": self.state, "error": self.problem or None, "health": health}
        return {"folder": None, **_strict(self.status), **own}

    # Its logs

    def forget_logs(self) -> None:
        """Frees the arrays of the logs."""
        tasks = self.description.tasks
        required = _LOG_KEYS | ({"evaluations": ("agent_steps",)} if tasks else {})
        self.logs = {name: Log(self.path / f"{name}.jsonl", keys) for name, keys in required.items()}
        self._episodes = {env: EpisodeOrder(self.logs["episodes"]) for env in (self.env, *tasks)}
        scores = ["score_last20", *(task_prefix(name) + "score_last20" for name in tasks)]
        self._sample = Sample(self.path / "metrics.jsonl", ("agent_steps", *scores), _SPARKLINE_POINTS)

    def sparkline(self) -> tuple[Array, Array]:
        """The steps and the training scores of up to 64 lines of metrics.jsonl, which are all that it reads."""
        points = [(row["agent_steps"], row["score_last20"]) for row in map(self._own, self._sample.rows())]
        steps, scores = np.array([point for point in points if None not in point], float).reshape(-1, 2).T
        return self.share * steps, scores

    def sampled_metric_names(self) -> frozenset[str]:
        """Those of `metric_names` that the sparkline's lines have."""
        return frozenset(self._own(dict.fromkeys(self._sample.names))) - set(_LOG_KEYS["metrics"])

    def metric_names(self) -> frozenset[str]:
        """The columns of metrics.jsonl."""
        return frozenset(self._table("metrics")) - set(_LOG_KEYS["metrics"])

    def curve(self, name: str = SCORE, kind: ScoreKind = "training", smooth: int | None = None) -> Curve:
        """A value by its name in metrics.jsonl or in TensorBoard, averaged over the last `smooth` of its lines.

        `score` and the keys of `info`, with or without their prefix, come from each episode or each evaluation.
        `score_last20` is the training score from metrics.jsonl, which is far shorter. An unknown name has no points.
        """
        terms = {term for term in self.metric_names() if not term.startswith(INFO)}
        group, _, rest = name.partition("/")
        term = rest if group in _TENSORBOARD_GROUPS and name not in terms else name
        metrics = self._metrics()
        if term in terms - {SCORE}:
            points = metrics.trailing_means(term, smooth or 1)
        elif term == SCORE:
            points = self.scored(kind).trailing_means(_score_column(kind), smooth or window_of(kind))
        else:
            points = self.scored(kind).trailing_means(INFO + name.removeprefix(INFO), smooth or window_of(kind))
        steps, seconds, values = points
        end_steps = float(max([self.agent_steps, *metrics.steps[-1:], *steps[-1:]]))
        end_seconds = float(max([self.seconds, *metrics.seconds[-1:], *seconds[-1:]]))
        frames_per_step = int(finite(self.settings.get("env.frame_skip")) or 1)  # only Atari games have the setting
        return Curve(steps, seconds, values, end_steps, end_seconds, frames_per_step)

    def scored(self, kind: ScoreKind) -> Scored:
        """The episodes or the evaluations that make the score."""
        if kind == "training":
            scored = self._episodes[self.env].scored(self.description.scored_envs)
            return scored._replace(steps=self._own_steps(scored.steps))
        metrics = self._metrics()
        table = self._table("evaluations")
        codes = np.nan_to_num(table["conditions"].values) if "conditions" in table else 0 * table["agent_steps"].values
        changes = nested(self.settings).get("eval", {}).get("env", {})
        rows = np.flatnonzero(codes == conditions_code(changes))  # a resume may have changed them
        steps = self._own_steps(table["agent_steps"].values[rows])
        seconds = np.interp(steps, np.append(0, metrics.steps), np.append(0, metrics.seconds))
        return Scored(table, steps, seconds, rows)

    def _metrics(self) -> Scored:
        table = self._table("metrics")
        steps = self._own_steps(table["agent_steps"].values)
        return Scored(table, steps, table["seconds"].values, np.arange(len(steps)))

    def _table(self, log: str) -> dict[str, Column]:
        return self._own(self.logs[log].table())

    def _own(self, values: dict[str, _T]) -> dict[str, _T]:
        return of_task(values, self.env) if self.description.whole else values

    def _own_steps(self, steps: Array) -> Array:
        return np.floor(self.share * steps) if self.description.whole else steps


def window_of(kind: ScoreKind) -> int:
    """How many episodes or evaluations make a score."""
    return WINDOW if kind == "training" else 1


def _score_column(kind: ScoreKind) -> str:
    return SCORE if kind == "training" else "mean"


def _strict(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _strict(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(_strict, tree))
    return finite(tree) if isinstance(tree, float) else tree
