"""What Joyride tells its user: errors that are one message without a traceback, warnings, and progress."""

import contextlib
import difflib
import importlib
import logging
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

_MIN_LIKENESS = 0.65  # two letters of three
_MAX_LISTED = 16


class InputError(ValueError):
    """The user asked for something that cannot be done. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run could not go on. The command line exits with status 1."""


class StateLost(RunError):
    """Part of a run's state is gone, so it can be neither continued nor saved, but only rolled back."""


def say(line: str) -> None:
    """Prints a line of progress. Neither a closed pipe nor a character that the locale lacks is a reason to stop."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    with contextlib.suppress(OSError):
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


class _StandardErrorHandler(logging.Handler):
    """Looks up `sys.stderr` each time, since the live display replaces it. A closed pipe is no reason to stop."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            print(f"joyride: {self.format(record)}", file=sys.stderr, flush=True)


logger = logging.getLogger("joyride")
logger.addHandler(_StandardErrorHandler())
logger.setLevel(logging.WARNING)
logger.propagate = False  # or a program that has configured logging would show each warning twice

_collected: ContextVar[list[str] | None] = ContextVar("collected warnings", default=None)


def warn(message: str) -> None:
    """Logs a warning, which is shown also under `quiet`."""
    if (collected := _collected.get()) is None:
        logger.warning(message, stacklevel=2)
    else:
        collected.append(message)


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gathers this thread's warnings in a list, instead of logging them."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def printable(text: str) -> str:
    """With an escape for each character that a terminal would obey, or not show."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def command_for(verb: str, folder: Path, *options: str) -> str:
    """A command to paste into a shell. A leading dash would make the folder an option."""
    name = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return shlex.join(["joyride", verb, name, *options])


def listing(names: list[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The error message for an unknown name, as a sentence. It suggests a close name, or else lists a few."""
    names = list(known)
    if match := closest(name, names):
        return f"unknown {what} {name!r}; did you mean {match!r}?"
    return f"unknown {what} {name!r}" + (f"; choose from {', '.join(names)}." if 0 < len(names) <= _MAX_LISTED else ".")


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name of which `name` could be a misspelling. Few misspell the first letter."""
    candidates = {each.lower(): each for each in known if each[:1].lower() == name[:1].lower()}
    matches = difflib.get_close_matches(name.lower(), candidates, n=1, cutoff=_MIN_LIKENESS)
    return candidates[matches[0]] if matches else None


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}; install it in Joyride's checkout with: pip install '.[{extra}]'") from None
