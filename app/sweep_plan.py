"""From what `joyride sweep` was asked for to its runs, all checked before the first is started."""

import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joyride import request
from joyride.actors.catalog import Entry, look_up
from joyride.core import settings
from joyride.core.config import Config
from joyride.core.config_files import read_assignments, read_file
from joyride.core.errors import InputError, RunError
from joyride.core.reference_scores import suites
from joyride.runtime.run_folder import RunFolder

_MAX_RUNS = 10_000
_MAX_NAME = 150


@dataclass(frozen=True)
class Planned:
    folder: Path
    arguments: list[str]  # of `joyride train`
    config: Config | None  # None where the run cannot start
    problem: str = ""


def plan(
    envs: Sequence[str],
    presets: Sequence[str],
    grid: Sequence[str],
    seeds: str,
    out: Path,
    config_file: Path | None,
    assignments: Sequence[str],
    flags: Mapping[str, Any],
) -> list[Planned]:
    """Seed by seed, so that a sweep that is cut short has covered every combination."""
    games = [game for env in _split(envs) for game in suites().get(env.lower().replace("-", ""), [env])]
    axes, numbers = [_axis(text) for text in grid], _seeds(seeds)
    given = {
        **(read_file(config_file).values if config_file else {}),
        **settings.Layer.of("--set", read_assignments(assignments)).values,
    }
    for key in [*read_assignments(assignments), *read_assignments([axis[0] for axis in axes])]:
        if key == "seed" or (key == "preset" and presets):
            raise InputError(f"{key} is set for each run by --{'seeds' if key == 'seed' else 'preset'}")
        if flags.get(key.removeprefix("layout.")) is not None:
            raise InputError(f"{key} is given both as a flag and as a setting")
    # Runs side by side do best with one core each, in one process where there is no cluster.
    on_cluster = (flags["address"] or given.get("layout.address", "local")) != "local"
    is_team = (flags["learners"] or given.get("layout.learners", 1)) not in (1, "1")
    defaults = {"layout.actors": int(on_cluster or is_team), "learner.threads": 1}
    taken = {*given, *(axis[0].partition("=")[0] for axis in axes)}
    common = [*(f"{key}={value}" for key, value in defaults.items() if key not in taken), *assignments]

    combinations = itertools.product(numbers, games, _split(presets) or [""], itertools.product(*axes))
    entries: dict[str, Entry | RunError] = {game: _entry(game) for game in games}
    runs: dict[Path, Planned] = {}
    for seed, game, preset, point in combinations:
        own_flags = {**flags, "preset": preset or None, "seed": seed}
        run = _planned(game, entries[game], point, out, config_file, [*common, *point], own_flags)
        if runs.setdefault(run.folder, run).config != run.config:
            raise InputError(f"two different runs would share {run.folder}; sweep them into separate folders")
        if len(runs) > _MAX_RUNS:
            raise InputError(f"that is more than {_MAX_RUNS:,} runs")
    return list(runs.values())


def _planned(
    game: str,
    entry: Entry | RunError,
    point: Sequence[str],
    out: Path,
    config_file: Path | None,
    assignments: Sequence[str],
    flags: Mapping[str, Any],
) -> Planned:
    if isinstance(entry, RunError):
        return Planned(out / _name(game, flags["preset"] or "", point, flags["seed"]), [], None, str(entry))
    asked = game, config_file, read_assignments(assignments), flags
    new = request.new_config(entry, *asked)
    sticky = [f"sticky={entry.implied['env.sticky']}"] if entry.implied.get("env.sticky") else []
    folder = out / _name(entry.id, new.preset, [*sticky, *sorted(point)], new.seed)
    try:
        stored = RunFolder(folder).stored_config()
    except InputError as damage:
        return Planned(folder, [], None, str(damage))
    options = {**flags, "config": config_file, "run_dir": folder}
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    arguments += [f"--set={assignment}" for assignment in assignments]
    return Planned(
        folder, [*arguments, "--", game], request.continued_config(stored, folder, entry, *asked) if stored else new
    )


def _entry(game: str) -> Entry | RunError:
    try:
        return look_up(game)
    except RunError as failure:
        return failure


def _name(env: str, preset: str, point: Sequence[str], seed: int) -> str:
    """A checksum keeps apart settings that differ only in characters that a folder's name should not have."""
    plain = [re.sub(r"[^\w.=+-]+", "-", part) for part in (env, preset, *point) if part]
    name = "-".join(plain).lstrip(".-")
    if any(part not in plain for part in point) or len(name.encode()) > _MAX_NAME:
        digest = hashlib.sha256(repr((env, preset, point)).encode()).hexdigest()[:8]
        name = f"{name.encode()[:_MAX_NAME].decode(errors='ignore')}-{digest}"
    return f"{name}-seed{seed}"


def _split(texts: Sequence[str]) -> list[str]:
    """At the commas that are outside any brackets."""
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
