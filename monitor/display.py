"""The progress display: a live panel on a terminal, plain lines anywhere else.

A thread refreshes it and status.json, so that both update while the loop is busy or waiting.
"""

import contextlib
import datetime
import json
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..core import errors
from ..core.files import write_atomically
from ..core.machine import format_bytes
from .published import PublishedCurve, PublishedRange
from .status import MAIN_TERMS, RunInfo, Status, VerdictCode

_LINE_EVERY_SECONDS = 10.0
_CURVE_WIDTH = 40
_BARS = "▁▂▃▄▅▆▇█"
_EVERY_SECONDS = 1.0


class PublishedDisplay:
    def __init__(self, published: PublishedRange) -> None:
        self._published = published

    def row(self, status: Status) -> dict[str, str]:
        published = self._published
        if not (scores := published.at(status.agent_steps)):
            return {}
        text = " to ".join(dict.fromkeys(f"{score:,.1f}" for score in (scores.low, scores.high)))
        if published.episodes == "evaluation":
            text += f" in evaluation at {scores.steps:,} steps"
        elif scores.steps > status.agent_steps:
            text += f" at {scores.steps:,} steps"
        if published.changed:
            text += ", with other settings"
        return {"published": text}

    def introduction(self) -> str:
        published = self._published
        names = [_with_seeds(curve) for curve in published.curves]
        changed = ["the budget that its schedules span" if key == "steps" else key for key in published.changed]
        caveat = f". This run differs from its preset in {', '.join(changed)}, so it gets no alert" if changed else ""
        return f"published scores: {', '.join(names)}{caveat}"


class Display:
    """Shows a run's progress and messages. A closed pipe or terminal ends the display, never the run."""

    def __init__(self, info: RunInfo, quiet: bool) -> None:
        self._info = info
        self._quiet = quiet
        console = Console()
        on_terminal = not quiet and sys.stdout.isatty() and console.is_interactive and not console.options.ascii_only
        self._live = Live(console=console, auto_refresh=False) if on_terminal else None
        self._last_line = (-_LINE_EVERY_SECONDS, "")
        self._scores: list[tuple[int, float]] = []
        published = PublishedRange.of(info)
        self._published = PublishedDisplay(published) if published else None
        self._is_introduced = False
        self._verdicts: list[VerdictCode] = []

    def say(self, message: str) -> None:
        if not self._quiet:
            errors.say(message)

    def show(self, status: Status) -> None:
        if self._published and not self._is_introduced:
            self._is_introduced = True
            self.say(self._published.introduction())
        self._announce_verdicts(status)
        rows = self._rows(status)
        if self._live is not None:
            with contextlib.suppress(OSError):
                self._live.start()
                self._live.update(self._panel(status, rows), refresh=True)
            return
        shown_at, phase = self._last_line
        if time.monotonic() - shown_at >= _LINE_EVERY_SECONDS or status.phase not in (phase, "saving"):
            self._last_line = time.monotonic(), status.phase
            if status.health:
                rows["health"] = ", ".join(verdict.code for verdict in status.health)
            self.say(" | ".join(f"{label} {text}" for label, text in rows.items()))

    def close(self) -> None:
        if self._live is not None:
            with contextlib.suppress(OSError):
                self._live.stop()

    def _announce_verdicts(self, status: Status) -> None:
        codes = [verdict.code for verdict in status.health]
        for verdict in status.health:
            if verdict.code not in self._verdicts and verdict.message != status.error:  # an error is shown anyway
                errors.warn(f"{verdict.code}: {verdict.message}")
        for code in self._verdicts:
            if code not in codes and status.state in ("running", "finished"):
                errors.warn(f"{code} has cleared, at {status.agent_steps:,} steps")
        self._verdicts = codes

    def _rows(self, status: Status) -> dict[str, str]:
        info = self._info
        goal = info.in_whole_rounds(
            info.replay.warmup_steps if info.replay and status.phase == "warm-up" else info.steps
        )
        label = status.phase if status.state == "running" else status.state
        rows: dict[str, str] = {label: f"{status.agent_steps:,} of {goal:,} steps in {_duration(status.seconds)}"}
        if status.steps_per_second:
            rows["speed"] = f"{status.steps_per_second:,.0f} steps/s"
            if status.phase in ("warm-up", "training"):
                at_most = "at most " if info.stop_at_score is not None and status.phase == "training" else ""
                allowed = (info.settings.get("stop_after_seconds") or math.inf) - status.seconds
                left = min((goal - status.agent_steps) / status.steps_per_second, allowed)
                rows["speed"] += f", {at_most}{_duration(left)} left"
        rows["score"] = status.score_text("score_last20") or "none until each environment has ended an episode"
        if best := status.score_text("best_eval_score"):
            rows["best eval"] = best
        if self._published:
            rows |= self._published.row(status)
        if terms := [f"{name} {status.losses[name]:.3g}" for name in MAIN_TERMS if name in status.losses]:
            rows["learner"] = ", ".join(terms)
        if status.time_shares:
            rows["time"] = ", ".join(f"{name} {share:.0%}" for name, share in status.time_shares.items())
        if info.replay:
            rows["replay"] = f"{status.replay_size:,} transitions, {format_bytes(status.replay_bytes)}"
        faults = {
            "actor restarts": status.actor_restarts,
            "shard restarts": status.shard_restarts,
            "rollbacks": status.rollbacks,
            "transitions lost": status.replay_lost,
        }
        if any(faults.values()):
            rows["faults"] = ", ".join(f"{name} {count:,}" for name, count in faults.items() if count)
        return rows

    def _panel(self, status: Status, rows: dict[str, str]) -> Table:
        if status.score_last20 is not None and (not self._scores or self._scores[-1][0] != status.agent_steps):
            self._scores.append((status.agent_steps, status.score_last20))
        if len(self._scores) > 100 * _CURVE_WIDTH:
            self._scores = thinned(self._scores, 10 * _CURVE_WIDTH)
        panel = Table.grid(padding=(0, 2))
        panel.add_column(style="bold", min_width=11)
        panel.add_row("", ProgressBar(self._info.steps, status.agent_steps, width=_CURVE_WIDTH + 8))
        for label, text in rows.items():
            curve = f"  {sparkline(self._scores)}" if label == "score" else ""
            panel.add_row(label, Text.assemble(text, (curve, "cyan")))
        for verdict in status.health:
            panel.add_row("health", Text.assemble((verdict.code, "bold yellow"), f": {verdict.message}"))
        return panel


