"""Which run a command means, if it names no folder. docs/training.md has the rules as a table."""

import contextlib
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..config import layers
from ..config.keys import is_hyperparameter
from ..config.layers import Layer
from ..config.schema import Config
from ..core.errors import InputError, command_for
from ..storage.initial_weights import InitialWeights
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder, read_status

_LONGEST_ID = 150  # in a folder's name, since a list of games may be too long for one
_SPARE_FOLDERS = 64  # for as many copies of a program that start at the same moment


class Choice(NamedTuple):
    folder: RunFolder
    warnings: Sequence[str] = ()
    spares: Sequence[RunFolder] = ()  # for when another process takes the folder first


def command_of(
    config: Config, given: Sequence[Layer], initial_weights: InitialWeights | None, is_own_program: bool = False
) -> dict[str, Any]:
    """What the user chose of all that decides what is learned. It stays the same if a release retunes the preset."""
    values = layers.to_values(config)
    chosen = set(layers.merged([layer for layer in given if layer.from_user]))
    if config.has_custom_algorithm:  # whose own defaults give way to a preset only if that is named
        chosen |= {key for key in values if key.startswith("algo.")}
    keys = sorted(filter(is_hyperparameter, chosen - {"env.kind", "env.actions", "preset", "seed"}))
    command: dict[str, Any] = {"settings": {key: values.get(key) for key in keys}}
    if initial_weights:
        command["initial_weights"] = initial_weights.sha256()
    if is_own_program:
        command["own_program"] = True
    return command


def algorithm_in_name(config: Config) -> list[str]:
    """What a folder's name holds after the preset."""
    return [config.algo.name.rpartition(":")[2]] if config.has_custom_algorithm else []


