"""The text of `joyride status`: a table of runs, and under it what is wrong with them."""

import datetime
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.cells import cell_len

from ..core.errors import printable
from .folders import Reader
from .redaction import Redaction
from .saved_run import SavedRun
from .variants import listed_settings

_HEADS = ("run", "state", "steps", "score", "steps/s", "left", "health", "settings")
_NUMBERS = ("steps", "score", "steps/s", "left")
_MAX_SETTINGS = 6
_MAX_VALUE_LENGTH = 40
_GAP = "  "
Row = Mapping[str, str]


def status_lines(reader: Reader, width: int | None = None, only_live: bool = False) -> list[str]:
    """The lines for a terminal of that width. Without one, each run has a single line, however long."""
    shown = [run for run in reader.runs if not only_live or run.state in ("starting", "running")]
    settings = _settings(reader.runs)
    table = _Table({run: [_row(run, settings.get(run, [])), *_task_rows(run)] for run in shown}, width)
    folders = defaultdict(list)
    for run in reader.runs:
        folders[run.path.parent].append(run)
    sweeps = {sweep.path: sweep.state for sweep in reader.sweeps}
    lines = []
    for folder, runs in folders.items():
        lines += ["", *wrapped(_heading(folder, runs, sweeps.get(folder)), width), *table.lines(runs)]
    if notes := [note for run in shown for note in _notes(run)]:
        lines += ["", *(line for note in notes for line in wrapped(note, width))]
    return lines[1:]


def verdict_notes(run: SavedRun, name: str) -> list[str]:
    return [f"{name}: {verdict.code}: {verdict.message}" for verdict in run.health]


def wrapped(line: str, width: int | None, indent: str = _GAP) -> list[str]:
    """As printable text. A path stays whole, so that it can be copied."""
    line = printable(line)
    if width is None or len(line) <= width:
        return [line]
    return textwrap.wrap(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


class _Table:
    """Where a row does not fit the terminal, its settings get a line of their own, and then its name too."""

    def __init__(self, by_run: Mapping[SavedRun, Sequence[Row]], width: int | None) -> None:
        self._rows = by_run
        self._width = width
        rows = [row for own in by_run.values() for row in own]
        used = [head for head in _HEADS if any(row[head] for row in rows)]
        self._widths = {head: max(len(head), *(cell_len(row[head]) for row in rows)) for head in used}
        for head in ("settings", "run"):
            if width is not None and sum(len(_GAP) + each for each in self._widths.values()) > width:
                self._widths.pop(head, None)

    def lines(self, runs: Sequence[SavedRun]) -> Iterator[str]:
        rows = [row for run in runs for row in self._rows.get(run, ())]
        if rows:
            yield self._line({head: head for head in _HEADS})
        for row in rows:
            if "run" not in self._widths:
                yield _GAP + row["run"]
            yield from wrapped(self._line(row), self._width, 3 * _GAP)
            if row["settings"] and "settings" not in self._widths:
                yield from wrapped(3 * _GAP + row["settings"], self._width, 3 * _GAP)

    def _line(self, row: Row) -> str:
        cells = [] if "run" in self._widths else [_GAP]
        for head in self._widths:
            padding = " " * (self._widths[head] - cell_len(row[head]))
            cells.append(padding + row[head] if head in _NUMBERS else row[head] + padding)
        return (_GAP + _GAP.join(cells)).rstrip()


def _heading(folder: Path, runs: Sequence[SavedRun], sweep_state: str | None) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in Counter(run.shown_state for run in runs).most_common())
    return f"{folder} (sweep, {sweep_state}): {counts}" if sweep_state else f"{folder}: {counts}"


def _row(run: SavedRun, settings: Sequence[str]) -> Row:
    steps = min(run.agent_steps, run.budget)  # the last round ends a little past it
    left = run.seconds_left
    more = [f"and {len(settings) - _MAX_SETTINGS} more"] if len(settings) > _MAX_SETTINGS else []
    cells = {
        "run": run.path.name or str(run.path),
        "state": run.shown_state,
        "steps": f"{_count(steps)} of {_count(run.budget)}" if run.budget else "",
        "score": "" if run.score is None else f"{run.score:,.2f}",
        "steps/s": f"{run.speed:,.0f}" if run.speed else "",
        "left": "" if left is None else str(datetime.timedelta(seconds=round(min(left, 1e10)))),
        "health": _health(run),
        "settings": " ".join([*settings[:_MAX_SETTINGS], *more]),
    }
    return {head: printable(cell) for head, cell in cells.items()}


def _task_rows(run: SavedRun) -> list[Row]:
    of_the_run = dict.fromkeys(("state", "steps/s", "left"), "")
    tasks = [task for task in run.by_task() if task is not run]
    return [{**_row(task, []), **of_the_run, "run": _GAP + printable(task.env)} for task in tasks]


def _health(run: SavedRun) -> str:
    return ", ".join(verdict.code for verdict in run.health) or ("ok" if run.is_judged else "")


def _count(number: float) -> str:
    """As in 512, 5.12k and 10M."""
    rounded = float(f"{number:.3g}")
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= unit:
            return f"{rounded / unit:g}{suffix}"
    return f"{rounded:g}"


def _settings(runs: Sequence[SavedRun]) -> dict[SavedRun, list[str]]:
    """What sets each run apart from the others, unless its folder's name says so."""
    result = {}
    for run, listed in listed_settings(runs).items():
        if _is_named(run, f"seed{run.seed}"):
            listed.pop("seed", None)
        redacted = Redaction([run])
        parts = [listed.pop(key) for key in ("env", "preset") if key in listed]
        parts += [f"{key}={_shortened(redacted(value))}" for key, value in listed.items()]
        result[run] = [part for part in parts if not _is_named(run, part)]
    return result


def _is_named(run: SavedRun, part: str) -> bool:
    return f"-{part}-" in f"-{run.path.name}-"


def _shortened(value: str) -> str:
    return value if len(value) <= _MAX_VALUE_LENGTH else value[: _MAX_VALUE_LENGTH - 3] + "..."


def _notes(run: SavedRun) -> list[str]:
    notes = verdict_notes(run, str(run.path))
    if run.problem and not any(run.problem in note for note in notes):
        notes.append(f"{run.path}: {run.state}: {' '.join(run.problem.split())}")
    return list(map(Redaction([run]), notes))
