"""A sweep's progress: a live table on a terminal, plain lines anywhere else, and the whole table at the end."""

import contextlib
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..core import errors

_BEFORE_A_PART = re.compile(r"-(?=[a-z_][\w.]*=|seed\d+$)")


def shortened(names: Sequence[str], room: int) -> tuple[str, dict[str, str]]:
    """A line that says what was left out, and each name in at most `room` characters.

    What all names share goes first, then the keys of the grid, and last the middle of what is left.
    """
    if all(len(name) <= room for name in names):
        return "", {name: name for name in names}
    parts = {name: _BEFORE_A_PART.split(name) for name in names}
    shared = [part for part in parts[names[0]][:-1] if all(part in each for each in parts.values())]
    parts = {name: [part for part in each if part not in shared] for name, each in parts.items()}
    heading = " ".join(shared)
    keys = list({part.partition("=")[0]: None for each in parts.values() for part in each if "=" in part})
    if keys and any(len(" ".join(each)) > room for each in parts.values()):
        parts = {name: _values(each, keys) for name, each in parts.items()}
        heading = f"{heading} by {', '.join(keys)}".strip()
    return heading, {name: _cut(" ".join(each), room) for name, each in parts.items()}


def _values(parts: Sequence[str], keys: Sequence[str]) -> list[str]:
    values = dict(part.split("=", 1) for part in parts if "=" in part)
    plain = [part for part in parts if "=" not in part]
    return [*plain[:-1], *(values.get(key, "-") for key in keys), *plain[-1:]]


def _cut(text: str, room: int) -> str:
    head = (room - 1) // 2
    return text if len(text) <= room else f"{text[:head]}…{text[head + 1 - room :]}"


_LINE_EVERY_SECONDS = 60.0
_ORDER = ("running", "failed", "stopped", "waiting", "finished")  # priority of rows on a small screen
_MIN_NAME = 16


@dataclass
class Row:
    name: str
    state: str
    budget: int
    steps: int = 0
    score: float | None = None
    speed: float = 0.0
    problem: str = ""

    def cells(self) -> list[str]:
        score, speed = "" if self.score is None else f"{self.score:,.2f}", f"{self.speed:,.0f}" if self.speed else ""
        return [self.name, self.state, f"{self.steps:,} of {self.budget:,}", score, speed]


class SweepTable:
    """Shows a sweep's progress. A closed pipe or terminal ends the display, never the sweep."""

    def __init__(self, rows: Sequence[Row], quiet: bool) -> None:
        self._rows, self._quiet = rows, quiet
        on_terminal = not quiet and sys.stdout.isatty() and Console().is_interactive
        self._console = Console(width=None if on_terminal else 300)
        # From the widest that the other columns get, so that names stay as they are while the runs go on.
        widest = Row("", "finished", budget := max((row.budget for row in rows), default=0), budget, 99_999, 999_999)
        room = max(self._console.width - sum(len(cell) + 2 for cell in widest.cells()), _MIN_NAME)
        self._heading, self._names = shortened([row.name for row in rows], room if on_terminal else sys.maxsize)
        self._live = Live(console=self._console, auto_refresh=False, transient=True) if on_terminal else None
        self._printed = {row.name: (row.state, 0.0) for row in rows}

    def say(self, line: str) -> None:
        if not self._quiet:
            errors.say(line)

    def show(self) -> None:
        if self._live is not None:
            shown = sorted(self._rows, key=lambda row: _ORDER.index(row.state))[: max(self._console.height - 6, 1)]
            with contextlib.suppress(OSError):
                self._live.start()
                self._live.update(self._table(shown), refresh=True)
            return
        for row in self._rows:
            state, printed_at = self._printed[row.name]
            if state != row.state or (state == "running" and time.monotonic() - printed_at > _LINE_EVERY_SECONDS):
                self._printed[row.name] = row.state, time.monotonic()
                self.say(" | ".join(filter(None, row.cells()[:4])))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._live is not None:
                self._live.stop()
            self._print(self._table(self._rows))
            for row in self._rows:
                if row.problem:
                    print(f"joyride: {row.name} failed: {row.problem}", file=sys.stderr)

    def show_means(self) -> None:
        """The finished runs' scores, over the seeds of each variant."""
        scores: dict[str, list[float]] = {}
        for row in self._rows:
            if row.state == "finished" and row.score is not None:
                scores.setdefault(row.name.rpartition("-seed")[0], []).append(row.score)
        table = Table("variant", "seeds", "mean", "lowest", "highest", box=None)
        table.columns[0].overflow = "fold"
        # Keyed by the whole name, since two that were cut may look alike.
        shown = {
            name.rpartition("-seed")[0]: re.sub(r"[- ]?seed\d+$", "", short) for name, short in self._names.items()
        }
        for name, each in scores.items():
            numbers = (f"{number:,.2f}" for number in (statistics.fmean(each), min(each), max(each)))
            table.add_row(Text(shown[name] or "all"), str(len(each)), *numbers)
        if scores:
            self.say("")
            self._print(table)

    def _print(self, table: RenderableType) -> None:
        with self._console.capture() as captured:
            self._console.print(table)
        self.say("\n".join(line.rstrip() for line in captured.get().splitlines()))

    def _table(self, rows: Sequence[Row]) -> RenderableType:
        counts = Counter(row.state for row in self._rows)
        caption = ", ".join(f"{counts[state]} {state}" for state in _ORDER if counts[state])
        table = Table("run", "state", "steps", "score", "steps/s", box=None, caption=caption, caption_justify="left")
        table.columns[0].overflow = "fold"
        for row in rows:
            table.add_row(Text(self._names[row.name]), *map(Text, row.cells()[1:]))
        return Group(Text(self._heading), table) if self._heading else table
