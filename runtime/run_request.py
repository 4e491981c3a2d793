"""What a command asks for, resolved and validated."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.schema import Config
from ..envs.catalog import Entry
from .provenance import Provenance
from .run_folder import RunFolder


@dataclass(frozen=True)
class RunRequest:
    config: Config
    stored: Config | None  # the folder's config, if the run is resumed
    entry: Entry
    folder: RunFolder
    provenance: Provenance
    initial_model: Path | None  # `init_from`, as an absolute path
    warnings: tuple[str, ...] = ()
    overwrite: bool = False
    command: Mapping[str, Any] | None = None  # by which a repeated command finds a new run again
    other_folder: RunFolder | None = None  # for when another process takes the default folder first
