"""Reads a run's JSON lines logs, also while they are being written."""

import contextlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import collected_warnings, warn
from ..core.experience import info_means
from ..core.spaces import Array

ACTIVITIES = ("acting", "learning", "waiting")


def last_evaluated_steps(folder: Path) -> int | None:
    with collected_warnings():  # a damaged line is of no concern to the choice of a model
        rows = read_rows(folder / "evaluations.jsonl", ["agent_steps"])
    return rows[-1]["agent_steps"] if rows else None


def read_curves(folder: Path) -> dict[str, dict[str, Array]]:
    """The numbers of each log, by column. A line that lacks one has NaN there."""
    tables = {}
    for name in ("episodes", "metrics", "evaluations"):
        rows = [
            row | {f"info/{key}": value for key, value in row.get("info", {}).items()}
            for row in read_rows(folder / f"{name}.jsonl", ["agent_steps"])
        ]
        keys = {key: None for row in rows for key, value in row.items() if isinstance(value, int | float)}
        columns = {key: [row.get(key) for row in rows] for key in keys or ["agent_steps"]}
        tables[name] = {key: np.array(column, float if None in column else None) for key, column in columns.items()}
    return tables


def read_rows(path: Path, keys: Sequence[str]) -> list[dict[str, Any]]:
    """The rows of a JSON lines file that have a number under each key. Its last line may be half written."""
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    rows = [_row(line, keys) for line in lines]
    if damaged := [n for n, line in enumerate(lines[:-1], 1) if rows[n - 1] is None and line.strip()]:
        others = f" and {len(damaged) - 1} more are" if len(damaged) > 1 else " is"
        warn(f"{path}: line {damaged[0]}{others} damaged, and left out.")
    return [row for row in rows if row is not None]


def _row(line: bytes, keys: Sequence[str]) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        row: dict[str, Any] = json.loads(line)
        numbers = [*(row[key] for key in keys), *(row.get(name, 0) for name in ACTIVITIES)]
        numbers += info_means([row.get("info", {})]).values()
        if all(map(math.isfinite, numbers)):
            return row
    return None
