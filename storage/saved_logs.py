"""Reads a run's JSON lines logs, also while they are being written. No line is read twice."""

import contextlib
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydantic_core import from_json

from ..core.files import stamp_of
from ..core.spaces import Array
from ..monitor.status import INFO, task_prefix

ACTIVITIES = ("acting", "learning", "waiting")
_CHUNK_BYTES = 2**18  # parsed at once, so that a long log is never in memory as dicts
_CHECKED_BYTES = 256
_NUMBERS = {bool, int, float}
Row = dict[str, Any]


class Column(NamedTuple):
    values: Array  # NaN where a line has no such number
    logged: Array  # whether the line has one, which may be NaN itself


class _Followed:
    """A file that grows, unless a resume truncates it or a new run replaces it."""

    _ends: bytes  # of what was read

    def __init__(self, path: Path) -> None:
        self.path = path
        self.restarts = 0  # how often what was read has had to be dropped
        self._stamp: object = None
        self._restart()

    def update(self) -> None:
        """Reads what is new. An unchanged file costs one stat."""
        stamp = stamp_of(self.path)
        if stamp == self._stamp:
            return
        try:
            with self.path.open("rb") as file:
                if _ends(file, self._position) != self._ends:
                    self._restart()
                self._read_on(file)
                self._ends = _ends(file, self._position)
        except OSError as error:
            self._restart()
            self._error = "" if isinstance(error, FileNotFoundError) else f"{self.path}: {error.strerror}."
        self._stamp = stamp

    def _restart(self) -> None:
        self.restarts += 1
        self._position = 0
        self._ends = b""
        self._error = ""

    def _read_on(self, file: BinaryIO) -> None:
        raise NotImplementedError


class Log(_Followed):
    """The numbers of a log, by column. Those under `info` are called `info/KEY`, and a task's `task/NAME/KEY`.

    A line is damaged, and left out, unless it has a finite number under each of `keys`. A half-written one has to wait.
    """

    def __init__(self, path: Path, keys: Sequence[str] = ("agent_steps",)) -> None:
        self._keys = keys
        super().__init__(path)

    @property
    def damage(self) -> str:
        """A sentence about the lines that were left out so far. Empty if there are none."""
        if not self._damaged:
            return self._error
        others = f" and {self._damaged - 1} more are" if self._damaged > 1 else " is"
        return f"{self.path}: line {self._first_damaged}{others} damaged, and left out."

    def table(self) -> dict[str, Column]:
        """All that the log holds now. Neither the dict nor its arrays change afterwards."""
        self.update()
        return dict(self._columns)

    def columns(self) -> dict[str, Array]:
        """The values of `table`."""
        return {name: column.values for name, column in self.table().items()}

    def rows(self) -> Iterator[Row]:
        """Updates the log first. A row has NaN where its line has no such number."""
        columns = self.columns()
        for index in range(self._rows):
            yield {name: float(values[index]) for name, values in columns.items()}

    def _restart(self) -> None:
        super()._restart()
        self._columns = {key: _absent(0) for key in self._keys}
        self._rows = 0
        self._lines = 0
        self._damaged = 0
        self._first_damaged = 0

    def _read_on(self, file: BinaryIO) -> None:
        tables = [(self._rows, self._columns)] if self._rows else []
        for lines in self._new_lines(file):
            if rows := self._sound_rows(lines):
                tables.append((len(rows), _columns_of(rows)))
        self._rows = sum(count for count, _ in tables)
        for name in {name: None for _, table in tables for name in table}:
            parts = [table.pop(name) if name in table else _absent(count) for count, table in tables]
            self._columns[name] = Column(*map(np.concatenate, zip(*parts, strict=True)))

    def _new_lines(self, file: BinaryIO) -> Iterator[list[bytes]]:
        file.seek(self._position)
        while lines := file.readlines(_CHUNK_BYTES):
            is_last = not lines[-1].endswith(b"\n")
            if is_last and not _row(lines[-1]):
                lines.pop()
            self._position += sum(map(len, lines))
            yield lines
            if is_last:  # the file may have grown since, and would go on in the middle of a line
                return

    def _sound_rows(self, lines: Sequence[bytes]) -> list[Row]:
        rows = list(map(_row, lines))
        is_sound = np.ones(len(rows), bool)
        for key in self._keys:
            is_sound &= np.isfinite(_column([row.get(key) for row in rows]).values)
        damaged = [self._lines + 1 + index for index in np.flatnonzero(~is_sound).tolist() if lines[index].strip()]
        if damaged and not self._damaged:
            self._first_damaged = damaged[0]
        self._damaged += len(damaged)
        self._lines += len(lines)
        return [rows[index] for index in np.flatnonzero(is_sound).tolist()]


