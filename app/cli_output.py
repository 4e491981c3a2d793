"""Keeps standard output fit for the program that reads it."""

import atexit
import contextlib
import io
import os
import sys
from collections.abc import Iterator


def escape_unencodable() -> None:
    """Text for people is in the terminal's encoding, with an escape for each character that it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Diverts what the user's code prints: from Python, from C or from a process that it starts."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def print_document(text: str) -> None:
    """Prints a command's whole output. TOML and JSON are UTF-8 in every locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    atexit.register(os.dup2, 2, 1)  # C's buffers are flushed at exit, when simulators print too
