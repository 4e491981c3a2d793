"""Expands the arguments of `joyride sweep` into runs, all validated before the first is started."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import layers
from ..config.files import read_assignments
from ..config.schema import Config
from ..core.errors import InputError, RunError
from ..core.reference_scores import suites
from ..envs.catalog import Entry, look_up
from ..monitor.comparison import text as as_text
from ..runtime.model_file import Model
from ..runtime.run_folder import RunFolder
from . import request

_MAX_RUNS = 10_000
_MAX_NAME = 150


@dataclass(frozen=True)
class Planned:
    folder: Path
    env: str
    config: Config | None  # None where the run cannot start
    problem: str = ""
    notes: tuple[str, ...] = ()


def plan(
    envs: Sequence[str],
    presets: Sequence[str],
    grid: Sequence[str],
    seeds: str,
    out: Path,
    config_files: Sequence[Path],
    assignments: Sequence[str],
    flags: Mapping[str, Any],
) -> list[Planned]:
    """The sweep's runs, ordered by seed, so that a sweep that is cut short has covered every combination."""
    env_names = [name for env in _split(envs) for name in suites().get(env.lower().replace("-", ""), [env])]
    axes, numbers = [_axis(text) for text in grid], _seeds(seeds)
    given = layers.merged(request.user_layers(config_files, read_assignments(assignments), {}))
    for key in [*read_assignments(assignments), *read_assignments([axis[0] for axis in axes])]:
        if key == "seed" or (key == "preset" and presets):
            raise InputError(f"{key} is set for each run by --{'seeds' if key == 'seed' else 'preset'}")
        if flags.get(key.removeprefix("layout.")) is not None:
            raise InputError(f"{key} is given both as a flag and as a setting")
    if init_from := flags.get("init_from") or given.get("init_from"):
        Model.load(Path(init_from))
    settled = {**given, **{f"layout.{name}": flags[name] for name in ("address", "learners") if flags[name]}}

    def with_defaults(point: Sequence[str]) -> list[str]:
        """Adds a sweep's defaults: concurrent runs do best with one core each, and without Ray if possible."""
        values = settled | read_assignments(point)
        needs_ray = values.get("layout.address", "local") != "local" or str(values.get("layout.learners", 1)) != "1"
        defaults = {"layout.actors": int(needs_ray), "learner.threads": 1}
        return [*(f"{key}={value}" for key, value in defaults.items() if key not in values), *assignments, *point]

    combinations = itertools.product(numbers, env_names, _split(presets) or [""], itertools.product(*axes))
    entries: dict[str, Entry | RunError] = {env: _entry(env) for env in env_names}
    runs: dict[Path, Planned] = {}
    for seed, env, preset, point in combinations:
        run_flags = {**flags, "preset": preset or None, "seed": seed}
        run = _planned(env, entries[env], point, out, config_files, with_defaults(point), run_flags)
        if runs.setdefault(run.folder, run).config != run.config:
            raise InputError(f"two different runs would share {run.folder}; sweep them into separate folders")
        if len(runs) > _MAX_RUNS:
            raise InputError(f"that is more than {_MAX_RUNS:,} runs")
    return list(runs.values())


def _planned(
    env: str,
    entry: Entry | RunError,
    point: Sequence[str],
    out: Path,
    config_files: Sequence[Path],
    assignments: Sequence[str],
    flags: Mapping[str, Any],
) -> Planned:
    if isinstance(entry, RunError):
        return Planned(out / _name(env, flags["preset"] or "", point, flags["seed"]), env, None, str(entry))
    arguments = env, config_files, read_assignments(assignments), flags
    new = request.new_config(entry, *arguments)
    sticky = [f"sticky={entry.implied['env.sticky']}"] if entry.implied.get("env.sticky") else []
    values = layers.to_values(new)  # so that 4e-4 and 0.0004 are one run
    named = [
        f"{key}={as_text(values.get(key)).removeprefix('[').removesuffix(']')}"
        for key in sorted(read_assignments(point))
        if key != "preset"
    ]

    def folder_of(config: Config) -> Path:
        return out / _name(entry.id, config.preset, [*sticky, *named], config.seed)

    folder = folder_of(request.released_config(entry, env, request.user_layers(*arguments[1:]), folder_of) or new)
    try:
        stored = RunFolder(folder).stored_config()
    except InputError as damage:
        return Planned(folder, env, None, str(damage))
    config = request.continued_config(stored, folder, entry, *arguments) if stored else new
    return Planned(folder, env, config, notes=tuple(_notes(folder.name, stored, config, new)) if stored else ())


def _notes(name: str, stored: Config, continued: Config, new: Config) -> Iterator[str]:
    """Notes on how an existing run will differ from the new seeds beside it."""
    if differences := layers.hyperparameter_differences(stored, new):
        yield f"{name} keeps its own hyperparameters, in which {'; '.join(differences)}"
    if continued.steps != new.steps:
        yield f"{name} keeps its budget of {continued.steps:,} steps, where a new run gets {new.steps:,}"
    if continued.steps > stored.steps and (spanning := layers.spanning_schedules(continued)):
        yield f"extending {name} stretches {spanning[0]}, so it differs from a run that had this budget from the start"


def _entry(env: str) -> Entry | RunError:
    try:
        return look_up(env)
    except RunError as failure:
        return failure


def _name(env: str, preset: str, point: Sequence[str], seed: int) -> str:
    """A run's folder name. A hash separates settings that differ only in characters unfit for a folder name."""
    plain = [re.sub(r"[^\w.=+-]+", "-", part) for part in (env, preset, *point) if part]
    name = "-".join(plain).lstrip(".-")
    if any(part not in plain for part in point) or len(name.encode()) > _MAX_NAME:
        digest = hashlib.sha256(repr((env, preset, point)).encode()).hexdigest()[:8]
        name = f"{name.encode()[:_MAX_NAME].decode(errors='ignore')}-{digest}"
    return f"{name}-seed{seed}"


def _split(texts: Sequence[str]) -> list[str]:
    """Splits at the commas that are outside any brackets."""
    parts = []
    for text in texts:
        depth, start = 0, 0
        for position, character in enumerate(text + ","):
            depth += (character in "[{") - (character in "]}")
            if character == "," and depth == 0:
                parts.append(text[start:position].strip())
                start = position + 1
        if depth:
            raise InputError(f"the brackets in {text!r} do not match")
    return list(dict.fromkeys(filter(None, parts)))


def _axis(text: str) -> list[str]:
    key, _, values = text.partition("=")
    if not (choices := _split([values])):
        raise InputError(f"--grid {text}: write KEY=VALUE,VALUE, as in algo.lr=1e-4,3e-4")
    return [f"{key.strip()}={choice}" for choice in choices]


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in _split([text]) or [""]:
        match = re.fullmatch(r"(\d{1,18})(?: ?- ?(\d{1,18}))?", part)
        if not match or not 0 < len(span := range(int(match[1]), int(match[2] or match[1]) + 1)) <= _MAX_RUNS:
            raise InputError(f"--seeds {text}: write whole numbers or rising ranges, as in 1,2,3 or 1-5")
        seeds += span
    return seeds