class Sample(_Followed):
    """Evenly spaced lines of a log, and its last one. However long the log is, only those are read."""

    def __init__(self, path: Path, keys: Sequence[str], most: int) -> None:
        self._keys = keys
        self._most = most
        super().__init__(path)

    def rows(self) -> list[Row]:
        """With only the values under `keys`, or None for each that is no finite number."""
        self.update()
        return [self._rows[start] for start in sorted(self._rows)]

    @property
    def names(self) -> set[str]:
        """Of the numbers in the lines that were read."""
        self.update()
        return self._names

    def _restart(self) -> None:
        super()._restart()
        self._spacing = 64  # bytes, doubled as the log grows
        self._starts: dict[int, int] = {}  # of the first line from each multiple of the spacing on
        self._rows: dict[int, Row] = {}  # by their starts
        self._names: set[str] = set()

    def _read_on(self, file: BinaryIO) -> None:
        last, self._position = _last_line(file)
        while last >= self._spacing * (self._most - 1):
            self._spacing *= 2
        offsets = range(0, last, self._spacing)
        self._starts = {at: self._starts[at] if at in self._starts else _next_start(file, at) for at in offsets}
        starts = {last, *self._starts.values()} if self._position else set()
        self._rows = {start: self._rows.get(start) or self._row_at(file, start) for start in starts}

    def _row_at(self, file: BinaryIO, start: int) -> Row:
        file.seek(start)
        row = _row(file.readline())
        self._names.update(name for name in row.keys() - self._names if type(row[name]) in _NUMBERS)
        return {key: finite(row.get(key)) for key in self._keys}


def last_evaluated_steps(folder: Path) -> int | None:
    steps = Log(folder / "evaluations.jsonl").columns()["agent_steps"]
    return int(steps[-1]) if len(steps) else None


def finite(value: Any) -> float | None:
    """The value if it is a finite number, since a file may hold anything."""
    with contextlib.suppress(TypeError, OverflowError):
        return value if math.isfinite(value) else None
    return None


def _ends(file: BinaryIO, size: int) -> bytes:
    """The first and the last of the file's first `size` bytes. Lines have their time, so these tell another log."""
    count = min(size, _CHECKED_BYTES)
    return os.pread(file.fileno(), count, 0) + os.pread(file.fileno(), count, size - count)


def _last_line(file: BinaryIO) -> tuple[int, int]:
    """Where the last whole line starts and ends."""
    size = file.seek(0, os.SEEK_END)
    span = 2048
    while True:
        offset = file.seek(max(0, size - span))
        tail = file.read(size - offset)
        end = tail.rfind(b"\n") + 1
        start = tail.rfind(b"\n", 0, max(end - 1, 0)) + 1
        if start or not offset:
            return offset + start, offset + end
        span *= 4


def _next_start(file: BinaryIO, offset: int) -> int:
    if offset:
        file.seek(offset - 1)
        return offset - 1 + len(file.readline())
    return 0


def _row(line: bytes) -> Row:
    """Empty for a damaged line."""
    try:
        row = from_json(line)
    except ValueError:
        return {}
    if not isinstance(row, dict):
        return {}
    if isinstance(row.get("env"), dict):  # an evaluation
        row["conditions"] = conditions_code(row.pop("env"))
    if "tasks" in row and isinstance(tasks := row.pop("tasks"), dict):
        for task, own in tasks.items():
            if isinstance(own, dict):
                row |= {task_prefix(task) + key: value for key, value in _with_flat_info(own).items()}
    return _with_flat_info(row) if "info" in row else row


def _with_flat_info(row: Row) -> Row:
    if isinstance(info := row.pop("info", None), dict):
        row |= {INFO + key: value for key, value in info.items()}
    return row


def conditions_code(changes: Mapping[str, Any]) -> int:
    """A number that evaluations share if their `eval.env` puts them on one curve. It is 0 for those of training."""
    told_apart = {key: value for key, value in changes.items() if key not in ("max_episode_frames", "info_keys")}
    return zlib.crc32(json.dumps(told_apart, sort_keys=True, default=str).encode()) if told_apart else 0


def _columns_of(rows: Sequence[Row]) -> dict[str, Column]:
    names = {name: None for keys in dict.fromkeys(map(tuple, rows)) for name in keys}
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    return {name: column for name, column in columns.items() if column.logged.any()}


def _column(values: Sequence[Any]) -> Column:
    if set(map(type, values)) <= _NUMBERS and (array := np.array(values)).dtype != object:
        return Column(array, np.ones(len(values), bool))
    logged = [isinstance(value, float) or finite(value) is not None for value in values]
    numbers = [value if is_logged else math.nan for value, is_logged in zip(values, logged, strict=True)]
    return Column(np.array(numbers, float), np.array(logged, bool))


def _absent(rows: int) -> Column:
    return Column(np.full(rows, np.nan), np.zeros(rows, bool))
