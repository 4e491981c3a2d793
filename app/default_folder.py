"""The folder of a run that names none: the same for a repeated command, and another for one that learns otherwise."""

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..config import layers
from ..config.first_release import with_first_defaults
from ..config.keys import is_hyperparameter
from ..config.layers import Layer
from ..config.schema import Config
from ..core.errors import InputError
from ..monitor.saved_runs import read_status
from ..runtime.model_file import Model
from ..runtime.provenance import Provenance
from ..runtime.run_folder import RunFolder


def command_of(config: Config, given: Sequence[Layer], initial_model: Path | None) -> dict[str, Any]:
    """What the user chose of all that decides what is learned. It stays the same if a release retunes the preset."""
    values, command = layers.to_values(config), {}
    if initial_model and initial_model.exists():  # a resume does not need it
        command["initial_weights"] = Model.load(initial_model).weights.sha256()
    chosen = layers.merged([layer for layer in given if layer.from_user])
    keys = sorted(filter(is_hyperparameter, chosen.keys() - {"env.kind", "env.actions", "preset", "seed"}))
    return command | {"settings": {key: values.get(key) for key in keys}}


def holds_command(config: Config, given: Sequence[Layer], within: Path) -> bool:
    """Whether the folder without a digest holds this very command's run, and not just one with the same settings."""
    command = command_of(config, given, within / config.init_from if config.init_from else None)
    default = DefaultFolder(config, command, Provenance.of(config), within)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if _stored_command(default.plain)["settings"] != command["settings"]:
            return False
    return _stored_config(default.plain) is not None and default.choose(overwrite=False)[0].path == default.plain.path


class DefaultFolder:
    """`runs/ENV-PRESET-seedN` goes to the first command, and each other one adds a digest of itself."""

    def __init__(self, config: Config, command: dict[str, Any], provenance: Provenance, within: Path) -> None:
        self._config, self._command, self._provenance = config, command, provenance
        plain = Path("runs") / re.sub(r"[^\w.-]+", "-", f"{config.env.id}-{config.preset}-seed{config.seed}")
        self.plain = RunFolder(plain, within)
        digests = (
            hashlib.sha256(json.dumps([command, provenance.code, n]).encode()).hexdigest() for n in itertools.count()
        )
        folders = (RunFolder(Path(f"{plain}-{digest[:8]}"), within) for digest in digests)
        self.digested = next(folder for folder in folders if _is_free(folder))
        others = sorted(path.relative_to(within) for path in within.glob(f"{plain}-{'[0-9a-f]' * 8}"))
        self._candidates = [self.plain, *(RunFolder(other, within) for other in others)]

    def choose(self, overwrite: bool) -> tuple[RunFolder, list[str]]:
        """The folder, and warnings. With `overwrite`, the command's earlier run is taken whatever its code."""
        same_settings = [
            folder for folder in self._candidates if not (_is_free(folder) or self._other_settings(folder))
        ]
        # The furthest first, so that a longer run is not begun again beside a shorter one.
        same_settings.sort(key=lambda folder: -_steps_taken(folder))
        usable = [folder for folder in same_settings if not self._other_results(folder)]
        if found := [folder for folder in usable if not self._other_code(folder)] + (usable if overwrite else []):
            return found[0], []
        free = self.plain if _is_free(self.plain) else self.digested
        reasons = [(folder, self._other_code(folder) or self._other_results(folder)) for folder in same_settings[:1]]
        if free is not self.plain and not same_settings and _stored_config(self.plain) is None:
            reasons = [(self.plain, "cannot be read")]
        return free, [f"{folder.name} {why}, so it is left as it is, and this is a new run" for folder, why in reasons]

    def _other_settings(self, folder: RunFolder) -> bool:
        chosen, meanings = self._command["settings"], [self._config]
        try:
            if _stored_command(folder)["settings"] == chosen:
                return False
        except (OSError, ValueError, LookupError, TypeError):
            meanings.append(with_first_defaults(self._config, chosen.keys()))
        stored = _stored_config(folder)
        return stored is None or all(layers.hyperparameter_differences(stored, config) for config in meanings)

    def _other_code(self, folder: RunFolder) -> str | None:
        modules = self._provenance.changed_modules(Provenance.stored_in(folder.path))
        return f"was trained with other code in {', '.join(modules)}" if modules else None

    def _other_results(self, folder: RunFolder) -> str | None:
        """Why a run with the same settings is still not this command's."""
        config, status = self._config, read_status(folder.path)
        if started_from_other_weights(folder, self._command):
            return f"started from other weights than {config.init_from} holds now"
        if (taken := _steps_taken(folder)) > config.rounds * config.round_steps:
            return f"has taken {taken:,} steps, more than the {config.steps:,} asked for"
        stored = _stored_config(folder) if status.get("state") == "finished" else None
        for key in ("stop_at_score", "stop_after_seconds") if stored else ():
            before, now = getattr(stored, key), getattr(config, key)
            if now is not None and (before is None or now < before):
                return f"was trained to its end without {key} = {now:g}"
        return None


def started_from_other_weights(folder: RunFolder, command: dict[str, Any]) -> bool:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return bool(_stored_command(folder)["initial_weights"] != command["initial_weights"])
    return False


def _steps_taken(folder: RunFolder) -> int:
    status = read_status(folder.path)
    return status.get("checkpoint_steps", status.get("agent_steps")) or 0


def _is_free(folder: RunFolder) -> bool:
    with contextlib.suppress(InputError):
        return folder.stored_config(import_algorithm=False) is None
    return False


def _stored_command(folder: RunFolder) -> Any:
    return json.loads((folder.path / "command.json").read_bytes())


def _stored_config(folder: RunFolder) -> Config | None:
    """None also for a folder that cannot be read. Another command's algorithm is not imported."""
    with contextlib.suppress(InputError):
        return folder.stored_config(import_algorithm=False)
    return None