def _with_seeds(curve: PublishedCurve) -> str:
    if not curve.seeds:
        return curve.name
    return f"{curve.name} (1 seed)" if curve.seeds == 1 else f"{curve.name} ({curve.seeds} seeds)"


def thinned(points: list[tuple[int, float]], count: int) -> list[tuple[int, float]]:
    """The latest point in each of `count` equal intervals of steps."""
    first = points[0][0]
    span = points[-1][0] - points[0][0] + 1
    return list({(step - first) * count // span: (step, score) for step, score in points}.values())


def sparkline(points: list[tuple[int, float]]) -> str:
    if not points:
        return ""
    scores = [score for _, score in thinned(points, _CURVE_WIDTH)]
    low = min(scores)
    span = max(scores) - min(scores) or 1.0
    return "".join(_BARS[round((score - low) / span * (len(_BARS) - 1))] for score in scores)


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(max(seconds, 0), 1e10))))


def write_status(folder: Path, status: dict[str, Any]) -> None:
    """Never raises, since the training loop's own writes report a full disk."""
    path = folder / "status.json"
    try:
        write_atomically(path, json.dumps(status, indent=2).encode())
    except OSError:
        if status.get("state") == "running":
            return
        # How the run ended must get out. A full disk still has the old file's room, if the processes give up theirs.
        with contextlib.suppress(OSError), path.open("r+b") as file:
            file.write(json.dumps(status | {"processes": [], "evaluators": []}).encode())
            file.truncate()


@contextlib.contextmanager
def reporting(
    folder: Callable[[], Path], display: Display, status: Callable[[], Status], kept: Mapping[str, Any] = {}
) -> Iterator[Callable[[], None]]:
    """Yields a function that reports at once. In the file, `kept` takes the place of the status's own entries."""
    done = threading.Event()
    lock = threading.Lock()

    def report() -> None:
        with lock:
            now = status()
            stored = asdict(now)
            del stored["losses"]  # which metrics.jsonl has
            if not now.tasks:
                del stored["tasks"]
            write_status(folder(), {**stored, **kept})
            display.show(now)

    def keep_reporting() -> None:
        while not done.wait(_EVERY_SECONDS):
            report()

    report()
    thread = threading.Thread(target=keep_reporting, name="joyride-reporter", daemon=True)
    thread.start()
    try:
        yield report
    finally:
        done.set()
        thread.join()
        report()
        display.close()
