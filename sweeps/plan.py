"""Expands the arguments of `joyride sweep` into runs, all validated before the first is started."""

import functools
import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..config import layers
from ..config.files import read_value
from ..config.layers import Layer
from ..config.schema import Config
from ..core.errors import InputError, RunError, warn
from ..core.fields import has_grouped_digits
from ..core.reference_scores import suites
from ..envs.simulators.base import Simulator
from ..reader.variants import text as as_text
from ..runtime import request
from ..runtime.default_folder import algorithm_in_name
from ..storage.code.code_capture import UserCode
from ..storage.code.own_code import OwnCode
from ..storage.initial_weights import InitialWeights
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder, read_status

_MAX_RUNS = 10_000
_MAX_NAME = 150
_ONE_THREAD = Layer("the sweep", {"learner.threads": 1})
_QUOTED_OR_MARK = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|[][{},]""")


@dataclass(frozen=True)
class PlannedRun:
    folder: Path
    env: str
    config: Config | None  # None where the run cannot start
    problem: str = ""
    notes: tuple[str, ...] = ()
    initial_weights: str | None = None  # the SHA-256 of `init_from` as the sweep began
    grid: tuple[str, ...] = ()  # its keys
    working_folder: Path | None = None  # None if the sweep has not recorded it
    code: UserCode = field(default_factory=UserCode, compare=False)

    @property
    def name(self) -> str:
        return self.folder.name

    def moved_to(self, out: Path) -> "PlannedRun":
        return replace(self, folder=out / self.name)

    @property
    def within(self) -> Path:
        """Where its process runs, and its relative paths begin."""
        return usable_or_current(self.working_folder)


def usable_or_current(working_folder: Path | None) -> Path:
    """The folder where a sweep began may have been moved since, or be another user's."""
    return working_folder if working_folder and os.access(working_folder, os.X_OK) else Path.cwd()


