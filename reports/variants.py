"""Groups runs into variants, and names them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..core.errors import InputError
from .options import Labels
from .saved_runs import SavedRun

_NOT_COMPARED = ("seed", "preset", "env.id", "env.kind", "env.actions")
_NUMBER = re.compile(r"(?<==)(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")


def compared_keys(runs: Iterable[SavedRun]) -> list[str]:
    return [key for key in {k: None for run in runs for k in run.info.settings} if key not in _NOT_COMPARED]


def distinct(runs: Iterable[SavedRun], key: str) -> list[str]:
    return sorted({text(run.info.settings.get(key)) for run in runs})


def grouped(runs: Sequence[SavedRun]) -> dict[str, list[SavedRun]]:
    """A variant is a method plus the settings in which its runs on one environment differ."""
    cells = defaultdict(list)
    varied = defaultdict[str, set[str]](set)
    for run in runs:
        cells[run.info.method, run.info.env.id].append(run)
    keys = compared_keys(runs)
    hyperparameters = [key for key in keys if any(key in run.info.hyperparameters for run in runs)]
    for (method, _), members in cells.items():
        varied[method] |= {key for key in hyperparameters if len(distinct(members, key)) > 1}
        # Other settings, such as the budget, separate only runs that are otherwise identical.
        duplicates = defaultdict(list)
        for run in members:
            duplicates[run.info.seed, *(text(run.info.settings.get(key)) for key in hyperparameters)].append(run)
        for same in duplicates.values():
            varied[method] |= {key for key in keys if len(distinct(same, key)) > 1}
    variants = defaultdict(list)
    for run in runs:
        values = run.info.settings
        parts = [f"{key}={text(values[key])}" for key in sorted(varied[run.info.method]) if key in values]
        variants[" ".join([run.info.method, *parts])].append(run)
    return {name: variants[name] for name in sorted(variants, key=_by_number)}


def labelled(names: Sequence[str], labels: Labels) -> dict[str, str]:
    """Each variant's label. Those that were given one come first, in that order."""
    pairs = list(labels.items()) if isinstance(labels, Mapping) else [_split(each, names) for each in labels]
    for old, new in pairs:
        if old not in names:
            raise InputError(f"--label: no variant is called {old!r}. {_choices(names)}")
        if not (new.strip() and new.isprintable()):
            raise InputError(f"--label: the new name of {old!r} should be printable text, not {new!r}")
    if twice := _repeated(old for old, _ in pairs):
        raise InputError(f"--label: {twice[0]!r} is renamed twice")
    given = dict(pairs)
    result = given | {name: name for name in names if name not in given}
    if twice := _repeated(result.values()):
        raise InputError(f"--label: two variants would be called {twice[0]!r}")
    return result


def text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "n/a" if value is None else value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def abbreviated(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _split(label: str, names: Sequence[str]) -> tuple[str, str]:
    """Both names may hold an equals sign, so the old one is the longest variant's name that fits."""
    if not (old := max((name for name in names if label.startswith(f"{name}=")), key=len, default="")):
        raise InputError(f"--label {label}: write OLD=NEW, with a variant's whole name as OLD. {_choices(names)}")
    return old, label[len(old) + 1 :]


def _choices(names: Sequence[str]) -> str:
    return f"The variants are {', '.join(map(repr, names))}"


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _by_number(name: str) -> tuple[list[str | float], str]:
    """Puts 3 before 10, and 1e-05 before 0.001."""
    return [float(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))], name
