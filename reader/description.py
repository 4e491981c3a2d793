"""What a run is, as opposed to how far it has got: its settings, its code and its initial weights."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..config.presets import method_name
from ..envs.config import task_names, task_share
from ..monitor.status import RunInfo
from ..storage import run_info
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from ..storage.saved_logs import finite

FILES = ("run.json", "config.toml", "provenance.json", "command.json", run_info.FILE)  # from which it is read


@dataclass(frozen=True)
class Description:
    path: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    unstated: frozenset[str] = frozenset()  # the settings that a migration has added, which may have no effect
    code: Mapping[str, str] = field(default_factory=dict)  # digests of the user's modules and the initial weights
    variables: Mapping[str, str] = field(default_factory=dict)  # those that the user's program had set
    checkpoint: Path | None = None  # whose copy of the settings stands in for a damaged config.toml
    whole: "Description | None" = None  # the run's, if this is one of its several tasks

    @staticmethod
    def of(path: Path) -> "Description":
        """Raises an `InputError` that says why the settings cannot be read."""
        folder = RunFolder(path)
        stored, unstated = folder.stored_settings()
        provenance = Provenance.stored_in(path) or Provenance({}, {})
        code = {f"code of {name}": digest[:8] for name, digest in provenance.code.items()}
        if weights := folder.command(stored.values.get("env.kind")).get("initial_weights"):
            code["initial weights"] = str(weights)[:8]
        variables = provenance.entries or provenance.variables or {}
        origin = Path(stored.origin)
        return Description(path, stored.values, unstated, code, variables, origin if origin.is_dir() else None)

    @functools.cached_property
    def tasks(self) -> dict[str, "Description"]:
        """Empty unless there are several."""
        names = task_names(str(self.settings.get("env.id", "")))
        if len(names) == 1:
            return {}
        return {name: replace(self, settings={**self.settings, "env.id": name}, whole=self) for name in names}

    @functools.cached_property
    def share(self) -> float:
        """Of the run's steps."""
        if not self.whole:
            return 1.0
        names = list(self.whole.tasks)
        return task_share(
            names, self.settings["env.id"], max(int(finite(self.settings.get("env.count")) or 0), len(names))
        )

    @functools.cached_property
    def compared(self) -> Mapping[str, Any]:
        tasks = {"tasks": self.whole.settings["env.id"]} if self.whole else {}
        return {**self.settings, **self.code, **self.variables, **tasks}

    @functools.cached_property
    def method(self) -> str:
        if self.whole:
            return f"{self.whole.method} on {len(self.whole.tasks)} tasks"
        return method_name(self.settings) if self.settings else ""

    @functools.cached_property
    def info(self) -> RunInfo:
        """Only a folder without info.json needs its whole config for this, and so torch."""
        if self.whole:
            return self.whole.info.tasks[self.settings["env.id"]]
        stored = run_info.stored_info(self.path, self.settings)
        return stored or run_info.run_info(RunFolder(self.path).read_config(import_algorithm=False))

    def exact(self) -> "Description":
        """Without the settings that a migration has added to no effect. That needs the config, and so torch."""
        return replace(self, settings=self.info.settings, unstated=frozenset()) if self.unstated else self

    @property
    def scored_envs(self) -> range | None:
        """None for all. In a folder without info.json, only tasks and one setting can have left some out."""
        if self.tasks or self.whole:
            return self.info.scored_envs
        if (self.settings and (self.path / run_info.FILE).exists()) or self.settings.get("algo.per_actor_epsilon"):
            return self.info.scored_envs
        return None
