"""Groups runs into variants, names them, and finds the settings in which runs differ."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..config.keys import is_hyperparameter
from .saved_run import SavedRun

_NOT_COMPARED = ("seed", "preset", "env.id", "env.kind", "env.actions")
# The budget has a column of its own, and no run of an earlier release has log.clips.
_NOT_LISTED = ("steps", "layout.metrics_port", "layout.metrics_host", "log.clips")
_NUMBER = re.compile(r"(?<==)(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")


def differing(runs: Iterable[SavedRun]) -> list[str]:
    """The keys of `compared` that are not the same in all runs, but for the seed, the preset and the environment."""
    runs = [run for run in runs if run.settings]
    stated = {key: None for run in runs for key in run.compared if key not in run.description.unstated}
    return [key for key in stated if key not in _NOT_COMPARED and _differs(runs, key)]


def listed_settings(runs: Iterable[SavedRun]) -> dict[SavedRun, dict[str, Any]]:
    """What sets apart each run that has settings: `env`, `preset`, its settings and `seed`."""
    settings = _own_settings(runs)
    listed = {run: {"env": run.env, "preset": run.method, **own, "seed": run.seed} for run, own in settings.items()}
    shared = [key for key in ("env", "preset", "seed") if len({each[key] for each in listed.values()}) == 1]
    return {run: {key: each[key] for key in each if key not in shared} for run, each in listed.items()}


def _own_settings(runs: Iterable[SavedRun]) -> dict[SavedRun, dict[str, Any]]:
    """A preset decides most settings, so they are compared only among its runs on the same kind of input."""
    alike = defaultdict(list)
    for run in runs:
        if run.settings:
            alike[run.method, text(run.settings.get("env.kind"))].append(run)
    settings = {}
    for members in alike.values():
        keys = [key for key in differing(members) if key not in _NOT_LISTED]
        for run in members:
            settings[run] = {key: run.compared[key] for key in keys if key in run.compared}
    return settings


def distinct(runs: Iterable[SavedRun], key: str) -> list[str]:
    return sorted({text(run.compared.get(key)) for run in runs})


def grouped(runs: Iterable[SavedRun]) -> dict[str, list[SavedRun]]:
    """A variant is a method plus the settings in which its runs on one environment differ.

    Runs that have no settings yet are left out.
    """
    runs = [run for run in runs if run.settings]
    varied = defaultdict[str, set[str]](set)
    for members in _cells(runs):
        varied[members[0].method] |= _varied(members)
    variants = defaultdict(list)
    for run in runs:
        parts = [f"{key}={text(run.compared[key])}" for key in sorted(varied[run.method]) if key in run.compared]
        variants[" ".join([run.method, *parts])].append(run)
    return {name: variants[name] for name in sorted(variants, key=_by_number)}


def taken_for_seeds(variant: Sequence[SavedRun]) -> list[str]:
    """The variables that differ among a variant's runs on an environment, but for those that hold the seed itself."""
    keys = {key for cell in _cells(variant) for key in differing(cell)}
    variables = [(key, value, run.seed) for run in variant for key, value in run.description.variables.items()]
    return sorted({key for key, value, seed in variables if key in keys and value != str(seed)})


def text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "n/a" if value is None else value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _cells(runs: Iterable[SavedRun]) -> Iterable[list[SavedRun]]:
    """The runs of each method on each environment."""
    cells = defaultdict(list)
    for run in runs:
        cells[run.method, run.env].append(run)
    return cells.values()


def _varied(runs: Sequence[SavedRun]) -> set[str]:
    """The keys that separate the variants of one method on one environment."""
    keys = differing(runs)
    hyperparameters = [key for key in keys if is_hyperparameter(key) and not _follows_seed(runs, key)]
    hyperparameters += [key for key in keys if key.startswith("eval.env.")]  # whose scores make no common mean
    # The other keys, such as the budget, separate only runs that are otherwise identical.
    duplicates = defaultdict(list)
    for run in runs:
        duplicates[run.seed, *(text(run.compared.get(key)) for key in hyperparameters)].append(run)
    return {*hyperparameters, *(key for same in duplicates.values() for key in keys if _differs(same, key))}


def _follows_seed(runs: Sequence[SavedRun], key: str) -> bool:
    """Whether it is a variable of the user's program in which no two seeds agree, as after `CFG.seed = seed`."""
    if not any(key in run.description.variables for run in runs):
        return False
    return len({(text(run.compared.get(key)), run.seed) for run in runs}) == len(distinct(runs, key))


def _differs(runs: Sequence[SavedRun], key: str) -> bool:
    """By their text, since the user's code can tell 1 from 1.0 and True."""
    return len({repr(run.compared.get(key)) for run in runs}) > 1 and len(distinct(runs, key)) > 1


def _by_number(name: str) -> tuple[list[str | float], str]:
    """Puts 3 before 10, and 1e-05 before 0.001."""
    return [float(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))], name
