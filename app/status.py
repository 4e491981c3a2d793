"""`joyride status` and `joyride.status`. They stand apart from the rest of the API, which imports torch."""

import json
import os
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.errors import InputError, printable
from ..reader.folders import Reader
from ..reader.status_table import status_lines

_DEFAULT_FOLDER = Path("runs")
_WATCH_SECONDS = 2.0


def status(folders: str | Path | Sequence[str | Path] = ()) -> list[dict[str, Any]]:
    """What `joyride status --json` prints: each run in or under the folders, by default `runs`."""
    paths = [Path(folders)] if isinstance(folders, str | os.PathLike) else list(map(Path, folders))
    return [run.summary() for run in _read(paths).runs]


def show(folders: Sequence[Path], as_json: bool, watch: bool) -> None:
    """A watch redraws a terminal, and prints again after each change anywhere else. Its JSON is one list a line."""
    reader = _read(folders)
    if watch and not as_json and sys.stdout.isatty():
        _redraw(reader)
    printed = None
    while True:
        text = _json(reader, indent=None if watch else 2) if as_json else _table(reader)
        if text != printed:
            print(text if printed is None or as_json else f"\n{text}", flush=True)
            printed = text
        if not watch:
            return
        time.sleep(_WATCH_SECONDS)
        reader.refresh()


def _read(folders: Sequence[Path]) -> Reader:
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{printable(str(folder))}: no such folder")
    reader = Reader(folders or [_DEFAULT_FOLDER])
    reader.refresh()
    return reader


def _json(reader: Reader, indent: int | None) -> str:
    return json.dumps([run.summary() for run in reader.runs], indent=indent, allow_nan=False)


def _table(reader: Reader, only_live: bool = False) -> str:
    if not reader.runs:
        return printable(f"no runs in {', '.join(map(str, reader.folders))}")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    return "\n".join(status_lines(reader, width, only_live))


def _redraw(reader: Reader) -> None:
    """Until Ctrl-C. If not all runs fit on the screen, those that are not alive are only counted."""
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        while True:
            table = _table(reader)
            if table.count("\n") >= live.console.height:
                table = _table(reader, only_live=True)
            live.update(Text(table), refresh=True)
            time.sleep(_WATCH_SECONDS)
            reader.refresh()
