"""Errors that Joyride reports as one message, without a traceback of its own."""

import contextlib
import difflib
import importlib
import sys
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """The user asked for something that cannot be done. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run could not go on. The command line exits with status 1."""


def warn(message: str) -> None:
    """Shown also under `quiet`. A closed pipe or terminal is no reason to stop."""
    with contextlib.suppress(OSError):
        print(f"joyride: {message}", file=sys.stderr, flush=True)


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The error message for an unknown name, suggesting the closest known name."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0)
    return f"unknown {what} {name!r}" + "".join(f"; did you mean {by_lowercase[match]!r}?" for match in nearest)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}; install it in Joyride's checkout with: pip install '.[{extra}]'") from None