def plan(
    envs: Sequence[str],
    presets: Sequence[str],
    grid: Mapping[str, Iterable[Any]],
    seeds: Iterable[int],
    out: Path,
    config_files: Sequence[Path],
    assignments: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> list[PlannedRun]:
    """The sweep's runs, ordered by seed, so that a sweep that is cut short has covered every combination."""
    env_names = [name for env in envs for name in suites().get(env.lower().replace("-", ""), [env.replace("+", ",")])]
    seeds = _bounded(seeds)
    axes = [_bounded(values) for values in grid.values()]
    if math.prod(map(len, [env_names, presets or [""], seeds, *axes])) > _MAX_RUNS:
        raise InputError(f"that is more than {_MAX_RUNS:,} runs")
    points = [Layer.of("--grid", dict(zip(grid, values, strict=True))) for values in itertools.product(*axes)]
    if not (env_names and seeds and points):
        raise InputError("a sweep needs an environment, a seed, and a value for each key of its grid")
    for key in [*Layer.of("--set", assignments).values, *points[0].values]:
        if key == "seed" or (key == "preset" and presets):
            raise InputError(f"{key} is set for each run by --{'seeds' if key == 'seed' else 'preset'}")
        if flags.get(key.removeprefix("layout.")) is not None:
            raise InputError(f"{key} is given both as a flag and as a setting")
    shared = request.user_layers(config_files, assignments, flags)
    working_folder = Path.cwd()  # before the user's code runs, which may change it
    code = OwnCode(captures_script=True)
    load_weights = functools.cache(InitialWeights.load)

    simulators: dict[str, Simulator | RunError] = {}
    runs: dict[Path, PlannedRun] = {}
    used: set[str] = set()
    for seed, env, preset, point in itertools.product(seeds, env_names, presets or [""], points):
        chosen = [*shared, point, *request.user_layers([], {}, {"preset": preset or None, "seed": seed})]
        if (made := repr((env, request.shaping(chosen), point.values.get("eval.env.id")))) not in simulators:
            simulators[made] = _simulator(env, chosen, code)
        init_from = layers.merged(chosen).get("init_from")
        weights = load_weights(Path(str(init_from))) if init_from else None
        given = [_ONE_THREAD, layout_defaults(chosen), *strict_in(chosen, set())]
        run = _planned(env, simulators[made], point, out, given, weights)
        if run.config:
            code.add_run(run.config)
        if run.config and weights:
            request.refuse_other_initial_weights(RunFolder(run.folder), run.config, weights, "--out")
            run = replace(run, initial_weights=weights.sha256())
        if runs.setdefault(run.folder, run).config != run.config:
            raise InputError(f"two different runs would share {run.folder}; sweep them into separate folders")
        used |= (layers.to_values(run.config) if run.config else layers.merged(chosen)).keys()
    if unused := layers.merged(chosen).keys() - used:  # the last run says why it has no use for them
        _planned(env, simulators[made], point, out, strict_in(chosen, unused), weights)
    for warning in code.edit_warnings():
        warn(warning)
    captured = code.captured()
    keys = tuple(points[0].values)
    return [replace(run, grid=keys, working_folder=working_folder, code=captured) for run in runs.values()]


def _bounded(values: Iterable[Any]) -> list[Any]:
    """No more of them than it takes to see that they are too many."""
    return list(itertools.islice(values, _MAX_RUNS + 1))


def read_grid(texts: Sequence[str]) -> dict[str, list[Any]]:
    """The values of each `KEY=A,B`."""
    grid: dict[str, list[Any]] = {}
    for text in texts:
        key, _, values = text.partition("=")
        if has_grouped_digits(values):
            raise InputError(f"--grid {text}: commas separate the values, so write each number without them")
        if not (choices := [read_value(choice) for choice in split([values])]):
            raise InputError(f"--grid {text}: write KEY=VALUE,VALUE, as in algo.lr=1e-4,3e-4")
        grid.setdefault(key.strip(), []).extend(choices)
    return grid


def strict_in(chosen: Sequence[Layer], keys: Set[str]) -> list[Layer]:
    """The layers, of which only `keys` have to have an effect: another run of the sweep may use the others."""
    return [
        Layer(layer.origin, {key: value for key, value in layer.values.items() if (key in keys) == strict}, strict)
        for layer in chosen
        for strict in (False, True)
    ]


def layout_defaults(chosen: Sequence[Layer]) -> Layer:
    """Concurrent runs do best with one core each, and without Ray if possible."""
    values = layers.merged(chosen)
    needs_ray = values.get("layout.address", "local") != "local" or str(values.get("layout.learners", 1)) != "1"
    return Layer("the sweep", {"layout.actors": int(needs_ray), "layout.env_workers": 0})


def _planned(
    env: str,
    simulator: Simulator | RunError,
    point: Layer,
    out: Path,
    chosen: list[Layer],
    weights: InitialWeights | None,
) -> PlannedRun:
    if isinstance(simulator, RunError):
        given = layers.merged(chosen)
        name = _name(env, given.get("preset", ""), _labels(point, point.values), given["seed"])
        return PlannedRun(out / name, env, None, str(simulator))
    new = request.new_config(simulator, env, chosen, weights)
    sticky = [f"sticky={simulator.implied['env.sticky']}"] if simulator.implied.get("env.sticky") else []
    named = _labels(point, layers.to_values(new))  # so that 4e-4 and 0.0004 are one run
    algorithm = [] if "algo.name" in point.values else algorithm_in_name(new)
    folder = out / _name(simulator.id, new.preset, [*algorithm, *sticky, *named], new.seed)
    try:
        stored = RunFolder(folder).stored_config()
    except InputError as damage:
        return PlannedRun(folder, env, None, str(damage))
    config = request.continued_config(stored, folder, simulator, env, chosen) if stored else new
    return PlannedRun(folder, env, config, notes=tuple(_notes(folder, stored, config, new)) if stored else ())


def _labels(point: Layer, values: Mapping[str, Any]) -> list[str]:
    """`KEY=VALUE` for each key of the grid that the run uses."""
    keys = sorted(point.values.keys() & values.keys() - {"preset"})
    return [f"{key}={as_text(values[key]).removeprefix('[').removesuffix(']')}" for key in keys]


def _notes(folder: Path, stored: Config, continued: Config, new: Config) -> Iterator[str]:
    """Notes on how an existing run will differ from the new seeds beside it."""
    name = folder.name
    if differences := layers.hyperparameter_differences(stored, new):
        yield f"{name} keeps its own hyperparameters, in which {'; '.join(differences)}"
    if changed := Provenance.changes_since(folder, continued):
        yield f"{name} was trained with other code in {', '.join(changed)}"
    if (taken := read_status(folder).get("agent_steps", 0)) > continued.rounds * continued.round_steps:
        yield f"{name} has taken {taken:,} steps, where a new run gets {new.steps:,}"
    if continued.steps != new.steps:
        yield f"{name} keeps its budget of {continued.steps:,} steps, where a new run gets {new.steps:,}"
    if continued.steps > stored.steps and (spanning := layers.spanning_schedules(continued)):
        yield f"extending {name} stretches {spanning[0]}, so it differs from a run that had this budget from the start"


def _simulator(env: str, chosen: Sequence[Layer], code: OwnCode) -> Simulator | RunError:
    try:
        request.hold_environments(code, env, chosen)
        return request.environment_of(env, chosen)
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


def split(texts: Sequence[str]) -> list[str]:
    """Splits at the commas that are outside any brackets or quotes."""
    parts = []
    for text in texts:
        depth = 0
        start = 0
        for mark in _QUOTED_OR_MARK.finditer(text + ","):
            depth += (mark[0] in "[{") - (mark[0] in "]}")
            if mark[0] == "," and depth == 0:
                parts.append(text[start : mark.start()].strip())
                start = mark.end()
        if depth:
            raise InputError(f"the brackets in {text!r} do not match")
    return list(dict.fromkeys(filter(None, parts)))


def read_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in split([text]) or [""]:
        match = re.fullmatch(r"(\d{1,18})(?: ?- ?(\d{1,18}))?", part)
        if not match or not 0 < len(span := range(int(match[1]), int(match[2] or match[1]) + 1)) <= _MAX_RUNS:
            raise InputError(f"--seeds {text}: write whole numbers or rising ranges, as in 1,2,3 or 1-5")
        seeds += span
    return seeds
