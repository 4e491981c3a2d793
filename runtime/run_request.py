"""What a command asks for, resolved and validated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..config.schema import Config
from ..envs.catalog import Entry
from ..storage.code_capture import UserCode
from ..storage.model_file import Model
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder


@dataclass(frozen=True)
class RunRequest:
    config: Config
    stored: Config | None  # the folder's config, if the run is resumed
    entry: Entry
    folder: RunFolder
    provenance: Provenance
    code: UserCode
    initial_model: Model | None  # read once, so that a rollback to step 0 gets the same weights
    warnings: tuple[str, ...] = ()
    overwrite: bool = False
    command: Mapping[str, Any] | None = None  # by which a repeated command finds a new run again
    spare_folders: Sequence[RunFolder] = ()  # for when another process takes the default folder first
