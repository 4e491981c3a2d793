"""A run's logs: JSON lines and TensorBoard events. All are append-only, so a resume can truncate them."""

import io
import json
import math
import os
import re
import struct
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ..core.errors import InputError, warn
from ..core.experience import Episode, State
from ..core.sections import bonus_prefix
from .status import INFO, TASK, task_prefix
from .time_split import PREFIX as TIME_SPLIT
from .wandb_mirror import WandbMirror

_JSON_LOGS = ("metrics.jsonl", "episodes.jsonl", "evaluations.jsonl")
_LAST_STEP = "last step of "  # beside a log's size, a checkpoint has the step of its last line
_FIRST_LINE = "first line of "  # and a checksum of its first
_TAG_GROUPS = {
    "episode": ("score", "score_last20", "length"),
    "time": ("steps_per_second", "acting", "learning", "waiting", "seconds_left"),
    "replay": ("replay_size", "replay_bytes", "replay_lost", "epsilon"),
    "value": ("predicted_value", "discounted_return", "max_reward"),
    "action_share": ("top_action_share",),
}
_TAGS = {name: f"{group}/{name}" for group, names in _TAG_GROUPS.items() for name in names}


class Logs:
    def __init__(
        self,
        locate: Callable[[], Path],
        agent_steps: int,
        sizes: Mapping[str, int],
        mirror: WandbMirror | None,
        bonus: object = None,
    ) -> None:
        """Truncates each log to its size at the checkpoint, since the later steps are about to be taken again."""
        self._bonus_prefix = bonus_prefix(bonus) if bonus else ""
        self._locate = locate
        self._mirror = mirror
        self._last_steps = {name: sizes.get(_LAST_STEP + name, agent_steps) for name in _JSON_LOGS}
        folder = self._folder.resolve()
        kept = {name: _size_to_keep(folder / name, sizes, last) for name, last in self._last_steps.items()}
        sizes = {**sizes, **kept}
        (self._folder / "tensorboard").mkdir(exist_ok=True)
        for name in self._names():
            with (self._folder / name).open("ab") as file:
                file.truncate(min(file.tell(), sizes.get(name, 0)))
        # A new file, because a running TensorBoard would not notice that an old one was truncated.
        self._events = f"tensorboard/events.out.tfevents.{time.time_ns()}.joyride"
        self._event(Event(file_version="brain.Event:2"))
        # Makes an open page drop the points that it has from this step on.
        self._event(Event(step=agent_steps + 1, session_log=SessionLog(status=SessionLog.START)))

    def hyperparameters(self, settings: Mapping[str, Any]) -> None:
        """For TensorBoard's HParams page. Without a trial id, it names the row after the run."""
        values = {key: _as_hparam(value) for key, value in settings.items()}
        self._event(Event(summary=hparams_pb(values, trial_id="")))

    def episodes(self, episodes: Sequence[Episode], seconds: float, tasks: Sequence[str] = ()) -> None:
        """Written out by hand, since `json.dumps` takes longer than a batched simulator does for a short episode."""
        shared = [f'"seconds": {seconds}, "task": {json.dumps(task)}' for task in tasks] or [f'"seconds": {seconds}']
        lines = [
            f'{{"agent_steps": {steps}, "env": {env}, "score": {score}, "length": {length}, '
            f'"truncated": {"true" if truncated else "false"}, {shared[env % len(shared)]}'
            + (f', "info": {json.dumps(info)}}}' if info else "}")
            for steps, env, score, length, truncated, info in episodes
        ]
        if lines:
            self._lines("episodes.jsonl", lines, episodes[-1].agent_steps)

    def metrics(self, agent_steps: int, seconds: float, updates: int, values: Mapping[str, float]) -> dict[str, float]:
        """Returns the line."""
        line = {"agent_steps": agent_steps, "seconds": seconds, "updates": updates, **values}
        self._lines("metrics.jsonl", [json.dumps(line)], agent_steps)
        self._scalars(agent_steps, {_tag(name, self._bonus_prefix): value for name, value in values.items()})
        return line

    def evaluation(self, agent_steps: int, summary: Mapping[str, Any], clip: bytes | None) -> None:
        self._lines("evaluations.jsonl", [json.dumps({"agent_steps": agent_steps, **summary})], agent_steps)
        by_prefix = {task_prefix(name): own for name, own in summary.get("tasks", {}).items()} or {"": summary}
        for prefix, own in by_prefix.items():
            info = {f"{prefix}eval/{INFO}{key}": mean for key, mean in own.get("info", {}).items()}
            self._scalars(agent_steps, {f"{prefix}eval/score": own["mean"], **info})
        if clip is not None:
            width, height = struct.unpack_from("<HH", clip, len("GIF89a"))
            image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=clip)
            self._event(Event(step=agent_steps, summary=Summary(value=[Summary.Value(tag="eval/clip", image=image)])))
            if self._mirror:
                self._mirror.clip(agent_steps, "eval/clip", clip)

    def synced_sizes(self) -> State:
        sizes = {_LAST_STEP + name: step for name, step in self._last_steps.items()}
        for name in self._names():
            with (self._folder / name).open("ab") as file:
                os.fsync(file.fileno())
                sizes[name] = file.tell()
        for name in _JSON_LOGS:
            sizes[_FIRST_LINE + name] = _first_line_checksum(self._folder / name)
        return sizes

    @property
    def _folder(self) -> Path:
        return self._locate()

    def _names(self) -> list[str]:
        events = (self._folder / "tensorboard").glob("events.out.tfevents.*.joyride")
        return [*_JSON_LOGS, *(f"tensorboard/{path.name}" for path in events)]

    def _lines(self, name: str, lines: Sequence[str], last_step: int) -> None:
        self._append(name, "\n".join([*lines, ""]).encode())
        self._last_steps[name] = last_step

    def _scalars(self, step: int, values: Mapping[str, float]) -> None:
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._event(Event(step=step, summary=Summary(value=scalars)))
        if self._mirror:
            self._mirror.scalars(step, values)

    def _event(self, event: Event) -> None:
        event.wall_time = time.time()
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self._append(self._events, record.getvalue())

    def _append(self, name: str, data: bytes) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(data)