class DefaultFolder:
    """`runs/ENV-PRESET-seedN` goes to the first run, and each other one adds a digest."""

    def __init__(self, config: Config, command: dict[str, Any], provenance: Provenance, within: Path) -> None:
        self._config = config
        self._command = command
        self._provenance = provenance
        self._within = within
        name = "-".join([config.env.id[:_LONGEST_ID], config.preset, *algorithm_in_name(config), f"seed{config.seed}"])
        self._plain = Path("runs") / re.sub(r"[^\w.-]+", "-", name)

    def choose(self, overwrite: bool) -> Choice:
        # The furthest first, so that a longer run is not begun again beside a shorter one.
        like_runs = sorted(filter(self._has_same_settings, self._folders()), key=_steps_taken, reverse=True)
        objections = [(folder, self._other_code(folder) or self._other_result(folder)) for folder in like_runs]
        same_runs = [folder for folder, objection in objections if objection is None]
        if overwrite:
            found = same_runs or [folder for folder in like_runs if not self._other_result(folder)]
            return Choice(found[0]) if found else self._new(objections)
        if not self._provenance.code:
            return Choice(same_runs[0]) if same_runs else self._new(objections)

        unfinished = list(filter(self._has_steps_left, same_runs))
        if self._command.get("own_program"):  # nobody can know what the program has changed
            hints = [_how_to_resume(each) for each in unfinished if _is_stopped_midway(each)]
            return self._new([])._replace(warnings=hints[:1])
        resumable = [folder for folder in unfinished if not folder.command().get("own_program")]
        if resumable:
            return Choice(resumable[0])
        finished = [(folder, "has no steps left") for folder in same_runs if folder not in unfinished]
        return self._new(finished or objections)

    def _new(self, objections: Sequence[tuple[RunFolder, str | None]]) -> Choice:
        plain = RunFolder(self._plain, self._within)
        free = filter(_is_free, itertools.chain([plain], self._with_digests()))
        folder = next(free)
        if not objections and folder is not plain and _stored_config(plain) is None:
            objections = [(plain, "cannot be read")]
        reasons = [f"{run.name} {why}" for run, why in objections if why]
        warnings = [f"{reason}, so it is left as it is, and this is a new run" for reason in reasons[:1]]
        # Any other command that loses its own folder has lost it to a copy of itself.
        spare_count = _SPARE_FOLDERS if self._command.get("own_program") else int(folder is plain)
        return Choice(folder, warnings, list(itertools.islice(free, spare_count)))

    def _with_digests(self) -> Iterator[RunFolder]:
        for number in itertools.count():
            digest = hashlib.sha256(json.dumps([self._command, self._provenance.code, number]).encode()).hexdigest()
            yield RunFolder(Path(f"{self._plain}-{digest[:8]}"), self._within)

    def _folders(self) -> list[RunFolder]:
        others = sorted(self._within.glob(f"{self._plain}-{'[0-9a-f]' * 8}"))
        paths = [self._plain, *(other.relative_to(self._within) for other in others)]
        return [folder for path in paths if not _is_free(folder := RunFolder(path, self._within))]

    def _has_same_settings(self, folder: RunFolder) -> bool:
        stored = _stored_config(folder)
        if stored and _named_settings(stored) != _named_settings(self._config):
            return False
        # As text, since the user's code can tell 1 from 1.0 and True.
        before, now = (json.dumps(each.get("settings"), sort_keys=True) for each in (folder.command(), self._command))
        if before == now:
            return True
        return stored is not None and not layers.hyperparameter_differences(stored, self._config)

    def _other_code(self, folder: RunFolder) -> str | None:
        modules = self._provenance.other_modules(Provenance.stored_in(folder.path))
        return f"was trained with other code in {', '.join(modules)}" if modules else None

    def _other_result(self, folder: RunFolder) -> str | None:
        """Why a run with the same settings is still not this command's."""
        config = self._config
        if folder.started_from_other_weights(self._command.get("initial_weights")):
            return f"started from other weights than {config.init_from} holds now"
        if others := self._provenance.other_values(Provenance.stored_in(folder.path)):
            return f"was trained with other values of {', '.join(others)}"
        if (taken := _steps_taken(folder)) > config.rounds * config.round_steps:
            return f"has taken {taken:,} steps, more than the {config.steps:,} asked for"
        stored = _stored_config(folder) if _is_finished(folder) else None
        if stored is None:
            return None
        for key in ("stop_at_score", "stop_after_seconds"):
            before = getattr(stored, key)
            now = getattr(config, key)
            if now is not None and (before is None or now < before):
                return f"was trained to its end without {key} = {now:g}"
        return None

    def _has_steps_left(self, folder: RunFolder) -> bool:
        if not _is_finished(folder):
            return True
        config = self._config
        status = read_status(folder.path)
        score = status.get("score_last20")
        target = config.stop_at_score
        has_score = score is not None and target is not None and score >= target
        is_out_of_time = status.get("seconds", 0) >= (config.stop_after_seconds or math.inf)
        return _steps_taken(folder) < config.rounds * config.round_steps and not (has_score or is_out_of_time)


def _named_settings(config: Config) -> tuple[str, int]:
    """command.json leaves these to the folder's name, but --run-dir can put any run there."""
    return config.preset, config.seed


def _how_to_resume(folder: RunFolder) -> str:
    command = command_for("resume", folder.name)
    return f"this is a new run; a like one is unfinished, and goes on with: {command}"


def _is_stopped_midway(folder: RunFolder) -> bool:
    return not (_is_finished(folder) or folder.is_claimed)


def _is_finished(folder: RunFolder) -> bool:
    return read_status(folder.path).get("state") == "finished"


def _steps_taken(folder: RunFolder) -> int:
    status = read_status(folder.path)
    return status.get("checkpoint_steps", status.get("agent_steps")) or 0


def _is_free(folder: RunFolder) -> bool:
    with contextlib.suppress(InputError):
        return folder.stored_config(import_algorithm=False) is None
    return False


def _stored_config(folder: RunFolder) -> Config | None:
    """None also for a folder that cannot be read. Another command's algorithm is not imported."""
    with contextlib.suppress(InputError):
        return folder.stored_config(import_algorithm=False)
    return None
