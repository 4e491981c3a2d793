"""A sweep's progress: a live table on a terminal, plain lines anywhere else, and the whole table at the end."""

import contextlib
import statistics
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from ..core import errors

_LINE_EVERY_SECONDS = 60.0
_ORDER = ("running", "failed", "stopped", "waiting", "finished")  # priority of rows on a small screen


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
        score = "" if self.score is None else f"{self.score:,.2f}"
        speed = f"{self.speed:,.0f}" if self.speed else ""
        return [self.name, self.state, f"{self.steps:,} of {self.budget:,}", score, speed]


class SweepTable:
    """Shows a sweep's progress. A closed pipe or terminal ends the display, never the sweep."""

    def __init__(self, rows: Sequence[Row], quiet: bool) -> None:
        self._rows = rows
        self._quiet = quiet
        on_terminal = not quiet and sys.stdout.isatty() and Console().is_interactive
        self._console = Console(width=None if on_terminal else 300)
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
        table = _new_table("variant", "seeds", "mean", "lowest", "highest")
        for name, each in scores.items():
            numbers = (f"{number:,.2f}" for number in (statistics.fmean(each), min(each), max(each)))
            table.add_row(Text(name), str(len(each)), *numbers)
        if scores:
            self.say("")
            self._print(table)

    def _print(self, table: Table) -> None:
        with self._console.capture() as captured:
            self._console.print(table)
        self.say("\n".join(line.rstrip() for line in captured.get().splitlines()))

    def _table(self, rows: Sequence[Row]) -> Table:
        counts = Counter(row.state for row in self._rows)
        caption = ", ".join(f"{counts[state]} {state}" for state in _ORDER if counts[state])
        table = _new_table("run", "state", "steps", "score", "steps/s", caption=caption)
        for row in rows:
            table.add_row(*map(Text, row.cells()))
        return table


def _new_table(name: str, *others: str, caption: str | None = None) -> Table:
    """In a narrow terminal, a name goes on in the next line, and the other cells stay whole."""
    columns = [Column(name, overflow="fold"), *(Column(each, no_wrap=True) for each in others)]
    return Table(*columns, box=None, caption=caption, caption_justify="left")
