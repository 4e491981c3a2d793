"""A sweep's progress: a live table on a terminal, plain lines anywhere else, and the whole table at the end."""

import contextlib
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from ..core import errors
from ..monitor.status import scores_text
from ..reader.curves import Curve
from ..reader.equal_steps import at_equal_steps
from ..reader.saved_run import SavedRun
from ..reader.status_table import verdict_notes

_LINE_EVERY_SECONDS = 60.0
_ORDER = ("running", "failed", "stopped", "waiting", "finished")  # priority of rows on a small screen
_FOLDED = ("run", "variant", "health")  # in a narrow terminal these go on in the next line, and the others stay whole
Cells = dict[str, str]  # by their columns' heads
Variants = dict[str, dict[SavedRun, Curve]]


@dataclass
class Row:
    """The state is the sweep's own view, since only it knows of the run's process and of the budget that it asks."""

    saved: SavedRun
    state: str
    budget: int
    problem: str = ""

    @property
    def name(self) -> str:
        return self.saved.path.name

    @property
    def variant(self) -> str:
        return self.name.rpartition("-seed")[0]

    @property
    def health(self) -> str:
        return ", ".join(verdict.code for verdict in self.saved.health)

    def cells(self) -> Cells:
        saved = self.saved
        return {
            "run": self.name,
            "state": self.state,
            "steps": f"{saved.agent_steps:,} of {self.budget:,}" if self.budget else "",
            "score": scores_text({"" if task is saved else task.env: task.score for task in saved.by_task()}),
            "steps/s": f"{saved.speed:,.0f}" if saved.speed else "",
            "health": self.health,
        }


class SweepTable:
    """Shows a sweep's progress. A closed pipe or terminal ends the display, never the sweep."""

    def __init__(self, rows: Sequence[Row], quiet: bool) -> None:
        self._rows = rows
        self._quiet = quiet
        on_terminal = not quiet and sys.stdout.isatty() and Console().is_interactive
        self._console = Console(width=None if on_terminal else 300)
        self._live = Live(console=self._console, auto_refresh=False, transient=True) if on_terminal else None
        self._printed = {row.name: ((row.state, row.health), 0.0) for row in rows}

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
            printed, printed_at = self._printed[row.name]
            is_due = row.state == "running" and time.monotonic() - printed_at > _LINE_EVERY_SECONDS
            if is_due or printed != (row.state, row.health):
                self._printed[row.name] = (row.state, row.health), time.monotonic()
                cells = [cell for head, cell in row.cells().items() if cell and head != "steps/s"]
                self.say(errors.printable(" | ".join(cells)))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._live is not None:
                self._live.stop()
            self._print(self._table(self._rows))
            for row in self._rows:
                for note in verdict_notes(row.saved, row.name):
                    self.say(errors.printable(note))
                if row.problem:
                    print(errors.printable(f"joyride: {row.name} failed: {row.problem}"), file=sys.stderr)

    def show_means(self) -> None:
        """The scores over the seeds of each variant, at equal steps if some runs have not finished."""
        if self._quiet:
            return
        # A seed may have no folder.
        envs = {row.variant: [task.env for task in row.saved.by_task()] for row in self._rows if row.saved.env}
        by_env = defaultdict[str, Variants](lambda: defaultdict(dict))
        for row in self._rows:
            if row.state == "finished" or row.saved.state != "finished":  # or it is an earlier run, which was refused
                tasks = {task.env: task for task in row.saved.by_task()}
                for env in (names := envs.get(row.variant, [])):
                    task = tasks.get(env, row.saved)
                    name = f"{row.variant} ({env})" if len(names) > 1 else row.variant
                    by_env[env][name][task] = task.curve("score_last20")
                row.saved.forget_logs()
        if means := [cells for variants in by_env.values() for cells in _means(variants)]:
            self.say("")
            self._print(_new_table(means))

    def _print(self, table: Table) -> None:
        with self._console.capture() as captured:
            self._console.print(table)
        self.say("\n".join(line.rstrip() for line in captured.get().splitlines()))

    def _table(self, rows: Sequence[Row]) -> Table:
        counts = Counter(row.state for row in self._rows)
        caption = ", ".join(f"{counts[state]} {state}" for state in _ORDER if counts[state])
        return _new_table([row.cells() for row in rows], caption)


def _means(variants: Variants) -> Iterator[Cells]:
    """Of the variants on one environment."""
    equal = at_equal_steps(variants)
    for name, runs in variants.items():
        if scores := [equal.scores[run] for run in runs if run in equal.scores]:
            yield {
                "variant": name,
                "seeds": str(len(scores)) if len(scores) == len(runs) else f"{len(scores)} of {len(runs)}",
                "mean": f"{statistics.fmean(scores):,.2f}",
                "lowest": f"{min(scores):,.2f}",
                "highest": f"{max(scores):,.2f}",
                "at step": f"{equal.steps:,}" if equal.steps else "",
                "health": ", ".join({verdict.code: None for run in runs for verdict in run.health}),
            }


def _new_table(rows: Sequence[Cells], caption: str | None = None) -> Table:
    """Without the columns that are empty in every row."""
    heads = [head for head in (rows[0] if rows else ()) if any(row[head] for row in rows)]
    folded = [*_FOLDED, *("score" for row in rows if " " in row.get("score", ""))]  # those of several tasks
    columns = [Column(head, overflow="fold") if head in folded else Column(head, no_wrap=True) for head in heads]
    table = Table(*columns, box=None, caption=caption, caption_justify="left")
    for row in rows:
        table.add_row(*(Text(errors.printable(row[head])) for head in heads))
    return table