def _as_hparam(value: Any) -> bool | float | str:
    """TensorBoard takes only texts, booleans and finite numbers."""
    is_plain = isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value))
    return value if is_plain else json.dumps(value)


def _tag(name: str, of_bonus: str) -> str:
    if of_bonus and name.startswith(of_bonus):
        return f"curiosity/{name}"
    return name if name.startswith((INFO, TASK, TIME_SPLIT, "action_share/")) else _TAGS.get(name, f"train/{name}")


def _size_to_keep(path: Path, sizes: Mapping[str, int], last_step: int) -> int:
    """Cutting a changed log to the size that it had at the checkpoint would lose lines, or splice two."""
    if not (size := sizes.get(path.name)):
        return 0
    found = path.read_bytes() if path.exists() else b""
    # Episodes that were held back at the target may begin a new log at the very step at which the old one ended.
    has_other_start = found and sizes.get(_FIRST_LINE + path.name) not in (None, _first_line_checksum(path))
    if not found or _begins_after(found, last_step - 1 if has_other_start else last_step):
        warn(f"{path} is missing the lines from before the checkpoint, and begins anew")
        return 0
    if found[size - 1 : size] != b"\n" or b"\r" in found:
        raise InputError(
            f"{path} was edited or cut short since the checkpoint, or its line endings were changed. "
            "Restore it, or move it out of the folder to go on with a new log"
        )
    return size


def _first_line_checksum(path: Path) -> int:
    with path.open("rb") as file:
        return zlib.crc32(file.readline().rstrip())


def _begins_after(log: bytes, step: int) -> bool:
    """As one does that was deleted, and then begun again by a run that did not reach its next checkpoint."""
    first = re.match(rb'{"agent_steps": (\d+),', log)
    return first is not None and int(first[1]) > step
