"""Runs steps against the clock, and keeps one file of their results."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
GRACE_SECONDS = 5  # between SIGTERM and SIGKILL
OUTPUT_CHARACTERS = 12_000


class Failed(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failed(complaint)


def assignments(settings: Mapping[str, object]) -> list[str]:
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def results_folder() -> Path:
    return Path(os.environ.get("OUT") or "runs")


def write_json(path: Path, results: Mapping[str, Any]) -> None:
    """The file is whole whenever the program is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(results, indent=2) + "\n")
    partial.replace(path)


@dataclass
class Step:
    """What a step works with. Its figures are kept even if it fails."""

    log: Path
    deadline: float
    cancelled: threading.Event
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def python(
        self, *arguments: object, env: Mapping[str, str] | None = None, stop_when: Callable[[], bool] | None = None
    ) -> None:
        """Runs Python to its end, or sends it SIGTERM once `stop_when` holds."""
        self._require_time()
        command, expected = [sys.executable, "-u", *map(str, arguments)], 128 + signal.SIGTERM if stop_when else 0
        with self.log.open("a") as log:
            print("$ python", *command[2:], file=log, flush=True)
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        try:
            while process.poll() is None:
                self._require_time()
                if stop_when and stop_when():
                    process.terminate()
                    stop_when = None
                time.sleep(0.1)
        finally:
            _end(process)
        require(process.returncode == expected, f"exit status {process.returncode}, not {expected}")

    def _require_time(self) -> None:
        require(not self.cancelled.is_set(), "cancelled")
        require(time.monotonic() < self.deadline, "out of time")


def _end(process: subprocess.Popen[bytes]) -> None:
    """With its children, such as compilers, which would spoil a later timing."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.poll()  # no wait, as a process that hangs in the GPU's driver outlasts SIGKILL


Lane = Mapping[str, Callable[[Step], None]]  # steps by name, run in order


@dataclass(frozen=True)
class Stage:
    ends_at: float  # in seconds from the first stage's start, so time that one leaves goes to the next
    lanes: Sequence[Lane]  # run side by side


class Runner:
    def __init__(self, results: Path, logs: Path, heading: Mapping[str, Any]) -> None:
        self.cancelled = threading.Event()
        self._results, self._logs, self._heading = results, logs, heading
        self._steps: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()
        self._started = time.monotonic()

    def run(self, stages: Sequence[Stage], width: int) -> list[str]:
        """Returns the names of the steps that failed."""
        self._steps = {name: {"state": "unfinished"} for stage in stages for lane in stage.lanes for name in lane}
        self._write()
        for stage in stages:
            with ThreadPoolExecutor(width) as pool:
                lanes = [pool.submit(self._run_lane, lane, self._started + stage.ends_at) for lane in stage.lanes]
            for lane in lanes:
                lane.result()
        return self._not_passed()

    def _run_lane(self, lane: Lane, deadline: float) -> None:
        for name, action in lane.items():
            step, started, failure = Step(self._logs / f"{name}.log", deadline, self.cancelled), time.monotonic(), {}
            try:
                action(step)
            except Exception as error:
                reason = str(error) if isinstance(error, Failed) else traceback.format_exc()
                failure = {"error": reason, "output": step.output[-OUTPUT_CHARACTERS:].splitlines()}
            state, seconds = "failed" if failure else "passed", round(time.monotonic() - started, 1)
            with self._lock:
                self._steps[name] = {"state": state, "seconds": seconds, **step.figures, **failure}
                self._write()
                brief = {key: value for key, value in step.figures.items() if not isinstance(value, list)}
                print(f"{state} {seconds:6.1f} s  {name}", json.dumps(brief) if brief else "", flush=True)
                if failure:
                    print("    ", *failure["output"][-5:], failure["error"], sep="\n    ", flush=True)

    def _not_passed(self) -> list[str]:
        return [name for name, step in self._steps.items() if step["state"] != "passed"]

    def _write(self) -> None:
        totals = {"passed": not self._not_passed(), "seconds": round(time.monotonic() - self._started, 1)}
        write_json(self._results, {**self._heading, **totals, "steps": self._steps})
