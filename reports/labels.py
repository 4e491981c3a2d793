"""The names that a report shows: the user's labels for variants, and short lists of runs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..core.errors import InputError
from .options import Labels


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
